"""GRCZSL (Gautam et al.): a conditional VAE that replays earlier classes from its own earlier decoder."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from gil.trainer.learning.classifier import Classifier
from gil.trainer.learning.method import COMMON_SEARCH, TrainedMethod
from gil.trainer.learning.network_learner import (
    NETWORK_SKILLS,
    NetworkLearner,
    NetworkRecipe,
    fit_anchors,
)
from gil.trainer.learning.networks import (
    Adam,
    create_mlp,
    descend,
    draw_batch,
    fast_products,
    generate_each,
    sample_latent,
)
from gil.trainer.learning.recipe import limited

_FEATURES_PER_CLASS = 50


@dataclass(frozen=True, kw_only=True)
class GrczslRecipe(NetworkRecipe):
    latent: int = limited(50, 4096)


class Grczsl(NetworkLearner[GrczslRecipe]):
    @property
    def memory_bytes(self) -> int:
        """The frozen decoder that replays."""
        return sum(parameter.nbytes for parameter in self._decode.parameters())

    def build(self, width: int, semantic_width: int, device: torch.device) -> None:
        recipe = self.recipe
        self._scale = width**0.5  # to unit variance
        self._encode = create_mlp(width + semantic_width, recipe.hidden, 2 * recipe.latent, device=device)
        self._decode = create_mlp(recipe.latent + semantic_width, recipe.hidden, width, device=device)

    def train(self, features: Tensor, labels: Tensor, steps: int) -> None:
        recipe, old = self.recipe, int(labels.min())
        # Old and new classes count equally. Replay comes from the decoder as it was before this task.
        replayed, frozen = recipe.batch_size * old // len(self.texts), copy.deepcopy(self._decode)
        optimiser = Adam([*self._encode.parameters(), *self._decode.parameters()], self.rate)
        for _ in range(steps):
            real, new = draw_batch(recipe.batch_size - replayed, features, labels)
            texts = self.texts[torch.cat([torch.randint(max(old, 1), (replayed,), device=new.device), new])]
            with torch.no_grad():
                targets = torch.cat([self._generate(texts[:replayed], frozen), self._scale * real])
            with fast_products(real.device):
                latent, divergence = sample_latent(self._encode(torch.cat([targets, texts], 1)))
                outputs = self._decode(torch.cat([latent, texts], 1)).float()
            descend(optimiser, (outputs - targets).square().sum(1).mean() / 2 + divergence, "GRCZSL")

    def classify(self, known: Tensor, unseen: Tensor) -> Classifier:
        texts = torch.cat([self.texts[known], unseen])
        features, labels = generate_each(lambda each: self._generate(each, self._decode), texts, _FEATURES_PER_CLASS)
        return Classifier(fit_anchors(features, labels, len(texts)))

    def _generate(self, texts: Tensor, decode: torch.nn.Module) -> Tensor:
        return decode(torch.cat([torch.randn(len(texts), self.recipe.latent, device=texts.device), texts], 1))


GRCZSL = TrainedMethod(
    "grczsl",
    "a conditional VAE with generative replay",
    learner=Grczsl,
    recipe=GrczslRecipe(),
    skills=NETWORK_SKILLS,
    search=COMMON_SEARCH,
)
