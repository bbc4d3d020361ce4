"""Sharpening predictions with the unlabelled test clips themselves."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from gil.trainer.learning.classifier import CLIPS_AT_ONCE

_ROUNDS, _ROUNDS_FOR_SIZES = 15, 4
_CLUSTER_WEIGHT = 9.0  # of a clip's cosine to a class's cluster, beside the classifier's logits
_SHARPNESS = 1.5  # of the memberships from which clusters are made
_WHITENING = 0.4  # by the test clips' own covariance
_NEIGHBOURS, _SMOOTHING = 5, 0.3  # the share of a clip's logits that comes from its neighbours'
_ONE_SIDED, _ALONE = 0.3, 0.1  # the weight of a neighbour that is not mutual, and of having none
_MOST_COMPARED = 16_384  # clips among which neighbours are sought
# Sizes are half evened out where their variance is this many times the share of clips in doubt. Mistakes alone give
# equal classes about 0.25, and sizes that differ tenfold give more than 1.
_HALF_EVENED = 0.8


@dataclass(frozen=True)
class _Graph:
    neighbours: Tensor  # [clips, neighbours]
    weights: Tensor  # [clips, neighbours], summing to less than 1 for a clip with no near one

    @classmethod
    def of(cls, points: Tensor, guesses: Tensor) -> Self:
        """A large set is cut into parts by the guessed class, so that the work does not grow as its square."""
        parts = guesses.argsort(stable=True).tensor_split(1 + (len(points) - 1) // _MOST_COMPARED)
        count = min(_NEIGHBOURS, len(parts[-1]) - 1)
        neighbours, cosines = guesses.new_zeros(len(points), count), points.new_zeros(len(points), count)
        for part in parts:
            among = points[part].T
            for rows in part.split(CLIPS_AT_ONCE):
                nearest = (points[rows] @ among).masked_fill_(rows[:, None] == part, -2).topk(count)
                cosines[rows], neighbours[rows] = nearest.values, part[nearest.indices]
        # A clip of a small class has strangers for neighbours, but is seldom among theirs.
        is_mutual = (neighbours[neighbours] == torch.arange(len(points), device=points.device)[:, None, None]).any(2)
        weights = cosines.clamp_min(0) ** 3 * torch.where(is_mutual, 1, _ONE_SIDED)
        return cls(neighbours, weights / (weights.sum(1, keepdim=True) + _ALONE))

    def average(self, values: Tensor) -> Tensor:
        """[clips, classes] in, and each clip's neighbours' mean out."""
        return embedding_bag(self.neighbours, values, mode="sum", per_sample_weights=self.weights)


def sharpen(features: Tensor, scores: Tensor) -> Tensor:
    """EM in which each class gathers a cluster of clips, and neighbours vote. [clips, classes] scores in, and out.

    Classes are not taken to be equal in size, or even present. Their sizes are evened out only as far as the
    classifier's own mistakes could explain the differences.
    """
    if len(features) < 2:
        return scores
    points = _whiten(features)
    graph = _Graph.of(points, scores.argmax(1))
    own = logits = scores - scores.mean(1, keepdim=True)
    for _ in range(3):
        logits = own.lerp(graph.average(logits), _SMOOTHING)
    sizes = _measure_sizes(_cluster(points, graph, logits, _ROUNDS_FOR_SIZES, evenness=0))
    doubt = 1 - scores.softmax(1).amax(1).mean()
    excess = float(sizes.var() / doubt.clamp_min(1e-6)) / _HALF_EVENED
    return _cluster(points, graph, logits, _ROUNDS, evenness=1 / (1.01 + excess**3))


def _whiten(features: Tensor) -> Tensor:
    centred = features - features.mean(0)
    variances, axes = torch.linalg.eigh(centred.T @ centred)
    variances = variances.clamp_min(0) / variances.mean().clamp_min(1e-12)
    return normalize(centred @ (axes * (1 + _WHITENING * variances).rsqrt()), dim=1)


def _cluster(points: Tensor, graph: _Graph, logits: Tensor, rounds: int, evenness: float) -> Tensor:
    """`evenness` is from 0, for any sizes, to 1 for equal ones."""
    scores, biases = logits, logits.new_zeros(logits.shape[1])
    for _ in range(rounds):
        shares = (_SHARPNESS * scores).softmax(1)
        sums = shares.T @ points  # [classes, width]
        scores = graph.average(shares).add_(logits)
        for block, own, current in zip(*(each.split(CLIPS_AT_ONCE) for each in (points, shares, scores)), strict=True):
            # A clip is compared with each cluster less itself, so a class with few clips cannot confirm its mistakes.
            along = block @ sums.T
            lengths = (sums.square().sum(1) - 2 * own * along + own.square()).clamp_min(1e-6).sqrt()
            current.add_(torch.clamp((along - own) / lengths, -1, 1), alpha=_CLUSTER_WEIGHT)
        for _ in range(3 if evenness else 0):
            # Sinkhorn's step, relaxed. The constant bounds what an empty class is given.
            biases = evenness * (biases - ((_measure_sizes(scores + biases) + 0.2) / 1.2).log())
        scores += biases
    return scores


def _measure_sizes(scores: Tensor) -> Tensor:
    """[classes], with a mean of 1."""
    return scores.softmax(1).mean(0) * scores.shape[1]
