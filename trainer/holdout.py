"""Cutting the clips of some classes into those that train and those that test."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from gil.cache_format import schema
from gil.cache_format.schema import Rows
from gil.trainer.data import Dataset, Examples, Indices

_FOLDS = 3
_CLIPS_PER_CLASS = 20  # scored in a rehearsal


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


def fold_classes(seen: Examples) -> Iterator[tuple[Indices, Indices]]:
    """Two thirds of the classes, and the third that plays the unseen; then the other ways round."""
    classes = torch.randperm(len(seen.semantics)).numpy()
    for fold in range(min(_FOLDS, len(classes)) if len(classes) > 1 else 0):
        yield np.setdiff1d(classes, classes[fold::_FOLDS]), classes[fold::_FOLDS]


def cut_examples(seen: Examples, classes: Indices, seed: int) -> tuple[Rows, Rows]:
    labels = seen.labels.cpu().numpy()
    rows = np.flatnonzero(np.isin(labels, classes))
    held = hold_out_groups(labels[rows], seen.groups[rows], seed)
    return rows[~held], rows[held]


def take_a_few(seen: Examples, rows: Rows, classes: Indices) -> Examples:
    return seen.take(take_per_class(rows, seen.labels.cpu().numpy(), _CLIPS_PER_CLASS, seed=0), classes)


def rehearse_generalised(seen: Examples) -> Iterator[tuple[Examples, Examples]]:
    """GZSL inside the seen classes: clips to learn from, and clips to test, whose first classes are those learned."""
    for fold, (pseudo_seen, pseudo_unseen) in enumerate(fold_classes(seen)):
        train, held = cut_examples(seen, pseudo_seen, fold)
        if len(held):
            tested = np.concatenate([held, np.flatnonzero(np.isin(seen.labels.cpu().numpy(), pseudo_unseen))])
            yield seen.take(train, pseudo_seen), take_a_few(seen, tested, np.concatenate([pseudo_seen, pseudo_unseen]))
