"""Few-shot tasks whose answers are known, on which a reference chooses its parameters."""

from collections.abc import Iterator

import numpy as np

from gil.trainer.data.dataset import Examples
from gil.trainer.data.holdout import cut_examples, fold_classes, take_a_few, take_per_class
from gil.trainer.learning.learner import Learner, Setup

Rehearsal = tuple[Examples, Examples]  # shots, and clips of the same classes to test
_MOST_CLASSES, MOST_SHOTS_TESTED = 101, 16  # of a rehearsal, and of each class; they bound the cost of a search


class RehearsingLearner(Learner):
    """It learns nothing from the seen classes, but keeps them to play new ones."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._seen: Examples | None = None

    def learn(self, task: Examples) -> None:
        super().learn(task)
        self._seen = task

    def list_rehearsals(self, shots: Examples, turns: int) -> list[Rehearsal]:
        """On the seen classes or, if they are too few, on the shots, which are left out in two or more `turns`.

        With no seen class and a single shot of each new one, there is none.
        """
        count = int(shots.labels.bincount().max())
        with self.seeded():
            on_seen = list(_play_new_classes(self._seen, count)) if self._seen else []
        return on_seen or list(_leave_shots_out(shots, turns))


def _play_new_classes(seen: Examples, shots: int) -> Iterator[Rehearsal]:
    """Each third of the classes in turn, as in `gil`'s rehearsal."""
    labels = seen.labels.cpu().numpy()
    for fold, (_, third) in enumerate(fold_classes(seen)):
        classes = third[:_MOST_CLASSES]
        train, held = cut_examples(seen, classes, fold)
        if len(classes) > 1 and len(held):
            yield seen.take(take_per_class(train, labels, shots, fold), classes), take_a_few(seen, [held], classes)


def _leave_shots_out(shots: Examples, turns: int) -> Iterator[Rehearsal]:
    """From all classes at once. Were only its own class a shot short, a tested clip would be at a disadvantage."""
    labels = shots.labels.cpu().numpy()
    classes = np.sort(np.random.RandomState(0).permutation(len(shots.semantics))[:_MOST_CLASSES])
    rows = np.flatnonzero(np.isin(labels, classes))
    spare = rows[np.bincount(labels)[labels[rows]] > 1]  # a class keeps its only shot
    tested = take_per_class(spare, labels, MOST_SHOTS_TESTED, seed=0)  # sorted by class
    ranks = np.arange(len(tested)) - np.searchsorted(labels[tested], labels[tested])
    for turn in np.unique(ranks % turns):
        held = tested[ranks % turns == turn]
        yield shots.take(np.setdiff1d(rows, held), classes), shots.take(held, classes)
