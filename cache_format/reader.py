"""Reading stores. Unfinished or damaged data raises `CacheError`; it is never served."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from gil.cache_format import schema
from gil.cache_format.errors import CacheError, InputError
from gil.cache_format.files import surviving
from gil.cache_format.names import backbone_folder, dataset_name, some_of
from gil.cache_format.schema import History, Provenance, Rows, Shapes, Table, TextVectors, Vectors

# What zarr and its codecs raise for a failed checksum, a torn chunk or missing metadata.
_DAMAGE = (ValueError, RuntimeError, KeyError, TypeError, FileNotFoundError)


class Store:
    """The vectors of one dataset under one backbone."""

    def __init__(self, path: Path) -> None:
        self.dataset = path.name.removesuffix(".zarr")
        self.backbone = path.parent.name
        self.path = self._find_surviving(path)
        self._columns: Table = {}
        try:
            self._build = self._identify_build()
            self._group = self._open_group()
            attributes: dict[str, Any] = self._group.attrs.asdict()
            if attributes["gil_format"] != schema.FORMAT_VERSION:
                raise CacheError(
                    f"{self.path} has format {attributes['gil_format']}, and this GIL reads format "
                    f"{schema.FORMAT_VERSION}. Upgrade GIL."
                )
            self.provenance = Provenance(attributes["encoder"], attributes["runs"])
            self._listed_ns = attributes.get("listed_ns", self._build[1])
            self._built_in_sources = attributes.get("sources", schema.BUILT_IN_SOURCES)
            self._vectors: dict[str, Any] = {name: self._group[name] for name in attributes["vectors"]}
            self.vector_shapes: Shapes = {name: array.shape[1:] for name, array in self._vectors.items()}
            self.count: int = self._vectors[schema.FEATURES].shape[0]  # of clips
        except _DAMAGE as error:
            raise CacheError(
                f"{self.path}: its metadata is missing or damaged. Restore the folder from a copy, "
                "or move it out of the cache and extract again."
            ) from error

    def __str__(self) -> str:
        return f"{self.backbone}/{self.dataset}"

    def column(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            is_absent = name in schema.OPTIONAL_COLUMNS and not self.has(name)
            values = [schema.COLUMNS[name]] * self.count if is_absent else self.read_array(name)
            self._columns[name] = schema.create_column(name, values)
        return self._columns[name]

    @property
    def table(self) -> Table:
        return {name: self.column(name) for name in schema.COLUMNS}

    @cached_property
    def classes(self) -> list[str]:
        """All the labels that its clips have, sorted. There may be none."""
        return self.read_array("class").tolist()

    def list_labels(self, rows: Rows) -> list[tuple[str, ...]]:
        """The labels of each row, sorted; none for a clip with no class."""
        return list(map(schema.unpack_labels, *(self.column(name)[rows] for name in schema.LABEL_COLUMNS)))

    @cached_property
    def has_lost_labels(self) -> NDArray[np.bool_]:
        """For each row, whether `salvage` blanked its labels. Any other blank is a clip with no class."""
        return np.zeros(self.count, bool)

    @cached_property
    def history(self) -> History:
        retired = self.read_array(schema.RETIRED).tolist() if self.has(schema.RETIRED) else []
        return History(self._listed_ns, frozenset(retired))

    @cached_property
    def known_checksums(self) -> frozenset[str]:
        """Of the clips that it has, or once had."""
        return self.history.retired.union(self.column("checksum").tolist())

    @property
    def sources(self) -> list[str]:
        """The names of the semantic sources."""
        names = (path.parent.name for path in self.path.glob(f"{schema.TEXT_PREFIX}*/zarr.json"))
        # One that it should have is listed even if it is gone, so that reading it is an error.
        return sorted({*self._built_in_sources, *(name.removeprefix(schema.TEXT_PREFIX) for name in names)})

    def has(self, array: str) -> bool:
        """Whether it has an optional array, such as `xclip_logits` or `proposed_splits`."""
        return (self.path / array).exists()

    def has_rows(self, table: Table) -> bool:
        """Whether its table is that one, whatever the `HINT_COLUMNS` say."""
        required = (name for name in schema.COLUMNS if name not in schema.HINT_COLUMNS)
        return all(np.array_equal(self.column(name), table[name]) for name in required)

    def rows_with(self, status: str) -> Rows:
        return np.flatnonzero(self.column("status") == status)

    def require_finished(self) -> None:
        if pending := len(self.rows_with(schema.PENDING)):
            raise CacheError(
                f"{self.path} is unfinished: {pending} of {self.count} clips are not extracted yet. {self._remedy()}"
            )
        if not len(self.rows_with(schema.DONE)):
            raise CacheError(f"{self.path} holds no vectors: every clip failed. `gil-cache info` says why.")

    def read_vectors(self, rows: Rows, name: str = schema.FEATURES) -> Vectors:
        """[rows, ...] of one of `vector_shapes`, reading each chunk once."""
        self._require_vectors(name)
        array = self._vectors[name]
        vectors = np.empty((len(rows), *array.shape[1:]), dtype=array.dtype)
        sound = self.column("status")[rows] == schema.DONE
        for part, found in self._read_by_chunk(name, rows):
            vectors[part] = found
            sound[part] &= _are_whole(found)
        if not sound.all():
            clips = some_of(self.column("clip")[rows[~sound]], 3)
            raise CacheError(f"{self.path}: {name} is missing or damaged for {clips}. {self._remedy()}")
        return vectors

    def read_text(self, source: str) -> TextVectors:
        name = schema.TEXT_PREFIX + source
        if not np.isfinite(vectors := self.read_array(name)).all():
            raise self._damaged(name)
        about, name = self._group[name].attrs.asdict(), schema.SENTENCES_PREFIX + source
        if not self.has(name):
            return TextVectors(vectors, about)
        rows, attributes = self.read_array(name), dict[str, Any](self._group[name].attrs)
        if not (sentences := schema.split_sentences(rows, attributes.get("counts", ()), vectors)):
            raise self._damaged(name)
        return TextVectors(vectors, about, sentences)

    def read_array(self, name: str) -> NDArray[Any]:
        try:
            values = self._read_whole(self._group[name])
        except _DAMAGE:
            values = None
        self._require_same_build()
        if values is None:
            raise self._damaged(name)
        return values

    def find_damaged(self, rows: Rows) -> Rows:
        """Those of `rows` whose vectors cannot be read."""
        whole = np.ones(len(rows), dtype=bool)
        for name in self.vector_shapes:
            for part, found in self._read_by_chunk(name, rows):
                whole[part] &= _are_whole(found)
        return rows[~whole]

    def verify(self) -> None:
        """Read everything, and raise at the first fault."""
        if self.classes != schema.list_classes(self.table):
            raise self._damaged("class")
        if len(damaged := self.find_damaged(self.rows_with(schema.DONE))):
            raise CacheError(
                f"{self.path}: the vectors of {len(damaged)} clips are damaged "
                f"({some_of(self.column('clip')[damaged], 3)}). {self._remedy()}"
            )
        self.require_finished()
        for source in self.sources:
            self.read_text(source)
        optional = schema.XCLIP_LOGITS, schema.PROPOSED_SPLITS, schema.RETIRED, schema.PRETRAINING_TEXTS
        for name in filter(self.has, optional):
            self.read_array(name)

    def salvage(self) -> bool:
        """For the writer that will mend the store: from now on, damaged parts of the table read as blanks.

        Returns whether there are any.
        """
        damaged = False
        for name in schema.COLUMNS:
            try:
                self.column(name)
            except CacheError:
                damaged = True
                self._columns[name], is_lost = self._salvage_column(name)
                if name in schema.LABEL_COLUMNS:
                    self.has_lost_labels |= is_lost
        try:
            self.history  # noqa: B018
        except CacheError:
            damaged, self.history = True, History(self._listed_ns)
        try:
            return self.classes != schema.list_classes(self.table) or damaged
        except CacheError:
            # Class vectors are kept only if the labels still say whose they are.
            self.classes = [] if self.has_lost_labels.any() else schema.list_classes(self.table)
            return True

    def _salvage_column(self, name: str) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """With blanks for the rows that cannot be read, and which those are."""
        column, is_lost = schema.create_column(name, [schema.COLUMNS[name]] * self.count), np.ones(self.count, bool)
        with suppress(*_DAMAGE):
            array: Any = self._group[name]
            for number, start in enumerate(range(0, self.count, array.chunks[0])):
                span = schema.chunk_slice(start, array.chunks[0])
                with suppress(*_DAMAGE):
                    column[span] = array[span]
                    is_lost[span] = not (self.path / name / array.metadata.encode_chunk_key((number,))).exists()
        return column, is_lost

    def _find_surviving(self, path: Path) -> Path:
        return surviving(path)

    def _open_group(self) -> zarr.Group:
        return zarr.open_group(self.path, mode="r", use_consolidated=False)

    def _read_whole(self, array: Any) -> NDArray[Any] | None:
        """None if a chunk is gone, which zarr would serve as blanks."""
        return np.asarray(array[:]) if array.nchunks_initialized == array.nchunks else None

    def _read_by_chunk(self, name: str, rows: Rows) -> Iterator[tuple[Rows, Vectors]]:
        """Positions in `rows`, and their vectors."""
        array = self._vectors[name]
        for part in schema.split_by_chunk(rows, array.chunks[0]):
            span = schema.chunk_slice(rows[part[0]], array.chunks[0])
            yield part, read_chunk(array, span)[rows[part] - span.start]
        self._require_same_build()

    def _require_vectors(self, name: str) -> None:
        if name not in self.vector_shapes:
            raise CacheError(f"{self.path} has no {name}, only {', '.join(self.vector_shapes)}.")

    def _identify_build(self) -> tuple[int, int]:
        status = (self.path / schema.FEATURES / "zarr.json").stat()  # written once, when the store is built
        return status.st_ino, status.st_mtime_ns

    def _require_same_build(self) -> None:
        """Rows move when a store is rebuilt, so labels from before must not meet vectors from after."""
        with suppress(FileNotFoundError):
            if self._identify_build() == self._build:
                return
        raise CacheError(f"{self.path} was rewritten while it was being read. Run the command again.")

    def _remedy(self) -> str:
        if not self.provenance.encoder.get("weights_sha256"):
            return "Import the file again with --overwrite."
        return f"Run the gil-extract command for {self} again to complete it."

    def _damaged(self, name: str) -> CacheError:
        source = name.removeprefix(schema.TEXT_PREFIX).removeprefix(schema.SENTENCES_PREFIX)
        is_added = source != name and source not in schema.BUILT_IN_SOURCES
        remedy = "Add it again with `gil-cache add-semantics`." if is_added else self._remedy()
        return CacheError(f"{self.path}: {name} is missing or damaged. {remedy}")


def read_chunk(array: Any, span: slice) -> Vectors:
    """Of a vector array. A damaged one reads as NaN, as a missing one does."""
    try:
        return np.asarray(array[span])
    except _DAMAGE:
        return np.full((len(range(array.shape[0])[span]), *array.shape[1:]), np.nan, dtype=array.dtype)


def _are_whole(vectors: Vectors) -> NDArray[np.bool_]:
    # By the exponent's bits, which is many times faster than `isfinite` on float16.
    bits = vectors.reshape(len(vectors), -1).view(f"u{vectors.itemsize}")
    exponent = np.array(np.inf, vectors.dtype).view(bits.dtype)
    return np.asarray((bits & exponent).max(axis=1) != exponent)


def find_stores(cache: Path, backbone: str | None = None, dataset: str | None = None) -> list[Path]:
    """The paths of the stores in a cache that match; at least one."""
    if not cache.is_dir():
        raise InputError(f"There is no cache folder at {cache}. Make one with gil-extract, or give --cache.")
    found = [*cache.glob("*/*.zarr"), *(path.with_suffix("") for path in cache.glob("*/*.zarr.previous"))]
    paths = sorted({path for path in found if not path.name.startswith(".")})
    if not paths:
        if schema.shard_cache(cache).parent.is_dir():
            raise InputError(f"{cache} holds no stores. Join its shards with `gil-cache merge`.")
        raise InputError(f"{cache} holds no stores. Fill it with gil-extract or `gil-cache import`.")
    places = {(path.parent.name, path.stem): path for path in paths}
    return [places[each] for each in choose_stores(str(cache), list(places), backbone, dataset)]


def choose_stores(
    cache: str, stores: list[tuple[str, str]], backbone: str | None, dataset: str | None
) -> list[tuple[str, str]]:
    """Those that match, of the backbones and datasets that a cache has; at least one."""
    matching = [
        (folder, name)
        for folder, name in stores
        if backbone_folder(backbone or folder).casefold() == folder.casefold()
        and dataset_name(dataset or name).casefold() == name.casefold()
    ]
    if not matching:
        held = ", ".join(map("/".join, stores))
        raise InputError(f"{cache} has no store {backbone or '*'}/{dataset or '*'}. It holds: {held}.")
    return matching
