"""Cross-validation that keeps the clips of one recording together, even where nothing says which those are."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format.schema import Rows
from gil.trainer.data.dataset import Indices

Targets = NDArray[np.bool_]  # [clips, classes]: which classes each clip shows
FOLDS = 5
_ALIKE = 0.5  # cosine, around the mean of all the clips
_NEIGHBOURS = 5  # of a clip, that it may be joined with
_CLIPS_AT_ONCE = 2048
_MOST_COMPARED = 8192  # clips. Those of one recording lie together in a store, so a large one is compared in parts.


def join_alike(looks: Tensor, targets: Targets, groups: Indices) -> Indices:
    """The groups, after joining those that have clips which look alike, the most alike first.

    No group grows past a fold's share of a class: all of a class may look alike, and it must still be tested.
    """
    _, groups = np.unique(groups, return_inverse=True)
    sizes = _count_classes(targets, groups)
    room = np.maximum(targets.sum(0) // FOLDS, 1)
    parents = list(range(len(sizes)))

    def find(group: int) -> int:
        while parents[group] != group:
            parents[group] = group = parents[parents[group]]
        return group

    for pair in groups[_list_alike(looks)].tolist():
        first, second = map(find, pair)
        if first != second and (sizes[first] + sizes[second] <= room).all():
            parents[second] = first
            sizes[first] += sizes[second]
    return np.array([find(group) for group in groups.tolist()])


def _list_alike(looks: Tensor) -> Indices:
    """[pairs, 2] of clips, the most alike first."""
    centred, pairs, likeness = normalize(looks - looks.mean(0), dim=1), [], []
    for start in range(0, len(looks), _CLIPS_AT_ONCE):
        first = max(min(start - (_MOST_COMPARED - _CLIPS_AT_ONCE) // 2, len(looks) - _MOST_COMPARED), 0)
        cosines = centred[start : start + _CLIPS_AT_ONCE] @ centred[first : first + _MOST_COMPARED].T
        nearest = cosines.topk(min(_NEIGHBOURS + 1, cosines.shape[1]))  # each is its own nearest
        rows, ranks = (nearest.values >= _ALIKE).nonzero().T
        pairs.append(torch.stack([start + rows, first + nearest.indices[rows, ranks]], dim=1))
        likeness.append(nearest.values[rows, ranks])
    return torch.cat(pairs)[torch.cat(likeness).argsort(descending=True, stable=True)].numpy()


def create_folds(targets: Targets, groups: Indices, most: int = FOLDS) -> list[Rows]:
    """The clips that each fold tests: whole groups, and about as much of every class.

    Every class keeps a clip to learn from, so a group that holds all of a class is in no fold.
    """
    _, groups = np.unique(groups, return_inverse=True)
    sizes, totals = _count_classes(targets, groups), targets.sum(0)
    # With fewer folds than that, a tested class would be short of clips while its rivals are not.
    held = np.zeros((min(most, max(np.count_nonzero(sizes, axis=0).max(), 2)), targets.shape[1]))
    folds = np.full(len(sizes), -1)
    order = np.random.RandomState(0).permutation(len(sizes))
    for group in order[np.argsort(-sizes.sum(1)[order], kind="stable")].tolist():
        classes = np.flatnonzero(sizes[group])
        counts, so_far = sizes[group, classes], held[:, classes]
        if (allowed := np.flatnonzero((so_far + counts < totals[classes]).all(1))).size:
            folds[group] = allowed[np.argmin(so_far[allowed] @ (counts / totals[classes] ** 2))]
            held[folds[group], classes] += counts
    return [np.flatnonzero(folds[groups] == fold) for fold in np.unique(folds[folds >= 0])]


def _count_classes(targets: Targets, groups: Indices) -> NDArray[np.int32]:
    """[groups, classes]"""
    sizes, (rows, classes) = np.zeros((groups.max() + 1, targets.shape[1]), np.int32), targets.nonzero()
    np.add.at(sizes, (groups[rows], classes), 1)
    return sizes
