"""Small convex fits."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from gil.trainer.data.dataset import Examples

INVERSE_PENALTY = 100.0  # scikit-learn's C, for unit-length features
_MOST_HISTORY_BYTES = 2**28  # L-BFGS keeps two copies of the weights for each step that it remembers


def minimise(loss: Callable[[Tensor], Tensor], start: Tensor, steps: int) -> Tensor:
    weights = start.clone().requires_grad_()
    history = max(min(steps, _MOST_HISTORY_BYTES // (2 * weights.nbytes)), 3)
    optimiser = torch.optim.LBFGS([weights], max_iter=steps, history_size=history, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        value = loss(weights)
        value.backward()
        return value

    optimiser.step(evaluate)
    return weights.detach()


def probe_logits(examples: Examples, features: Tensor, inverse_penalty: float = INVERSE_PENALTY) -> Tensor:
    """[features, classes] by logistic regression on the examples."""
    return trace_probe_logits(examples, features, [inverse_penalty], steps=100)[0]


def trace_probe_logits(examples: Examples, features: Tensor, inverse_penalties: Sequence[float], steps: int) -> Tensor:
    """[penalties, features, classes]. Each fit starts from the one before, and so needs few steps."""
    centre = examples.features.mean(0)
    centred, weight = examples.features - centre, features.new_zeros(len(centre), len(examples.semantics))

    def loss(inverse_penalty: float, weight: Tensor) -> Tensor:
        errors = cross_entropy(centred @ weight, examples.labels, reduction="sum")
        return errors + weight.square().sum() / (2 * inverse_penalty)

    logits = []
    for inverse_penalty in inverse_penalties:
        weight = minimise(partial(loss, inverse_penalty), weight, steps)
        logits.append((features - centre) @ weight)
    return torch.stack(logits)
