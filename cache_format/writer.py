"""Writing a store: one writer at a time, and vectors reach the disk before their rows count."""

import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, Crc32cCodec

from gil.cache_format import schema
from gil.cache_format.errors import CacheError
from gil.cache_format.files import recover, sync, written_aside
from gil.cache_format.reader import Store, read_chunk
from gil.cache_format.schema import History, Provenance, Rows, Shapes, Table, TextVectors, Vectors

# name -> type and the dimensions after `clip`. Frames are 8 to 32 times the data, so they take half precision.
_VECTOR_ARRAYS = {
    schema.FEATURES: ("float32", ("feature",)),
    schema.FRAME_FEATURES: ("float16", ("frame", "feature")),
    schema.PATCH_FEATURES: ("float16", ("patch", "feature")),
}


@contextmanager
def open_writer(path: Path) -> Iterator["Writer"]:
    """Hold a store's lock. The system releases it when the process ends, however it ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        raise CacheError(f"Another process is writing {path}. Wait for it to end, or stop it.") from None
    with held:
        recover(path)
        for stray in path.rglob("*.partial"):  # zarr's own drafts, left by a kill
            stray.unlink()
        yield Writer(path)


def check_compatible(store: Store, encoder: dict[str, Any]) -> None:
    """Refuse to add vectors that are made differently from those in the store."""
    stored = store.provenance.encoder
    if not stored.get("weights_sha256"):
        reason = "imported vectors whose weights and preprocessing are unknown"
    elif differing := store.provenance.differences(encoder):
        changes = [f"{key} is {stored.get(key)} there and {encoder.get(key)} now" for key in differing]
        reason = f"vectors made with other options: {'; '.join(changes)}"
    else:
        return
    raise CacheError(f"{store.path} holds {reason}. Use another --cache or --dataset name for this run.")


class Writer:
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(
        self,
        table: Table,
        provenance: Provenance,
        vector_shapes: Shapes,
        read_done: Callable[[str, Rows], Vectors] | None,
        texts: dict[str, TextVectors],
        proposed_splits: NDArray[np.int8] | None = None,
        history: History | None = None,
        pretraining_texts: Vectors | None = None,
    ) -> None:
        """Build the store aside and swap it in. `read_done(array, rows)` gives the finished rows' vectors."""
        count = len(table["clip"])
        done = np.flatnonzero(table["status"] == schema.DONE)
        with written_aside(self.path) as draft:
            attributes: dict[str, Any] = {
                "gil_format": schema.FORMAT_VERSION,
                "vectors": list(vector_shapes),
                "sources": [source for source in schema.BUILT_IN_SOURCES if source in texts],
                "encoder": provenance.encoder,
                "runs": provenance.runs,
            }
            if history:
                attributes["listed_ns"] = history.listed_ns
            zarr.create_group(draft, zarr_format=3, attributes=attributes)
            if history and history.retired:
                _write_column(draft / schema.RETIRED, schema.RETIRED, np.array(sorted(history.retired), dtype=object))
            for name, column in table.items():
                _write_column(draft / name, "clip", column)
            _write_column(draft / "class", "class", np.array(schema.list_classes(table), dtype=object))
            for name, shape in vector_shapes.items():
                dtype, dimensions = _VECTOR_ARRAYS[name]
                array = _create_array(draft / name, (count, *shape), dtype, ("clip", *dimensions))
                if read_done:
                    for part in schema.split_by_chunk(done, array.chunks[0]):
                        _write_chunk(array, done[part], read_done(name, done[part]))
            if proposed_splits is not None:
                path, shape = draft / schema.PROPOSED_SPLITS, proposed_splits.shape
                _create_array(path, shape, "int8", ("clip", "split"), schema.COLUMN_CHUNK_ROWS)[:] = proposed_splits
            for source, text in texts.items():
                _write_text(draft / (schema.TEXT_PREFIX + source), source, text)
                if text.sentences:
                    _write_sentences(draft / (schema.SENTENCES_PREFIX + source), source, text.sentences)
            if pretraining_texts is not None:
                _write_pretraining_texts(draft / schema.PRETRAINING_TEXTS, pretraining_texts)

    def write_rows(self, rows: Rows, outcome: Table, vectors: dict[str, Vectors]) -> None:
        """Store the `OUTCOME_COLUMNS` of some rows, after the vectors of those among them that are done."""
        done = rows[outcome["status"] == schema.DONE]
        for name in Store(self.path).vector_shapes:
            array = zarr.open_array(self.path / name, mode="r+")
            for part in schema.split_by_chunk(done, array.chunks[0]):
                _write_chunk(array, done[part], vectors[name][part])
            _sync_chunks(self.path / name, array, done)
        for name in schema.OUTCOME_COLUMNS:
            array = zarr.open_array(self.path / name, mode="r+").with_config({"write_empty_chunks": True})
            array.oindex[rows] = outcome[name]
            _sync_chunks(self.path / name, array, rows)

    def write_optional_column(self, name: str, column: NDArray[Any]) -> None:
        with self._replacing(name) as path:
            _write_column(path, "clip", column)

    def write_text(self, source: str, text: TextVectors) -> None:
        """Add or replace a semantic source."""
        # First, so that a crash never leaves one source's sentences beside another's vectors.
        shutil.rmtree(self.path / (schema.SENTENCES_PREFIX + source), ignore_errors=True)
        with self._replacing(schema.TEXT_PREFIX + source) as path:
            _write_text(path, source, text)
        if text.sentences:
            with self._replacing(schema.SENTENCES_PREFIX + source) as path:
                _write_sentences(path, source, text.sentences)

    def write_xclip_logits(self, logits: Vectors) -> None:
        """[clips, classes]. They depend on the classes, so `create` does not carry them over."""
        with self._replacing(schema.XCLIP_LOGITS) as path:
            _create_array(path, logits.shape, "float32", ("clip", "class"))[:] = logits

    def write_pretraining_texts(self, vectors: Vectors) -> None:
        with self._replacing(schema.PRETRAINING_TEXTS) as path:
            _write_pretraining_texts(path, vectors)

    def record_run(self, run: dict[str, Any]) -> None:
        runs = Store(self.path).provenance.runs
        if run not in runs:
            self._write_attribute("runs", [*runs, run])

    def record_listing(self, listed_ns: int) -> None:
        self._write_attribute("listed_ns", listed_ns)

    def _write_attribute(self, name: str, value: Any) -> None:
        zarr.open_group(self.path, mode="r+").update_attributes({name: value})
        sync(self.path / "zarr.json")

    @contextmanager
    def _replacing(self, name: str) -> Iterator[Path]:
        """Yield the path at which to write an array. A crash leaves the old one, the new one or none."""
        # Drafted beside the store: a stray folder inside it would trouble other Zarr readers.
        draft = self.path.with_name(f".{self.path.name}.array")
        recover(draft)
        shutil.rmtree(draft, ignore_errors=True)
        with written_aside(draft) as path:
            yield path
        shutil.rmtree(self.path / name, ignore_errors=True)
        draft.rename(self.path / name)


