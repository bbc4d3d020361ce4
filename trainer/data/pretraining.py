"""The part of a pre-training set that may be used for one target dataset."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gil.cache_format.schema import TEST, UNUSED, Rows
from gil.trainer.data.dataset import Dataset, Examples
from gil.trainer.data.footage import locate_footage
from gil.trainer.data.overlap import overlapping_classes

DEFAULT_PRETRAINING = "kinetics400"


@dataclass(frozen=True)
class Pretraining:
    dataset: Dataset
    rows: Rows
    dropped: list[str]  # classes that overlap the target's
    reserved: int  # clips that are marked `test` or `unused`

    @classmethod
    def for_target(cls, dataset: Dataset, target: Dataset, keep_overlap: bool) -> "Pretraining":
        """Against all the target's classes, seen or not, so that every split starts from the same data."""
        dropped = [] if keep_overlap else overlapping_classes(dataset, target)
        of_dropped = np.isin(dataset.classes, dropped)[dataset.labels]
        is_reserved = np.isin(dataset.subsets, (TEST, UNUSED))
        if is_reserved.all():  # such as Kinetics' `val` alone, which is there for nothing else
            is_reserved[:] = False
        rows = np.flatnonzero(~of_dropped & ~is_reserved & ~_shows_footage_of(dataset, target))
        return cls(dataset, rows, dropped, int(is_reserved.sum()))

    @cached_property
    def classes(self) -> list[str]:
        """Those that have a clip to learn from."""
        return [self.dataset.classes[label] for label in np.unique(self.dataset.labels[self.rows])]

    def examples(self, source: str) -> Examples | None:
        classes = np.unique(self.dataset.labels[self.rows])
        return self.dataset.examples(source).take(self.rows, classes) if len(classes) else None

    def describe(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset.store.dataset,
            "clips": len(self.rows),
            "classes": len(self.classes),
            "dropped_classes": self.dropped,
        }


def _shows_footage_of(dataset: Dataset, target: Dataset) -> NDArray[np.bool_]:
    """For each clip, whether it is a copy of one of the target's, or overlaps one in time."""
    theirs = set(target.digests)
    found = np.array([digest in theirs for digest in dataset.digests])
    if footage := locate_footage(dataset.files, target.files):
        found |= footage.overlaps(*np.split(np.arange(len(footage.files)), [len(found)]))
    return found
