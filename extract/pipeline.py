"""The extraction job: list a dataset, bring its store in line with the listing, and encode what is missing."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gil.cache_format import schema
from gil.cache_format.errors import CacheError
from gil.cache_format.names import dataset_name
from gil.cache_format.reader import Store
from gil.cache_format.schema import Provenance, TextVectors
from gil.cache_format.writer import Writer, check_compatible, open_writer
from gil.extract.backbones import DEFAULT_BACKBONE, get_backbone
from gil.extract.class_texts import ClassTexts, list_class_texts
from gil.extract.datasets import list_dataset
from gil.extract.decode import Decoded
from gil.extract.planning import create_plan
from gil.extract.streaming import Outcome, decoding, encode_all, saving
from gil.extract.weights import Weights, find_weights

if TYPE_CHECKING:
    from gil.extract.pretrained import Pretrained

_MOST_WORKERS = 16  # about 80 MB each


@dataclass(frozen=True)
class ExtractSettings:
    dataset: str
    backbone: str = DEFAULT_BACKBONE
    videos: Path | None = None  # ./data/<dataset> if not given
    cache: Path = Path("cache")
    lists: Path | None = None
    weights: Path | None = None
    max_per_class: int | None = None
    precision: str = "auto"
    device: str = "auto"
    workers: int | None = None
    retry_failed: bool = False
    prune: bool = False


@dataclass(frozen=True)
class Extraction:
    store: Store
    encoded: int  # in this run
    removed: int


def extract(
    settings: ExtractSettings,
    note: Callable[[str], None] = lambda _: None,
    progress: Callable[[int, int], None] = lambda _done, _total: None,
) -> Extraction:
    """Make or update one store. Nothing in it changes until the listing and the weights have proved sound."""
    backbone, dataset = get_backbone(settings.backbone), dataset_name(settings.dataset)
    path = schema.store_path(settings.cache, backbone.name, dataset)
    listing = list_dataset(dataset, settings.videos or Path("data", dataset), settings.lists)
    for line in listing.notes:
        note(line)
    weights = find_weights(backbone, settings.weights)
    record = backbone.describe(weights.sha256)

    @cache
    def load() -> "Pretrained":
        from gil.extract.pretrained import load_pretrained

        return load_pretrained(backbone, weights)

    with open_writer(path) as writer, ExitStack() as stack:
        old = Store(path) if path.exists() else None
        if old:
            check_compatible(old, record)
        plan = create_plan(listing, old, settings.max_per_class, settings.retry_failed, settings.prune)
        pending = np.flatnonzero(plan.table["status"] == schema.PENDING)
        # The decoders start first, and work while torch and the model load.
        files = (listing.root / plan.table["clip"][row] for row in pending)
        workers = min(settings.workers or min(_usable_cores(), _MOST_WORKERS), len(pending))
        clips = stack.enter_context(decoding(files, backbone.preprocessing, workers)) if workers else iter(())

        classes = schema.list_classes(plan.table)
        wanted = list_class_texts(dataset, classes)
        current = _current_texts(old, wanted, classes) if old else {}
        fresh = {source: texts.encode(load()) for source, texts in wanted.items() if source not in current}
        if plan.changes_store:
            shapes = {
                "features": (backbone.width,),
                "frame_features": (backbone.preprocessing.frames, backbone.width),
            }
            writer.create(
                plan.table,
                Provenance(record, old.provenance.runs if old else []),
                old.vector_shapes if old else shapes,
                (lambda name, rows: old.read_vectors(plan.old_rows[rows], name)) if old else None,
                current | fresh,
            )
        else:
            for source, text in fresh.items():
                writer.write_text(source, text)

        encoded = 0
        outcomes = stack.enter_context(closing(_encode(clips, load, weights, settings, writer, note)))
        with saving(writer) as add:
            for count, (row, outcome) in enumerate(zip(pending, outcomes, strict=True), 1):
                add(int(row), outcome)
                encoded += outcome.vectors is not None
                progress(count, len(pending))
        return Extraction(Store(path), encoded, plan.removed)


def _encode(
    clips: Iterator[Decoded],
    load: Callable[[], "Pretrained"],
    weights: Weights,
    settings: ExtractSettings,
    writer: Writer,
    note: Callable[[str], None],
) -> Generator[Outcome, None, None]:
    """The encoder is set up on the first clip that decodes, which its precision is checked on."""
    for first in clips:
        if first.pixels is None:
            yield Outcome(error=first.error)
            continue
        from gil.extract.encoder import Encoder

        with closing(Encoder(load(), weights, first.pixels, settings.precision, settings.device, note)) as encoder:
            run = encoder.describe()
            writer.record_run(run)
            note(f"Encoding in {run['precision']} on {run['device']}.")
            yield from encode_all(chain([first], clips), encoder)


def _current_texts(store: Store, wanted: dict[str, ClassTexts], classes: list[str]) -> dict[str, TextVectors]:
    """The stored sources that are sound, less those of `wanted` that were made from other texts."""
    current = {}
    for source in store.sources:
        with suppress(CacheError):
            stored = store.read_text(source)
            if source not in wanted or stored.about == wanted[source].about:
                current[source] = stored.rearranged(store.classes, classes)
    return current


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
