"""The stores of several backbones, read as one whose scores are the mean of theirs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gil.cache_format import schema
from gil.cache_format.errors import CacheError, InputError
from gil.cache_format.names import some_of
from gil.cache_format.reader import Store, choose_stores, find_stores
from gil.cache_format.schema import Provenance, Rows, Table, TextVectors, Vectors
from gil.cache_format.shared.place import Cache, SharedCache, SharedPath
from gil.cache_format.shared.store import SharedStore


def fuse_vectors(parts: Sequence[Vectors]) -> Vectors:
    """Side by side, so that a cosine is the mean of the parts' cosines, weighted by width. Zeros stay zeros."""
    total = sum(part.shape[-1] for part in parts)
    scaled = []
    for part in parts:
        weight, lengths = (part.shape[-1] / total) ** 0.5, np.linalg.norm(part, axis=-1, keepdims=True)
        scaled.append(part * weight / lengths.clip(1e-12))
    return np.concatenate(scaled, axis=-1)


def fuse_texts(parts: Sequence[TextVectors], widths: Sequence[int]) -> TextVectors:
    """Where some backbones' texts are aligned with their videos, the others' parts are zeros and do not score."""
    aligned = any(part.aligned for part in parts)
    vectors = [
        part.vectors if part.aligned == aligned else np.zeros((len(part.vectors), width), np.float32)
        for part, width in zip(parts, widths, strict=True)
    ]
    about = {"about": parts[0].about["about"], "aligned": aligned}
    is_in_all = np.all([part.vectors.any(axis=1, keepdims=True) for part in parts], axis=0)
    return TextVectors(np.where(is_in_all, fuse_vectors(vectors), 0), about, _fuse_sentences(parts, widths))


def _fuse_sentences(parts: Sequence[TextVectors], widths: Sequence[int]) -> list[Vectors] | None:
    """Only if every aligned part has them, and of the same texts."""
    aligned = [part for part in parts if part.aligned]
    counts = {tuple(map(len, part.sentences or ())) for part in aligned}
    if len(counts) != 1 or not (lengths := counts.pop()) or len({part.about["about"] for part in aligned}) > 1:
        return None
    rows = [
        np.concatenate(part.sentences or [np.zeros((sum(lengths), width))], dtype=np.float32)
        for part, width in zip(parts, widths, strict=True)
    ]
    return np.split(fuse_vectors(rows), np.cumsum(lengths[:-1], dtype=int))


