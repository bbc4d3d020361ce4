"""A method's answers, and scores in percent from them."""

import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gil.cache_format.schema import Rows
from gil.trainer.data.dataset import Examples, Indices
from gil.trainer.learning.classifier import CLIPS_AT_ONCE
from gil.trainer.learning.learner import Scorer

Scores = dict[str, float]  # of one split, by metric


@dataclass(frozen=True)
class Predictions:
    rows: Rows  # the tested clips
    best: Indices  # [rows, up to 5]: the dataset's classes, most likely first

    @classmethod
    def from_scores(cls, rows: Rows, scores: Tensor, classes: Indices) -> "Predictions":
        return cls(rows, _rank(scores, classes))

    @classmethod
    def by_scorer(cls, rows: Rows, scorer: Scorer, everything: Examples, classes: Indices) -> "Predictions":
        """A block at a time, as the scores of all clips for thousands of classes would fill the memory."""
        blocks = torch.from_numpy(rows).split(CLIPS_AT_ONCE)
        return cls(rows, np.concatenate([_rank(scorer.scores(everything.features[each]), classes) for each in blocks]))

    def take(self, is_kept: NDArray[np.bool_]) -> "Predictions":
        return Predictions(self.rows[is_kept], self.best[is_kept])


def _rank(scores: Tensor, classes: Indices) -> Indices:
    return classes[scores.topk(min(5, len(classes))).indices.cpu().numpy()]


def per_class_accuracy(labels: Indices, predicted: Indices) -> float:
    """Top-1, averaged over the classes that have a tested clip."""
    counts = np.bincount(labels)
    return float(100 * (np.bincount(labels, labels == predicted)[counts > 0] / counts[counts > 0]).mean())


def score(predictions: Predictions, all_labels: Indices, seen: Indices | None = None) -> Scores:
    """With `seen` classes, the score is the harmonic mean of their accuracy and the others'."""
    labels, predicted = all_labels[predictions.rows], predictions.best[:, 0]
    hits = predictions.best == labels[:, None]
    plain = {"top1": float(100 * hits[:, 0].mean()), "top5": float(100 * hits.any(axis=1).mean())}
    if seen is None:
        return {"accuracy": per_class_accuracy(labels, predicted), **plain}
    is_seen = np.isin(labels, seen)
    u, s = (per_class_accuracy(labels[side], predicted[side]) for side in (~is_seen, is_seen))
    return {"u": u, "s": s, "H": 2 * u * s / (u + s) if u + s else 0.0, **plain}


def summarise(per_split: list[Scores]) -> dict[str, dict[str, Any]]:
    """The sample standard deviation is null for a single split."""
    summary = {}
    for name in per_split[0]:
        values = [scores[name] for scores in per_split]
        deviation = statistics.stdev(values) if len(values) > 1 else None
        summary[name] = {"mean": statistics.fmean(values), "std": deviation, "splits": values}
    return summary
