"""A store as the trainer sees it, and the part of it that a method is shown."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.cache_format.names import some_of
from gil.cache_format.reader import Store
from gil.cache_format.schema import Rows

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Examples:
    """Labelled clips, and the semantic vectors of their classes. Every class has a clip."""

    features: Tensor  # [clips, width], unit length
    labels: Tensor  # [clips], rows of `semantics`
    groups: Indices  # [clips]; clips with one number come from one source video
    semantics: Tensor  # [classes, semantic width]

    def take(self, rows: Rows, classes: Indices) -> "Examples":
        """Some clips, labelled by their class's position in `classes`."""
        position = torch.full((len(self.semantics),), -1, device=self.labels.device)
        position[classes] = torch.arange(len(classes), device=self.labels.device)
        return Examples(self.features[rows], position[self.labels[rows]], self.groups[rows], self.semantics[classes])

    def of_classes(self, classes: Indices) -> "Examples":
        return self.take(np.flatnonzero(np.isin(self.labels.cpu().numpy(), classes)), classes)

    def by_class(self) -> list[Tensor]:
        counts = torch.bincount(self.labels, minlength=len(self.semantics))
        return list(self.features[self.labels.argsort(stable=True)].split(counts.tolist()))


class Dataset:
    """The finished clips of a store, and the classes that have any."""

    def __init__(self, store: Store, device: torch.device) -> None:
        store.require_finished()
        self.store = store
        rows = store.rows_with(schema.DONE)
        table = schema.take_rows(store.table, rows)
        self.clips, self.subsets, self.checksums = table["clip"], table["subset"], table["checksum"]
        self.classes = schema.list_classes(table)
        self.labels = _number(table["label"].tolist(), self.classes)
        self.features = torch.from_numpy(store.read_vectors(rows)).to(device)
        normalize(self.features, dim=1, out=self.features)
        # Byte-identical files share a number. Imported clips have no checksum, and each has its own.
        self.contents = _number(
            [checksum or f"/{clip}" for checksum, clip in zip(table["checksum"], self.clips, strict=True)]
        )
        self.groups = np.where(table["group"] == "", self.contents + len(rows), _number(table["group"].tolist()))
        self.has_groups = bool((table["group"] != "").any())

    def semantics(self, source: str) -> Tensor:
        """[classes, semantic width], unit length."""
        store = self.store
        adding = f"`gil-cache add-semantics SOURCE --dataset {store.dataset} --backbone {store.backbone}`"
        if source not in (schema.NAMES, schema.DESCRIPTIONS, *store.sources):
            raise InputError(
                f"{store.path} has no semantic source {source!r}, only {', '.join(store.sources)}. Add it with"
                f" {adding}."
            )
        text = store.read_text(source).rearranged(store.classes, self.classes)
        if lacking := text.about.get("lacking"):
            raise InputError(f"{store.path}: {source} lacks {some_of(lacking)}, which came later. Run {adding} again.")
        vectors = text.vectors
        return normalize(torch.from_numpy(vectors), dim=1).to(self.features.device)

    def examples(self, source: str) -> Examples:
        return Examples(
            self.features, torch.from_numpy(self.labels).to(self.features.device), self.groups, self.semantics(source)
        )


def _number(values: Sequence[str], order: Sequence[str] | None = None) -> Indices:
    positions = {value: index for index, value in enumerate(order or sorted(set(values)))}
    return np.array([positions[value] for value in values], dtype=np.int64)
