"""Joining the stores that the shards of a job array, or several machines, have filled."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from gil.cache_format import schema
from gil.cache_format.errors import CacheError, InputError
from gil.cache_format.names import some_of
from gil.cache_format.reader import Store, find_stores
from gil.cache_format.schema import Provenance, Rows, Table, TextVectors, Vectors
from gil.cache_format.writer import open_writer

_PROGRESS = {schema.PENDING: 0, schema.FAILED: 1, schema.DONE: 2}


def merge_caches(
    sources: list[Path], cache: Path, backbone: str | None = None, dataset: str | None = None
) -> list[Store]:
    """Join the stores and shards of `sources`, and the shards of `cache`, into `cache`. The parts stay as they are."""
    for source in sources:
        if not source.is_dir():
            raise InputError(f"There is no cache folder at {source}. Give the --cache of an earlier gil-extract.")
    folders = {*sources, *(shard for each in (*sources, cache) for shard in each.glob(str(schema.shard_cache(Path()))))}
    parts = defaultdict(list)
    for folder in sorted(folders):
        try:
            for path in find_stores(folder, backbone, dataset):
                parts[schema.store_path(cache, path.parent.name, path.stem)].append(path)
        except InputError:
            continue  # it has none that match
    if not parts:
        raise InputError(f"There is nothing to merge into {cache}. Run gil-extract with --shard, or name other caches.")
    for target, paths in parts.items():
        _merge_stores(paths, target)
    return [Store(target) for target in parts]


def _merge_stores(paths: list[Path], target: Path) -> None:
    with open_writer(target) as writer:
        paths = [target] * target.exists() + paths
        stores = [Store(path) for path in paths]
        first = stores[0]
        for store in stores:
            if not store.provenance.encoder:
                raise CacheError(f"{store.path} holds imported vectors of unknown make, which cannot be merged.")
            differing = first.provenance.differences(store.provenance.encoder)
            if differing := differing + ["their arrays"] * (store.vector_shapes != first.vector_shapes):
                raise CacheError(f"{first.path} and {store.path} differ in {', '.join(differing)}. Extract both alike.")
        table, owners, rows = _choose_rows(paths)
        if len(pending := np.flatnonzero(table["status"] == schema.PENDING)):
            raise CacheError(
                f"No part has finished {len(pending)} clips of {first} ({some_of(table['clip'][pending], 3)}). "
                "Run the missing shards to their end, then merge."
            )

        def read_done(name: str, wanted: Rows) -> Vectors:
            vectors = np.empty((len(wanted), *first.vector_shapes[name]), np.float32)
            for owner in np.unique(owners[wanted]):
                theirs = owners[wanted] == owner
                vectors[theirs] = stores[owner].read_vectors(rows[wanted[theirs]], name)
            return vectors

        runs = [run for store in stores for run in store.provenance.runs]
        provenance = Provenance(first.provenance.encoder, [run for i, run in enumerate(runs) if run not in runs[:i]])
        writer.create(
            table, provenance, first.vector_shapes, read_done, _join_texts(stores, schema.list_classes(table))
        )


def _choose_rows(paths: list[Path]) -> tuple[Table, Rows, Rows]:
    """For each clip, the row that saw the newest file and got furthest; with its store's number and its place there.

    Tables are read one at a time, since every shard lists all the clips.
    """
    best: Table = {}
    for number, path in enumerate(paths):
        table = Store(path).table
        table |= {"owner": np.full(len(table["clip"]), number), "row": np.arange(len(table["clip"]))}
        both = {name: np.concatenate([best.get(name, column[:0]), column]) for name, column in table.items()}
        progress = np.array([_PROGRESS[status] for status in both["status"]])
        # A pending row claims nothing: copies of a dataset on several machines differ in their times.
        order = np.lexsort((both["owner"], progress, both["file_mtime_ns"], progress > 0))
        last = dict(zip(both["clip"][order], order.tolist(), strict=True))
        best = schema.take_rows(both, np.array([last[clip] for clip in sorted(last)]))
    owners, rows = best.pop("owner"), best.pop("row")
    return best, owners, rows


def _join_texts(stores: list[Store], classes: list[str]) -> dict[str, TextVectors]:
    joined: dict[str, TextVectors] = {}
    for store in stores:
        for source in store.sources:
            text = store.read_text(source).rearranged(store.classes, classes)
            known = joined.get(source, text)
            if known.vectors.shape == text.vectors.shape:
                vectors = np.where(known.vectors.any(axis=1, keepdims=True), known.vectors, text.vectors)
                joined[source] = TextVectors(vectors, known.about).rearranged(classes, classes)
    return joined
