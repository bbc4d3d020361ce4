"""GIL from Python: the jobs that the commands run, with their usual options as arguments.

For every other option, pass `ExtractSettings` to `run_extraction`, or `TrainSettings` to `run_training`.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gil.api.clips import Clips, open_cache
from gil.cache_format.callbacks import Note, Progress, ignore
from gil.cache_format.errors import GilError
from gil.cache_format.shared.place import CacheName, parse_cache, parse_folder
from gil.extract.backbones.registry import DEFAULT_BACKBONE
from gil.extract.pipeline import Extraction, ExtractSettings
from gil.extract.pipeline import extract as _extract
from gil.extract.runtime.streaming import Machine
from gil.predict.recogniser import Place, Prediction, Recogniser
from gil.predict.search import Match
from gil.predict.search import search as _search
from gil.predict.windows import Segment
from gil.trainer.data.dataset import Examples
from gil.trainer.learning.classifier import Classifier
from gil.trainer.methods.own.own_learner import OwnLearner
from gil.trainer.options import TrainSettings, list_values
from gil.trainer.run import Run
from gil.trainer.run import train as _train
from gil.trainer.teach import continue_training

__all__ = [
    "Classifier",
    "Clips",
    "Examples",
    "ExtractSettings",
    "Extraction",
    "GilError",
    "Machine",
    "Match",
    "OwnLearner",
    "Prediction",
    "Recogniser",
    "Run",
    "Segment",
    "TrainSettings",
    "extract",
    "open_cache",
    "run_extraction",
    "run_training",
    "search",
    "teach",
    "train",
]


def run_extraction(options: ExtractSettings, note: Note = ignore, progress: Progress = ignore) -> list[Extraction]:
    return _extract(replace(options, cache=parse_folder(options.cache)), note, progress)


def run_training(options: TrainSettings, note: Note = ignore, progress: Progress = ignore) -> Run:
    return _train(_with_cache(options, options.cache), note, progress)


def extract(
    dataset: str,
    videos: Place | None = None,
    cache: Place = "cache",
    backbone: str = DEFAULT_BACKBONE,
    progress: Progress = ignore,
) -> list[Extraction]:
    """As `gil-extract`. There is a result for each backbone of `a+b`."""
    return _extract(ExtractSettings(dataset, (backbone,), _optional(videos), parse_folder(cache)), progress=progress)


def train(
    cache: Place = "cache",
    dataset: str | Sequence[str] | None = None,
    backbone: str | Sequence[str] | None = None,
    methods: Sequence[str] = (),
    settings: Sequence[str] = (),
    seeds: int = 10,
    out: Place | None = None,
) -> Run:
    """As `gil-train`."""
    methods, protocols = tuple(list_values(methods)), tuple(list_values(settings))
    options = TrainSettings(Path(), dataset, backbone, methods, protocols, seeds=seeds, out=_optional(out))
    return _train(_with_cache(options, cache))


def teach(model: Place, cache: Place = "cache", dataset: str | None = None, out: Place | None = None) -> Run:
    """As `gil-train --continue-from`."""
    return continue_training(Path(model), _with_cache(TrainSettings(dataset=dataset, out=_optional(out)), cache))


def search(
    sentence: str, cache: Place = "cache", dataset: str | None = None, backbone: str | None = None, top: int = 10
) -> list[Match]:
    """As `gil-predict --search`."""
    return _search(sentence, parse_cache(cache), dataset, backbone, top=top)


def _with_cache(options: TrainSettings, cache: CacheName) -> TrainSettings:
    return replace(options, cache=parse_cache(cache))


def _optional(place: Place | None) -> Path | None:
    return None if place is None else Path(place)
