"""F: from a class's mean and spread to features like the backbone's."""

import math
import typing

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, normalize

from gil.trainer.data.dataset import Examples
from gil.trainer.learning.memory import Memory
from gil.trainer.learning.networks import Adam, Standardiser, create_mlp, descend, fast_products, freeze
from gil.trainer.methods.cycle.cycle_recipe import CycleRecipe


class Generator(typing.Protocol):
    def tune(self, examples: Examples, share: float) -> None:
        """Go on fitting to more classes, with `share` of the effort of initialisation."""

    def generate(self, means: Tensor, spreads: Tensor) -> Tensor:
        """One feature for each row of the [count, width] inputs."""


class GaussianGenerator:
    """Noise with the correlations that all classes share, scaled by the class's own spread."""

    _SHRINKAGE = 0.1
    _DRAWS = 4096  # made once and reused: drawing afresh took two thirds of `gil`'s time

    def __init__(self, statistics: Memory) -> None:
        self._fit(statistics)

    def tune(self, examples: Examples, share: float) -> None:
        self._fit(self._statistics + Memory.of(examples))

    def generate(self, means: Tensor, spreads: Tensor) -> Tensor:
        rows = torch.randint(self._DRAWS, (len(means),), device=means.device)
        return self._noise.index_select(0, rows).mul_(spreads).add_(means)

    def _fit(self, statistics: Memory) -> None:
        self._statistics = statistics
        covariance = statistics.covariance(self._SHRINKAGE)
        mixing = (torch.linalg.cholesky(covariance) / covariance.diagonal().sqrt()[:, None]).T
        noise = torch.randn(self._DRAWS // 2, len(mixing), device=mixing.device) @ mixing
        self._noise = torch.cat([noise, -noise])


class WganGenerator:
    """The paper's F: a WGAN-GP generator with critic G and projection H (its equations 1 and 2).

    The network reshapes the noise in `mean + spread * noise`, so it need not learn to copy the mean.
    """

    _BATCH = 64
    _CRITIC_STEPS = 5
    _FEWEST_STEPS, _MOST_STEPS = 10, 200
    _PENALTY, _CLASSIFICATION, _INFORMATION = 10.0, 0.01, 0.1

    def __init__(self, examples: Examples, recipe: CycleRecipe) -> None:
        width, semantic, hidden = examples.features.shape[1], examples.semantics.shape[1], recipe.hidden
        device = examples.features.device
        self._features, self._texts = Standardiser(examples.features), Standardiser(examples.semantics)
        self._generator = create_mlp(3 * width, hidden, hidden, width, device=device)
        self._critic = create_mlp(width + semantic, hidden, 1, device=device)
        self._projection = create_mlp(width, hidden, hidden, semantic, device=device)
        for parameter in self._generator[-1].parameters():
            nn.init.zeros_(parameter)
        # In one pass, the critic meets about every clip once.
        one_pass = math.ceil(len(examples.labels) / (self._CRITIC_STEPS * self._BATCH))
        self._steps = recipe.generator_steps or min(max(one_pass, self._FEWEST_STEPS), self._MOST_STEPS)
        self.tune(examples, 1.0)

    @torch.no_grad()
    def generate(self, means: Tensor, spreads: Tensor) -> Tensor:
        # Neighbouring rows get opposite noise, so that a few features of a class already have the right mean.
        half = torch.randn((len(means) + 1) // 2, means.shape[1], device=means.device)
        noise = torch.stack([half, -half], dim=1).flatten(0, 1)[: len(means)]
        made = self._forward(self._frozen, self._features(means), spreads / self._features.scale, noise)
        return self._features.undo(made)

    def tune(self, examples: Examples, share: float) -> None:
        statistics, device = Memory.of(examples), examples.features.device
        means, spreads = self._features(statistics.means), statistics.spreads() / self._features.scale
        texts = self._texts(examples.semantics)
        critic = Adam(self._critic.parameters(), beta1=0.5)
        others = Adam([*self._generator.parameters(), *self._projection.parameters()], beta1=0.5)
        for _ in range(math.ceil(self._steps * share)):
            # F and H do not change during the critic's steps, so all their batches are made at once.
            rows = torch.randint(len(examples.labels), (self._CRITIC_STEPS + 1, self._BATCH), device=device)
            real, labels = self._features(examples.features[rows]), examples.labels[rows]
            with torch.no_grad(), fast_products(device):
                fake = self._forward(self._generator, means[labels[1:]], spreads[labels[1:]])
                projected = self._projection(real[1:]).float()
            for batch in zip(real[1:], projected, fake, texts[labels[1:]], strict=True):
                descend(critic, self._critic_loss(*batch), "G")
            fake = self._forward(self._generator, means[labels[0]], spreads[labels[0]])
            descend(others, self._generator_loss(real[0], fake, labels[0], means, texts), "F")
        self._frozen = freeze(self._generator)

    def _forward(self, network: nn.Module, means: Tensor, spreads: Tensor, noise: Tensor | None = None) -> Tensor:
        noise = torch.randn_like(means) if noise is None else noise
        with fast_products(means.device):
            return means + spreads * (noise + network(torch.cat([means, spreads, noise], -1)))

    def _judge(self, features: Tensor, texts: Tensor) -> Tensor:
        with fast_products(features.device):
            return self._critic(torch.cat([features, texts], 1)).float()

    def _critic_loss(self, real: Tensor, projected: Tensor, fake: Tensor, texts: Tensor) -> Tensor:
        """Equation 1, negated."""
        between = torch.lerp(real, fake, torch.rand_like(real[:, :1])).requires_grad_()
        (slope,) = torch.autograd.grad(self._judge(between, texts).sum(), between, create_graph=True)
        on_real, on_fake = self._judge(torch.cat([real, fake]), torch.cat([projected, texts])).chunk(2)
        return on_fake.mean() - on_real.mean() + self._PENALTY * (slope.norm(dim=1) - 1).square().mean()

    def _generator_loss(self, real: Tensor, fake: Tensor, labels: Tensor, means: Tensor, texts: Tensor) -> Tensor:
        """Equation 2, for F and H together."""
        with fast_products(real.device):
            of_real, of_fake = self._projection(torch.cat([real, fake])).float().chunk(2)
        classification = cross_entropy(-torch.cdist(fake, means).square() / 2, labels)
        # InfoNCE, a lower bound on what a generated feature says of its semantic vector.
        information = cross_entropy(10 * normalize(of_fake, dim=1) @ normalize(texts, dim=1).T, labels)
        adversarial = -self._judge(fake, texts[labels]).mean()
        projection = mse_loss(of_real, texts[labels])
        return adversarial + projection + self._CLASSIFICATION * classification + self._INFORMATION * information
