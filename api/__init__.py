"""GIL from Python: the jobs that the commands run, with their usual options as arguments.

For every other option, pass `ExtractSettings` to `run_extraction`, or `TrainSettings` to `run_training`.
"""

from collections.abc import Sequence
from pathlib import Path

from gil.api.clips import Clips, open_cache
from gil.cache_format.callbacks import Progress, ignore
from gil.cache_format.errors import GilError
from gil.extract.backbones.registry import DEFAULT_BACKBONE
from gil.extract.pipeline import Extraction, ExtractSettings
from gil.extract.pipeline import extract as run_extraction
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
from gil.trainer.run import train as run_training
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


def extract(
    dataset: str,
    videos: Place | None = None,
    cache: Place = "cache",
    backbone: str = DEFAULT_BACKBONE,
    progress: Progress = ignore,
) -> list[Extraction]:
    """As `gil-extract`. There is a result for each backbone of `a+b`."""
    return run_extraction(ExtractSettings(dataset, (backbone,), _optional(videos), Path(cache)), progress=progress)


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
    options = TrainSettings(Path(cache), dataset, backbone, methods, protocols, seeds=seeds, out=_optional(out))
    return run_training(options)


def teach(model: Place, cache: Place = "cache", dataset: str | None = None, out: Place | None = None) -> Run:
    """As `gil-train --continue-from`."""
    return continue_training(Path(model), TrainSettings(Path(cache), dataset, out=_optional(out)))


def search(
    sentence: str, cache: Place = "cache", dataset: str | None = None, backbone: str | None = None, top: int = 10
) -> list[Match]:
    """As `gil-predict --search`."""
    return _search(sentence, Path(cache), dataset, backbone, top=top)


def _optional(place: Place | None) -> Path | None:
    return None if place is None else Path(place)
