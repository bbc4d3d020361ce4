"""Tip-Adapter's training-free rule (Zhang et al., 2022), with its authors' search for alpha and beta."""

import torch
from torch import Tensor

from gil.trainer.data.dataset import Examples, sum_by_label
from gil.trainer.learning.classifier import CLIPS_AT_ONCE, LOGIT_SCALE
from gil.trainer.learning.method import FixedRule, Skill
from gil.trainer.methods.references.rehearsals import MOST_SHOTS_TESTED, Rehearsal, RehearsingLearner

# The authors' initial values and grid for UCF-101. Each range stops a step short of its end.
_INITIAL_ALPHA, _INITIAL_BETA = 3.0, 1.0
_ALPHAS, _BETAS = torch.linspace(0.1, 3, 21)[:-1], torch.linspace(0.1, 7, 201)[:-1]
_NUMBERS_AT_ONCE = 2**20  # in a block of the search


class TipAdapter(RehearsingLearner):
    def few_shot(self, shots: Examples, features: Tensor) -> Tensor:
        alpha, beta = _search(self.list_rehearsals(shots, turns=MOST_SHOTS_TESTED))
        betas = features.new_tensor([beta])
        cached = torch.cat([_ask_cache(shots, block, betas)[:, 0] for block in features.split(CLIPS_AT_ONCE)], dim=1)
        return super().few_shot(shots, features) + alpha * cached.T


def _ask_cache(shots: Examples, features: Tensor, betas: Tensor) -> Tensor:
    """[classes, betas, clips]: each clip's affinities to a class's shots, summed."""
    affinities = (betas[:, None] * (shots.features @ features.T - 1)[:, None]).exp_()  # [shots, betas, clips]
    return sum_by_label(affinities, shots.labels, len(shots.semantics))


def _search(rehearsals: list[Rehearsal]) -> tuple[float, float]:
    """The alpha and beta that get the most clips right. Of several, those nearest to the initial values."""
    if not rehearsals:
        return _INITIAL_ALPHA, _INITIAL_BETA
    hits = torch.stack([_count_hits(*rehearsal) for rehearsal in rehearsals]).sum(0).cpu()
    best = torch.cartesian_prod(_ALPHAS, _BETAS)[hits.flatten() == hits.max()]
    distances = (best - torch.tensor([_INITIAL_ALPHA, _INITIAL_BETA])).norm(dim=1)
    alpha, beta = best[distances.argmin()].tolist()
    return alpha, beta


def _count_hits(shots: Examples, test: Examples) -> Tensor:
    """[alphas, betas]."""
    device = test.features.device
    hits = torch.zeros(len(_ALPHAS), len(_BETAS), dtype=torch.long, device=device)
    size = max(_NUMBERS_AT_ONCE // (len(shots.labels) * len(_BETAS)), 1)
    for features, labels in zip(test.features.split(size), test.labels.split(size), strict=True):
        by_text = LOGIT_SCALE * (shots.semantics @ features.T)[:, None]  # [classes, 1, clips]
        cached = _ask_cache(shots, features, _BETAS.to(device))
        for index, alpha in enumerate(_ALPHAS.tolist()):
            logits = by_text.add(cached, alpha=alpha)
            of_own_class = logits.take_along_dim(labels[None, None], dim=0)[0]
            hits[index] += (of_own_class == logits.amax(0)).sum(1)
    return hits


TIP_ADAPTER = FixedRule(
    "tip-adapter",
    "Tip-Adapter's training-free rule",
    learner=TipAdapter,
    skills=Skill.TAKE_SHOTS,
    search=f"{len(_ALPHAS) * len(_BETAS):,} candidates, in each run, on pseudo-unseen classes or the shots",
)
