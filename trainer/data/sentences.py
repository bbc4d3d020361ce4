"""The texts behind each class's semantic vector, one by one."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gil.cache_format.schema import Vectors

_MOST_OF_A_CLASS = 16


@dataclass(frozen=True)
class Sentences:
    semantics: Tensor  # [classes, width]
    deviations: Tensor  # [classes, most sentences, width]: each one's vector less their mean, then zeros
    counts: Tensor  # [classes]

    @classmethod
    def of(cls, semantics: Tensor, sentences: list[Vectors]) -> "Sentences":
        rows = [torch.tensor(each[:_MOST_OF_A_CLASS]).to(semantics) for each in sentences]
        deviations = pad_sequence([each - each.mean(0) for each in rows], batch_first=True)
        return cls(semantics, deviations, semantics.new_tensor(list(map(len, rows))))

    def behind(self, semantics: Tensor) -> "Sentences | None":
        """A learner knows classes only by their vectors. None if one of these is not among its own."""
        places = [self._places.get(vector.tobytes(), -1) for vector in semantics.cpu().numpy()]
        return None if -1 in places else Sentences(semantics, self.deviations[places], self.counts[places])

    @cached_property
    def _places(self) -> dict[bytes, int]:
        return {vector.tobytes(): place for place, vector in enumerate(self.semantics.cpu().numpy())}
