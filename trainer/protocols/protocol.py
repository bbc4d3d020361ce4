"""What a protocol is: how a store is split, how a method is fitted and tested, and how that is reported."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from gil.trainer.data.dataset import Indices
from gil.trainer.data.splits import explain_lack_of_halves
from gil.trainer.data.target import SplitClips, Splits, Target
from gil.trainer.learning.learner import Learner
from gil.trainer.learning.method import Skill, Trainer
from gil.trainer.options import TrainSettings
from gil.trainer.protocols import metrics
from gil.trainer.protocols.metrics import Predictions, Scores

Json = dict[str, Any]  # a part of results.json


class Column(NamedTuple):
    table: str  # its title. Protocols that see more than zero-shot learning allows never share a table with it.
    metric: str
    heading: str


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]


@dataclass
class Trial:
    """What one method gave on one split, in one protocol."""

    predictions: dict[str, Predictions] = field(default_factory=dict)  # by their `setting` in predictions.csv
    facts: Json = field(default_factory=dict)  # whatever else it measured
    seconds: dict[str, float] = field(default_factory=dict)


class Fit:
    """A method on one split. It learns the seen classes when a protocol first asks, and the others share that."""

    def __init__(self, trainer: Trainer, clips: SplitClips, index: int) -> None:
        self.trainer, self.clips, self.index, self.everything = trainer, clips, index, trainer.everything
        self.seconds = 0.0

    @cached_property
    def learner(self) -> Learner:
        started = time.perf_counter()
        learner = self.trainer.fit(self.clips.seen(self.everything), self.clips.split.number)
        self.seconds = time.perf_counter() - started
        return learner


class Protocol(ABC):
    """One for each target. The defaults are for one test on each class split, scored by mean per-class top-1."""

    name: ClassVar[str]
    needs: ClassVar[Skill] = Skill.CLASSIFY
    columns: ClassVar[tuple[Column, ...]] = ()
    compared: ClassVar[tuple[str, ...]] = ()  # the metrics whose lead over the baselines is printed; all if empty
    scores_any_part = True  # of its test clips, from which an interval can be worked out
    turn: ClassVar[int] = 0  # lower ones run first, and come first in predictions.csv
    brings_labelled_clips: ClassVar[bool] = False  # so that a method needs no seen class to learn from
    splits_classes: ClassVar[bool] = True  # into seen and unseen ones, which takes one label for each clip
    reports_increments: ClassVar[bool] = False  # whether the report shows how the shared fit grew

    def __init__(self, target: Target) -> None:
        self.target, self.dataset = target, target.dataset
        self.tested = target.dataset  # whose rows and classes the predictions number
        self.splits = self.choose_splits()
        self.count = len(self.splits.each)  # of the splits that are run

    # How it splits.

    def choose_splits(self) -> Splits:
        return self.target.class_splits

    @classmethod  # noqa: B027
    def check_options(cls, options: TrainSettings) -> None:
        """Refuse options of its own that do not fit. Every protocol is asked, chosen or not."""

    @classmethod
    def find_early_obstacle(cls, target: Target) -> str:
        """As `find_obstacle`, for what keeps it from making its splits."""
        dataset, options = target.dataset, target.options
        if dataset.is_multi_label:
            return "some clips have several labels. Give each clip one, or use --setting supervised."
        return "" if options.protocols or options.splits else explain_lack_of_halves(dataset)

    def find_obstacle(self) -> str:
        """Why the target cannot be tested so, and the remedy; else empty."""
        return ""

    def list_caveats(self) -> dict[str, list[str]]:
        """Findings for the reader, each with the classes that it concerns."""
        return {}

    def list_notes(self) -> list[str]:
        return self.splits.notes

    @property
    def groups(self) -> Indices:
        """Of the `tested` dataset's clips."""
        return self.tested.groups

    # How it fits and tests.

    def identify(self, index: int) -> object:
        """As JSON: all that decides a trial, besides the method, the data, the split and the code."""
        return None

    @abstractmethod
    def test(self, fit: Fit) -> Trial: ...

    # How it reports.

    def score(self, index: int, trial: Trial) -> Scores:
        """One that predicts nothing is scored by its facts."""
        if not trial.predictions:
            return trial.facts
        return metrics.score(trial.predictions[self.name], self.tested.labels)

    def report(self, trials: list[Trial]) -> Iterator[Json]:
        """One method's entries under `results`."""
        yield {"metrics": metrics.summarise([self.score(index, trial) for index, trial in enumerate(trials)])}

    def describe(self, index: int) -> Json:
        """What it adds to a split under `data`."""
        return {}

    def list_shown(self, trial: Trial) -> list[str]:
        """The predictions that the report breaks down by class."""
        return list(trial.predictions)

    @classmethod
    def list_columns(cls, entry: Json, data: Json) -> tuple[Column, ...]:
        return cls.columns

    @classmethod
    def list_details(cls, entry: Json) -> list[TextTable]:
        """Further tables, for one trained method."""
        return []
