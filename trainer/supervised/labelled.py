"""A store's labelled clips as the supervised setting takes them: which train, which test, and in what groups."""

import hashlib
from functools import cached_property

import numpy as np
import torch

from gil.cache_format import schema
from gil.cache_format.names import some_of
from gil.cache_format.schema import Rows
from gil.trainer.data.caveats import NOTHING_TO_TRAIN_ON
from gil.trainer.data.dataset import Dataset, Indices
from gil.trainer.data.footage import connect
from gil.trainer.data.holdout import cut_classes, keep_apart
from gil.trainer.supervised.classifier import Syllabus
from gil.trainer.supervised.exemplars import Exemplars
from gil.trainer.supervised.folds import create_folds, join_alike
from gil.trainer.supervised.likeness import KnownActions
from gil.trainer.supervised.traits import Traits


class LabelledClips:
    """Rows are the dataset's. The model learns from `taught`, so a test subset scores that very model."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.notes = dataset, list[str]()
        self.has_test_subset = bool((dataset.subsets == schema.TEST).any())
        self.taught, self._tested = np.flatnonzero(dataset.subsets != schema.UNUSED), np.arange(0)
        if self.has_test_subset:
            cut = keep_apart(dataset, cut_classes(dataset, np.arange(len(dataset.classes))))
            self.taught, self._tested = cut.train, cut.test
        self.classes = np.flatnonzero(dataset.targets[self.taught].any(0))
        self.names = [dataset.classes[label] for label in self.classes]
        self.targets = dataset.targets[:, self.classes]
        if left_out := sorted(set(dataset.classes) - set(self.names)):
            self.notes.append(f"Classes left out of the model, because {NOTHING_TO_TRAIN_ON}: {some_of(left_out)}.")

    @cached_property
    def traits(self) -> Traits:
        return Traits.read(self.dataset.store, self.dataset.rows)

    @cached_property
    def groups(self) -> Indices:
        """Those that are given, as far as they are and allow a test; else those of clips that look alike."""
        dataset = self.dataset
        groups = _join_copies(dataset.groups, dataset.contents)
        if not self.has_test_subset and self._count_testable(groups) < 2:
            groups = dataset.footage.join_groups(dataset.contents) if dataset.footage else dataset.contents
            if dataset.has_groups:
                self.notes.append(
                    "Too few classes have clips from several groups, so the groups were set aside. The score is for"
                    " more of the same recordings, and is optimistic for others."
                )
        elif dataset.is_grouped.all():
            return groups
        joined = join_alike(self.traits.looks, dataset.targets, groups)
        if not self.has_test_subset:
            self.notes.append(
                f"Clips that look alike were taken to come from one recording, and tested together: {len(joined)} clips"
                f" in {len(np.unique(joined))} groups. If you know the recordings, give them in a CSV column `group`."
            )
        return joined

    @cached_property
    def folds(self) -> list[tuple[Rows, Rows]]:
        """The rows to learn from, and those to test."""
        if self.has_test_subset:
            return [(self.taught, self._tested)] if len(self._tested) else []
        folds = create_folds(self.targets[self.taught], self.groups[self.taught])
        return [(np.delete(self.taught, fold), self.taught[fold]) for fold in folds]

    @cached_property
    def tested(self) -> Rows:
        """Fold after fold."""
        return np.concatenate([np.arange(0), *(test for _, test in self.folds)])

    def create_syllabus(self, rows: Rows, source: str) -> Syllabus:
        dataset = self.dataset
        exemplars = Exemplars.of_clips(self.traits[rows], self.targets[rows], self.groups[rows], self._keys[rows])
        texts = torch.zeros(len(self.classes), dataset.features.shape[1])
        if dataset.is_aligned(source):
            texts = dataset.semantics(source)[self.classes].cpu()
        return Syllabus(self.names, exemplars, texts, self._actions)

    @cached_property
    def _actions(self) -> KnownActions:
        if (texts := self.dataset.pretraining_texts) is None:
            return KnownActions(torch.zeros(0, self.dataset.features.shape[1]))
        return KnownActions(texts[:, schema.BUILT_IN_SOURCES.index(schema.DESCRIPTIONS)].cpu())

    @cached_property
    def _keys(self) -> Indices:
        digests = (hashlib.sha256(digest.encode()).digest()[:8] for digest in self.dataset.digests)
        return np.frombuffer(b"".join(digests), "<i8").astype(np.int64)

    def _count_testable(self, groups: Indices) -> int:
        targets = self.targets[self.taught]
        folds = create_folds(targets, groups[self.taught])
        return int(targets[np.concatenate([np.arange(0), *folds])].any(0).sum())


def _join_copies(groups: Indices, contents: Indices) -> Indices:
    order = np.argsort(contents, kind="stable")
    is_copy = contents[order[1:]] == contents[order[:-1]]
    pairs = zip(groups[order[1:][is_copy]].tolist(), groups[order[:-1][is_copy]].tolist(), strict=True)
    return connect(int(groups.max()) + 1, pairs)[groups] if is_copy.any() else groups
