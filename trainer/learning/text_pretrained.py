"""Pre-training on classes made from texts. It waits for the first labelled clips, from which they borrow."""

from torch import Tensor

from gil.trainer.data.dataset import Examples
from gil.trainer.data.text_classes import TextClasses
from gil.trainer.learning.learner import Learner, Scorer
from gil.trainer.learning.wrapper import Wrapper


class TextPretrained(Wrapper):
    """Only clips that the learner is being shown anyway can lend, so never an unseen class's or a later task's."""

    def __init__(self, inner: Learner, texts: TextClasses) -> None:
        super().__init__(inner)
        self._waiting: TextClasses | None = texts
        self._real: Examples | None = None

    def pretrain(self, examples: Examples) -> None:
        self._real = examples

    def learn(self, task: Examples) -> None:
        if lenders := task if len(task.labels) else self._real:
            self._borrow_from(lenders)
        super().learn(task)

    def zero_shot(self, unseen: Tensor) -> Scorer:
        return self._ready_by(None).zero_shot(unseen)

    def transductive(self, unseen: Tensor, features: Tensor) -> Tensor:
        return self._ready_by(None).transductive(unseen, features)

    def few_shot(self, shots: Examples, features: Tensor) -> Tensor:
        return self._ready_by(shots).few_shot(shots, features)

    def recall(self, base: Examples, later: Examples | None, replay: bool) -> Scorer:
        self._borrow_from(base)
        return super().recall(base, later, replay)

    def _ready_by(self, lenders: Examples | None) -> Learner:
        """If it has met no clip yet, a copy is pre-trained, so that one setting's shots never reach another."""
        if not self._waiting:
            return self.inner
        fork = self.fork()
        fork._borrow_from(lenders)
        return fork.inner

    def _borrow_from(self, lenders: Examples | None) -> None:
        if self._waiting:
            with self.seeded():
                examples = self._waiting.make_examples(lenders, self._real)
            super().pretrain(examples)
            self._waiting = self._real = None
