"""The part of a pre-training set that may be used for one target dataset."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gil.cache_format.schema import Rows
from gil.trainer.data import Dataset, Examples
from gil.trainer.overlap import overlapping_classes

DEFAULT_PRETRAINING = "kinetics400"


@dataclass(frozen=True)
class Pretraining:
    dataset: Dataset
    rows: Rows
    dropped: list[str]  # classes that overlap the target's

    @classmethod
    def for_target(cls, dataset: Dataset, target: Dataset, keep_overlap: bool) -> "Pretraining":
        """Against all the target's classes, seen or not, so that every split starts from the same data."""
        dropped = [] if keep_overlap else overlapping_classes(dataset, target)
        of_dropped = np.isin(dataset.labels, [dataset.classes.index(name) for name in dropped])
        tested = set(target.checksums) - {""}
        is_copy = np.array([checksum in tested for checksum in dataset.checksums])
        return cls(dataset, np.flatnonzero(~of_dropped & ~is_copy), dropped)

    def examples(self, source: str) -> Examples | None:
        classes = np.unique(self.dataset.labels[self.rows])
        return self.dataset.examples(source).take(self.rows, classes) if len(classes) else None

    def describe(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset.store.dataset,
            "clips": len(self.rows),
            "classes": len(np.unique(self.dataset.labels[self.rows])),
            "dropped_classes": self.dropped,
        }
