"""Accuracy on held-out pre-training clips, before and after learning a split's seen classes."""

import numpy as np

from gil.trainer.data.caveats import explain_lack_of_seen_classes
from gil.trainer.data.dataset import Indices
from gil.trainer.data.holdout import without_copies
from gil.trainer.data.pretraining import DEFAULT_PRETRAINING
from gil.trainer.data.target import Target
from gil.trainer.learning.learner import seeded
from gil.trainer.learning.method import Skill
from gil.trainer.protocols import metrics
from gil.trainer.protocols.metrics import Predictions, Scores
from gil.trainer.protocols.protocol import Column, Fit, Protocol, Trial

FOLDS = 5
_STAGES = ("before", "with-replay", "without-replay")


class Forgetting(Protocol):
    """Cross-validated: the i-th split holds out fold i mod `FOLDS` of the pre-training clips."""

    name = "forgetting"
    needs = Skill.RECALL
    columns = tuple(Column("Accuracy on held-out pre-training clips", each, each.replace("-", " ")) for each in _STAGES)
    turn = 1

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._rows = np.arange(0)
        if target.pretraining:
            self.tested, self._rows = target.pretraining.dataset, target.pretraining.rows
        self._folds = _assign_folds(self.tested.labels[self._rows], self.tested.groups[self._rows])

    def find_obstacle(self) -> str:
        labels, folds = self.tested.labels[self._rows], self._folds
        # Every fold needs a clip of a class that the other folds have too.
        if not all(np.isin(labels[folds == fold], labels[folds != fold]).any() for fold in range(FOLDS)):
            return f"it needs a pre-training set of some size. Extract {DEFAULT_PRETRAINING}, or give --pretrain."
        return explain_lack_of_seen_classes(self.dataset, self.splits.each)

    def identify(self, index: int) -> object:
        return index

    def test(self, fit: Fit) -> Trial:
        method, setup, labels = fit.trainer.method, fit.trainer.setup, self.tested.labels
        is_held = self._folds == fit.index % FOLDS
        train = without_copies(self.tested, self._rows[~is_held], self._rows[is_held])
        classes = np.unique(labels[train])
        test = self._rows[is_held & np.isin(labels[self._rows], classes)]
        everything = method.read(self.tested)
        base, seen = everything.take(train, classes), fit.clips.seen(fit.everything)
        learner, trial = fit.trainer.create_learner(), Trial()
        learner.pretrain(base)
        for stage, later, replay in zip(_STAGES, (None, seen, seen), (True, True, False), strict=True):
            with seeded(fit.index, setup.device):
                scorer = learner.recall(base, later, replay)
            trial.predictions[f"{self.name}-{stage}"] = Predictions.by_scorer(test, scorer, everything, classes)
        return trial

    def score(self, index: int, trial: Trial) -> Scores:
        stages = zip(_STAGES, trial.predictions.values(), strict=True)
        return {stage: metrics.score(predictions, self.tested.labels)["accuracy"] for stage, predictions in stages}

    def list_shown(self, trial: Trial) -> list[str]:
        return []


def _assign_folds(labels: Indices, groups: Indices) -> Indices:
    """Whole groups are dealt out in turn, class by class."""
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.RandomState(0).permutation(len(firsts)), labels[firsts]))
    return (order.argsort() % FOLDS)[members]
