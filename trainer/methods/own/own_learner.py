"""What a researcher writes. It is kept apart from the built-in methods' `Learner`, which is free to change."""

from abc import ABC, abstractmethod

from torch import Tensor

from gil.trainer.data.dataset import Examples
from gil.trainer.learning.learner import Scorer


class OwnLearner(ABC):
    """Every setting is derived from `learn` and `classify`. The rest are there to be overridden.

    Classes are numbered from 0 as they are learned, the pre-training set's first. Each split has a deep copy of the
    learner, so all that it learns must be kept on `self`.
    """

    @abstractmethod
    def learn(self, task: Examples) -> None:
        """Some new classes. `task.labels` count from 0 in each task."""

    @abstractmethod
    def classify(self, known: Tensor, unseen: Tensor) -> Scorer:
        """Among the learned classes with the numbers `known`, then those with the semantic vectors `unseen`."""

    def pretrain(self, examples: Examples) -> None:
        self.learn(examples)

    def transduce(self, unseen: Tensor, features: Tensor) -> Tensor:
        """[clips, unseen classes], with all the test clips in view."""
        return self.classify(unseen.new_zeros(0).long(), unseen).scores(features)

    def learn_shots(self, shots: Examples) -> None:
        self.learn(shots)

    def drop_memory(self) -> None:  # noqa: B027
        """Give up what it keeps in order to replay earlier classes, for the column `without replay`."""

    @property
    def memory_bytes(self) -> int:
        """Of that memory. By default, of the tensors and arrays on `self`, alone or in lists and dictionaries."""
        return _count_bytes(vars(self))


def _count_bytes(value: object) -> int:
    if isinstance(value, dict):
        return _count_bytes(list(value.values()))
    if isinstance(value, Examples):
        return _count_bytes(vars(value))
    if isinstance(value, list | tuple):
        return sum(map(_count_bytes, value))
    return getattr(value, "nbytes", 0)
