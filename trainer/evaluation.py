"""The settings in which a learner is tested on one split: which clips it learns from, and which it is asked about."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.cache_format.names import some_of
from gil.cache_format.schema import Rows
from gil.trainer.data import Dataset, Examples, Indices
from gil.trainer.holdout import Cut, cut_classes, take_per_class, without_copies
from gil.trainer.learners import Learner
from gil.trainer.splits import Split


@dataclass(frozen=True)
class Predictions:
    rows: Rows  # the tested clips
    best: Indices  # [rows, up to 5]: the dataset's classes, most likely first

    @classmethod
    def from_scores(cls, rows: Rows, scores: Tensor, classes: Indices) -> "Predictions":
        return cls(rows, classes[scores.topk(min(5, len(classes))).indices.cpu().numpy()])


class Task:
    """The clips of one split. One fit serves every setting, so none trains on the held-out seen clips."""

    def __init__(self, dataset: Dataset, split: Split, shots: int | None = None) -> None:
        self.dataset, self.split = dataset, split
        if split.roles is None:
            self.cut = cut_classes(dataset, split.seen)
            self.unseen_rows = np.flatnonzero(np.isin(dataset.labels, split.unseen))
        else:
            train, test, self.unseen_rows = (
                np.flatnonzero(split.roles == role) for role in (schema.TRAINS, schema.TESTS_SEEN, schema.TESTS_UNSEEN)
            )
            self.cut = Cut(train, test, official=True)
        self.train_rows = trainable_rows(
            dataset, self.cut.train, np.concatenate([self.cut.test, self.unseen_rows]), split.seen
        )
        if shots:
            cut = cut_classes(dataset, split.unseen)
            self.few_shot_rows = cut.test
            self.shot_rows = take_per_class(
                trainable_rows(dataset, cut.train, cut.test, split.unseen), dataset.labels, shots, split.number
            )

    def seen(self, everything: Examples) -> Examples:
        return everything.take(self.train_rows, self.split.seen)


def trainable_rows(dataset: Dataset, rows: Rows, tested: Rows, classes: Indices) -> Rows:
    rows = without_copies(dataset, rows, tested)
    if len(emptied := np.setdiff1d(classes, dataset.labels[rows])):
        names = some_of(dataset.classes[label] for label in emptied)
        raise InputError(
            f"{dataset.store.path}: every training clip of {names} is a copy of a tested file. Remove the copies, "
            "and extract again."
        )
    return rows


def _zero_shot(task: Task, learner: Learner, everything: Examples) -> Predictions:
    rows, classes = task.unseen_rows, task.split.unseen
    return Predictions.from_scores(
        rows, learner.zero_shot(everything.semantics[classes]).scores(everything.features[rows]), classes
    )


def _generalised(task: Task, learner: Learner, everything: Examples) -> Predictions:
    rows, split = np.union1d(task.cut.test, task.unseen_rows), task.split
    scores = learner.generalised(everything.semantics[split.unseen]).scores(everything.features[rows])
    return Predictions.from_scores(rows, scores, np.concatenate([split.seen, split.unseen]))


def _transductive(task: Task, learner: Learner, everything: Examples) -> Predictions:
    rows, classes = task.unseen_rows, task.split.unseen
    return Predictions.from_scores(
        rows, learner.transductive(everything.semantics[classes], everything.features[rows]), classes
    )


def _few_shot(task: Task, learner: Learner, everything: Examples) -> Predictions:
    rows, classes = task.few_shot_rows, task.split.unseen
    return Predictions.from_scores(
        rows, learner.few_shot(everything.take(task.shot_rows, classes), everything.features[rows]), classes
    )


EVALUATIONS: dict[str, Callable[[Task, Learner, Examples], Predictions]] = {
    "zsl": _zero_shot,
    "gzsl": _generalised,
    "transductive": _transductive,
    "few-shot": _few_shot,
}
