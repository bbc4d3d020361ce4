"""Exchange files: a store as one .npz or HDF5 file, and back. Nothing is ever unpickled."""

import json
import time
import zipfile
import zlib
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gil.cache_format import schema
from gil.cache_format.errors import CacheError, InputError
from gil.cache_format.files import written_aside
from gil.cache_format.fusion import FusedStore
from gil.cache_format.names import class_key, some_of
from gil.cache_format.pretraining_texts import pretraining_texts_shape, read_pretraining_texts
from gil.cache_format.reader import Store
from gil.cache_format.schema import History, Provenance, Rows, Table, TextVectors, Vectors
from gil.cache_format.writer import Writer, open_writer

Arrays = dict[str, NDArray[Any]]

_PART_MARK = ":"  # between a backbone and the key of one of its arrays, in the file of a fused store
_COUNTS_PREFIX = "sentence_counts_"  # how many of a source's sentences each class has
# key in a file -> column of the store
_COLUMN_KEYS = {
    "clips": "clip",
    "labels": "label",
    "other_labels": "other_labels",
    "groups": "group",
    "subsets": "subset",
    "checksums": "checksum",
    "precisions": "precision",
    "file_sizes": "file_size",
    "file_mtimes_ns": "file_mtime_ns",
    "file_marks": "file_mark",
    "origins": "origin",
    "read_by": "read_by",
    "away": "away",
}


@dataclass
class Contents:
    """The finished clips of a store, in memory."""

    table: Table
    vectors: dict[str, Vectors]  # `features`, and perhaps those of frames and patches
    classes: list[str]  # the rows of `texts`, in whatever order and spelling
    texts: dict[str, TextVectors]  # by source; `aligned` is None where the file does not say
    provenance: Provenance
    proposed_splits: NDArray[np.int8] | None
    retired: frozenset[str]
    pretraining_texts: Vectors | None


def export_store(store: Store, file: Path, *, frames: bool = True, half: bool = False, overwrite: bool = False) -> int:
    """Write the finished clips to `file`, and return their number."""
    is_hdf5 = _is_hdf5(file)
    if file.is_dir() or (file.exists() and not overwrite):
        raise InputError(f"{file} exists. Choose another name, or give --overwrite to replace a file.")
    store.require_finished()
    done = store.rows_with(schema.DONE)
    arrays = _collect_arrays(store, done, frames, half)
    if isinstance(store, FusedStore):  # fusing loses each vector's length, so the parts go along for importing
        for part, rows in store.placed:
            of_part = _collect_arrays(part, rows[done], frames, half)
            arrays |= {part.backbone + _PART_MARK + key: array for key, array in of_part.items()}
    with written_aside(file) as draft:
        (_write_hdf5 if is_hdf5 else _write_npz)(draft, arrays)
    return len(done)


def _collect_arrays(store: Store, rows: Rows, frames: bool, half: bool) -> Arrays:
    texts = {source: store.read_text(source) for source in store.sources if store.classes}
    provenance = asdict(store.provenance) | {
        "gil_format": schema.FORMAT_VERSION,
        "backbone": store.backbone,
        "texts": {source: text.about for source, text in texts.items()},
    }
    arrays: Arrays = {key: store.column(column)[rows] for key, column in _COLUMN_KEYS.items()}
    arrays |= {name: store.read_vectors(rows, name) for name in (store.vector_shapes if frames else ["features"])}
    arrays |= {schema.TEXT_PREFIX + source: text.vectors for source, text in texts.items()}
    for source, text in texts.items():
        if text.sentences:
            arrays[schema.SENTENCES_PREFIX + source] = np.concatenate(text.sentences)
            arrays[_COUNTS_PREFIX + source] = np.array(list(map(len, text.sentences)))
    if (pretraining_texts := read_pretraining_texts(store)) is not None:
        arrays[schema.PRETRAINING_TEXTS] = pretraining_texts
    if store.has(schema.PROPOSED_SPLITS):
        arrays[schema.PROPOSED_SPLITS] = store.read_array(schema.PROPOSED_SPLITS)[rows]
    if store.history.retired:
        arrays[schema.RETIRED] = np.array(sorted(store.history.retired), dtype=object)
    if half:
        arrays["features"] = arrays["features"].astype(np.float16)
    arrays["classes"] = np.array(store.classes, dtype=object)
    arrays["provenance"] = np.array(json.dumps(provenance), dtype=object)
    return arrays


