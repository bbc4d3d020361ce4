"""From scores to probabilities that mean what they say."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from gil.trainer.data.dataset import sum_by_label

_BINS = 10


def fit_temperature(scores: Tensor, labels: Tensor) -> float:
    """What to divide the scores by. With few clips, or no mistakes among them, it stays near 1."""
    logs = torch.linspace(-3, 3, 121).tolist()
    best = min(logs, key=lambda log: float(cross_entropy(scores / 2**log, labels, reduction="sum")) + log**2)
    return 2**best


def calibration_error(probabilities: Tensor, labels: Tensor) -> float:
    """The expected calibration error, in percent: over ten bins, how far confidence is from accuracy."""
    confidence, predicted = probabilities.max(1)
    bins = (confidence * _BINS).long().clamp_max(_BINS - 1)
    gaps = sum_by_label(confidence - (predicted == labels).float(), bins, _BINS)
    return float(100 * gaps.abs().sum() / len(labels))


def calibrate(scores: Tensor, labels: Tensor) -> dict[str, Any]:
    """The error of each half of the clips is measured with the temperature of the other half."""
    halves = torch.arange(len(labels), device=labels.device) % 2 == 0
    crossed = torch.empty_like(scores)
    for half in (halves, ~halves):
        crossed[half] = (scores[half] / fit_temperature(scores[~half], labels[~half])).softmax(1)
    return {
        "temperature": fit_temperature(scores, labels),
        "error": calibration_error(crossed, labels),
        "error_before": calibration_error(scores.softmax(1), labels),
        "clips": len(labels),
    }
