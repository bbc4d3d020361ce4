"""Tf-GCZSL (Gautam et al.): two aligned VAEs, with a reservoir that also keeps what their encoders once said."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gil.trainer.learning.classifier import Classifier
from gil.trainer.learning.method import COMMON_SEARCH, TrainedMethod
from gil.trainer.learning.network_learner import (
    NETWORK_SKILLS,
    NetworkLearner,
    NetworkRecipe,
    Reservoir,
    fit_anchors,
)
from gil.trainer.learning.networks import Adam, descend, draw_batch, fast_products, generate_each, sample_latent
from gil.trainer.learning.recipe import limited

_LATENTS_PER_CLASS = 50
_REPLAYED_PER_NEW = 2  # clips of a batch


class _WarmUp(NamedTuple):
    """The weight of a loss, which rises from 0 between two shares of each task's steps."""

    weight: float
    start: float
    end: float

    def at(self, progress: float) -> float:
        return self.weight * min(max((progress - self.start) / (self.end - self.start), 0), 1)


_KL, _CROSS, _ALIGNMENT = _WarmUp(0.25, 0, 0.93), _WarmUp(2.37, 0.21, 0.75), _WarmUp(8.13, 0.06, 0.22)


@dataclass(frozen=True, kw_only=True)
class TfGczslRecipe(NetworkRecipe):
    rate: float = limited(1e-4, 1)
    batch_size: int = limited(50, 65_536)  # of the new clips
    latent: int = limited(256, 4096)  # the authors' 50 lose much of what pre-training teaches
    reservoir: int = limited(500, 10**9, zero=True)  # clips
    distillation: float = limited(1.0, 1000, zero=True)  # towards the encoders as they were before the task
    dark_replay: float = limited(1.0, 1000, zero=True)  # towards what they said when a clip entered the reservoir


class TfGczsl(NetworkLearner[TfGczslRecipe]):
    @property
    def memory_bytes(self) -> int:
        return self._reservoir.bytes

    def build(self, width: int, semantic_width: int, device: torch.device) -> None:
        recipe = self.recipe

        def create(inputs: int, outputs: int) -> nn.Sequential:
            first, last = nn.Linear(inputs, recipe.hidden), nn.Linear(recipe.hidden, outputs)
            for layer in (first, last):
                nn.init.xavier_uniform_(layer.weight, gain=0.5)
                nn.init.zeros_(layer.bias)
            return nn.Sequential(first, nn.ReLU(), last)

        self._scale = width**0.5  # to unit variance
        self._encoders = nn.ModuleList(create(each, 2 * recipe.latent) for each in (width, semantic_width)).to(device)
        self._decoders = nn.ModuleList(create(recipe.latent, each) for each in (width, semantic_width)).to(device)
        self._reservoir = Reservoir(recipe.reservoir)

    def train(self, features: Tensor, labels: Tensor, steps: int) -> None:
        recipe, features = self.recipe, self._scale * features
        is_first = not labels.min()
        earlier = None if is_first else copy.deepcopy(self._encoders).requires_grad_(False)
        optimiser = Adam([*self._encoders.parameters(), *self._decoders.parameters()], self.rate)
        for step in range(steps):
            new = draw_batch(recipe.batch_size, features, labels)
            descend(optimiser, self._loss(step / steps, new, earlier), "Tf-GCZSL")
            with torch.no_grad():
                self._reservoir.offer(*new, self._encode(self._encoders, *new))
        kept, kept_labels, _ = self._reservoir.draw(recipe.reservoir)
        is_old = kept_labels < labels.min()
        self._at_hand = torch.cat([kept[is_old], features]), torch.cat([kept_labels[is_old], labels])

    def classify(self, known: Tensor, unseen: Tensor) -> Classifier:
        """In the latent space: on draws from a class's clips or, if none is at hand, from its semantic vector."""
        texts, (clips, labels) = torch.cat([self.texts[known], unseen]), self._at_hand
        points, classes = generate_each(lambda each: _draw(self._encoders[1](each)), texts, _LATENTS_PER_CLASS)
        with torch.no_grad():
            for label, of_class in zip(known.tolist(), points.split(_LATENTS_PER_CLASS), strict=False):
                if len(own := clips[labels == label]):
                    of_class.copy_(_draw(self._encoders[0](*draw_batch(_LATENTS_PER_CLASS, own))))
        weight, bias, last_weight, last_bias = (each.detach().clone() for each in self._encoders[0].parameters())
        latent = self.recipe.latent
        layers = (self._scale * weight, bias), (last_weight[:latent], last_bias[:latent])
        return Classifier(fit_anchors(points, classes, len(texts)), layers)

    def _encode(self, encoders: nn.ModuleList, features: Tensor, labels: Tensor) -> Tensor:
        """[clips, 2, centre and log variance], of each clip and of its class's semantic vector."""
        with fast_products(features.device):
            return torch.stack([encoders[0](features), encoders[1](self.texts[labels])], dim=1).float()

    def _loss(self, progress: float, new: tuple[Tensor, ...], earlier: nn.ModuleList | None) -> Tensor:
        """For each clip of the batch. The first task has no `earlier` encoders, and replays nothing."""
        if earlier is None:
            return self._autoencoding_loss(progress, self._encode(self._encoders, *new), *new)
        recipe, count = self.recipe, len(new[0])
        *replayed, said = self._reservoir.draw(_REPLAYED_PER_NEW * count)
        batch = [torch.cat(pair) for pair in zip(new, replayed, strict=True)]
        statistics = self._encode(self._encoders, *batch)
        drift = recipe.dark_replay * (statistics[count:] - said).abs().sum()
        drift += recipe.distillation * (statistics - self._encode(earlier, *batch)).abs().sum()
        return self._autoencoding_loss(progress, statistics, *batch) + drift / len(statistics)

    def _autoencoding_loss(self, progress: float, statistics: Tensor, features: Tensor, labels: Tensor) -> Tensor:
        latents = _draw(statistics).transpose(0, 1)
        divergences = [sample_latent(each)[1] for each in statistics.unbind(1)]
        with fast_products(features.device):
            # [decoder][encoder]
            errors = [
                (decode(latents) - target).abs().sum(2).mean(1)
                for decode, target in zip(self._decoders, (features, self.texts[labels]), strict=True)
            ]
        centres, log_variances = statistics.chunk(2, dim=2)
        of_clip, of_text = torch.cat([centres, (log_variances / 2).exp()], dim=2).unbind(1)
        distance = (of_clip - of_text).norm(dim=1).mean()  # Wasserstein's
        own, crossed = errors[0][0] + errors[1][1], errors[0][1] + errors[1][0]
        alignment = _CROSS.at(progress) * crossed + _ALIGNMENT.at(progress) * distance
        return own + alignment + _KL.at(progress) * sum(divergences)


def _draw(statistics: Tensor) -> Tensor:
    """As the authors' code does: one normal number for all the dimensions, scaled by their variances."""
    centre, log_variance = statistics.chunk(2, dim=-1)
    return centre + log_variance.exp() * torch.randn_like(centre[..., :1])


TF_GCZSL = TrainedMethod(
    "tf-gczsl",
    "aligned VAEs with a reservoir and distillation",
    learner=TfGczsl,
    recipe=TfGczslRecipe(),
    skills=NETWORK_SKILLS,
    search=COMMON_SEARCH,
)
