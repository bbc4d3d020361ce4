"""E: from a class's semantic vector to the mean and spread of its features."""

import copy
import typing

from torch import Tensor

from gil.trainer.learning.memory import Memory
from gil.trainer.learning.networks import solve_ridge


class SemanticEncoder(typing.Protocol):
    def fork(self) -> "SemanticEncoder":
        """A copy whose updates leave this one as it is."""

    def update(self, memory: Memory) -> None: ...

    def predict(self, semantics: Tensor) -> tuple[Tensor, Tensor]:
        """The means and spreads, both [classes, width]."""


class ResidualEncoder:
    """The text vector, moved to where the videos lie, plus a ridge correction learned from the memory.

    A few dozen classes cannot teach the whole map, so it starts from the backbone's own alignment.
    For semantic vectors from another space there is none, and the ridge map is all of it.
    """

    def __init__(self, memory: Memory, aligned: bool) -> None:
        self._aligned = aligned
        self._ridge = 8.0 if aligned else 0.5  # in mean squared lengths of a centred semantic vector
        self.update(memory)

    def fork(self) -> "ResidualEncoder":
        return copy.copy(self)

    def update(self, memory: Memory) -> None:
        self._memory, self._is_fitted = memory, False  # most updates are replaced before anything is predicted

    def _fit(self, memory: Memory) -> None:
        self._is_fitted = True
        self._text_centre, self._video_centre = memory.semantics.mean(0), memory.means.mean(0)
        texts, videos = memory.semantics - self._text_centre, memory.means - self._video_centre
        start = texts.new_zeros(texts.shape[1], videos.shape[1])
        if self._aligned:
            # One or two classes say nothing of the scale; the small constants then leave it near 1.
            start.diagonal().copy_((((texts * videos).sum() + 0.1) / (texts.square().sum() + 0.1)).clamp_min(0.1))
        residuals = videos - texts @ start
        penalty = self._ridge * texts.square().sum(1).mean() + 1e-6
        self._map = start + solve_ridge(texts, residuals, penalty.expand(len(texts)))  # [semantic width, width]
        # A predicted mean is uncertain, so features around it must spread wider than a known class's.
        self._spread = (memory.spreads().square().mean(0) + residuals.square().mean(0)).sqrt()

    def predict(self, semantics: Tensor) -> tuple[Tensor, Tensor]:
        if not self._is_fitted:
            self._fit(self._memory)
        means = self._video_centre + (semantics - self._text_centre) @ self._map
        return means, self._spread.expand_as(means)
