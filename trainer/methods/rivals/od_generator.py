"""What OD adds to a WGAN: a decoder back to the semantic vector, and a cosine embedding loss."""

import copy

import torch
from torch import Tensor
from torch.nn.functional import cosine_embedding_loss, mse_loss

from gil.trainer.data.dataset import Examples
from gil.trainer.learning.networks import Adam, create_mlp, descend, draw_batch, fast_products
from gil.trainer.methods.cycle.generator import WganGenerator

_COSINE, _RECONSTRUCTION = 0.1, 0.01  # the authors' weights
_DECODER_WIDTH, _DECODER_BATCH, _DECODER_STEPS = 512, 64, 50
_MOST_TUNING_STEPS = 10  # of F


class OdGenerator(WganGenerator):
    """A copy of an initialised F, tuned on the seen classes with the two further losses."""

    def __init__(self, start: WganGenerator, seen: Examples) -> None:
        vars(self).update(copy.deepcopy(vars(start)))
        features, texts = self._features(seen.features), self._texts(seen.semantics)
        widths = features.shape[1], _DECODER_WIDTH, _DECODER_WIDTH, texts.shape[1]
        self._decoder = create_mlp(*widths, device=features.device)
        self._decoder_optimiser = Adam(self._decoder.parameters(), 1e-3, beta1=0.5)
        for _ in range(_DECODER_STEPS):  # F takes few steps, so the decoder must be of use from the first
            real, labels = draw_batch(_DECODER_BATCH, features, seen.labels)
            descend(self._decoder_optimiser, self._reconstruction_loss(real, texts[labels]), "the decoder")
        self._steps = min(self._steps, _MOST_TUNING_STEPS)
        self.tune(seen, 1.0)

    def _generator_loss(self, real: Tensor, fake: Tensor, labels: Tensor, means: Tensor, texts: Tensor) -> Tensor:
        """The decoder takes its own step first, on both the real and the generated features."""
        of_both = self._reconstruction_loss(torch.cat([real, fake.detach()]), texts[labels.repeat(2)])
        descend(self._decoder_optimiser, of_both, "the decoder")
        added = _COSINE * _embedding_loss(real, fake, labels)
        added += _RECONSTRUCTION * self._reconstruction_loss(fake, texts[labels])
        return super()._generator_loss(real, fake, labels, means, texts) + added

    def _reconstruction_loss(self, features: Tensor, texts: Tensor) -> Tensor:
        with fast_products(features.device):
            decoded = self._decoder(features)
        return mse_loss(decoded.float(), texts)


def _embedding_loss(real: Tensor, fake: Tensor, labels: Tensor) -> Tensor:
    """A generated feature should point along a real one of its class, and not along one of another."""
    others = torch.randperm(len(labels), device=labels.device)
    matched = cosine_embedding_loss(fake, real, torch.ones_like(labels))
    return matched + cosine_embedding_loss(fake, real[others], torch.where(labels == labels[others], 1, -1))
