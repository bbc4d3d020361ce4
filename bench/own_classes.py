"""The supervised model beside the usual ways to learn from a few clips, and how well it refuses other classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format.callbacks import Progress, ignore
from gil.cache_format.errors import InputError
from gil.cache_format.schema import DESCRIPTIONS, Rows
from gil.trainer.data.dataset import Dataset, Examples, Indices
from gil.trainer.data.holdout import take_per_class
from gil.trainer.learning.learner import Setup
from gil.trainer.methods.references.linear_probe import LINEAR_PROBE
from gil.trainer.methods.references.nearest_text import TEXT_DESCRIPTIONS
from gil.trainer.methods.references.tip_adapter import TIP_ADAPTER
from gil.trainer.protocols.metrics import per_class_accuracy
from gil.trainer.supervised.classifier import ExemplarClassifier
from gil.trainer.supervised.labelled import LabelledClips
from gil.trainer.teaching.exemplar_models import reclassify

SHOTS = (2, 5, 10, None)  # None is all that are not held out
_SHARE_HELD_OUT, _TRIES = 0.3, 1000  # of the groups
_CLASSES_AND_SHOTS = ((3, 10), (4, 10))  # of the models that are to refuse the other classes
_MODELS_OF_A_DRAW = 10  # of each size


@dataclass(frozen=True)
class OwnClassesReport:
    accuracies: dict[str, list[float]]  # by method: mean per-class top-1 at each of `SHOTS`, over the draws
    kept: float | None  # percent of the true clips that get a class; None with too few classes to tell
    refused: float | None  # percent of other classes' clips that get "none of these"


def compare_on_own_classes(dataset: Dataset, seeds: range, progress: Progress = ignore) -> OwnClassesReport:
    if dataset.is_multi_label or not dataset.is_aligned(DESCRIPTIONS):
        raise InputError(f"{dataset.store.path} needs a text tower, and one label for each clip. Choose another.")
    clips, everything = LabelledClips(dataset), dataset.examples(DESCRIPTIONS)
    accuracies: dict[str, list[list[float]]] = {}
    refusals: list[tuple[float, float]] = []
    for done, seed in enumerate(seeds, 1):
        pool, test = hold_out(clips, seed)
        for place, shots in enumerate(SHOTS):
            train = take_per_class(pool, dataset.labels, shots or len(pool), seed)
            for name, scores in _score_all(clips, everything, train, test):
                accuracy = per_class_accuracy(dataset.labels[test], clips.classes[scores.argmax(1).numpy()])
                accuracies.setdefault(name, [[] for _ in SHOTS])[place].append(accuracy)
        refusals += measure_refusals(clips, pool, test, seed)
        progress(done, len(seeds))
    kept, refused = np.mean(refusals, axis=0).tolist() if refusals else (None, None)
    return OwnClassesReport({name: list(map(fmean, each)) for name, each in accuracies.items()}, kept, refused)


def hold_out(clips: LabelledClips, seed: int) -> tuple[Rows, Rows]:
    """Whole groups at random, so that every class has two clips on each side."""
    random, groups = np.random.RandomState(seed), clips.groups[clips.taught]
    for _ in range(_TRIES):
        is_held = (random.rand(groups.max() + 1) < _SHARE_HELD_OUT)[groups]
        sides = clips.taught[~is_held], clips.taught[is_held]
        if all(clips.targets[rows].sum(0).min() >= 2 for rows in sides):
            return sides
    raise InputError(f"{clips.dataset.store.path} has too few groups of some class to hold out. Add clips.")


def _score_all(clips: LabelledClips, everything: Examples, train: Rows, test: Rows) -> Iterator[tuple[str, Tensor]]:
    shots, features = everything.take(train, clips.classes), everything.features[test]
    for method in (TEXT_DESCRIPTIONS, LINEAR_PROBE, TIP_ADAPTER):
        yield method.name, method.create_learner(Setup(aligned=True)).few_shot(shots, features)
    yield "nearest-mean", features @ normalize(shots.class_means(), dim=1).T
    classifier = clips.create_syllabus(train, DESCRIPTIONS).fit()
    if classifier.syllabus.negative is not None:
        yield "texts, reading no negation", classifier.syllabus.match_texts(clips.traits[test].without_frames())
    if clips.traits.has_frames:
        yield "gil, without frames", classifier.scores(features)
    yield "gil", classifier.answer(clips.traits[test]).logits


def measure_refusals(clips: LabelledClips, pool: Rows, test: Rows, seed: int) -> Iterator[tuple[float, float]]:
    random, labels = np.random.RandomState(seed), clips.dataset.labels
    for count, shots in _CLASSES_AND_SHOTS * _MODELS_OF_A_DRAW:
        if count < len(clips.classes):
            chosen = np.sort(random.permutation(clips.classes)[:count])
            classifier = _fit_few(
                clips, take_per_class(pool[np.isin(labels[pool], chosen)], labels, shots, seed), chosen
            )
            is_refused = classifier.answer(clips.traits[test]).doubts[:, 0] > 0
            is_own = torch.from_numpy(np.isin(labels[test], chosen))
            yield 100 - 100 * float(is_refused[is_own].float().mean()), 100 * float(is_refused[~is_own].float().mean())


def _fit_few(clips: LabelledClips, rows: Rows, classes: Indices) -> ExemplarClassifier:
    names = [clips.dataset.classes[label] for label in classes]
    return reclassify(clips.create_syllabus(rows, DESCRIPTIONS), clips.names, names).fit(for_bare_vectors_too=False)
