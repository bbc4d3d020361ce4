"""What a method is, once it runs: a learner that is shown tasks, and then asked for classifiers."""

import copy
import typing
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from gil.cache_format.errors import TrainingError
from gil.trainer.data.dataset import Examples
from gil.trainer.data.sentences import Sentences
from gil.trainer.learning.classifier import Classifier
from gil.trainer.learning.memory import Memory

CPU = torch.device("cpu")


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Each stage is seeded on its own, so no score depends on which other protocols were run.

    Only `device` is touched: by default torch would start every GPU to save its state.
    """
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


class Scorer(typing.Protocol):
    def scores(self, features: Tensor) -> Tensor:
        """[clips, classes] for unit-length features."""


@dataclass(frozen=True)
class Setup:
    aligned: bool  # whether semantic vectors lie among the features
    device: torch.device = CPU
    starts: dict[Hashable, Any] = field(default_factory=dict)  # costly ones, kept for methods that begin alike
    sentences: Sentences | None = None  # behind the semantic vectors


class Learner:
    """The untouched backbone: the nearest text vector. Other learners override what they can do better.

    Unseen classes come as their semantic vectors, and test clips as bare features. No label of a tested
    clip is within reach of a learner, nor is any earlier task unless it keeps that in its memory.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup, self.seed = setup, 0
        self.tasks: tuple[Tensor, ...] = ()  # the semantic vectors of each task's classes

    @property
    def memory_bytes(self) -> int:
        """Of what it keeps in order to replay earlier classes. The networks in use are not counted."""
        return 0

    def fork(self) -> Self:
        """A copy that can learn on without changing this one."""
        return copy.copy(self)

    def pretrain(self, examples: Examples) -> None:
        """Learn classes that it will not be asked about. This comes first, if at all."""

    def learn(self, task: Examples) -> None:
        self.tasks += (task.semantics,)

    def zero_shot(self, unseen: Tensor) -> Scorer:
        return Classifier(unseen)

    def generalised(self, unseen: Tensor) -> Classifier:
        """The classes of all tasks in order, then the unseen. With none unseen, this is the model that is saved."""
        return Classifier(torch.cat([*self.tasks, unseen]))

    def generalised_for_test(self, unseen: Tensor) -> Scorer:
        """The same, with whatever it does only to weigh the seen side against the unseen."""
        return self.generalised(unseen)

    def transductive(self, unseen: Tensor, features: Tensor) -> Tensor:
        return self.zero_shot(unseen).scores(features)

    def few_shot(self, shots: Examples, features: Tensor) -> Tensor:
        return self.zero_shot(shots.semantics).scores(features)

    def recall(self, base: Examples, later: Examples | None, replay: bool) -> Scorer:
        """Among the classes of `base`, which it was pre-trained on, after a copy of it has learned the `later` ones."""
        return self.zero_shot(base.semantics)

    def retrace(self, unseen: Tensor) -> list[Scorer]:
        """If it learns a task in increments: the zero-shot classifier before the latest task, and after each."""
        return []

    def export_memory(self) -> tuple[Memory, Tensor] | None:
        """What a saved model needs to learn on: class statistics, and the place of each task's classes in them."""
        return None

    def imitate(self, label: int, clips: Tensor) -> tuple[Tensor, Tensor]:
        """Some clips of a class that it has learned, in the space where it works, and as many that it makes up."""
        raise TrainingError("This method generates no features. Choose gil or gil-paper.")

    def seeded(self) -> AbstractContextManager[None]:
        """For a stage of the latest task."""
        return seeded(self.seed + 1_000_003 * max(len(self.tasks) - 1, 0), self.setup.device)
