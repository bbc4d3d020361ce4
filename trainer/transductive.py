"""Sharpening predictions with the unlabelled test clips themselves."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

_ROUNDS = 10
_WEIGHT = 12.0  # of a clip's cosine to a class's cluster, beside the classifier's logits


def refine(features: Tensor, scores: Tensor, whitening: Tensor) -> Tensor:
    """EM in which each class gathers a cluster of clips. [clips, classes] scores in, and out.

    Nothing assumes that classes are equal in size, or even present. A clip is compared with each cluster
    less itself, so a class with few clips or none cannot confirm its own mistakes.
    """
    prior = scores.log_softmax(1)
    points = (features - features.mean(0)) @ whitening
    lengths = points.norm(dim=1, keepdim=True)
    units = normalize(points, dim=1)
    for _ in range(_ROUNDS):
        shares = scores.softmax(1)
        sums = shares.T @ points  # [classes, width]
        along, own = units @ sums.T, shares * lengths
        others = (sums.square().sum(1) - 2 * own * along + own.square()).clamp_min(1e-6).sqrt()
        scores = prior + _WEIGHT * torch.clamp((along - own) / others, -1, 1)
    return scores
