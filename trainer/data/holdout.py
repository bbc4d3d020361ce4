"""Cutting the clips of some classes into those that train and those that test."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from gil.cache_format.errors import InputError
from gil.cache_format.names import some_of
from gil.cache_format.schema import TEST, TRAIN, UNUSED, Rows
from gil.trainer.data.dataset import Dataset, Examples, Indices

_FOLDS = 3
_CLIPS_PER_CLASS = 20  # scored in a rehearsal
_MOST_SCORES = 5_000_000  # of a rehearsal, clips times classes; they fit a handful of numbers


@dataclass(frozen=True)
class Cut:
    train: Rows
    test: Rows
    official: bool


def cut_classes(dataset: Dataset, classes: Indices) -> Cut:
    """By the subsets if any clip is marked `test`. Of a class that they do not divide, a fifth is held out.

    A clip that is marked `test` or `unused` never trains, even if that leaves its class without one that does.
    Only clips of `classes` are looked at, so the labels of other classes cannot steer the cut.
    """
    rows = np.flatnonzero(np.isin(dataset.labels, classes) & (dataset.subsets != UNUSED))
    labels, subsets = dataset.labels[rows], dataset.subsets[rows]
    is_train, is_test = subsets == TRAIN, subsets == TEST
    if not is_test.any():
        return Cut(*_hold_out_a_fifth(dataset, rows), official=False)
    has_train, has_test = np.isin(labels, labels[is_train]), np.isin(labels, labels[is_test])
    is_train |= has_test & ~has_train & ~is_test  # where only the test clips are marked
    train, test = _hold_out_a_fifth(dataset, rows[~has_train & ~has_test])
    return Cut(np.union1d(rows[is_train], train), np.union1d(rows[is_test], test), official=True)


def cut_by_lists(dataset: Dataset, classes: Indices, tested: Rows, listed: Rows) -> Cut:
    """Where published lists name the `tested` clips, and some `listed` ones to train on. Other clips may train too.

    A clip of neither list trains if it is marked `train`. In a class with no such clip, the unmarked ones train,
    unless their group is tested.
    """
    rows = np.flatnonzero(np.isin(dataset.labels, classes))
    labels, subsets, is_tested = dataset.labels[rows], dataset.subsets[rows], np.isin(rows, tested)
    is_spare = ~np.isin(labels, labels[subsets == TRAIN]) & ~np.isin(dataset.groups[rows], dataset.groups[tested])
    is_train = ~is_tested & ((subsets == TRAIN) | ((subsets == "") & (is_spare | np.isin(rows, listed))))
    return Cut(rows[is_train], rows[is_tested], official=True)


def _hold_out_a_fifth(dataset: Dataset, rows: Rows) -> tuple[Rows, Rows]:
    held = hold_out_groups(dataset.labels[rows], dataset.groups[rows], seed=0)
    if not held.any():  # as when overlapping windows chain all the groups of a recording into one
        held = hold_out_groups(dataset.labels[rows], dataset.given_groups[rows], seed=0)
    return rows[~held], rows[held]


def keep_apart(dataset: Dataset, cut: Cut, also_tested: Rows | None = None) -> Cut:
    """Without the training clips that show tested footage, nor the test clips of classes that then have none."""
    tested = cut.test if also_tested is None else np.concatenate([cut.test, also_tested])
    train = without_copies(dataset, cut.train, tested)
    if len(emptied := np.setdiff1d(dataset.labels[cut.train], dataset.labels[train])):
        names = some_of(dataset.classes[label] for label in emptied)
        raise InputError(
            f"{dataset.store.path}: every training clip of {names} is a copy of a tested file. Remove the copies, "
            "and extract again."
        )
    if dataset.footage:
        train = train[~dataset.footage.overlaps(train, tested)]
    return Cut(train, cut.test[np.isin(dataset.labels[cut.test], dataset.labels[train])], cut.official)


def without_copies(dataset: Dataset, rows: Rows, tested: Rows) -> Rows:
    """`rows` less the files that are byte for byte among the `tested`."""
    return rows[~np.isin(dataset.contents[rows], dataset.contents[tested])]


def take_per_class(rows: Rows, labels: Indices, most: int, seed: int, first: Rows | None = None) -> Rows:
    """Up to `most` of `rows` for each class, at random after the `first`. A higher limit takes the same and more."""
    rows = np.random.RandomState(seed).permutation(rows)
    if first is not None:
        rows = rows[np.argsort(~np.isin(rows, first), kind="stable")]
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


def take_a_few(seen: Examples, sides: list[Rows], classes: Indices) -> Examples:
    """Clips to score in a rehearsal, some from each of the `sides`."""
    labels = seen.labels.cpu().numpy()
    rows = take_per_class(np.concatenate(sides), labels, _CLIPS_PER_CLASS, seed=0)
    if (step := math.ceil(len(rows) * len(classes) / _MOST_SCORES)) > 1:
        rows = np.concatenate([rows[np.isin(rows, side)][::step] for side in sides])
    return seen.take(rows, classes)


def rehearse_generalised(seen: Examples) -> Iterator[tuple[Examples, Examples]]:
    """GZSL inside the seen classes: clips to learn from, and clips to test, whose first classes are those learned."""
    for fold, (pseudo_seen, pseudo_unseen) in enumerate(fold_classes(seen)):
        train, held = cut_examples(seen, pseudo_seen, fold)
        others = np.flatnonzero(np.isin(seen.labels.cpu().numpy(), pseudo_unseen))
        if seen.footage:
            others = others[~seen.footage.overlaps(others, train)]
        if len(held) and len(others):
            classes = np.concatenate([pseudo_seen, pseudo_unseen])
            yield seen.take(train, pseudo_seen), take_a_few(seen, [held, others], classes)
