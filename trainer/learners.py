"""What a method is, once it has been shown a split's seen classes, and the kinds there are."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from gil.trainer import transductive
from gil.trainer.calibration import calibrate_few_shot, calibrate_generalised, create_prototypes, few_shot_terms
from gil.trainer.classifier import Classifier
from gil.trainer.cycle import Cycle
from gil.trainer.data import Examples


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Each stage is seeded on its own, so no score depends on which other settings were run."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        yield


class TextLearner:
    """The untouched backbone: the nearest text vector. Other learners override what they can do better.

    Unseen classes come as their semantic vectors, and test clips as bare features. No label of a tested
    clip is within reach of a learner.
    """

    def __init__(self, seen: Examples) -> None:
        self.seen = seen

    def zero_shot(self, unseen: Tensor) -> Classifier:
        return Classifier(unseen)

    def generalised(self, unseen: Tensor) -> Classifier:
        """The seen classes, then the unseen."""
        return Classifier(torch.cat([self.seen.semantics, unseen]))

    def transductive(self, unseen: Tensor, features: Tensor) -> Tensor:
        return self.zero_shot(unseen).scores(features)

    def few_shot(self, shots: Examples, features: Tensor) -> Tensor:
        return self.zero_shot(shots.semantics).scores(features)


class GilLearner(TextLearner):
    def __init__(self, start: Cycle, seen: Examples, seed: int) -> None:
        super().__init__(seen)
        self._start, self._seed = start, seed
        with seeded(seed):
            self.cycle = start.fork()
            self.known = self.cycle.learn(seen)

    def zero_shot(self, unseen: Tensor) -> Classifier:
        with seeded(self._seed):
            return self.cycle.create_classifier(self.known[:0], unseen)

    def generalised(self, unseen: Tensor) -> Classifier:
        with seeded(self._seed):
            classifier = self.cycle.create_classifier(self.known, unseen)
            if not self.cycle.recipe.calibrated:
                return classifier
            weights = calibrate_generalised(self._start, self.seen)
        return replace(classifier, prototypes=create_prototypes(self.cycle, self.known, weights))

    def transductive(self, unseen: Tensor, features: Tensor) -> Tensor:
        classifier = self.zero_shot(unseen)
        return transductive.refine(
            classifier.project(features), classifier.scores(features), self.cycle.memory.whitening(1.0)
        )

    def few_shot(self, shots: Examples, features: Tensor) -> Tensor:
        with seeded(self._seed):
            terms = few_shot_terms(self.cycle.fork(), shots, features)
            if not self.cycle.recipe.calibrated:
                return terms[:, :, 0]
            return terms @ calibrate_few_shot(self._start, self.seen, int(torch.bincount(shots.labels).max()))
