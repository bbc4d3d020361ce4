"""The texts behind each class's semantic vector, one by one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gil.cache_format.schema import Vectors

_MOST_OF_A_CLASS = 16


@dataclass(frozen=True)
class Sentences:
    semantics: Tensor  # [classes, width]
    deviations: Tensor  # [classes, sentences, width]: each one's vector less their mean

    @classmethod
    def of(cls, semantics: Tensor, sentences: list[Vectors]) -> "Sentences | None":
        """None unless each class has as many: a score that rewards variety would favour those with more."""
        rows = [each[:_MOST_OF_A_CLASS] for each in sentences]
        if len(set(map(len, rows))) > 1 or len(rows[0]) < 2:
            return None
        vectors = torch.from_numpy(np.stack(rows)).to(semantics)
        return cls(semantics, vectors - vectors.mean(1, keepdim=True))

    def behind(self, semantics: Tensor) -> "Sentences | None":
        """A learner knows classes only by their vectors. None if one of these is not among its own."""
        places = [self._places.get(vector.tobytes(), -1) for vector in semantics.cpu().numpy()]
        return None if -1 in places else Sentences(semantics, self.deviations[places])

    @cached_property
    def _places(self) -> dict[bytes, int]:
        return {vector.tobytes(): place for place, vector in enumerate(self.semantics.cpu().numpy())}
