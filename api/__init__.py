"""GIL from Python: the jobs that the commands run, with their usual options as arguments.

For every other option, pass `ExtractSettings` to `run_extraction`, or `TrainSettings` to `run_training`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gil.api.clips import Clips, open_cache
from gil.cache_format.callbacks import Note, Progress, ignore
from gil.cache_format.errors import GilError
from gil.cache_format.shared.place import CacheName, parse_cache, parse_folder
from gil.extract import describing
from gil.extract.backbones.registry import DEFAULT_BACKBONE
from gil.extract.pipeline import Extraction, ExtractSettings
from gil.extract.pipeline import extract as _extract
from gil.extract.runtime.streaming import Machine
from gil.extract.semantics import SemanticOptions, add_semantics
from gil.extract.texts.semantic_files import read_class_list
from gil.predict.cached import LabelledClip, label_cached
from gil.predict.pictures import picture_apart
from gil.predict.question import THRESHOLD, Classes, Place, Question
from gil.predict.recogniser import Prediction, Recogniser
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
    "LabelledClip",
    "Machine",
    "Match",
    "OwnLearner",
    "Prediction",
    "Recogniser",
    "Run",
    "Segment",
    "TrainSettings",
    "add_descriptions",
    "describe",
    "extract",
    "label",
    "open_cache",
    "read_classes",
    "run_extraction",
    "run_training",
    "search",
    "teach",
    "train",
]


def run_extraction(options: ExtractSettings, note: Note = ignore, progress: Progress = ignore) -> list[Extraction]:
    return _extract(replace(options, cache=parse_folder(options.cache)), note, progress)


def run_training(options: TrainSettings, note: Note = ignore, progress: Progress = ignore) -> Run:
    return _train(_with_cache(options, options.cache), note, progress, picture_apart)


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
    return _train(_with_cache(options, cache), picture=picture_apart)


def teach(
    model: Place,
    cache: Place = "cache",
    dataset: str | None = None,
    out: Place | None = None,
    drop: str | Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
) -> Run:
    """As `gil-train --continue-from`."""
    options = _with_cache(TrainSettings(dataset=dataset, out=_optional(out)), cache)
    return continue_training(Path(model), options, drop=list_values(drop), rename=rename)


def label(
    cache: Place = "cache",
    dataset: str | None = None,
    classes: Classes = (),
    model: Place | None = None,
    backbone: str | None = None,
    threshold: float | None = THRESHOLD,
    top: int = 5,
    unlabelled: bool = False,
    least_certain: bool = False,
) -> list[LabelledClip]:
    """As `gil-predict --cache --dataset`."""
    question = Question.of(classes, model, threshold)
    return label_cached(question, parse_cache(cache), dataset, backbone, (), top, unlabelled, least_certain)


def describe(
    server: str, model: str, cache: Place = "cache", dataset: str | None = None, out: Place | None = None
) -> Path:
    """As `gil-cache describe`. Returns the file."""
    options = describing.DescribeOptions(server, model, parse_folder(cache), dataset, _optional(out))
    return describing.describe(options).file


def add_descriptions(file: Place, cache: Place = "cache", dataset: str | None = None, name: str | None = None) -> str:
    """As `gil-cache add-semantics FILE`. Returns the source's name."""
    return add_semantics(SemanticOptions(str(Path(file)), parse_folder(cache), dataset, name=name))


def read_classes(file: Place) -> dict[str, list[str]]:
    """The file of `gil-predict --classes`, for `classes`."""
    return read_class_list(Path(file))


def search(
    sentence: str, cache: Place = "cache", dataset: str | None = None, backbone: str | None = None, top: int = 10
) -> list[Match]:
    """As `gil-predict --search`."""
    return _search(sentence, parse_cache(cache), dataset, backbone, top=top)


def _with_cache(options: TrainSettings, cache: CacheName) -> TrainSettings:
    return replace(options, cache=parse_cache(cache))


def _optional(place: Place | None) -> Path | None:
    return None if place is None else Path(place)
