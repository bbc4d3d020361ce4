"""A store's finished clips, as arrays and as a torch Dataset."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from gil.cache_format.fusion import open_only_store
from gil.cache_format.reader import Store
from gil.cache_format.schema import DONE, Vectors
from gil.cache_format.shared.place import parse_cache
from gil.predict.question import Place


@dataclass(frozen=True, eq=False)
class Clips(Dataset[tuple[torch.Tensor, int]]):
    """Its items are a clip's vector and its label."""

    features: Vectors  # [clips, width]
    labels: NDArray[np.int64]  # positions in `classes`; -1 for no class. Of several, the first
    classes: list[str]
    ids: list[str]
    store: Store  # for its other columns, frame vectors, text vectors and `list_labels`

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.from_numpy(self.features[index]), int(self.labels[index])


def open_cache(cache: Place = "cache", dataset: str | None = None, backbone: str | None = None) -> Clips:
    """`dataset` and `backbone` choose among several stores."""
    store = open_only_store(parse_cache(cache), backbone, dataset)
    store.require_finished()
    rows, places = store.rows_with(DONE), {name: place for place, name in enumerate(store.classes)}
    labels = np.array([places[name] if name else -1 for name in store.column("label")[rows]], dtype=np.int64)
    return Clips(store.read_vectors(rows), labels, store.classes, store.column("clip")[rows].tolist(), store)
