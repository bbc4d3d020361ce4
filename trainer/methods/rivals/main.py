"""MAIN (Verma et al.): an encoder from attributes to classifiers, trained by Reptile with a reservoir."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, normalize

from gil.trainer.learning.classifier import CENTRED_LOGIT_SCALE, Classifier
from gil.trainer.learning.method import COMMON_SEARCH, TrainedMethod
from gil.trainer.learning.network_learner import (
    NETWORK_SKILLS,
    NetworkLearner,
    NetworkRecipe,
    Reservoir,
)
from gil.trainer.learning.networks import Adam, descend, draw_batch, fast_products
from gil.trainer.learning.recipe import limited

_MOST_CLASSES = 150  # that one step encodes, unless its batch has more


@dataclass(frozen=True, kw_only=True)
class MainRecipe(NetworkRecipe):
    rate: float = limited(3e-3, 1)
    pretrained_rate_share: float = limited(0.1, 1)
    block: Literal["self-gating", "polynomial", "none"] = "self-gating"
    depth: int = limited(1, 3)
    logits: Literal["dot", "cosine"] = "cosine"  # the paper's are dot products, which score lower here
    inverse_weight: float = limited(0.5, 1000, zero=True)
    reservoir: int = limited(500, 10**9, zero=True)  # clips
    meta: bool = True  # Reptile; else plain Adam, for as many steps
    inner_steps: int = limited(5, 1000)
    meta_rate: float = limited(0.5, 1)


class _GatedLayer(nn.Module):
    """`g_a(W_a a) * g_s(W_s a) + g_b(W_b a)`: ReLU, sigmoid and ReLU, or identities for the polynomial kind."""

    def __init__(self, inputs: int, outputs: int, gating: bool) -> None:
        super().__init__()
        self._maps, self._gating = nn.Linear(inputs, 3 * outputs), gating

    def forward(self, attributes: Tensor) -> Tensor:
        value, gate, bias = self._maps(attributes).chunk(3, dim=1)
        return value.relu() * gate.sigmoid() + bias.relu() if self._gating else value * gate + bias


class Main(NetworkLearner[MainRecipe]):
    @property
    def memory_bytes(self) -> int:
        return self._reservoir.bytes

    def build(self, width: int, semantic_width: int, device: torch.device) -> None:
        recipe = self.recipe
        depth = 0 if recipe.block == "none" else recipe.depth
        widths = [semantic_width] + [recipe.hidden] * depth
        blocks = [_GatedLayer(inputs, recipe.hidden, recipe.block == "self-gating") for inputs in widths[:-1]]
        last = nn.Linear(widths[-1], recipe.hidden), nn.ReLU(), nn.Linear(recipe.hidden, width)
        self._encode = nn.Sequential(*blocks, *last).to(device)
        self._invert = nn.Linear(width, semantic_width, device=device)
        self._reservoir = Reservoir(recipe.reservoir)

    def train(self, features: Tensor, labels: Tensor, steps: int) -> None:
        recipe = self.recipe
        clips, classes = self._reservoir.with_kept(features, labels)
        parameters = [*self._encode.parameters(), *(self._invert.parameters() if recipe.inverse_weight else ())]
        optimiser = Adam(parameters, self.rate)
        inner_steps = recipe.inner_steps if recipe.meta else 1
        for _ in range(max(steps // inner_steps, 1)):
            batch, of_batch = draw_batch(recipe.batch_size, clips, classes)
            texts, of_batch = self._choose_classes(of_batch)
            before = [parameter.detach().clone() for parameter in parameters] if recipe.meta else []
            for _ in range(inner_steps):
                descend(optimiser, self._loss(batch, of_batch, texts), "MAIN")
            for parameter, start in zip(parameters, before, strict=False):
                parameter.data.lerp_(start, 1 - recipe.meta_rate)
        self._reservoir.offer(features, labels)

    @torch.no_grad()
    def classify(self, known: Tensor, unseen: Tensor) -> Classifier:
        return Classifier(self._to_anchors(self._encode(torch.cat([self.texts[known], unseen]))))

    def _choose_classes(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The semantic vectors that a batch is scored against, and its labels among them."""
        if len(self.texts) <= _MOST_CLASSES:
            return self.texts, labels
        draws = torch.rand(len(self.texts), device=labels.device).index_fill_(0, labels, -1)
        chosen = draws.argsort()[: max(_MOST_CLASSES, len(labels.unique()))].sort().values
        return self.texts[chosen], torch.searchsorted(chosen, labels)

    def _to_anchors(self, encoded: Tensor) -> Tensor:
        """A `Classifier` multiplies by its scale, which dot products do without."""
        return normalize(encoded, dim=1) if self.recipe.logits == "cosine" else encoded / CENTRED_LOGIT_SCALE

    def _loss(self, features: Tensor, labels: Tensor, texts: Tensor) -> Tensor:
        with fast_products(features.device):
            encoded = self._encode(texts)
            inverted = self._invert(encoded).float()
        logits = CENTRED_LOGIT_SCALE * normalize(features, dim=1) @ self._to_anchors(encoded.float()).T
        return cross_entropy(logits, labels) + self.recipe.inverse_weight * mse_loss(inverted, texts)


MAIN = TrainedMethod(
    "main",
    "MAIN: a meta-learned attribute encoder with a reservoir",
    learner=Main,
    recipe=MainRecipe(),
    skills=NETWORK_SKILLS,
    search=COMMON_SEARCH,
)
_NO_MEMORY, _EVERY_CLIP = MainRecipe(reservoir=0, meta=False), MainRecipe(reservoir=10**9)
SEQUENTIAL = replace(
    MAIN, name="sequential", about="the lower bound: MAIN's encoder, fine-tuned with no memory", recipe=_NO_MEMORY
)
JOINT = replace(MAIN, name="joint", about="the upper bound: MAIN, keeping every clip", recipe=_EVERY_CLIP)
