"""What a run has to do: today's listing set against what the store already holds."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gil.cache_format import schema
from gil.cache_format.errors import CacheError
from gil.cache_format.reader import Store
from gil.cache_format.schema import Rows, Table
from gil.extract.class_limit import first_per_class
from gil.extract.listing import Listing
from gil.extract.sources import Source

_FEW_CLIPS = 50


@dataclass(frozen=True)
class Plan:
    table: Table  # the store's rows as they should be, with those still to encode pending
    old_rows: Rows  # for each finished row, where its vectors are in the existing store
    removed: int  # finished clips whose files are gone
    changes_store: bool


def create_plan(
    listing: Listing, store: Store | None, max_per_class: int | None, retry_failed: bool, prune: bool
) -> Plan:
    clips, is_damaged = listing.clips, bool(store and store.salvage())
    if max_per_class:
        # The limit holds back new work. It never discards what an earlier run finished.
        wanted = first_per_class(clips, max_per_class)
        wanted |= set(store.column("clip")[store.rows_with(schema.DONE)]) if store else set()
        clips = [clip for clip in clips if clip.id in wanted]
    stamps = np.fromiter((Source.of(listing.root, clip.id).stamp() for clip in clips), (np.int64, 2), len(clips))
    table = schema.create_table(
        clip=[clip.id for clip in clips],
        label=[clip.label for clip in clips],
        group=[clip.group for clip in clips],
        subset=[clip.subset for clip in clips],
        file_size=stamps[:, 0],
        file_mtime_ns=stamps[:, 1],
    )
    if store is None:
        return Plan(table, np.full(len(clips), -1), removed=0, changes_store=True)

    old, old_rows = store.table, _match(table, listing.root, store, retry_failed)
    for name in schema.OUTCOME_COLUMNS:
        table[name][old_rows >= 0] = old[name][old_rows[old_rows >= 0]]

    done = store.rows_with(schema.DONE)
    present = {"", *table["clip"][table["file_size"] > 0]}  # an id that was lost to damage is blank
    removed = sum(clip not in present for clip in old["clip"][np.setdiff1d(done, old_rows)])
    # Most of a store vanishing is more often a wrong --videos or an unmounted disk than a wish.
    if not prune and (removed == len(done) > 1 or removed > max(_FEW_CLIPS, len(done) / 2)):
        raise CacheError(
            f"{removed} of the {len(done)} clips in {store.path} are not in {listing.root}. Check --videos, "
            "use another --dataset name for other clips, or give --prune to drop their vectors."
        )
    unchanged = all(np.array_equal(column, old[name]) for name, column in table.items())
    return Plan(table, old_rows, removed, changes_store=is_damaged or not unchanged)


def _match(table: Table, root: Path, store: Store, retry_failed: bool) -> Rows:
    """For each row, the store's row whose outcome still holds, or -1."""
    old = store.table
    done = np.flatnonzero((old["status"] == schema.DONE) & (old["checksum"] != "") & (old["precision"] != ""))
    sound = np.setdiff1d(done, store.find_damaged(done))
    failed = np.flatnonzero((old["status"] == schema.FAILED) & (old["error"] != "") & (not retry_failed))
    settled = np.concatenate([sound, failed])
    by_id = dict(zip(old["clip"][settled], settled.tolist(), strict=True))
    old_rows = np.array([by_id.get(clip, -1) for clip in table["clip"]])
    for name in ("file_size", "file_mtime_ns"):
        old_rows[old[name][old_rows] != table[name]] = -1

    # A file that was copied, touched or renamed is known by its bytes. Only those that could match are read.
    vacated = np.setdiff1d(sound, old_rows)
    by_checksum = dict(zip(old["checksum"][vacated], vacated, strict=True))
    sizes = old["file_size"][vacated]
    for row in np.flatnonzero(
        (old_rows < 0) & (table["file_size"] > 0) & (np.isin(table["file_size"], sizes) | (0 in sizes))
    ):
        with suppress(OSError):
            old_rows[row] = by_checksum.get(Source.of(root, table["clip"][row]).checksum(), -1)
    return old_rows
