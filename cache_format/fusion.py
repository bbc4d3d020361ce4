"""The stores of several backbones, read as one whose scores are the mean of theirs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.cache_format.names import some_of
from gil.cache_format.reader import Store, find_stores
from gil.cache_format.schema import Provenance, Rows, TextVectors, Vectors


def fuse_vectors(parts: Sequence[Vectors]) -> Vectors:
    """Side by side, so that a cosine is the mean of the parts' cosines, weighted by width. Zeros stay zeros."""
    total = sum(part.shape[-1] for part in parts)
    return np.concatenate(
        [
            part * (part.shape[-1] / total) ** 0.5 / np.linalg.norm(part, axis=-1, keepdims=True).clip(1e-12)
            for part in parts
        ],
        axis=-1,
    )


def fuse_texts(parts: Sequence[TextVectors], widths: Sequence[int]) -> TextVectors:
    """Where some backbones' texts are aligned with their videos, the others' parts are zeros and do not score."""
    aligned = any(part.aligned for part in parts)
    vectors = [
        part.vectors if part.aligned == aligned else np.zeros((len(part.vectors), width), np.float32)
        for part, width in zip(parts, widths, strict=True)
    ]
    about = {"about": parts[0].about["about"], "aligned": aligned}
    lacking = ~np.all([part.vectors.any(axis=1) for part in parts], axis=0)
    return TextVectors(fuse_vectors(vectors) * ~lacking[:, None], about)


class FusedStore(Store):
    """The clips that all the parts list. One that any of them lacks a vector for counts as failed."""

    def __init__(self, parts: Sequence[Store]) -> None:
        first, self._parts = parts[0], parts
        self.dataset, self.backbone = first.dataset, "+".join(part.backbone for part in parts)
        self.path = first.path.parent.with_name(self.backbone) / first.path.name  # for messages
        records = {part.backbone: part.provenance.encoder for part in parts}
        self.provenance = Provenance(
            records if all(records.values()) else {}, [run for part in parts for run in part.provenance.runs]
        )
        self._widths = [part.vector_shapes[schema.FEATURES][0] for part in parts]
        self.vector_shapes = {schema.FEATURES: (sum(self._widths),)}

        places = [{clip: row for row, clip in enumerate(part.column("clip"))} for part in parts]
        clips = list(places[0])
        if strays := sorted(set(clips).union(*places) - set(clips).intersection(*places)):
            raise InputError(
                f"The {self.dataset} stores of {self.backbone} do not list the same clips ({some_of(strays, 3)}). "
                f"Run gil-extract with --backbone {self.backbone}."
            )
        self.count, self._rows = len(clips), [np.array([place[clip] for clip in clips]) for place in places]
        self._columns = first.table | {"status": first.column("status").copy()}
        for part, rows in zip(parts[1:], self._rows[1:], strict=True):
            part.require_finished()
            self._columns["status"][part.column("status")[rows] == schema.FAILED] = schema.FAILED
            for name in ("label", "checksum"):
                ours, theirs = first.column(name), part.column(name)[rows]
                if (differ := (ours != theirs) & (ours != "") & (theirs != "")).any():
                    raise InputError(
                        f"{first.path} and {part.path} differ in the {name} of"
                        f" {some_of(first.column('clip')[differ], 3)}. Run gil-extract with --backbone {self.backbone}."
                    )
        self.classes = first.classes

    def column(self, name: str) -> NDArray[Any]:
        return self._columns[name]

    @property
    def sources(self) -> list[str]:
        return sorted(set.intersection(*(set(part.sources) for part in self._parts)))

    def require_finished(self) -> None:
        self._parts[0].require_finished()

    def read_vectors(self, rows: Rows, name: str = schema.FEATURES) -> Vectors:
        return fuse_vectors([part.read_vectors(own[rows]) for part, own in zip(self._parts, self._rows, strict=True)])

    def read_text(self, source: str) -> TextVectors:
        return fuse_texts([part.read_text(source) for part in self._parts], self._widths)


def list_datasets(cache: Path, backbone: str | None, dataset: str | None = None) -> list[tuple[str, str]]:
    """The backbone and dataset of each store that matches. `a+b` matches the datasets that have both."""
    if "+" not in (backbone or ""):
        return [(path.parent.name, path.stem) for path in find_stores(cache, backbone, dataset)]
    found = [find_stores(cache, name.strip() or "+", dataset) for name in str(backbone).split("+")]
    shared = set.intersection(*({path.stem for path in paths} for paths in found))
    if not shared:
        raise InputError(f"No dataset in {cache} has all of {backbone}. Run gil-extract with --backbone {backbone}.")
    return [("+".join(dict.fromkeys(paths[0].parent.name for paths in found)), name) for name in sorted(shared)]


def open_store(cache: Path, backbone: str, dataset: str) -> Store:
    parts = [Store(find_stores(cache, name, dataset)[0]) for name in backbone.split("+")]
    return FusedStore(parts) if len(parts) > 1 else parts[0]


def open_only_store(cache: Path, backbone: str | None, dataset: str | None) -> Store:
    found = list_datasets(cache, backbone, dataset)
    if len(found) > 1:
        raise InputError(f"{cache} holds {', '.join(map('/'.join, found))}. Choose with --backbone and --dataset.")
    return open_store(cache, *found[0])
