"""The usual ways to use a few labelled clips, for comparison."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from gil.trainer.data import Examples
from gil.trainer.learners import TextLearner


class LinearProbe(TextLearner):
    """Logistic regression on the shots alone."""

    _INVERSE_PENALTY = 100.0  # scikit-learn's C, for unit-length features

    def few_shot(self, shots: Examples, features: Tensor) -> Tensor:
        centre = shots.features.mean(0)
        weight = features.new_zeros(features.shape[1], len(shots.semantics), requires_grad=True)
        optimiser = torch.optim.LBFGS([weight], max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            errors = cross_entropy((shots.features - centre) @ weight, shots.labels, reduction="sum")
            total = errors + weight.square().sum() / (2 * self._INVERSE_PENALTY)
            total.backward()
            return total

        optimiser.step(loss)
        return (features - centre) @ weight.detach()


class TipAdapter(TextLearner):
    """Tip-Adapter's training-free rule (Zhang et al., 2022), at its default alpha and beta."""

    _ALPHA, _BETA = 1.0, 5.5

    def few_shot(self, shots: Examples, features: Tensor) -> Tensor:
        affinity = (self._BETA * (features @ shots.features.T - 1)).exp()
        return super().few_shot(shots, features).index_add(1, shots.labels, affinity, alpha=self._ALPHA)