class FusedStore(Store):
    """The clips that the parts list. One that any of them lacks a vector for counts as failed."""

    def __init__(self, parts: Sequence[Store]) -> None:
        first, self._parts = parts[0], parts
        self.dataset, self.backbone = first.dataset, "+".join(part.backbone for part in parts)
        self.path = first.path.parent.with_name(self.backbone) / first.path.name  # for messages
        records = {part.backbone: part.provenance.encoder for part in parts}
        runs = [run for part in parts for run in part.provenance.runs]
        self.provenance = Provenance(records if all(records.values()) else {}, runs)
        self.history = first.history
        self._widths = [part.vector_shapes[schema.FEATURES][0] for part in parts]
        # Frame vectors are fused only if every backbone has them for the same frames.
        self.vector_shapes = {
            name: (*shape[:-1], sum(self._widths))
            for name, shape in first.vector_shapes.items()
            if all(name in part.vector_shapes and part.vector_shapes[name][:-1] == shape[:-1] for part in parts)
        }

        places = [{clip: row for row, clip in enumerate(part.column("clip"))} for part in parts]
        clips = list(dict.fromkeys(clip for place in places for clip in place))
        self.count = len(clips)
        rows = [np.array([place.get(clip, -1) for clip in clips]) for place in places]
        self.placed = list(zip(parts, rows, strict=True))  # each part, and where it has the clips: -1 if it lacks one
        self._columns = self._join_tables(schema.create_table(clip=clips))
        self.classes = schema.list_classes(self._columns)

    @property
    def sources(self) -> list[str]:
        return sorted(set.intersection(*(set(part.sources) for part in self._parts)))

    def has(self, array: str) -> bool:
        """Proposed splits belong to the clips, whichever part has them. X-CLIP's logits belong to one backbone."""
        return array == schema.PROPOSED_SPLITS and any(part.has(array) for part in self._parts)

    def require_finished(self) -> None:
        for part in self._parts:
            part.require_finished()
        super().require_finished()

    def read_vectors(self, rows: Rows, name: str = schema.FEATURES) -> Vectors:
        self._require_vectors(name)
        if not (is_done := self.column("status")[rows] == schema.DONE).all():
            raise CacheError(f"{self.path}: {name} is missing for {some_of(self.column('clip')[rows[~is_done]], 3)}.")
        parts = [part.read_vectors(own[rows], name) for part, own in self.placed]
        return fuse_vectors([part.astype(np.float32, copy=False) for part in parts]).astype(parts[0].dtype, copy=False)

    def read_text(self, source: str) -> TextVectors:
        texts = [part.read_text(source).rearranged(part.classes, self.classes) for part in self._parts]
        return fuse_texts(texts, self._widths).rearranged(self.classes, self.classes)

    def read_array(self, name: str) -> NDArray[Any]:
        if name in self._columns:
            return self._columns[name]
        if name == "class":
            return np.array(self.classes, dtype=object)
        if name.startswith(schema.TEXT_PREFIX):
            return self.read_text(name.removeprefix(schema.TEXT_PREFIX)).vectors
        if name in self.vector_shapes:
            return self._read_sound(name)
        if not self.has(name):
            raise CacheError(f"{self.path} has no {name}.")
        having = [(part, own) for part, own in self.placed if part.has(name)]
        roles, *others = (np.where(own[:, None] >= 0, part.read_array(name)[own], 0) for part, own in having)
        done = self.rows_with(schema.DONE)
        if not all(np.array_equal(roles[done], each[done]) for each in others):
            raise InputError(f"The {self.dataset} stores of {self.backbone} differ in {name}. Import both alike.")
        return roles

    def find_damaged(self, rows: Rows) -> Rows:
        is_damaged = self.column("status")[rows] != schema.DONE
        for part, own in self.placed:
            is_damaged |= np.isin(own[rows], part.find_damaged(own[rows[~is_damaged]]))
        return rows[is_damaged]

    def verify(self) -> None:
        for part in self._parts:
            part.verify()
        super().verify()

    def _read_sound(self, name: str) -> Vectors:
        """With NaN for the rows that have no sound vector, as on the disk."""
        rows = np.setdiff1d(np.arange(self.count), self.find_damaged(np.arange(self.count)))
        sound = self.read_vectors(rows, name)
        vectors = np.full((self.count, *sound.shape[1:]), np.nan, sound.dtype)
        vectors[rows] = sound
        return vectors

    def _join_tables(self, table: Table) -> Table:
        is_away = np.zeros(self.count, bool)
        for part, own in reversed(self.placed):
            for name, column in part.table.items():
                table[name][own >= 0] = column[own[own >= 0]]
            is_away |= (own >= 0) & (part.column("away")[own] == 1)
        remedy = f"Run gil-extract with --backbone {self.backbone}."
        # No extraction can bring the parts in line on a clip whose file is away, so it only counts as failed.
        for part, own in self.placed:
            if len(strays := table["clip"][(own < 0) & ~is_away]):
                stores = f"The {self.dataset} stores of {self.backbone}"
                raise InputError(f"{stores} do not list the same clips ({some_of(strays, 3)}). {remedy}")
            is_lacking = own < 0
            for name in (*schema.LABEL_COLUMNS, "checksum"):
                ours, theirs = table[name], part.column(name)[own]
                differs = ours != theirs
                if name == "checksum":  # which is blank where it is not known
                    differs &= (ours != "") & (theirs != "")
                if len(differing := table["clip"][differs & ~is_away]):
                    both = f"{self._parts[0].path} and {part.path}"
                    raise InputError(f"{both} differ in the {name} of {some_of(differing, 3)}. {remedy}")
                is_lacking |= differs
            is_undone = (part.column("status")[own] != schema.DONE) & (table["status"] == schema.DONE)
            for name in ("status", "error"):
                table[name][is_undone] = part.column(name)[own[is_undone]]
            table["status"][is_lacking] = schema.FAILED
            table["error"][is_lacking] = f"away: {part.backbone} has no vector of it"
        return table


def locate_stores(cache: Cache, backbone: str | None, dataset: str | None) -> Sequence[Path | SharedPath]:
    """As `find_stores`, for a job that only reads."""
    if not isinstance(cache, SharedCache):
        return find_stores(cache, backbone, dataset)
    places = {(path.parent.name, path.stem): path for path in cache.stores}
    return [places[each] for each in choose_stores(str(cache), list(places), backbone, dataset)]


def open_path(path: Path | SharedPath) -> Store:
    return SharedStore(path) if isinstance(path, SharedPath) else Store(path)


def list_datasets(cache: Cache, backbone: str | None, dataset: str | None = None) -> list[tuple[str, str]]:
    """The backbone and dataset of each store that matches. `a+b` matches the datasets that have both."""
    if not backbone or "+" not in backbone:
        return [(path.parent.name, path.stem) for path in locate_stores(cache, backbone, dataset)]
    found = [locate_stores(cache, name.strip() or "+", dataset) for name in backbone.split("+")]
    shared = set.intersection(*({path.stem for path in paths} for paths in found))
    if not shared:
        raise InputError(f"No dataset in {cache} has all of {backbone}. Run gil-extract with --backbone {backbone}.")
    fused = "+".join(dict.fromkeys(paths[0].parent.name for paths in found))  # as the cache spells them
    return [(fused, name) for name in sorted(shared)]


def open_store(cache: Cache, backbone: str, dataset: str) -> Store:
    parts = [open_path(locate_stores(cache, name, dataset)[0]) for name in backbone.split("+")]
    return FusedStore(parts) if len(parts) > 1 else parts[0]


def open_only_store(cache: Cache, backbone: str | None, dataset: str | None) -> Store:
    found = list_datasets(cache, backbone, dataset)
    if len(found) > 1:
        raise InputError(f"{cache} holds {', '.join(map('/'.join, found))}. Choose with --backbone and --dataset.")
    return open_store(cache, *found[0])
