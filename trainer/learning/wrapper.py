"""A learner around another, which changes some of what it is shown or answers."""

import copy
from typing import Self

from torch import Tensor

from gil.trainer.data.dataset import Examples
from gil.trainer.learning.classifier import Classifier
from gil.trainer.learning.learner import Learner, Scorer
from gil.trainer.learning.memory import Memory


class Wrapper(Learner):
    """By itself, it passes everything on."""

    def __init__(self, inner: Learner) -> None:
        super().__init__(inner.setup)
        self.inner = inner

    @property
    def memory_bytes(self) -> int:
        return self.inner.memory_bytes

    def fork(self) -> Self:
        fork = copy.copy(self)
        fork.inner = self.inner.fork()
        return fork

    def pretrain(self, examples: Examples) -> None:
        self.inner.seed = self.seed
        self.inner.pretrain(examples)

    def learn(self, task: Examples) -> None:
        super().learn(task)
        self.inner.seed = self.seed
        self.inner.learn(task)

    def zero_shot(self, unseen: Tensor) -> Scorer:
        return self.inner.zero_shot(unseen)

    def generalised(self, unseen: Tensor) -> Classifier:
        return self.inner.generalised(unseen)

    def generalised_for_test(self, unseen: Tensor) -> Scorer:
        return self.inner.generalised_for_test(unseen)

    def transductive(self, unseen: Tensor, features: Tensor) -> Tensor:
        return self.inner.transductive(unseen, features)

    def few_shot(self, shots: Examples, features: Tensor) -> Tensor:
        return self.inner.few_shot(shots, features)

    def recall(self, base: Examples, later: Examples | None, replay: bool) -> Scorer:
        return self.inner.recall(base, later, replay)

    def retrace(self, unseen: Tensor) -> list[Scorer]:
        return self.inner.retrace(unseen)

    def export_memory(self) -> tuple[Memory, Tensor] | None:
        return self.inner.export_memory()

    def imitate(self, label: int, clips: Tensor) -> tuple[Tensor, Tensor]:
        return self.inner.imitate(label, clips)
