"""From class scores to probabilities, with a place for "none of these"."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Answers:
    logits: Tensor  # [clips, classes]
    doubts: Tensor  # [clips, 1]: the logit of "none of these", less that of the best action
    negative: int | None = None  # a class of the user's own that stands for "none of these"
    is_multi_label: bool = False

    @classmethod
    def without_doubt(cls, logits: Tensor, is_multi_label: bool = False) -> "Answers":
        return cls(logits, torch.full_like(logits[:, :1], -torch.inf), None, is_multi_label)

    @classmethod
    def join(cls, parts: Sequence["Answers"]) -> "Answers":
        logits, doubts = torch.cat([each.logits for each in parts]), torch.cat([each.doubts for each in parts])
        return replace(parts[0], logits=logits, doubts=doubts)

    @property
    def best_action(self) -> Tensor:
        """[clips, 1]: the highest logit, leaving out a class of negatives."""
        is_action = [label != self.negative for label in range(self.logits.shape[1])]
        return self.logits[:, is_action].amax(1, keepdim=True)

    def with_none_at(self, logits: Tensor) -> "Answers":
        """With these logits, [clips, 1], for "none of these"."""
        return replace(self, doubts=logits - self.best_action)

    def among_classes(self) -> Tensor:
        """[clips, classes], as if every clip showed one. With several labels, each is a probability of its own."""
        return self.logits.sigmoid() if self.is_multi_label else self.logits.softmax(1)

    def or_none(self) -> Tensor:
        """[clips, classes + 1], ending in "none of these"; or [clips, classes], if one of them stands for that."""
        if self.is_multi_label:
            return self._or_none_of_several()
        none = self.best_action + self.doubts
        if self.negative is None:
            return torch.cat([self.logits, none], dim=1).softmax(1)
        logits = self.logits.clone()
        logits[:, self.negative] = logits[:, self.negative].logaddexp(none[:, 0])
        return logits.softmax(1)

    def _or_none_of_several(self) -> Tensor:
        is_known = (-self.doubts).sigmoid()
        shown = is_known * self.logits.sigmoid()
        if self.negative is None:
            return torch.cat([shown, 1 - is_known * self.best_action.sigmoid()], dim=1)
        shown[:, self.negative] += 1 - is_known[:, 0]
        return shown
