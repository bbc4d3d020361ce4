"""How alike two clips are, in what matters for an action."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.trainer.supervised.exemplars import Exemplars
from gil.trainer.supervised.traits import Traits

# Each part's share of the kernel. docs/own-classes.md says how these were chosen.
_LOOK, _NEARNESS, _DRIFT, _MOTION = 0.2, 0.68, 0.17, 0.08
_NEARNESS_DECAY = 1.6  # over the mean squared distance between two exemplars
_MOTION_VARIANCE = 0.25  # fixed, as motion is a logarithm, and a few clips say little of one number's spread
_OFFSET = 1.0  # lets the regression shift each class's scores as a whole
_NEAREST_ACTIONS, _NEAREST_PROFILES = 20, 3


@dataclass(frozen=True)
class KnownActions:
    """The text vectors of Kinetics' classes. Clips differ in their action along these, and in their scene across."""

    texts: Tensor  # [actions, width]; no rows where the store has none

    def __bool__(self) -> bool:
        return len(self.texts) > 0

    def stress(self, looks: Tensor) -> Tensor:
        """Longer along the directions in which actions differ."""
        return looks @ self._stress if self else looks

    def profile(self, looks: Tensor) -> Tensor:
        """Unit vectors that say which actions a clip resembles most."""
        stressed = normalize(self.stress(looks), dim=1)
        if not self:
            return stressed
        matches = looks @ normalize(self._centred, dim=1).T
        peaks = ((matches - matches.mean(1, keepdim=True)) / (2 * matches.std(1, keepdim=True) + 1e-9)).exp()
        return torch.cat([stressed, normalize(peaks - peaks.mean(1, keepdim=True), dim=1)], dim=1) / 2**0.5

    def match(self, looks: Tensor) -> Tensor:
        """[clips, 1]: the cosine to the actions that fit each clip best."""
        return (looks @ self.texts.T).topk(_NEAREST_ACTIONS).values.mean(1, keepdim=True)

    def resemble(self, profiles: Tensor) -> Tensor:
        """[clips, 1]: the cosine to the nearest actions' own profiles. It is high for a plain case of any action."""
        return (profiles @ self._profiles.T).topk(_NEAREST_PROFILES).values.mean(1, keepdim=True)

    @cached_property
    def _profiles(self) -> Tensor:
        return self.profile(self._centred)

    @cached_property
    def _centred(self) -> Tensor:
        return self.texts - self.texts.mean(0)

    @cached_property
    def _stress(self) -> Tensor:
        _, lengths, directions = torch.linalg.svd(self._centred, full_matrices=False)
        return directions.T * lengths.sqrt()


class Kernel:
    """Each part is scaled by how much it varies among the exemplars, so one camera's footage serves as well as any."""

    def __init__(self, exemplars: Exemplars, actions: KnownActions) -> None:
        self._actions, shares = actions, exemplars.weights / exemplars.weights.sum()
        parts = self._list_parts(exemplars.traits)
        self._centres = [shares @ part for part in parts]
        variances = [
            float(shares @ (part - centre).square().sum(1)) + 1e-8
            for part, centre in zip(parts, self._centres, strict=True)
        ]
        weights = [_NEARNESS_DECAY / 2, _LOOK, _DRIFT, _MOTION]
        variances[3:] = [_MOTION_VARIANCE] * len(variances[3:])
        self._scales = [(weight / variance) ** 0.5 for weight, variance in zip(weights, variances, strict=False)]
        self._places, self._linear = self._embed(exemplars.traits)

    def compare(self, traits: Traits) -> Tensor:
        """[clips, exemplars]"""
        places, linear = self._embed(traits)
        distances = places.square().sum(1, keepdim=True) + self._places.square().sum(1) - 2 * places @ self._places.T
        return _NEARNESS * distances.neg_().exp_() + linear @ self._linear.T + _OFFSET

    def _list_parts(self, traits: Traits) -> list[Tensor]:
        parts = [normalize(self._actions.stress(traits.looks), dim=1), traits.looks]
        return [*parts, self._actions.stress(traits.drifts), traits.motions] if traits.has_frames else parts

    def _embed(self, traits: Traits) -> tuple[Tensor, Tensor]:
        parts = zip(self._list_parts(traits), self._centres, self._scales, strict=True)
        places, *linear = ((part - centre) * scale for part, centre, scale in parts)
        return places, torch.cat(linear, dim=1)
