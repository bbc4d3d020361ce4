"""The paper's E: a CVAE with three layers to a latent of 512, and three from it and the semantic vector."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from gil.trainer.learning.memory import Memory
from gil.trainer.learning.networks import (
    Adam,
    Standardiser,
    create_mlp,
    descend,
    fast_products,
    freeze,
    pass_through,
    sample_latent,
    solve_ridge,
)
from gil.trainer.methods.cycle.cycle_recipe import CycleRecipe

_LATENT, _BATCH, _RATE, _KL_WEIGHT = 512, 64, 1e-5, 0.01
_MOST_PASSES = 20  # over the classes
_LEAST_GAIN = 0.02  # of the held-out classes' error, for which another pass is made
# Ridge penalties, in mean squared lengths of a class's hidden vector. A real class's mean holds much that its text
# does not say, and a made-up one nothing. Without those, the real ones must teach the whole map.
_MADE_UP, _REAL_BESIDE_MADE_UP, _REAL_ALONE, _SPREADS = 0.01, 2.0, 0.5, 4.0


class CvaeEncoder:
    """Gradient descent needs thousands of steps to find even a linear map, and few from there.

    So the decoder starts with the semantic vector passing through its hidden layers, and its last layer is solved for.
    """

    def __init__(self, memory: Memory, recipe: CycleRecipe, made_up: range) -> None:
        """`made_up` are the places in the memory of the classes made from texts."""
        (_, semantic), (_, width), hidden = memory.semantics.shape, memory.means.shape, recipe.hidden
        device = memory.means.device
        self._texts, self._means = Standardiser(memory.semantics), Standardiser(memory.means)
        self._made_up = slice(made_up.start, made_up.stop)
        encode = create_mlp(semantic, hidden, hidden, 2 * _LATENT, device=device)
        decode = create_mlp(semantic + _LATENT, hidden, hidden, 2 * width, device=device)
        # Where the hidden layers are too narrow for every direction, the classes' main ones pass.
        directions = torch.linalg.svd(self._texts(memory.semantics), full_matrices=False).Vh[: hidden // 2]
        pass_through([layer for layer in decode[:-1] if isinstance(layer, nn.Linear)], directions)
        self._encode: nn.Module = encode
        self._decode: nn.Module = decode[:-1]
        self._train(memory, recipe.encoder_steps)
        # Kept, since after pre-training every memory starts with these classes.
        self._first = memory.semantics, self._embed(memory.semantics)
        self.update(memory)

    def fork(self) -> "CvaeEncoder":
        return copy.copy(self)

    def update(self, memory: Memory) -> None:
        """Fits the last layer again, once something is to be predicted."""
        self._memory, self._is_fitted = memory, False

    def predict(self, semantics: Tensor) -> tuple[Tensor, Tensor]:
        if not self._is_fitted:
            memory, self._is_fitted = self._memory, True
            semantics_at_first, hidden = self._first
            if not torch.equal(memory.semantics[: len(hidden)], semantics_at_first):
                hidden = hidden[:0]
            hidden = torch.cat([hidden, self._embed(memory.semantics[len(hidden) :])])
            self._last = _solve(hidden, self._list_targets(memory), self._mark_made_up(memory))
        weight, bias = self._last
        means, log_spreads = torch.addmm(bias, self._embed(semantics), weight).chunk(2, 1)
        return self._means.undo(means), log_spreads.exp()

    @torch.no_grad()
    def _embed(self, semantics: Tensor) -> Tensor:
        """[classes, hidden]: what the last layer is given."""
        texts = self._texts(semantics)
        with fast_products(texts.device):
            return self._decode(torch.cat([texts, self._encode(texts)[:, :_LATENT].float()], 1)).float()

    def _list_targets(self, memory: Memory) -> Tensor:
        return torch.cat([self._means(memory.means), memory.spreads().log()], 1)

    def _mark_made_up(self, memory: Memory) -> Tensor:
        is_made_up = torch.zeros(len(memory), dtype=torch.bool, device=memory.means.device)
        is_made_up[self._made_up] = True
        return is_made_up

    def _train(self, memory: Memory, steps: int) -> None:
        """All layers, for `steps`; or if that is 0, for as many passes as help a held-out tenth of the classes."""
        semantics, targets, is_made_up = memory.semantics, self._list_targets(memory), self._mark_made_up(memory)
        order = torch.randperm(len(memory), device=targets.device)
        held, rows = order.tensor_split([0 if steps else math.ceil((len(memory) - 1) / 10)])
        weight, bias = _solve(self._embed(semantics[rows]), targets[rows], is_made_up[rows])
        parameters = [*self._encode.parameters(), *self._decode.parameters(), weight, bias]
        optimiser = Adam([each.requires_grad_() for each in parameters], _RATE)

        def measure_error() -> float:
            return mse_loss(self._embed(semantics[held]) @ weight + bias, targets[held]).item()

        def step(batch: Tensor) -> None:
            texts = self._texts(semantics[batch])
            with fast_products(texts.device):
                latent, divergence = sample_latent(self._encode(texts))
                outputs = (self._decode(torch.cat([texts, latent], 1)) @ weight).float() + bias
            descend(optimiser, mse_loss(outputs, targets[batch]) + _KL_WEIGHT * divergence / _LATENT, "E")

        for _ in range(steps):
            step(rows[torch.randint(len(rows), (_BATCH,), device=rows.device)])
        error = measure_error() if len(held) else 0
        for _ in range(_MOST_PASSES if len(held) else 0):
            for batch in rows[torch.randperm(len(rows), device=rows.device)].split(_BATCH):
                step(batch)
            before, error = error, measure_error()
            if error > (1 - _LEAST_GAIN) * before:
                break
        self._encode, self._decode = freeze(self._encode), freeze(self._decode)


def _solve(hidden: Tensor, targets: Tensor, is_made_up: Tensor) -> tuple[Tensor, Tensor]:
    """The last layer's weight [hidden, mean and log spread] and bias, by ridge regression over the classes."""
    # Made-up classes lie apart from real ones, for no reason that a text gives. So each kind has its own centre, and
    # predictions are made about that of the made-up ones.
    inputs, outputs = hidden.clone(), targets.clone()
    for kind in (~is_made_up, is_made_up):
        if kind.any():
            input_centre, output_centre = hidden[kind].mean(0), targets[kind].mean(0)
            inputs[kind] -= input_centre
            outputs[kind] -= output_centre
    scale = inputs.square().sum(1).mean() + 1e-6
    of_means = torch.where(is_made_up, _MADE_UP, _REAL_BESIDE_MADE_UP if is_made_up.any() else _REAL_ALONE)
    of_spreads = torch.full_like(of_means, _SPREADS)
    pairs = zip(outputs.chunk(2, 1), (of_means, of_spreads), strict=True)
    weight = torch.cat([solve_ridge(inputs, part, scale * penalties) for part, penalties in pairs], 1)
    return weight, output_centre - input_centre @ weight
