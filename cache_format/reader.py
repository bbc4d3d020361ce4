"""Reading stores. Unfinished or damaged data raises `CacheError`; it is never served."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from gil.cache_format import schema
from gil.cache_format.errors import CacheError, InputError
from gil.cache_format.files import surviving
from gil.cache_format.names import dataset_name, some_of
from gil.cache_format.schema import Provenance, Rows, Table, TextVectors, Vectors

# What zarr and its codecs raise for a failed checksum, a torn chunk or missing metadata.
_DAMAGE = (ValueError, RuntimeError, KeyError, TypeError, FileNotFoundError)


class Store:
    """The vectors of one dataset under one backbone."""

    def __init__(self, path: Path) -> None:
        self.dataset = path.name.removesuffix(".zarr")
        self.backbone = path.parent.name
        self.path = surviving(path)
        try:
            self._group = zarr.open_group(self.path, mode="r", use_consolidated=False)
            attributes: dict[str, Any] = self._group.attrs.asdict()
            if attributes["gil_format"] != schema.FORMAT_VERSION:
                raise CacheError(
                    f"{self.path} has format {attributes['gil_format']}, and this GIL reads format "
                    f"{schema.FORMAT_VERSION}. Upgrade GIL."
                )
            self.provenance = Provenance(attributes["encoder"], attributes["runs"])
            # name -> shape of one row: `features`, and `frame_features` unless imported without them
            self.vector_shapes = {name: self._array(name).shape[1:] for name in attributes["vectors"]}
        except _DAMAGE as error:
            raise self._beyond_repair("metadata") from error

    def __str__(self) -> str:
        return f"{self.backbone}/{self.dataset}"

    @cached_property
    def table(self) -> Table:
        return schema.create_table(**{name: self._read_whole(name) for name in schema.COLUMNS})

    @cached_property
    def classes(self) -> list[str]:
        return self._read_whole("class").tolist()

    @property
    def sources(self) -> list[str]:
        """The names of the semantic sources."""
        names = (path.parent.name for path in self.path.glob(f"{schema.TEXT_PREFIX}*/zarr.json"))
        return sorted(name.removeprefix(schema.TEXT_PREFIX) for name in names)

    def rows_with(self, status: str) -> Rows:
        return np.flatnonzero(self.table["status"] == status)

    def require_finished(self) -> None:
        if pending := len(self.rows_with(schema.PENDING)):
            raise CacheError(
                f"{self.path} is unfinished: {pending} of {len(self.table['clip'])} clips are not "
                f"extracted yet. {self._remedy()}"
            )
        if not len(self.rows_with(schema.DONE)):
            raise CacheError(f"{self.path} holds no vectors: every clip failed. `gil-cache info` says why.")

    def read_vectors(self, rows: Rows, name: str = "features") -> Vectors:
        """[rows, ...] of `features` or `frame_features`, reading each chunk once."""
        vectors = self._read_rows(name, rows)
        if len(bad := rows[~_are_whole(vectors) | (self.table["status"][rows] != schema.DONE)]):
            raise CacheError(
                f"{self.path}: {name} is missing or damaged for {some_of(self.table['clip'][bad], 3)}. "
                + self._remedy()
            )
        return vectors

    def read_text(self, source: str) -> TextVectors:
        name = schema.TEXT_PREFIX + source
        try:
            array = self._array(name)
            if np.isfinite(vectors := np.asarray(array[:])).all():
                return TextVectors(vectors, array.attrs.asdict())
        except _DAMAGE:
            pass
        raise CacheError(f"{self.path}: {name} is missing or damaged. {self._remedy()}")

    def find_damaged_rows(self) -> Rows:
        """Rows marked done whose vectors cannot be read."""
        done = self.rows_with(schema.DONE)
        whole = np.ones(len(done), dtype=bool)
        for part in schema.split_by_chunk(done):
            for name in self.vector_shapes:
                whole[part] &= _are_whole(self._read_rows(name, done[part]))
        return done[~whole]

    def verify(self) -> None:
        """Read everything, and raise at the first fault."""
        if self.classes != schema.list_classes(self.table):
            raise self._beyond_repair("class list")
        if len(damaged := self.find_damaged_rows()):
            raise CacheError(
                f"{self.path}: the vectors of {len(damaged)} clips are damaged "
                f"({some_of(self.table['clip'][damaged], 3)}). {self._remedy()}"
            )
        self.require_finished()
        for source in sorted({schema.NAMES, schema.DESCRIPTIONS, *self.sources}):
            self.read_text(source)

    def read_chunk(self, name: str, row: int) -> Vectors:
        """The vector chunk that holds `row`. A damaged one reads as NaN, as a missing one does."""
        array, rows = self._array(name), schema.chunk_slice(row)
        try:
            return np.asarray(array[rows])
        except _DAMAGE:
            count = len(range(array.shape[0])[rows])
            return np.full((count, *array.shape[1:]), np.nan, dtype=array.dtype)

    def _read_rows(self, name: str, rows: Rows) -> Vectors:
        vectors = np.empty((len(rows), *self.vector_shapes[name]), dtype=self._array(name).dtype)
        for part in schema.split_by_chunk(rows):
            vectors[part] = self.read_chunk(name, rows[part[0]])[rows[part] % schema.VECTOR_CHUNK_ROWS]
        return vectors

    def _read_whole(self, name: str) -> NDArray[Any]:
        try:
            array = self._array(name)
            # zarr would serve a deleted chunk as blanks.
            if array.nchunks_initialized == array.nchunks:
                return np.asarray(array[:])
        except _DAMAGE:
            pass
        raise self._beyond_repair(f"`{name}` array")

    def _array(self, name: str) -> Any:
        return self._group[name]

    def _remedy(self) -> str:
        if not self.provenance.encoder.get("weights_sha256"):
            return "Import the file again with --overwrite."
        return f"Run the gil-extract command for {self} again to complete it."

    def _beyond_repair(self, part: str) -> CacheError:
        return CacheError(
            f"{self.path}: its {part} is missing or damaged. Restore the folder from a copy, "
            "or move it out of the cache and extract again."
        )


def _are_whole(vectors: Vectors) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(vectors).all(axis=tuple(range(1, vectors.ndim))))


def find_stores(cache: Path, backbone: str | None = None, dataset: str | None = None) -> list[Path]:
    """The paths of the stores in a cache that match; at least one."""
    if not cache.is_dir():
        raise InputError(f"There is no cache folder at {cache}. Make one with gil-extract, or give --cache.")
    found = [*cache.glob("*/*.zarr"), *(path.with_suffix("") for path in cache.glob("*/*.zarr.previous"))]
    paths = sorted({path for path in found if not path.name.startswith(".")})
    if not paths:
        raise InputError(f"{cache} holds no stores. Fill it with gil-extract or `gil-cache import`.")
    matching = [
        path
        for path in paths
        if (backbone or path.parent.name).casefold() == path.parent.name.casefold()
        and dataset_name(dataset or path.stem).casefold() == path.stem.casefold()
    ]
    if not matching:
        held = ", ".join(f"{path.parent.name}/{path.stem}" for path in paths)
        raise InputError(f"{cache} has no store {backbone or '*'}/{dataset or '*'}. It holds: {held}.")
    return matching
