"""Every trained method gets what `gil` gets: its bias towards seen classes is tuned away on pseudo-unseen ones."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gil.trainer.data.dataset import Examples
from gil.trainer.data.holdout import rehearse_generalised
from gil.trainer.learning.classifier import even_out
from gil.trainer.learning.learner import Learner, Scorer
from gil.trainer.learning.wrapper import Wrapper

_ENOUGH_PSEUDO_UNSEEN = 12  # classes; until then, other folds are rehearsed too


@dataclass(frozen=True)
class _Shifted:
    scorer: Scorer
    known: int
    penalty: float

    def scores(self, features: Tensor) -> Tensor:
        scores = even_out(self.scorer.scores(features), self.known)
        scores[:, : self.known] -= self.penalty
        return scores


class Balanced(Wrapper):
    """Subtracts from the seen classes' scores the amount that gave the best H in a rehearsal of each task."""

    def __init__(self, inner: Learner) -> None:
        super().__init__(inner)
        self._unrehearsed: tuple[Learner, Examples] | None = None  # the current task, and the learner before it
        self._penalties: tuple[float, ...] = ()

    def learn(self, task: Examples) -> None:
        self._rehearse()
        self.inner.seed = self.seed
        self._unrehearsed = self.inner.fork(), task
        super().learn(task)

    def generalised_for_test(self, unseen: Tensor) -> Scorer:
        scorer = self.inner.generalised_for_test(unseen)
        if not len(unseen):
            return scorer
        self._rehearse()
        return _Shifted(scorer, sum(map(len, self.tasks)), float(np.mean(self._penalties or 0)))

    def _rehearse(self) -> None:
        if not self._unrehearsed:
            return
        (start, task), self._unrehearsed = self._unrehearsed, None
        with self.seeded():
            rehearsals = list(rehearse_generalised(task))
        earlier, tested, outcomes = sum(map(len, start.tasks)), 0, []
        for train, test in rehearsals:
            learner, known = start.fork(), len(train.semantics)
            learner.learn(train)
            scorer = learner.generalised_for_test(test.semantics[known:])
            scores = _Shifted(scorer, earlier + known, 0).scores(test.features)
            outcomes.append(_list_outcomes(scores, earlier + test.labels, earlier + known))
            if (tested := tested + len(test.semantics) - known) >= _ENOUGH_PSEUDO_UNSEEN:
                break
        if outcomes:
            self._penalties += (_best_penalty(*map(torch.cat, zip(*outcomes, strict=True))),)


def _list_outcomes(scores: Tensor, labels: Tensor, known: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each clip: the seen side's lead, and what it adds to s if that side is chosen, and to u if not."""
    (seen_score, seen_choice), (unseen_score, unseen_choice) = scores[:, :known].max(1), scores[:, known:].max(1)
    shares = 1 / torch.bincount(labels)[labels]
    to_seen = (seen_choice == labels) * shares / shares[labels < known].sum()
    to_unseen = (known + unseen_choice == labels) * shares / shares[labels >= known].sum()
    return seen_score - unseen_score, to_seen, to_unseen


def _best_penalty(margins: Tensor, to_seen: Tensor, to_unseen: Tensor) -> float:
    candidates = margins.quantile(torch.linspace(0, 1, 101, device=margins.device))[:, None]
    s, u = (margins > candidates).float() @ to_seen, (margins <= candidates).float() @ to_unseen
    harmonic = s * u / (s + u + 1e-9)
    return float(candidates[harmonic >= 0.98 * harmonic.max()].median())  # the middle of the plateau, not a lucky peak
