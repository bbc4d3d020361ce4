"""What the rivals with networks of their own share: scaling their inputs, numbering classes, and replay."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from gil.trainer.data.dataset import Examples, sum_by_label
from gil.trainer.learning.classifier import CENTRED_LOGIT_SCALE, Classifier, Space
from gil.trainer.learning.learner import Learner, Setup
from gil.trainer.learning.memory import fit_space
from gil.trainer.learning.method import Skill
from gil.trainer.learning.networks import Adam, Standardiser, descend, draw_batch
from gil.trainer.learning.recipe import Recipe, limited

NETWORK_SKILLS = Skill.CLASSIFY | Skill.TAKE_SHOTS | Skill.CONTINUE
_FEWEST_CLASSES = 10  # a smaller task is trained for as long
_MANY_CLASSES, _CLIPS_PER_CLASS = 100, 60  # a task with more classes counts only as many as its clips would fill


@dataclass(frozen=True, kw_only=True)
class NetworkRecipe(Recipe):
    class_steps: int = limited(12)  # for each class of a task
    rate: float = limited(3e-4, 1)
    pretrained_rate_share: float = limited(1.0, 1)  # of `rate`, on a pre-training set and after one
    batch_size: int = limited(128, 65_536)
    hidden: int = limited(512, 16_384)


class NetworkLearner[OwnNetworkRecipe: NetworkRecipe](Learner, ABC):
    """Features are centred and whitened, and semantic vectors standardised, by the first data that it meets.

    Classes are numbered as they come, the pre-training set's first.
    """

    def __init__(self, recipe: OwnNetworkRecipe, setup: Setup) -> None:
        super().__init__(setup)
        self.recipe = recipe
        self._space: Space | None = None
        self.texts = torch.zeros(0)  # [classes so far, semantic width], standardised

    @property
    def rate(self) -> float:
        is_pretrained = len(self.texts) > sum(map(len, self.tasks))
        return self.recipe.rate * (self.recipe.pretrained_rate_share if is_pretrained else 1)

    @abstractmethod
    def build(self, width: int, semantic_width: int, device: torch.device) -> None:
        """Make the networks."""

    @abstractmethod
    def train(self, features: Tensor, labels: Tensor, steps: int) -> None:
        """On one task, whose classes are already in `texts`."""

    @abstractmethod
    def classify(self, known: Tensor, unseen: Tensor) -> Classifier:
        """Among the classes with the numbers `known`, then those with the standardised vectors `unseen`."""

    def fork(self) -> Self:
        return copy.deepcopy(self, {id(self.setup): self.setup})

    def pretrain(self, examples: Examples) -> None:
        self._take(examples)

    def learn(self, task: Examples) -> None:
        super().learn(task)
        if len(task.labels):
            self._take(task)

    def zero_shot(self, unseen: Tensor) -> Classifier:
        return self._classify_latest(0, unseen)

    def generalised(self, unseen: Tensor) -> Classifier:
        return self._classify_latest(sum(map(len, self.tasks)), unseen)

    def few_shot(self, shots: Examples, features: Tensor) -> Tensor:
        taught = self.fork()
        taught.learn(shots)
        return taught._classify_latest(len(shots.semantics), shots.semantics[:0]).scores(features)

    def _take(self, examples: Examples) -> None:
        with self.seeded():
            if not self._space:
                self._space, self._standardise = fit_space(examples), Standardiser(examples.semantics)
                self.texts = examples.semantics[:0]
                self.build(examples.features.shape[1], examples.semantics.shape[1], examples.features.device)
            first = len(self.texts)
            self.texts = torch.cat([self.texts, self._standardise(examples.semantics)])
            most = max(_MANY_CLASSES, len(examples.labels) // _CLIPS_PER_CLASS)
            steps = self.recipe.class_steps * min(max(len(examples.semantics), _FEWEST_CLASSES), most)
            self.train(self._space.project(examples.features), first + examples.labels, steps)

    def _classify_latest(self, count: int, unseen: Tensor) -> Classifier:
        known = torch.arange(len(self.texts) - count, len(self.texts), device=unseen.device)
        with self.seeded():
            return replace(self.classify(known, self._standardise(unseen)), space=self._space)


class Reservoir:
    """A uniform sample, of a fixed size, of all the clips met so far: those that drew the lowest numbers."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._columns: list[Tensor] = []  # the numbers drawn, then what is kept of each clip

    @property
    def bytes(self) -> int:
        return sum(column.nbytes for column in self._columns[1:])

    def with_kept(self, *new: Tensor) -> list[Tensor]:
        """Each column of the new clips, after that of the kept ones."""
        return [torch.cat(pair) for pair in zip(self._columns[1:], new, strict=True)] if self._columns else list(new)

    def draw(self, count: int) -> tuple[Tensor, ...]:
        """Each column of up to `count` distinct kept clips."""
        rows = torch.randperm(len(self._columns[0]))[:count]
        return tuple(column[rows] for column in self._columns[1:])

    def offer(self, *new: Tensor) -> None:
        draws = torch.cat([*self._columns[:1], torch.rand(len(new[0]), device=new[0].device)])
        kept = draws.argsort()[: self._size]
        self._columns = [column[kept] for column in (draws, *self.with_kept(*new))]


def fit_anchors(points: Tensor, labels: Tensor, classes: int, steps: int = 100) -> Tensor:
    """[classes, width] of a softmax classifier on cosines, in which all classes count equally."""
    points = normalize(points, dim=1)
    anchors = normalize(sum_by_label(points, labels, classes), dim=1)
    weights = 1 / torch.bincount(labels, minlength=classes).clamp_min(1)
    optimiser = Adam([anchors.requires_grad_()], 1e-3)
    for _ in range(steps):
        batch, of_batch = draw_batch(256, points, labels)
        logits = CENTRED_LOGIT_SCALE * batch @ normalize(anchors, dim=1).T
        descend(optimiser, cross_entropy(logits, of_batch, weights), "the classifier")
    return normalize(anchors.detach(), dim=1)
