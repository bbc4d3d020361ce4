"""Whether a clip is like any of the classes at all."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format.schema import Rows
from gil.trainer.supervised.exemplars import Exemplars

_TIGHTNESS = 0.5  # a class whose clips are all alike asks more of a newcomer
_DEVIATIONS = 1.7  # below the mean of the held-out clips, where a clip becomes strange
_USUAL_SPREAD, _USUAL_CLIPS = 0.15, 15  # of profiles' familiarity, and how many clips that guess is worth
_ENOUGH_CLIPS, _SHARE_REFUSED = 100, 0.05  # from so many on, their own tail is known
_LOGITS_PER_DEVIATION = 4.0
_WITHOUT_CLIPS = 0.0  # the threshold, where no clip can be held out


@dataclass(frozen=True)
class Familiarity:
    centres: Tensor  # [classes, profile width], unit length
    handicaps: Tensor  # [classes]; infinite for a class of negatives, which has no one look
    threshold: Tensor  # []
    spread: Tensor  # []

    @classmethod
    def fit(
        cls,
        exemplars: Exemplars,
        profiles: Tensor,
        bonuses: Tensor,
        folds: list[Rows],
        is_action: Tensor,
        has_usual_spread: bool,
    ) -> "Familiarity":
        """`bonuses` is [exemplars, classes], from the texts. `is_action` is false for a class of negatives."""
        members = exemplars.targets * exemplars.counts[:, None]
        sums, counts, held_out = members.T @ profiles, members.sum(0), [torch.zeros(0)]
        is_counted = exemplars.targets[:, is_action].any(1)
        is_counted &= exemplars.counts <= exemplars.counts[is_counted].min()  # single clips, if there are any
        for rows in folds:
            rest = _summarise(sums - members[rows].T @ profiles[rows], counts - members[rows].sum(0), is_action)
            held_out.append(_score(*rest, profiles[rows], bonuses[rows])[is_counted[rows]])
        return cls(*_summarise(sums, counts, is_action), *_find_threshold(torch.cat(held_out), has_usual_spread))

    def doubt(self, profiles: Tensor, bonuses: Tensor) -> Tensor:
        """[clips, 1]: in logits, how much likelier each is to show none of the classes than its best one."""
        scores = _score(self.centres, self.handicaps, profiles, bonuses)
        return _LOGITS_PER_DEVIATION * (self.threshold - scores[:, None]) / self.spread


def _summarise(sums: Tensor, counts: Tensor, is_action: Tensor) -> tuple[Tensor, Tensor]:
    # The mean cosine between two different clips of a class. One with a single clip gets that of the others.
    likeness = (sums.square().sum(1) - counts) / (counts * (counts - 1))
    likeness = torch.where(counts > 1, likeness, likeness[counts > 1].mean().nan_to_num(0.5))
    return normalize(sums, dim=1), torch.where(is_action, _TIGHTNESS * likeness.clamp_min(0.01).sqrt(), torch.inf)


def _score(centres: Tensor, handicaps: Tensor, profiles: Tensor, bonuses: Tensor) -> Tensor:
    return (profiles @ centres.T + bonuses - handicaps).amax(1)


def _find_threshold(scores: Tensor, has_usual_spread: bool) -> tuple[Tensor, Tensor]:
    if not len(scores):
        return torch.tensor(_WITHOUT_CLIPS), torch.tensor(_USUAL_SPREAD)
    guessed = _USUAL_CLIPS if has_usual_spread else 1
    squares = (scores - scores.mean()).square().sum() + guessed * _USUAL_SPREAD**2
    spread = (squares / (len(scores) - 1 + guessed)).sqrt()
    threshold = scores.mean() - _DEVIATIONS * spread
    if len(scores) >= _ENOUGH_CLIPS:
        threshold = threshold.minimum(scores.quantile(_SHARE_REFUSED))
    return threshold, spread
