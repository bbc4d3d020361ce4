"""What a model keeps of the clips that it was taught, so that it can be taught more, and corrected, without them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format.schema import Rows
from gil.trainer.data.dataset import Indices, sum_by_label
from gil.trainer.supervised.folds import Targets
from gil.trainer.supervised.traits import Traits

MOST_EXEMPLARS = 4000  # fitting takes time in proportion to their cube


@dataclass(frozen=True)
class Exemplars:
    """Each is one clip or, where there were too many, the mean of some that look alike and have the same classes."""

    traits: Traits
    targets: Tensor  # [exemplars, classes], bool
    groups: Tensor  # [exemplars]
    clip_keys: Tensor  # [clips], from their checksums
    clip_places: Tensor  # [clips]: the exemplar that each is in

    @classmethod
    def of_clips(cls, traits: Traits, targets: Targets, groups: Indices, keys: Indices) -> "Exemplars":
        return cls(traits, torch.tensor(targets), torch.tensor(groups), torch.tensor(keys), torch.arange(len(traits)))

    def __len__(self) -> int:
        return len(self.traits)

    @cached_property
    def counts(self) -> Tensor:
        """[exemplars]: of the clips in each."""
        return self.clip_places.bincount(minlength=len(self)).float()

    @cached_property
    def is_multi_label(self) -> bool:
        return bool((self.targets.sum(1) > 1).any())

    @cached_property
    def weights(self) -> Tensor:
        """[exemplars], summing to the number of clips. Each class weighs the same, unless clips have several."""
        if self.is_multi_label:
            return self.counts
        shown = self.targets.float()
        shares = self.counts / (shown @ (self.counts @ shown))
        return shares * self.counts.sum() / shares.sum()

    def take(self, rows: Rows | Tensor) -> "Exemplars":
        places = torch.full((len(self),), -1)
        places[rows] = torch.arange(len(rows))
        places = places[self.clip_places]
        clips = self.clip_keys[places >= 0], places[places >= 0]
        return Exemplars(self.traits[rows], self.targets[rows], self.groups[rows], *clips)

    def reclassify(self, columns: Tensor) -> "Exemplars":
        """`columns` is [old classes, new classes], true where one becomes the other. Those left with none go."""
        targets = self.targets.float() @ columns.float() > 0
        return replace(self, targets=targets).take(targets.any(1).nonzero()[:, 0])

    def find_keys(self, keys: Tensor) -> Tensor:
        """For each, the place of a clip that has it among `clip_keys`, or -1."""
        places = {key: place for place, key in enumerate(self.clip_keys.tolist())}
        return torch.tensor([places.get(key, -1) for key in keys.tolist()])

    def taught(self, clips: "Exemplars") -> "Exemplars":
        """With some single clips of the same classes. One that it has already takes its new labels."""
        rest = self._forget(clips)
        return Exemplars(
            Traits.join([rest.traits, clips.traits]),
            torch.cat([rest.targets, clips.targets]),
            torch.cat([rest.groups, clips.groups + self.groups.max() + 1]),
            torch.cat([rest.clip_keys, clips.clip_keys]),
            torch.cat([rest.clip_places, clips.clip_places + len(rest)]),
        )

    def _forget(self, clips: "Exemplars") -> "Exemplars":
        """Their traits are taken out of the means that hold them."""
        sources = clips.find_keys(self.clip_keys)
        is_kept, both = sources < 0, Traits.join([self.traits, clips.traits[sources[sources >= 0]]])
        places = torch.cat([torch.arange(len(self)), self.clip_places[~is_kept]])
        weights = torch.cat([self.counts, -torch.ones(len(both) - len(self))])
        traits = _average(both, weights, places, len(self))
        rest = replace(self, traits=traits, clip_keys=self.clip_keys[is_kept], clip_places=self.clip_places[is_kept])
        return rest.take(rest.counts.nonzero()[:, 0])

    def condensed(self, most: int = MOST_EXEMPLARS) -> "Exemplars":
        """Small classes stay whole. In the others some exemplars are drawn, and the rest join the nearest of these."""
        if len(self) <= most:
            return self
        _, kinds = np.unique(np.packbits(self.targets.numpy(), axis=1), axis=0, return_inverse=True)
        sizes = np.bincount(kinds)
        quota = max(np.searchsorted([np.minimum(sizes, each).sum() for each in range(1, most + 1)], most, "right"), 1)
        order = np.random.RandomState(0).permutation(len(self))
        looks, seeds = normalize(self.traits.looks, dim=1), torch.arange(len(self))
        for rows in torch.from_numpy(order[np.argsort(kinds[order], kind="stable")]).split(sizes.tolist()):
            for block in rows[quota:].split(most):
                seeds[block] = rows[(looks[block] @ looks[rows[:quota]].T).argmax(1)]
        kept, places = seeds.unique(return_inverse=True)
        traits = _average(self.traits, self.counts, places, len(kept))
        return Exemplars(traits, self.targets[kept], self.groups[kept], self.clip_keys, places[self.clip_places])


def _average(traits: Traits, weights: Tensor, places: Tensor, count: int) -> Traits:
    totals = sum_by_label(weights, places, count).clamp_min(1)
    return traits.map(lambda values: sum_by_label(weights[:, None] * values, places, count) / totals[:, None])