def _create_array(
    path: Path, shape: tuple[int, ...], dtype: Any, dimensions: tuple[str, ...], chunk_rows: int = 0
) -> Any:
    is_float = np.dtype(dtype).kind == "f"
    if not chunk_rows:
        row_bytes = np.dtype(dtype).itemsize * math.prod(shape[1:])
        chunk_rows = min(schema.VECTOR_CHUNK_ROWS, max(schema.MOST_CHUNK_BYTES // row_bytes, 1))
    return zarr.create_array(
        path,
        shape=shape,
        dtype=dtype,
        chunks=(chunk_rows, *shape[1:]),
        chunk_key_encoding={"name": "default", "separator": "."},
        compressors=[
            # Higher levels make floats no smaller.
            BloscCodec(cname="zstd", clevel=1 if is_float else 5, shuffle="bitshuffle" if is_float else "noshuffle"),
            Crc32cCodec(),
        ],
        # NaN, so that no reader takes an unwritten or deleted row for a vector.
        fill_value=np.nan if is_float else None,
        dimension_names=dimensions,
        config={"write_empty_chunks": True},
        zarr_format=3,
    )


def _write_chunk(array: Any, rows: Rows, vectors: Vectors) -> None:
    """The whole chunk is replaced, which mends a damaged one."""
    span = schema.chunk_slice(rows[0], array.chunks[0])
    chunk = read_chunk(array, span)
    chunk[rows - span.start] = vectors
    array[span] = chunk


def _write_column(path: Path, dimension: str, column: NDArray[Any]) -> None:
    dtype = str if column.dtype == object else column.dtype
    chunk_rows = min(max(len(column), 1), schema.COLUMN_CHUNK_ROWS)
    _create_array(path, column.shape, dtype, (dimension,), chunk_rows)[:] = column


def _write_text(path: Path, source: str, text: TextVectors) -> None:
    dimension = "feature" if text.aligned else f"{source}_feature"
    array = _create_array(path, text.vectors.shape, "float32", ("class", dimension), max(len(text.vectors), 1))
    array[:] = text.vectors
    array.update_attributes(text.about)


def _write_sentences(path: Path, source: str, sentences: list[Vectors]) -> None:
    rows = np.concatenate(sentences)
    array = _create_array(path, rows.shape, "float16", (f"{source}_sentence", "feature"), max(len(rows), 1))
    array[:] = rows
    array.update_attributes({"counts": list(map(len, sentences))})


def _write_pretraining_texts(path: Path, vectors: Vectors) -> None:
    dimensions = "text_class", "built_in_source", "feature"
    _create_array(path, vectors.shape, "float16", dimensions, len(vectors))[:] = vectors


def _sync_chunks(path: Path, array: Any, rows: Rows) -> None:
    for index in np.unique(rows // array.chunks[0]):
        sync(path / array.metadata.encode_chunk_key((int(index),) + (0,) * (array.ndim - 1)))
