"""Logistic regression on the shots alone. It reads no text, so any store can serve it."""

import math
from typing import Self

import torch
from torch import Tensor

from gil.trainer.data.dataset import Dataset, Examples
from gil.trainer.learning.logistic import INVERSE_PENALTY, probe_logits, trace_probe_logits
from gil.trainer.learning.method import FixedRule, Skill
from gil.trainer.methods.references.rehearsals import Rehearsal, RehearsingLearner

_CANDIDATES = (0.1, 1.0, 10.0, 100.0, 1000.0, 10_000.0)  # for scikit-learn's C
_TURNS, _STEPS_PER_CANDIDATE = 3, 10


class LinearProbe(RehearsingLearner):
    def few_shot(self, shots: Examples, features: Tensor) -> Tensor:
        return probe_logits(shots, features, _search(self.list_rehearsals(shots, _TURNS)))


def _search(rehearsals: list[Rehearsal]) -> float:
    """The C that gets the most clips right. Of several, that nearest to the default."""
    hits = torch.zeros(len(_CANDIDATES))
    for shots, test in rehearsals:
        logits = trace_probe_logits(shots, test.features, _CANDIDATES, _STEPS_PER_CANDIDATE)
        hits += (logits.argmax(2) == test.labels).sum(1).cpu()
    best = [candidate for candidate, count in zip(_CANDIDATES, hits, strict=True) if count == hits.max()]
    return min(best, key=lambda candidate: abs(math.log(candidate / INVERSE_PENALTY)))


class _WithoutTexts(FixedRule):
    def adapted_to(self, dataset: Dataset) -> Self:
        return self

    def read(self, dataset: Dataset) -> Examples:
        return dataset.label(dataset.features, dataset.features.new_zeros(len(dataset.classes), 0))


LINEAR_PROBE = _WithoutTexts(
    "linear-probe",
    "logistic regression on the shots",
    learner=LinearProbe,
    skills=Skill.TAKE_SHOTS,
    search=f"{len(_CANDIDATES)} candidates, in each run, on pseudo-unseen classes or the shots",
)