def read_exchange_file(file: Path, backbone: str) -> Contents:
    """Read and check a file of `backbone`'s vectors, or that part of a fused store's file."""
    read = _read_hdf5 if _is_hdf5(file) else _read_npz
    if not file.is_file():
        raise InputError(f"There is no file {file}. Give the path of an .npz or .h5 file.")
    try:
        arrays, prefix = read(file), backbone + _PART_MARK
        of_part = {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
        return parse_arrays(of_part or arrays, backbone)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    except (OSError, EOFError, ValueError, TypeError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{file} cannot be read ({error}). It must be a complete file of plain number and string "
            "arrays; save names with `np.array(names, dtype=str)`."
        ) from error


def import_contents(stores: dict[Path, Contents], *, overwrite: bool = False) -> None:
    """Make stores. An existing one is replaced only on request; importing the same again changes nothing."""
    with ExitStack() as stack:
        writers = [stack.enter_context(open_writer(path)) for path in stores]
        standing = [] if overwrite else [path for path in stores if path.exists()]
        for path in standing:
            if not _holds(Store(path), stores[path]):
                raise CacheError(f"{path} holds other data. Use another --dataset name, or give --overwrite.")
        for writer in writers:
            if writer.path not in standing:
                _write_store(stores[writer.path], writer)


def _write_store(contents: Contents, writer: Writer) -> None:
    classes = schema.list_classes(contents.table)
    writer.create(
        contents.table,
        contents.provenance,
        {name: vectors.shape[1:] for name, vectors in contents.vectors.items()},
        lambda name, rows: contents.vectors[name][rows],
        {source: text.rearranged(contents.classes, classes) for source, text in contents.texts.items()},
        contents.proposed_splits,
        History(time.time_ns(), contents.retired) if contents.retired else None,
        contents.pretraining_texts,
    )


def _holds(store: Store, contents: Contents) -> bool:
    if (roles := contents.proposed_splits) is not None:
        has_roles = store.has(schema.PROPOSED_SPLITS)
        if not has_roles or not np.array_equal(store.read_array(schema.PROPOSED_SPLITS), roles):
            return False
    return store.has_rows(contents.table) and all(
        name in store.vector_shapes and np.array_equal(store.read_vectors(np.arange(store.count), name), values)
        for name, values in contents.vectors.items()
    )


def parse_arrays(arrays: Arrays, backbone: str) -> Contents:
    if missing := [key for key in ("features", "labels") if key not in arrays]:
        raise InputError(f"it needs {' and '.join(missing)}, and has only: {some_of(arrays, 10)}.")
    features = _checked_vectors(arrays, "features", (None, None), np.float32)
    count, width = features.shape
    vectors = {"features": features}
    for name in (schema.FRAME_FEATURES, schema.PATCH_FEATURES):
        if name in arrays:
            vectors[name] = _checked_vectors(arrays, name, (count, None, width), np.float16)

    recorded = json.loads(arrays["provenance"].item()) if "provenance" in arrays else {}
    if recorded.get("gil_format", schema.FORMAT_VERSION) != schema.FORMAT_VERSION:
        raise InputError(f"it has format {recorded['gil_format']}, which this GIL cannot read. Upgrade GIL.")
    if recorded.get("backbone", backbone) != backbone:
        if "+" in recorded["backbone"] and backbone in recorded["backbone"].split("+"):
            raise InputError("it has only fused vectors, which cannot be taken apart. Export the store again.")
        raise InputError(f"its vectors are not {backbone}'s. Give --backbone {recorded['backbone']}.")

    table = _parse_table(arrays, count)
    classes = schema.list_classes(table)
    texts = _parse_texts(arrays, classes, width, recorded.get("texts", {})) if classes else {}
    roles = arrays.get(schema.PROPOSED_SPLITS)
    if roles is not None and (roles.ndim != 2 or len(roles) != count or not np.isin(roles, range(4)).all()):
        raise InputError(f"{schema.PROPOSED_SPLITS} must give each of {count} clips a role from 0 to 3 in each split.")
    provenance = Provenance(recorded.get("encoder", {}), recorded.get("runs", []))
    proposed_splits = None if roles is None else roles.astype(np.int8)
    retired = frozenset(map(str, arrays.get(schema.RETIRED, ())))
    pretraining_texts = None
    if schema.PRETRAINING_TEXTS in arrays:
        shape = pretraining_texts_shape(width)
        pretraining_texts = _checked_vectors(arrays, schema.PRETRAINING_TEXTS, shape, np.float16)
    return Contents(table, vectors, classes, texts, provenance, proposed_splits, retired, pretraining_texts)


def _parse_table(arrays: Arrays, count: int) -> Table:
    columns: dict[str, Any] = {"clip": [str(row) for row in range(count)], "status": [schema.DONE] * count}
    for key, column in _COLUMN_KEYS.items():
        if key in arrays:
            if arrays[key].shape != (count,):
                raise InputError(f"{key} has shape {arrays[key].shape}. Give one for each of {count} clips.")
            columns[column] = arrays[key].astype(type(schema.COLUMNS[column])).tolist()
    if arrays["labels"].dtype.kind not in "USO":
        raise InputError("labels are numbers. Give each clip's class name: classes are known by their names.")
    table = schema.create_table(**columns)
    table["label"][:] = [label.strip() for label in table["label"]]
    table["other_labels"][:] = ["\n".join(map(str.strip, lines.split("\n"))) for lines in table["other_labels"]]
    schema.unify_labels(table)
    table["subset"][:] = [subset.strip().lower() for subset in table["subset"]]
    if unknown := set(table["subset"]) - {"", schema.TRAIN, schema.TEST, schema.UNUSED}:
        raise InputError(f"subsets holds {some_of(sorted(unknown))}. Use train, test or unused.")
    ids, counts = np.unique(table["clip"], return_counts=True)
    if len(ids) < count:
        raise InputError(f"clips repeats {some_of(ids[counts > 1])}. Give each clip an id of its own.")
    return table


def _parse_texts(arrays: Arrays, classes: list[str], width: int, abouts: dict[str, Any]) -> dict[str, TextVectors]:
    texts = {}
    for name in (name for name in arrays if name.startswith(schema.TEXT_PREFIX) and name.isidentifier()):
        theirs = arrays.get("classes", np.array([])).astype(str).tolist()
        keys = set(map(class_key, theirs))
        if missing := [each for each in classes if class_key(each) not in keys]:
            raise InputError(f"`classes` must name the rows of {name}, and lacks {some_of(missing)}.")
        source = name.removeprefix(schema.TEXT_PREFIX)
        # An added source may have any width, and zeros for the classes that came after it.
        built_in = source in schema.BUILT_IN_SOURCES
        about = {"about": "imported", "aligned": True if built_in else None} | abouts.get(source, {})
        shape = len(theirs), width if built_in and about["aligned"] else None
        vectors = _checked_vectors(arrays, name, shape, np.float32, allow_zeros=not built_in)
        sentences = _parse_sentences(arrays, source, vectors)
        texts[source] = TextVectors(vectors, about, sentences).rearranged(theirs, classes)
    return texts


def _parse_sentences(arrays: Arrays, source: str, vectors: Vectors) -> list[Vectors] | None:
    if (key := schema.SENTENCES_PREFIX + source) not in arrays:
        return None
    rows = _checked_vectors(arrays, key, (None, None), np.float16)
    counts = arrays.get(_COUNTS_PREFIX + source, np.array([])).astype(int).tolist()
    if not (sentences := schema.split_sentences(rows, counts, vectors)):
        raise InputError(f"{key} does not fit {_COUNTS_PREFIX}{source} and the class vectors. Leave it out.")
    return sentences


def _checked_vectors(
    arrays: Arrays, key: str, shape: tuple[int | None, ...], dtype: Any, allow_zeros: bool = False
) -> Vectors:
    """The array, if it has that shape (None is any size) and holds usable vectors."""
    values = arrays[key]
    fits = values.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, values.shape, strict=True))
    if not fits or not values.size or values.dtype.kind not in "fiu":
        wanted = " x ".join(str(size or "any") for size in shape)
        raise InputError(f"{key} is {values.dtype} of shape {values.shape}. Give numbers of shape {wanted}.")
    with np.errstate(over="ignore"):
        values = values.astype(dtype, copy=False)
    flat = values.reshape(len(values), -1)
    is_usable = np.isfinite(flat).all(axis=1) & (flat.any(axis=1) | allow_zeros)
    if len(bad := np.flatnonzero(~is_usable)):
        raise InputError(f"{key} is NaN, infinite or all zeros in row {some_of(map(str, bad))}. Remove those rows.")
    return values


