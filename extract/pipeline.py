"""The extraction job: list a dataset, bring its stores in line with the listing, and encode what is missing."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gil.cache_format import schema
from gil.cache_format.callbacks import Note, Progress, ignore
from gil.cache_format.errors import InputError, missing_extra
from gil.cache_format.names import dataset_name, official_classes, some_of
from gil.cache_format.negation import list_negatives
from gil.cache_format.reader import Store
from gil.cache_format.writer import open_writer
from gil.extract.backbones.lazy_model import LazyModel, create_models
from gil.extract.backbones.registry import DEFAULT_BACKBONE
from gil.extract.datasets.class_limit import first_per_class
from gil.extract.datasets.listing import Listing
from gil.extract.datasets.public import list_dataset
from gil.extract.runtime.cluster import Cluster
from gil.extract.runtime.streaming import ClipOrder, Extractor, Machine, Outcome
from gil.extract.texts.shipped_descriptions import find_descriptions, list_twins
from gil.extract.texts.unreadable_names import list_unreadable
from gil.extract.update.matching import Inventory, Mask
from gil.extract.update.saving import Saver
from gil.extract.update.store_update import StoreUpdate
from gil.extract.update.unlabelled import add_waiting_clips
from gil.extract.video.sources import Source
from gil.extract.xclip_logits import add_xclip_logits


@dataclass(frozen=True)
class ExtractSettings:
    dataset: str
    backbones: tuple[str, ...] = (DEFAULT_BACKBONE,)
    videos: Path | None = None  # ./data/<dataset> if not given
    cache: Path = Path("cache")
    lists: Path | None = None
    label_map: Path | None = None
    weights: tuple[Path, ...] = ()  # local copies, for the first backbones
    views: int = 1
    patch_tokens: bool = False  # of the X-CLIP backbones
    max_per_class: int | None = None
    retry_failed: bool = False
    prune: bool = False
    shard: tuple[int, int] | None = None  # its number from 0, and how many there are
    scheduler: str | None = None
    machine: Machine = field(default_factory=Machine)


@dataclass(frozen=True)
class Extraction:
    store: Store
    encoded: int  # in this run
    removed: int
    away: list[str]  # clips that keep their vectors, though their files are not among the videos
    unreadable: dict[str, str]  # clips that keep the vector of an earlier run -> why their files cannot be read now
    remarks: dict[str, list[str]]  # what there is to know of clips that this run encoded -> which clips
    left_out: list[str]  # sentences on what lies among the videos and is no clip


def extract(options: ExtractSettings, note: Note = ignore, progress: Progress = ignore) -> list[Extraction]:
    """Make or update a store for each backbone. None changes until the listing and the weights have proved sound."""
    dataset, models = dataset_name(options.dataset), _choose_models(options)
    shard, shards = options.shard or (0, 1)
    cache = schema.shard_cache(options.cache, f"{shard}-of-{shards}") if options.shard else options.cache
    paths = [schema.store_path(cache, model.backbone.name, dataset) for model in models]
    videos = options.videos or Path("data", dataset)
    listing = list_dataset(dataset, videos, options.lists, options.label_map)
    merged = [schema.store_path(options.cache, model.backbone.name, dataset) for model in models]
    listing = add_waiting_clips(listing, videos, {*paths, *merged})
    for line in listing.notes:
        note(line)
    for model in models:
        model.weights  # noqa: B018  (a failed download leaves no cache folder behind)

    with ExitStack() as stack:
        writers = [stack.enter_context(open_writer(path)) for path in paths]
        inventory = Inventory.of(listing)
        pairs = zip(writers, models, strict=True)
        updates = [StoreUpdate(writer, model, inventory, options.retry_failed) for writer, model in pairs]
        chosen = _choose_clips(listing, updates, options.max_per_class)
        for update in updates:
            update.make_plan(chosen, options.prune, options.machine, note)
        wanted: dict[str, dict[int, int]] = {}  # clip -> `ClipOrder.rows`
        for number, update in enumerate(updates):
            for row in update.list_pending(shard, shards).tolist():
                wanted.setdefault(update.plan.table["clip"][row], {})[number] = row
        orders = (ClipOrder(Source.of(inventory.root, clip), rows) for clip, rows in wanted.items())

        outcomes: Iterator[list[Outcome]] = iter(())
        if wanted and options.scheduler:
            cluster = Cluster(options.scheduler, models, options.machine, inventory.root, note)
            outcomes = stack.enter_context(closing(cluster)).run(orders, len(wanted))
        elif wanted:
            outcomes = stack.enter_context(closing(Extractor(models, options.machine, note))).run(orders)
        for update in updates:
            update.apply(dataset, note)
            if options.shard:  # also if nothing changed: a merge takes the word of the latest listing
                update.writer.record_listing(inventory.listed_ns)
            update.model.forget_text_tower()
        if not official_classes(dataset):
            _note_descriptions(note, dataset, schema.list_classes(updates[0].plan.table))
        savers = [Saver(update.writer, partial(_note_run, note, update.model.name)) for update in updates]
        with ExitStack() as saving:
            for saver in savers:
                saving.callback(saver.save)  # also when the run stops early
            for count, of_clip in enumerate(outcomes, 1):
                for outcome in of_clip:
                    savers[outcome.model].add(outcome)
                progress(count, len(wanted))
        for update in updates:
            add_xclip_logits(update.writer, update.model)
        return [_sum_up(update, saver, listing) for update, saver in zip(updates, savers, strict=True)]


def _note_descriptions(note: Note, dataset: str, classes: list[str]) -> None:
    described = find_descriptions(dataset, classes)
    note(f"GIL has model-written descriptions for {len(described)} of the {len(classes)} classes.")
    if twins := list_twins(classes):
        note(f"The same ones would fit more than one of {some_of(twins)}, and so are left out.")
    negatives = [classes[place] for place in list_negatives(classes)]
    if plain := [name for name in classes if name not in described and name not in negatives]:
        for remark in list_unreadable(plain):
            note(f"{remark} Training does not mind, but they are no use without clips.")
        note(
            f"Only the name is known of {some_of(plain)}. Describe them in a file for `gil-cache add-semantics`, "
            "or have `gil-cache describe` write it."
        )


def _note_run(note: Note, backbone: str, run: dict[str, Any]) -> None:
    note(f"Encoding with {backbone} in {run['precision']} on {run['device']}.")


def _choose_clips(listing: Listing, updates: list[StoreUpdate], max_per_class: int | None) -> Mask:
    """The same for every backbone, so that their stores can be fused."""
    if not max_per_class:
        return np.ones(len(listing.clips), bool)
    finished = {clip for update in updates for clip in update.list_finished()}
    wanted = first_per_class(listing.clips, max_per_class, finished)
    return np.array([clip.id in wanted for clip in listing.clips])


def _sum_up(update: StoreUpdate, saver: Saver, listing: Listing) -> Extraction:
    plan = update.plan
    clips, is_away = plan.table["clip"], (plan.table["away"] == 1) & (plan.table["status"] == schema.DONE)
    return Extraction(
        Store(update.writer.path),
        saver.encoded,
        plan.removed,
        away=clips[is_away].tolist(),
        unreadable=plan.unreadable,
        remarks={note: clips[rows].tolist() for note, rows in saver.notes.items()},
        left_out=listing.left_out,
    )


def _choose_models(options: ExtractSettings) -> list[LazyModel]:
    if options.machine.decoder == "decord" and not find_spec("decord"):
        raise missing_extra("--decoder decord", "decord")
    models = create_models(options.backbones, options.weights, options.views)
    for model in models:
        model.patch_tokens = options.patch_tokens and model.backbone.can_keep_patch_tokens
    if options.patch_tokens and not any(model.patch_tokens for model in models):
        raise InputError("Patch tokens serve X-CLIP's own classifier. Leave out --patch-tokens, or add an X-CLIP.")
    return models
