"""GIL's cycle: initialise, learn a few classes at a time with replay, update, and adapt at test time."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.trainer.classifier import Classifier, Space
from gil.trainer.data import Examples
from gil.trainer.generator import GaussianGenerator, Generator, WganGenerator
from gil.trainer.head import Batch, Candidates, Head, MlpHead, ResidualHead
from gil.trainer.memory import Memory, sample_clips
from gil.trainer.recipe import Recipe
from gil.trainer.semantic_encoder import CvaeEncoder, ResidualEncoder, SemanticEncoder


class Cycle:
    def __init__(self, recipe: Recipe, base: Examples, aligned: bool, is_pretraining: bool) -> None:
        """Initialisation stage. `base` is the pre-training set or, without one, the seen classes."""
        self.recipe, self._space = recipe, None
        aligned = aligned and recipe.head == "residual"  # any other head learns its space outright
        if not aligned:
            # Whitening gave a map learned from 51 UCF-101 classes ten more points on the other 50.
            raw = Memory.of(base)
            centre, whitening = raw.means.mean(0), raw.whitening(1.0)
            self._space = Space(
                centre, whitening / ((base.features - centre) @ whitening).norm(dim=1).mean().clamp_min(1)
            )
        base = self._project(base)
        self.memory = Memory.of(base.of_classes(np.arange(0)))
        self._real: list[Tensor] = []  # for each remembered class, the clips that a setting replays
        statistics, real = self._summarise(base)
        self._centre = statistics.means.mean(0)
        self.encoder: SemanticEncoder = (
            CvaeEncoder(statistics, recipe) if recipe.encoder == "cvae" else ResidualEncoder(statistics, aligned)
        )
        self.generator: Generator = (
            WganGenerator(base, recipe) if recipe.generator == "wgan" else GaussianGenerator(statistics)
        )
        self.head: Head = MlpHead(base, recipe) if recipe.head == "mlp" else ResidualHead(self._centre)
        if is_pretraining:
            self._tune_head(base, 10 * recipe.head_steps)
            self.memory, self._real = statistics, real

    def fork(self) -> "Cycle":
        """A copy to train further. It shares what never changes."""
        fork = copy.copy(self)
        fork.encoder, fork.head = copy.deepcopy((self.encoder, self.head))
        if self.recipe.generator_tuning != "frozen":
            fork.generator = copy.deepcopy(self.generator)
        return fork

    def learn(self, seen: Examples) -> Tensor:
        """Take in more classes, and return their places in the memory."""
        recipe, first, seen = self.recipe, len(self.memory), self._project(seen)
        order = torch.randperm(len(seen.semantics))
        increments = min(len(order), round(1 / recipe.class_share))
        if increments and recipe.generator_tuning == "once":
            self.generator.tune(seen, 1.0)
        for classes in order.tensor_split(increments) if increments else ():
            new = seen.of_classes(classes.numpy())
            self._tune_head(new, recipe.head_steps)  # incremental stage
            statistics, real = self._summarise(new)  # update stage
            self.memory, self._real = self.memory + statistics, self._real + real
            self.encoder.update(self.memory)
            if recipe.generator_tuning == "incremental":
                self.generator.tune(new, 1 / increments)
        return (first + order.argsort()).to(self._centre.device)

    def create_classifier(self, known: Tensor, unseen: Tensor, adapt: bool = True) -> Classifier:
        """Test time: for the `known` places in the memory, then the classes with semantic vectors `unseen`.

        E and F make features of the unseen classes, and a copy of the head is tuned on them.
        """
        predicted_means, predicted_spreads = self.encoder.predict(unseen)
        means = torch.cat([self.memory.means[known], predicted_means])
        spreads = torch.cat([self.memory.spreads()[known], predicted_spreads])
        ids = torch.cat([known, len(self.memory) + torch.arange(len(unseen), device=known.device)])
        candidates = Candidates(ids, self._directions(torch.cat([self.memory.semantics[known], unseen])))

        def generate(labels: Tensor) -> Tensor:
            return self.generator.generate(means[labels], spreads[labels])

        head = copy.deepcopy(self.head)
        if adapt:
            draws = torch.randint(len(ids), (self.recipe.test_steps, self.recipe.batch_size), device=ids.device)
            head.tune(((generate(labels), labels) for labels in draws), candidates, final=True)
        return replace(head.create_classifier(candidates, generate), space=self._space)

    def _tune_head(self, new: Examples, steps: int) -> None:
        semantics = torch.cat([self.memory.semantics, new.semantics])
        ids = torch.arange(len(semantics), device=semantics.device)
        self.head.tune(self._mixed_batches(new, steps), Candidates(ids, self._directions(semantics)))

    def _mixed_batches(self, new: Examples, steps: int) -> Iterator[Batch]:
        """Real features of the new classes (equation 4), and replayed ones of all before them (equation 3)."""
        recipe, old, device = self.recipe, len(self.memory), new.features.device
        # Each old class counts as much as `synthetic_share` of an average new one.
        weight = 0 if recipe.memory == "none" else old * recipe.synthetic_share
        replayed = int(recipe.batch_size * weight / (weight + len(new.semantics)))
        real_share = 1 if recipe.memory == "samples" else {"synthetic": 0, "mixed": 0.5, "real": 1}[recipe.replay]
        spreads = self.memory.spreads()
        for _ in range(steps):
            labels = torch.randint(max(old, 1), (replayed,), device=device)
            stored, made = labels.tensor_split([int(replayed * real_share)])
            rows = torch.randint(len(new.labels), (recipe.batch_size - replayed,), device=device)
            features = [
                *(sample_clips(self._real[label], 1) for label in stored.tolist()),
                self.generator.generate(self.memory.means[made], spreads[made]),
                new.features[rows],
            ]
            yield torch.cat(features), torch.cat([labels, old + new.labels[rows]])

    def _summarise(self, examples: Examples) -> tuple[Memory, list[Tensor]]:
        """What is remembered of some classes: their statistics, and clips only if a setting asks for them."""
        kind, clips = self.recipe.memory, examples.by_class()
        few = [sample_clips(of_class) for of_class in clips] if "samples" in kind else clips
        statistics = Memory.of_clips(
            examples.semantics, few if kind == "samples" else clips, few, examples.features.shape[1]
        )
        return statistics, few if kind == "samples" else clips if self.recipe.replay != "synthetic" else []

    def _project(self, examples: Examples) -> Examples:
        return replace(examples, features=self._space.project(examples.features)) if self._space else examples

    def _directions(self, semantics: Tensor) -> Tensor:
        if not self._space:
            return semantics
        return normalize(self.encoder.predict(semantics)[0] - self._centre, dim=1)
