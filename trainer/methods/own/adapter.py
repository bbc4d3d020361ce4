"""A researcher's learner behind the interface of the built-in ones. It is given copies, and its answers are checked."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from gil.cache_format.errors import TrainingError
from gil.trainer.data.dataset import Examples
from gil.trainer.learning.classifier import Classifier
from gil.trainer.learning.learner import Learner, Scorer, Setup
from gil.trainer.methods.own.guard import guarded
from gil.trainer.methods.own.own_learner import OwnLearner


class UnsavableError(TrainingError):
    """A method's scorer is not of the kind that a model's file holds."""


class Adapter(Learner):
    def __init__(self, name: str, own: OwnLearner, setup: Setup) -> None:
        super().__init__(setup)
        self._name, self._own = name, own
        self._learned = 0  # classes, with the pre-training set's

    @property
    def memory_bytes(self) -> int:
        with self._guarded("memory_bytes"):
            return int(self._own.memory_bytes)

    def fork(self) -> Self:
        fork = copy.copy(self)
        with self._guarded("copy.deepcopy, by which each split gets a learner of its own"):
            fork._own = copy.deepcopy(self._own)
        return fork

    def pretrain(self, examples: Examples) -> None:
        self._show("pretrain", examples)

    def learn(self, task: Examples) -> None:
        super().learn(task)
        self._show("learn", task)

    def zero_shot(self, unseen: Tensor) -> Scorer:
        return self._classify(range(0), unseen)

    def generalised_for_test(self, unseen: Tensor) -> "_CheckedScorer":
        return self._classify(range(self._learned - sum(map(len, self.tasks)), self._learned), unseen)

    def generalised(self, unseen: Tensor) -> Classifier:
        scorer = self.generalised_for_test(unseen).theirs
        # A subclass may score in its own way, which a model's file would lose.
        if type(scorer) is not Classifier or not all(torch.is_tensor(bias) for _, bias in scorer.layers):
            raise UnsavableError(
                f"{self._name} was scored, but left no model: its `classify` returns a {type(scorer).__name__} that a"
                " model's file cannot hold. For a model, return a plain gil.api.Classifier, with a bias in each layer."
            )
        layers = tuple((weight.detach(), bias.detach()) for weight, bias in scorer.layers)
        return Classifier(scorer.anchors.detach(), layers, scorer.space, scorer.prototypes)

    def transductive(self, unseen: Tensor, features: Tensor) -> Tensor:
        own = self.fork()._own  # so that no other setting meets a learner that has seen the test clips
        return self._score("transduce", lambda clips: own.transduce(unseen.clone(), clips), features, len(unseen))

    def few_shot(self, shots: Examples, features: Tensor) -> Tensor:
        taught = self.fork()
        taught._show("learn_shots", shots)
        return taught._classify(range(self._learned, taught._learned), shots.semantics[:0]).scores(features)

    def recall(self, base: Examples, later: Examples | None, replay: bool) -> Scorer:
        taught = self.fork()
        if not replay:
            with self._guarded("drop_memory"):
                taught._own.drop_memory()
        if later:
            taught.learn(later)
        return taught._classify(range(len(base.semantics)), base.semantics[:0])

    def _show(self, step: str, examples: Examples) -> None:
        if not len(examples.labels):
            return
        # Copies, as a change in place would reach every other method and split.
        features, labels, semantics = examples.features.clone(), examples.labels.clone(), examples.semantics.clone()
        with self._guarded(step):
            getattr(self._own, step)(Examples(features, labels, examples.groups.copy(), semantics))
        self._learned += len(semantics)

    def _classify(self, known: range, unseen: Tensor) -> "_CheckedScorer":
        own, numbers = self.fork()._own, torch.arange(known.start, known.stop, device=unseen.device)
        with self._guarded("classify"):
            scorer = own.classify(numbers, unseen.clone())
        if not callable(getattr(scorer, "scores", None)):
            raise TrainingError(
                f"{self._name}: `classify` returned {type(scorer).__name__}. Return a gil.api.Classifier, or any object"
                " with a method `scores(features)`."
            )
        classes = len(known) + len(unseen)
        return _CheckedScorer(scorer, lambda features: self._score("scores", scorer.scores, features, classes))

    def _score(self, step: str, score: Callable[[Tensor], Tensor], features: Tensor, classes: int) -> Tensor:
        with self._guarded(f"{step}, given features of shape {list(features.shape)}"):
            scores = torch.as_tensor(score(features.clone())).detach().to(features, copy=True)
        if scores.shape != (len(features), classes):
            raise TrainingError(
                f"{self._name} gave scores of shape {list(scores.shape)} for {len(features)} clips and {classes}"
                " classes. Give a row for each clip, and a column for each class of `known` and then of `unseen`."
            )
        if not scores.isfinite().all():
            raise TrainingError(f"{self._name} gave scores that are not finite. Look for a division by 0, or a log.")
        return scores

    def _guarded(self, step: str) -> AbstractContextManager[None]:
        return guarded(self._name, step, self.seed + 1_000_003 * len(self.tasks), self.setup.device)


@dataclass(frozen=True)
class _CheckedScorer:
    theirs: Scorer
    _score: Callable[[Tensor], Tensor]

    def scores(self, features: Tensor) -> Tensor:
        return self._score(features)
