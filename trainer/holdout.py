"""Cutting the clips of some classes into those that train and those that test."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gil.cache_format import schema
from gil.cache_format.schema import Rows
from gil.trainer.data import Dataset, Indices


@dataclass(frozen=True)
class Cut:
    train: Rows
    test: Rows
    official: bool


def cut_classes(dataset: Dataset, classes: Indices) -> Cut:
    """By the official subsets if they give every class a training clip; else a fifth of each is held out.

    Only clips of `classes` are looked at, so the labels of other classes cannot steer the cut.
    """
    rows = np.flatnonzero(np.isin(dataset.labels, classes))
    subsets = dataset.subsets[rows]
    train, test = rows[subsets == schema.TRAIN], rows[subsets == schema.TEST]
    if len(test) and np.isin(classes, dataset.labels[train]).all():
        return Cut(train, test, official=True)
    held = hold_out_groups(dataset.labels[rows], dataset.groups[rows], seed=0)
    return Cut(rows[~held], rows[held], official=False)


def without_copies(dataset: Dataset, rows: Rows, tested: Rows) -> Rows:
    """`rows` less the files that are byte for byte among the `tested`."""
    return rows[~np.isin(dataset.contents[rows], dataset.contents[tested])]


def take_per_class(rows: Rows, labels: Indices, most: int, seed: int) -> Rows:
    """Up to `most` of `rows` for each class, at random. A higher limit takes the same ones and more."""
    rows = np.random.RandomState(seed).permutation(rows)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    return rows[np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows]) < most]


def hold_out_groups(labels: Indices, groups: Indices, seed: int) -> NDArray[np.bool_]:
    """Mark about a fifth of each class, whole groups at a time, always leaving it some clips.

    A group may span classes, as a film does in HMDB-51; it still goes to one side whole.
    """
    members: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for label, group in zip(labels.tolist(), groups.tolist(), strict=True):
        members[group][label] += 1
    totals, taken = np.bincount(labels), np.zeros(labels.max(initial=-1) + 1)
    held = []
    for group in np.random.RandomState(seed).permutation(sorted(members)).tolist():
        counts = members[group].items()
        # A group is taken if it brings its classes nearer to a fifth, or gives one its first test clips.
        nearer = sum(abs(taken[c] - totals[c] / 5) - abs(taken[c] + n - totals[c] / 5) for c, n in counts) > 0
        first = any(not taken[c] for c, _ in counts) and all(taken[c] + n <= totals[c] / 2 for c, n in counts)
        if (nearer or first) and all(taken[c] + n < totals[c] for c, n in counts):
            held.append(group)
            for c, n in counts:
                taken[c] += n
    return np.isin(groups, held)
