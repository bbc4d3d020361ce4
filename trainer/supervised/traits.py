"""What is read of a clip: what it shows and, from its frames' vectors, how that changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format import schema
from gil.cache_format.reader import Store
from gil.cache_format.schema import Rows, Vectors

_STILL = 0.02  # added to each step between frames, so that a frozen picture is not infinitely far from a calm one


@dataclass(frozen=True)
class Traits:
    """Each is linear in what follows, so the mean of some clips' traits stands for them all."""

    vectors: Tensor  # [clips, width], unit length
    of_frames: Tensor | None = None  # [clips, 2 * width + 1]: look, drift and motion, side by side

    @classmethod
    def of(cls, vectors: Vectors | Tensor, frames: Vectors | None = None) -> "Traits":
        """`frames` is [clips, frames, width]."""
        units = normalize(torch.as_tensor(vectors).float().cpu(), dim=1)
        if frames is None or frames.shape[1] < 2:
            return cls(units)
        shown = normalize(torch.as_tensor(frames).float(), dim=2)
        times = torch.linspace(-1, 1, shown.shape[1])
        look = normalize(units + normalize(shown.mean(1), dim=1), dim=1)
        drift = (times[:, None] * shown).mean(1)  # sitting down and standing up have opposite ones
        motion = (shown.diff(dim=1).norm(dim=2) + _STILL).log().mean(1, keepdim=True)
        return cls(units, torch.cat([look, drift, motion], dim=1))

    @classmethod
    def read(cls, store: Store, rows: Rows) -> "Traits":
        """A chunk at a time, as all the frames of a large store would fill the memory."""
        has_frames = store.vector_shapes.get(schema.FRAME_FEATURES, ())[1:] == store.vector_shapes[schema.FEATURES]
        parts = schema.split_by_chunk(rows, schema.VECTOR_CHUNK_ROWS)
        read = []
        for part in parts:
            frames = store.read_vectors(rows[part], schema.FRAME_FEATURES) if has_frames else None
            read.append(cls.of(store.read_vectors(rows[part]), frames))
        return cls.join(read)[np.argsort(np.concatenate(parts))]

    @classmethod
    def join(cls, parts: Sequence["Traits"]) -> "Traits":
        """With frames only if every part has them."""
        of_frames = [part.of_frames for part in parts if part.of_frames is not None]
        vectors = torch.cat([part.vectors for part in parts])
        return cls(vectors, torch.cat(of_frames) if len(of_frames) == len(parts) else None)

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: Rows | Tensor | slice) -> "Traits":
        return self.map(lambda values: values[rows])

    def map(self, change: Callable[[Tensor], Tensor]) -> "Traits":
        return Traits(change(self.vectors), None if self.of_frames is None else change(self.of_frames))

    @property
    def has_frames(self) -> bool:
        return self.of_frames is not None

    def without_frames(self) -> "Traits":
        return Traits(self.vectors)

    @property
    def looks(self) -> Tensor:
        """[clips, width]. X-CLIP's vector and the mean of its frames each see something that the other misses."""
        return self.vectors if self.of_frames is None else self.of_frames[:, : self.vectors.shape[1]]

    @property
    def drifts(self) -> Tensor:
        assert self.of_frames is not None
        return self.of_frames[:, self.vectors.shape[1] : -1]

    @property
    def motions(self) -> Tensor:
        """[clips, 1]"""
        assert self.of_frames is not None
        return self.of_frames[:, -1:]
