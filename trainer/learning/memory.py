"""The replay memory: statistics of each class learned so far, and no clips."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gil.trainer.data.dataset import Examples
from gil.trainer.learning.classifier import Space

_PRIOR_CLIPS = 4  # a class's spread starts as the shared one, with the weight of this many clips


@dataclass(frozen=True)
class Memory:
    semantics: Tensor  # [classes, semantic width]
    means: Tensor  # [classes, width]
    squares: Tensor  # [classes, width]: squared deviations from the mean, summed
    counts: Tensor  # [classes]
    scatter: Tensor  # [width, width]: outer products of those deviations, summed over all classes

    @classmethod
    def of(cls, examples: Examples) -> "Memory":
        clips = examples.by_class()
        return cls.of_clips(examples.semantics, clips, clips, examples.features.shape[1])

    @classmethod
    def of_clips(cls, semantics: Tensor, for_means: list[Tensor], for_spreads: list[Tensor], width: int) -> "Memory":
        """Both lists hold [clips, width] for each class."""
        means, scatter = semantics.new_zeros(len(semantics), width), semantics.new_zeros(width, width)
        squares = torch.zeros_like(means)
        for label, (for_mean, for_spread) in enumerate(zip(for_means, for_spreads, strict=True)):
            means[label] = for_mean.mean(0)
            deviations = for_spread - means[label]
            squares[label] = deviations.square().sum(0)
            scatter.addmm_(deviations.T, deviations)
        return cls(semantics, means, squares, means.new_tensor([len(clips) for clips in for_spreads]), scatter)

    def __len__(self) -> int:
        return len(self.means)

    def __add__(self, other: "Memory") -> "Memory":
        by_class = ("semantics", "means", "squares", "counts")
        joined = {name: torch.cat([getattr(self, name), getattr(other, name)]) for name in by_class}
        return Memory(**joined, scatter=self.scatter + other.scatter)

    def merged(self, places: Tensor, more: "Memory") -> "Memory":
        """As if the classes at `places` had had the clips of `more` from the start."""
        counts, gaps = self.counts[places] + more.counts, more.means - self.means[places]
        between = gaps * (self.counts[places] * more.counts / counts).sqrt()[:, None]
        return Memory(
            self.semantics,
            self.means.index_add(0, places, gaps * (more.counts / counts)[:, None]),
            self.squares.index_add(0, places, more.squares + between.square()),
            self.counts.index_add(0, places, more.counts),
            self.scatter + more.scatter + between.T @ between,
        )

    @property
    def _floor(self) -> float:
        """Of a variance. It keeps the covariance invertible when every class has a single clip."""
        return 1e-4 / len(self.scatter)

    def covariance(self, shrinkage: float = 0.0) -> Tensor:
        """[width, width] within a class, shared by all; `shrinkage` adds that many mean variances to the diagonal."""
        covariance = self.scatter / (self.counts - 1).sum().clamp_min(1)
        ridge = shrinkage * covariance.diagonal().mean() + self._floor
        return covariance + ridge * torch.eye(len(covariance), device=covariance.device)

    def spreads(self) -> Tensor:
        """[classes, width] standard deviations. A class of one clip gets the shared one."""
        prior = _PRIOR_CLIPS * (self.scatter.diagonal() / (self.counts - 1).sum().clamp_min(1) + self._floor)
        return ((self.squares + prior) / (self.counts[:, None] - 1 + _PRIOR_CLIPS)).sqrt()

    def whitening(self, shrinkage: float = 0.3) -> Tensor:
        """[width, width]: after it, Euclidean distance is Mahalanobis distance."""
        factor = torch.linalg.cholesky(self.covariance(shrinkage))
        return torch.linalg.solve_triangular(factor, torch.eye(len(factor), device=factor.device), upper=False).T


def fit_space(examples: Examples) -> Space:
    """Whitening gave a map learned from 51 UCF-101 classes ten more points on the other 50."""
    raw = Memory.of(examples)
    centre, whitening = raw.means.mean(0), raw.whitening(1.0)
    if examples.made_up:  # which rest on the backbone's alignment, and lose by more than a little whitening
        centre, whitening = examples.made_up.origin, raw.whitening(10.0)
    lengths = torch.cat([((block - centre) @ whitening).norm(dim=1) for block in examples.features.split(8192)])
    return Space(centre, whitening / lengths.mean().clamp_min(1))


def sample_clips(clips: Tensor, count: int = 5) -> Tensor:
    """Up to `count` distinct rows: what the memories of random samples keep of a class."""
    return clips[torch.randperm(len(clips))[:count]]
