"""Sharpening predictions with the unlabelled test clips themselves."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.trainer.learning.classifier import CLIPS_AT_ONCE

_ROUNDS = 10
_WEIGHT = 12.0  # of a clip's cosine to a class's cluster, beside the classifier's logits


def sharpen(features: Tensor, scores: Tensor) -> Tensor:
    """EM in which each class gathers a cluster of clips. [clips, classes] scores in, and out.

    Nothing assumes that classes are equal in size, or even present. A clip is compared with each cluster
    less itself, so a class with few clips or none cannot confirm its own mistakes.
    """
    points = features - features.mean(0)
    refined = scores.clone()
    blocks = list(zip(*(each.split(CLIPS_AT_ONCE) for each in (points, scores, refined)), strict=True))
    for _ in range(_ROUNDS):
        sums = points.new_zeros(scores.shape[1], points.shape[1])  # [classes, width]
        for block, _, current in blocks:
            sums.addmm_(current.softmax(1).T, block)
        for block, first, current in blocks:
            along = normalize(block, dim=1) @ sums.T
            own = current.softmax(1) * block.norm(dim=1, keepdim=True)
            others = (sums.square().sum(1) - 2 * own * along + own.square()).clamp_min(1e-6).sqrt()
            current.copy_(first.log_softmax(1) + _WEIGHT * torch.clamp((along - own) / others, -1, 1))
    return refined
