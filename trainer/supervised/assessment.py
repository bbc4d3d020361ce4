"""What a user wants to know of the answers for held-out clips, as JSON. Scores are in percent."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gil.cache_format.schema import Rows
from gil.trainer.calibration import calibration_error
from gil.trainer.data.dataset import Indices
from gil.trainer.supervised.answers import Answers
from gil.trainer.supervised.folds import Targets

RECALLS, FALSE_ALARMS = (80.0, 90.0, 95.0), (10.0, 5.0, 1.0)  # that thresholds are given for, unless others are asked
_BLOCKS = 40  # of groups, each left out in turn
_Z = 1.96
_MOST_CONFUSIONS, _MOST_REVIEWED = 10, 12
_SURE = 0.9  # the probability from which a mistake is more likely the label's
_DIGITS = 3  # of a threshold


@dataclass(frozen=True)
class Assessment:
    classes: list[str]
    targets: Targets
    answers: Answers
    groups: Indices

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        return self.answers.among_classes().numpy()

    @cached_property
    def _said(self) -> Targets:
        if self.answers.is_multi_label:
            return self.probabilities >= 0.5
        return self.probabilities.argmax(1)[:, None] == np.arange(len(self.classes))

    def describe_scores(self) -> dict[str, Any]:
        """`scores`, and the 95% `interval` of the first of them."""
        everything, is_right = np.arange(len(self.targets)), (self._said == self.targets).all(1)
        if self.answers.is_multi_label:
            headline, least_variance = self._mean_average_precision, 0.0
            scores = {"mAP": headline(everything), "all_labels": float(100 * is_right.mean())}
        else:
            labels = self.targets.argmax(1)
            least_variance = _guess_variance(labels, is_right)

            def headline(rows: Rows) -> float:
                return _mean_by_class(labels[rows], is_right[rows])

            scores = {"accuracy": headline(everything), "top1": float(100 * is_right.mean())}
        interval = _find_interval(headline, self.groups, least_variance)
        return {"scores": scores, "interval": interval, "clips": len(everything)}

    def describe_details(self, recalls: Sequence[float] = (), false_alarms: Sequence[float] = ()) -> dict[str, Any]:
        details: dict[str, Any] = {"classes": self._describe_classes(), "confusions": self._list_confusions()}
        if self.answers.is_multi_label:
            return details
        labels = torch.tensor(self.targets.argmax(1))
        details["calibration_error"] = calibration_error(self.answers.among_classes(), labels)
        if len(self.classes) == 2 and self.targets.any(0).all():
            wanted = (recalls, false_alarms) if recalls or false_alarms else (RECALLS, FALSE_ALARMS)
            details["thresholds"] = self._describe_thresholds(*wanted)
        return details | self._describe_refusals()

    def list_for_review(self, clips: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
        """Each clip is in one list at most."""
        chances = self.probabilities
        is_wrong = (self._said != self.targets).any(1)
        error = np.abs(chances - self.targets) if self.answers.is_multi_label else chances * ~self.targets
        surest_first = np.argsort(-error.max(1), kind="stable")
        mistakes = surest_first[is_wrong[surest_first]]
        suspects = mistakes[error[mistakes].max(1) >= _SURE]
        lists = {"likely_wrong_labels": suspects[:_MOST_REVIEWED]}
        lists["mistakes"] = mistakes[len(lists["likely_wrong_labels"]) :][:_MOST_REVIEWED]
        doubtful = np.argsort(measure_certainty(chances, self.answers.is_multi_label), kind="stable")
        lists["least_certain"] = doubtful[~np.isin(doubtful, np.concatenate(list(lists.values())))][:_MOST_REVIEWED]

        def describe(row: int) -> dict[str, Any]:
            labels, said = (self._name(each[row]) for each in (self.targets, self._said))
            return {"clip": clips[row], "labels": labels, "predicted": said, "probability": float(chances[row].max())}

        return {name: list(map(describe, rows.tolist())) for name, rows in lists.items()}

    def _name(self, marks: Targets) -> list[str]:
        return [self.classes[label] for label in np.flatnonzero(marks)]

    def _mean_average_precision(self, rows: Rows) -> float:
        targets, chances = self.targets[rows], self.answers.logits.numpy()[rows]
        present = np.flatnonzero(targets.any(0))
        return float(np.mean([_average_precision(targets[:, label], chances[:, label]) for label in present]))

    def _describe_classes(self) -> list[dict[str, Any]]:
        counts = zip(self.targets.sum(0), self._said.sum(0), (self.targets & self._said).sum(0), strict=True)
        return [
            {"class": name, "clips": int(shown), "precision": _percent(right, said), "recall": _percent(right, shown)}
            for name, (shown, said, right) in zip(self.classes, counts, strict=True)
        ]

    def _list_confusions(self) -> list[dict[str, Any]]:
        """A class that was missed, and one that was said in its place."""
        missed, invented = self.targets & ~self._said, self._said & ~self.targets
        wrong = np.flatnonzero(missed.any(1))
        pairs = Counter(pair for row in wrong for pair in product(self._name(missed[row]), self._name(invented[row])))
        most = pairs.most_common(_MOST_CONFUSIONS)
        return [{"class": true, "taken_for": said, "clips": count} for (true, said), count in most]

    def _describe_refusals(self) -> dict[str, Any]:
        """What "none of these" costs on these clips, which all show one of the classes."""
        if self.answers.doubts.isinf().all():
            return {}
        labels, said = self.targets.argmax(1), self.answers.or_none().argmax(1).numpy()
        refused = float(100 * (said != self.probabilities.argmax(1)).mean())
        name = None if self.answers.negative is None else self.classes[self.answers.negative]
        return {
            "none_of_these": {"class": name, "refused": refused, "accuracy": _mean_by_class(labels, said == labels)}
        }

    def _describe_thresholds(self, recalls: Sequence[float], false_alarms: Sequence[float]) -> dict[str, Any]:
        """For the class that is not one of negatives, or else the rarer."""
        negative = self.answers.negative
        sought = int(self.targets.sum(0).argmin()) if negative is None else 1 - negative
        chances = (self.probabilities if negative is None else self.answers.or_none().numpy())[:, sought].astype(float)
        is_sought, scale = self.targets[:, sought], 10**_DIGITS
        true, false = -np.sort(-chances[is_sought]), -np.sort(-chances[~is_sought])
        # Rounded towards the side that keeps the promise.
        found = {
            f"recall {wanted:g}%": math.floor(true[math.ceil(wanted * len(true) / 100) - 1] * scale) / scale
            for wanted in recalls
        }
        for wanted in false_alarms:
            first_too_many = false[min(math.floor(wanted * len(false) / 100), len(false) - 1)]
            found[f"false alarms {wanted:g}%"] = min((math.floor(first_too_many * scale) + 1) / scale, 1)
        rows = [
            {
                "wanted": wanted,
                "threshold": threshold,
                "recall": float(100 * (true >= threshold).mean()),
                "false_alarms": float(100 * (false >= threshold).mean()),
            }
            for wanted, threshold in found.items()
        ]
        return {"class": self.classes[sought], "rows": rows}


def measure_certainty(probabilities: NDArray[Any], is_multi_label: bool) -> NDArray[Any]:
    """For each clip, from 0 to 1: the best answer's lead over the second, or the nearest label's distance from even."""
    if is_multi_label or probabilities.shape[1] < 2:
        return np.abs(2 * probabilities - 1).min(1)
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return first - second


def _percent(part: int, whole: int) -> float | None:
    return float(100 * part / whole) if whole else None


def _mean_by_class(labels: Indices, is_right: NDArray[np.bool_]) -> float:
    counts = np.bincount(labels)
    return float(100 * (np.bincount(labels, is_right)[counts > 0] / counts[counts > 0]).mean())


def _average_precision(is_shown: NDArray[np.bool_], scores: NDArray[Any]) -> float:
    """The mean, over the clips that show a class, of the precision among all that score as high."""
    ordered, of_shown = np.sort(scores), np.sort(scores[is_shown])
    as_high = [len(each) - np.searchsorted(each, of_shown) for each in (of_shown, ordered)]
    return float(100 * (as_high[0] / as_high[1]).mean())


def _guess_variance(labels: Indices, is_right: NDArray[np.bool_]) -> float:
    """Of the mean over the classes, were the clips independent. Three right of three do not make a class certain."""
    counts = np.bincount(labels)
    shares = (np.bincount(labels, is_right) + 2 * is_right.mean())[counts > 0] / (counts[counts > 0] + 2)
    return float((shares * (1 - shares) / counts[counts > 0]).sum() / len(shares) ** 2)


def _find_interval(score: Callable[[Rows], float], groups: Indices, least_variance: float) -> list[float]:
    """Wilson's, for as many independent clips as would vary like a jackknife over the groups does.

    That is never more than there are clips. With no mistake to go by, it is the number of groups.
    """
    distinct, share = np.unique(groups), score(np.arange(len(groups))) / 100
    blocks = np.array_split(np.random.RandomState(0).permutation(distinct), min(_BLOCKS, len(distinct)))
    count = float(len(distinct))
    if len(blocks) > 1:
        replicates = [score(np.flatnonzero(~np.isin(groups, block))) / 100 for block in blocks]
        variance = max((len(blocks) - 1) * float(np.var(replicates)), least_variance)
        if variance > 1e-12 and 0 < share < 1:
            count = min(share * (1 - share) / variance, len(groups))
    middle = share + _Z**2 / (2 * count)
    margin = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    return [min(max(100 * (middle + side * margin) / (1 + _Z**2 / count), 0), 100) for side in (-1, 1)]
