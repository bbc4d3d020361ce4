"""Writing a store: one writer at a time, and vectors reach the disk before their rows count."""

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
from gil.cache_format.reader import Store
from gil.cache_format.schema import Provenance, Rows, Table, TextVectors, Vectors

# name -> type and the dimensions after `clip`. Frames are 8 to 32 times the data, so they take half precision.
_VECTOR_ARRAYS = {"features": ("float32", ("feature",)), "frame_features": ("float16", ("frame", "feature"))}


@contextmanager
def open_writer(path: Path) -> Iterator["Writer"]:
    """Hold a store's lock. The system releases it when the process ends, however it ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise CacheError(f"Another process is writing {path}. Wait for it to end, or stop it.") from None
    try:
        recover(path)
        yield Writer(path)
    finally:
        lock.release()


def check_compatible(store: Store, encoder: dict[str, Any]) -> None:
    """Refuse to add vectors that are made differently from those in the store."""
    stored = store.provenance.encoder
    if not stored.get("weights_sha256"):
        reason = "imported vectors whose weights and preprocessing are unknown"
    elif differing := store.provenance.differences(encoder):
        reason = "vectors made with other settings: " + "; ".join(
            f"{key} is {stored.get(key)} there and {encoder.get(key)} now" for key in differing
        )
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
        vector_shapes: dict[str, tuple[int, ...]],
        read_done: Callable[[str, Rows], Vectors] | None,
        texts: dict[str, TextVectors],
    ) -> None:
        """Build the store aside and swap it in. `read_done(array, rows)` gives the finished rows' vectors."""
        count = len(table["clip"])
        done = np.flatnonzero(table["status"] == schema.DONE)
        with written_aside(self.path) as draft:
            attributes: dict[str, Any] = {
                "gil_format": schema.FORMAT_VERSION,
                "vectors": list(vector_shapes),
                "encoder": provenance.encoder,
                "runs": provenance.runs,
            }
            zarr.create_group(draft, zarr_format=3, attributes=attributes)
            for name, column in table.items():
                _write_column(draft / name, "clip", column)
            _write_column(draft / "class", "class", np.array(schema.list_classes(table), dtype=object))
            for name, shape in vector_shapes.items():
                dtype, dimensions = _VECTOR_ARRAYS[name]
                array = _create_array(
                    draft / name, (count, *shape), dtype, ("clip", *dimensions), schema.VECTOR_CHUNK_ROWS
                )
                if read_done:
                    for part in schema.split_by_chunk(done):
                        array.oindex[done[part]] = read_done(name, done[part]).astype(dtype)
            for source, text in texts.items():
                _write_text(draft / (schema.TEXT_PREFIX + source), source, text)

    def write_rows(self, rows: Rows, outcome: Table, vectors: dict[str, Vectors]) -> None:
        """Store the `OUTCOME_COLUMNS` of some rows, after the vectors of those among them that are done."""
        done = rows[outcome["status"] == schema.DONE]
        store = Store(self.path)
        for name in store.vector_shapes:
            array = zarr.open_array(self.path / name, mode="r+")
            for part in schema.split_by_chunk(done):
                # Whole chunks are replaced, so a damaged one is mended by writing its rows again.
                first = done[part[0]]
                chunk = store.read_chunk(name, first)
                chunk[done[part] % schema.VECTOR_CHUNK_ROWS] = vectors[name][part]
                array[schema.chunk_slice(first)] = chunk
            _sync_chunks(self.path / name, array, done)
        for name in schema.OUTCOME_COLUMNS:
            array = zarr.open_array(self.path / name, mode="r+").with_config({"write_empty_chunks": True})
            array.oindex[rows] = outcome[name]
            _sync_chunks(self.path / name, array, rows)

    def write_text(self, source: str, text: TextVectors) -> None:
        """Add or replace a semantic source. A crash leaves the old one, the new one or none."""
        target = self.path / (schema.TEXT_PREFIX + source)
        # Drafted beside the store: a stray folder inside it would trouble other Zarr readers.
        draft = self.path.with_name(f".{self.path.name}.text")
        shutil.rmtree(draft, ignore_errors=True)
        with written_aside(draft) as path:
            _write_text(path, source, text)
        shutil.rmtree(target, ignore_errors=True)
        draft.rename(target)

    def record_run(self, run: dict[str, Any]) -> None:
        runs = Store(self.path).provenance.runs
        if run not in runs:
            zarr.open_group(self.path, mode="r+").update_attributes({"runs": [*runs, run]})
            sync(self.path / "zarr.json")


def _create_array(path: Path, shape: tuple[int, ...], dtype: Any, dimensions: tuple[str, ...], chunk_rows: int) -> Any:
    is_float = np.dtype(dtype).kind == "f"
    return zarr.create_array(
        path,
        shape=shape,
        dtype=dtype,
        chunks=(chunk_rows, *shape[1:]),
        chunk_key_encoding={"name": "default", "separator": "."},
        compressors=[
            BloscCodec(cname="zstd", clevel=5, shuffle="bitshuffle" if is_float else "noshuffle"),
            Crc32cCodec(),
        ],
        # NaN, so that no reader takes an unwritten or deleted row for a vector.
        fill_value=np.nan if is_float else None,
        dimension_names=dimensions,
        config={"write_empty_chunks": True},
        zarr_format=3,
    )


def _write_column(path: Path, dimension: str, column: NDArray[Any]) -> None:
    dtype = str if column.dtype == object else column.dtype
    chunk_rows = min(len(column), schema.COLUMN_CHUNK_ROWS)
    _create_array(path, column.shape, dtype, (dimension,), chunk_rows)[:] = column


def _write_text(path: Path, source: str, text: TextVectors) -> None:
    dimension = "feature" if text.aligned else f"{source}_feature"
    array = _create_array(path, text.vectors.shape, "float32", ("class", dimension), len(text.vectors))
    array[:] = text.vectors
    array.update_attributes(text.about)


def _sync_chunks(path: Path, array: Any, rows: Rows) -> None:
    for index in np.unique(rows // array.chunks[0]):
        sync(path / array.metadata.encode_chunk_key((int(index),) + (0,) * (array.ndim - 1)))
