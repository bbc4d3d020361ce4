"""The head: the layers after the frozen backbone, which the increments tune."""

import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, normalize

from gil.trainer.data.dataset import Examples
from gil.trainer.learning.classifier import LOGIT_SCALE, Classifier
from gil.trainer.learning.networks import Adam, Standardiser, descend, fast_products, pass_through
from gil.trainer.methods.cycle.cycle_recipe import CycleRecipe


class Batch(NamedTuple):
    features: Tensor  # [count, width]
    labels: Tensor  # [count], indexing the candidates
    weights: Tensor  # [count], summing to 1


@dataclass(frozen=True)
class Candidates:
    """The classes that a head chooses among."""

    ids: Tensor  # [classes]: a class keeps its id from one increment to the next
    directions: Tensor  # [classes, width]: where they lie among the features; unit length


class Head(typing.Protocol):
    def tune(self, batches: Iterable[Batch], candidates: Candidates, final: bool = False) -> None:
        """`final` is the tuning at test time, which must keep what the increments taught."""

    def settle(self) -> None:
        """Pre-training is over."""

    def create_classifier(self, candidates: Candidates, generate: Callable[[Tensor], Tensor]) -> Classifier:
        """`generate(labels)` makes synthetic features of the candidates."""


class ResidualHead:
    """`x + (x - centre) @ correction`. It starts as the identity, and is pulled back to that or to its pre-training."""

    _PULL = 1.6
    _STEP = 0.15 / _PULL  # the pull alone would undo 15% of the correction in each step
    _MOST_CLASSES_AS_BASIS = 1024

    def __init__(self, centre: Tensor, correction: Tensor | None = None) -> None:
        self._centre = centre
        self._correction = centre.new_zeros(len(centre), len(centre)) if correction is None else correction
        self._settled = torch.zeros_like(self._correction)  # a further part of it, which no pull undoes

    def settle(self) -> None:
        self._settled, self._correction = self._settled + self._correction, torch.zeros_like(self._correction)

    def tune(self, batches: Iterable[Batch], candidates: Candidates, final: bool = False) -> None:
        """Gradient descent on cross-entropy, written out. The steps need the correction only along the anchors."""
        anchors, kept = candidates.directions, 1 - self._STEP * self._PULL
        # The correction is `remaining * self._correction + moves @ basis`. The anchors are the basis while they are
        # few. With many it is the features' own axes, so that nothing grows as the square of the classes.
        by_class = len(anchors) <= self._MOST_CLASSES_AS_BASIS
        basis = anchors if by_class else torch.eye(len(self._centre), device=anchors.device)
        offset, overlaps = self._centre @ anchors.T, basis @ basis.T
        fixed, start = torch.addmm(basis.T, self._settled, basis.T), self._correction @ basis.T  # [width, basis]
        moves, remaining = torch.zeros_like(start), 1.0
        for features, labels, weights in batches:
            centred = features - self._centre
            with fast_products(features.device):
                weight = torch.add(fixed, start, alpha=remaining) + moves @ overlaps
                cosines = centred @ weight if by_class else centred @ weight @ anchors.T
                errors = cosines.float().add_(offset).mul_(LOGIT_SCALE).softmax(1)
                errors[torch.arange(len(labels)), labels] -= 1
                errors *= weights[:, None]
                gradient = centred.T @ (errors if by_class else errors @ anchors)
                moves.mul_(kept).sub_(gradient, alpha=self._STEP * LOGIT_SCALE)
            remaining *= 1 if final else kept
        self._correction = torch.addmm(self._correction, moves, basis, beta=remaining)

    def create_classifier(self, candidates: Candidates, generate: Callable[[Tensor], Tensor]) -> Classifier:
        correction = self._settled + self._correction
        weight = torch.eye(len(self._centre), device=self._centre.device) + correction
        return Classifier(candidates.directions, ((weight.T, -self._centre @ correction),))


class MlpHead:
    """The paper's two layers (4096, then the semantic size), tuned through an MLP classifier.

    The layers start as a rotation, and the classifier as the nearest class mean. From a random start, the first steps
    bent the features' geometry to fit the classifier, which cost eight points of zero-shot accuracy.
    """

    _FEATURES_PER_ANCHOR = 16

    def __init__(self, base: Examples, recipe: CycleRecipe) -> None:
        width, semantic, device = base.features.shape[1], base.semantics.shape[1], base.features.device
        self._rate = recipe.head_rate
        self._scale = Standardiser(base.features).scale  # not its centre, as the space has chosen one
        self._first = nn.Linear(width, recipe.hidden, device=device)
        self._second = nn.Linear(recipe.hidden, semantic, device=device)
        self._classifier = nn.Linear(semantic, 2 * semantic, device=device)
        into = nn.init.orthogonal_(base.features.new_empty(recipe.hidden // 2, width))
        out = nn.init.orthogonal_(base.features.new_empty(semantic, width)) @ into.T
        units = pass_through([self._first], into)
        pass_through([self._classifier], torch.eye(semantic, device=device))
        with torch.no_grad():
            for parameter in self._second.parameters():
                parameter.zero_()
            self._second.weight[:, :units] = torch.cat([out, -out], dim=1)
        self._outputs = base.features.new_zeros(0, 2 * semantic)  # the classifier's last layer: a row for each class id

    def tune(self, batches: Iterable[Batch], candidates: Candidates, final: bool = False) -> None:
        embed = nn.Sequential(self._first, nn.ReLU(), self._second)
        with torch.no_grad():
            added = candidates.directions[candidates.ids >= len(self._outputs)]
            rows = normalize(embed(added / self._scale), dim=1) @ self._classifier.weight.T
        self._outputs = torch.cat([self._outputs.detach(), rows]).requires_grad_()
        optimiser = Adam([*embed.parameters(), *self._classifier.parameters(), self._outputs], self._rate)
        for features, labels, weights in batches:
            with fast_products(features.device):
                logits = self._classifier(embed(features / self._scale)).relu() @ self._outputs[candidates.ids].T
            descend(optimiser, cross_entropy(logits.float(), labels, reduction="none") @ weights, "the head")

    def settle(self) -> None:
        """Nothing pulls it back."""

    @torch.no_grad()
    def create_classifier(self, candidates: Candidates, generate: Callable[[Tensor], Tensor]) -> Classifier:
        """Each class's anchor is the mean embedding of its synthetic features. The MLP classifier is dropped."""
        weight = self._first.weight / self._scale
        first = weight, self._first.bias.clone()
        labels = torch.arange(len(candidates.ids), device=weight.device).repeat_interleave(self._FEATURES_PER_ANCHOR)
        blocks = labels.split(64 * self._FEATURES_PER_ANCHOR)
        embedded = (self._second(linear(generate(block), *first).relu()) for block in blocks)
        means = [each.unflatten(0, (-1, self._FEATURES_PER_ANCHOR)).mean(1) for each in embedded]
        anchors = normalize(torch.cat(means), dim=1)
        return Classifier(anchors, (first, (self._second.weight.clone(), self._second.bias.clone())))
