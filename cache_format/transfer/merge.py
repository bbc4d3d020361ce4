"""Joining the stores that the shards of a job array, or several machines, have filled."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gil.cache_format import schema
from gil.cache_format.errors import CacheError, InputError
from gil.cache_format.names import some_of
from gil.cache_format.pretraining_texts import read_sound_pretraining_texts
from gil.cache_format.reader import Store, find_stores
from gil.cache_format.schema import History, Provenance, Rows, TextVectors, Vectors
from gil.cache_format.transfer.merge_rows import Joined, Joiner, Part
from gil.cache_format.writer import Writer, open_writer


@dataclass(frozen=True)
class Merged:
    store: Store
    namesakes: list[str]  # the ids given to videos whose own belong to others
    disputed: list[str]  # clips that keep their labels, though another cache has others for them


def merge_caches(
    sources: list[Path], cache: Path, backbone: str | None = None, dataset: str | None = None
) -> list[Merged]:
    """Join the stores and shards of `sources`, and the shards of `cache`, into `cache`. The parts stay as they are."""
    for source in sources:
        if not source.is_dir():
            raise InputError(f"There is no cache folder at {source}. Give the --cache of an earlier gil-extract.")
    caches = list({folder.resolve(): folder for folder in (cache, *sources)}.values())
    shards = sorted(shard for each in caches for shard in each.glob(str(schema.shard_cache(Path()))))
    found = defaultdict(list)
    for folder in caches[1:] + shards:
        with suppress(InputError):  # it has none that match
            for path in find_stores(folder, backbone, dataset):
                found[schema.store_path(cache, path.parent.name, path.stem)].append((path, folder in shards))
    if not found:
        raise InputError(f"There is nothing to merge into {cache}. Run gil-extract with --shard, or name other caches.")
    merged = []
    for target, paths in found.items():
        with open_writer(target) as writer:
            merged.append(_merge_parts(_open_parts(target, paths), writer))
    return merged


def _open_parts(target: Path, paths: list[tuple[Path, bool]]) -> list[Part]:
    """The target, then the other caches' stores, then the shards' from the earliest to the latest."""
    own = [Part(target)] if target.exists() else []
    others = {path.parents[1]: Part(path) for path, is_shard in paths if not is_shard}
    shards = []
    for path in (path for path, is_shard in paths if is_shard):
        beside = others.get(path.parents[3])  # CACHE/shards/SHARD/BACKBONE/STORE
        shards.append(Part(path, seniors=[*own, beside] if beside else own))
    return [*own, *others.values(), *sorted(shards, key=lambda shard: shard.history.listed_ns)]


def _merge_parts(parts: list[Part], writer: Writer) -> Merged:
    stores = [part.store for part in parts]
    first, has_target = stores[0], parts[0].path == writer.path
    _require_alike(stores)
    joined = Joiner(parts).join()
    if joined.unfinished:
        raise CacheError(
            f"No part has finished {len(joined.unfinished)} clips of {first} ({some_of(joined.unfinished, 3)}). "
            "Run the missing shards or extractions to their end, or delete shards that are left over; then merge."
        )
    table = joined.table
    schema.unify_labels(table, first.classes if has_target else ())
    texts = _join_texts(stores, schema.list_classes(table))
    pretraining_texts = next((each for each in map(read_sound_pretraining_texts, stores) if each is not None), None)
    if has_target and not joined.owners.any() and first.has_rows(table):
        for source in texts.keys() - first.sources:
            writer.write_text(source, texts[source])
        if pretraining_texts is not None and read_sound_pretraining_texts(first) is None:
            writer.write_pretraining_texts(pretraining_texts)
    else:
        runs = [run for store in stores for run in store.provenance.runs]
        provenance = Provenance(first.provenance.encoder, [run for i, run in enumerate(runs) if run not in runs[:i]])
        # Another cache's listing is no word on this one's shards.
        listed_ns = max(part.history.listed_ns for part in parts if part.is_shard or part is parts[0])
        writer.create(
            table,
            provenance,
            first.vector_shapes,
            lambda name, rows: _read_joined(stores, joined, name, rows),
            texts,
            history=History(listed_ns, joined.retired),
            pretraining_texts=pretraining_texts,
        )
    return Merged(Store(writer.path), joined.namesakes, joined.disputed)


def _require_alike(stores: list[Store]) -> None:
    first = stores[0]
    for store in stores:
        if not store.provenance.encoder:
            raise CacheError(f"{store.path} holds imported vectors of unknown make, which cannot be merged.")
        differing = first.provenance.differences(store.provenance.encoder)
        if store.vector_shapes != first.vector_shapes:
            differing.append("their arrays")
        if differing:
            raise CacheError(f"{first.path} and {store.path} differ in {', '.join(differing)}. Extract both alike.")


def _read_joined(stores: list[Store], joined: Joined, name: str, wanted: Rows) -> Vectors:
    vectors = np.empty((len(wanted), *stores[0].vector_shapes[name]), np.float32)
    for owner in np.unique(joined.owners[wanted]):
        theirs = joined.owners[wanted] == owner
        vectors[theirs] = stores[owner].read_vectors(joined.rows[wanted[theirs]], name)
    return vectors


def _join_texts(stores: list[Store], classes: list[str]) -> dict[str, TextVectors]:
    """The first part's vector of a class stands. Added sources of one name are joined only if they were made alike."""
    joined: dict[str, TextVectors] = {}
    for store in [store for store in stores if store.classes] or stores:
        for source in store.sources:
            text = store.read_text(source).rearranged(store.classes, classes)
            known = joined.get(source, text)
            is_alike = source in schema.BUILT_IN_SOURCES or _describe_make(known) == _describe_make(text)
            if is_alike and (known.vectors.shape, known.aligned) == (text.vectors.shape, text.aligned):
                vectors = np.where(known.vectors.any(axis=1, keepdims=True), known.vectors, text.vectors)
                sentences = _join_sentences(known, text)
                joined[source] = TextVectors(vectors, known.about, sentences).rearranged(classes, classes)
    return joined


def _join_sentences(first: TextVectors, second: TextVectors) -> list[Vectors] | None:
    """Each class's come from the part whose vector stands."""
    if not first.sentences or not second.sentences:
        return first.sentences
    classes = zip(first.vectors, first.sentences, second.sentences, strict=True)
    return [ours if vector.any() else theirs for vector, ours, theirs in classes]


def _describe_make(text: TextVectors) -> str:
    """Its `about`, less the counts of classes."""
    return re.sub(r" for \d+ of \d+ classes", "", text.about["about"])