def _is_hdf5(file: Path) -> bool:
    if file.suffix.lower() not in (".npz", ".h5", ".hdf5"):
        raise InputError(f"{file} is not an exchange file. Use a name that ends in .npz, .h5 or .hdf5.")
    return file.suffix.lower() != ".npz"


def _read_npz(file: Path) -> Arrays:
    with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
        arrays = dict(archive)
    encoded = {key: array for key, array in arrays.items() if array.dtype.kind == "S"}
    return arrays | {key: np.strings.decode(array, "utf-8") for key, array in encoded.items()}


def _read_hdf5(file: Path) -> Arrays:
    with h5py.File(file, "r") as archive:
        return {
            key: np.asarray(item.asstr("utf-8")[()] if h5py.check_string_dtype(item.dtype) else item[()])
            for key, item in archive.items()
            if isinstance(item, h5py.Dataset)
        }


def _write_npz(file: Path, arrays: Arrays) -> None:
    plain = {key: array.astype(str) if array.dtype == object else array for key, array in arrays.items()}
    with file.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **plain)


def _write_hdf5(file: Path, arrays: Arrays) -> None:
    with h5py.File(file, "w") as archive:
        for key, array in arrays.items():
            if array.dtype == object:
                archive.create_dataset(key, data=array, dtype=h5py.string_dtype())
            else:
                archive.create_dataset(key, data=array, fletcher32=True)
