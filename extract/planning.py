"""What a run has to do: today's listing set against what the store already holds."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gil.cache_format import schema
from gil.cache_format.errors import CacheError
from gil.cache_format.files import file_checksum
from gil.cache_format.reader import Store
from gil.cache_format.schema import Rows, Table
from gil.extract.listing import Listing, first_per_class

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
    clips = listing.clips
    if max_per_class:
        # The limit holds back new work. It never discards what an earlier run finished.
        wanted = first_per_class(clips, max_per_class)
        wanted |= set(store.table["clip"][store.rows_with(schema.DONE)]) if store else set()
        clips = [clip for clip in clips if clip.id in wanted]
    stamps = np.array([_stamp(listing.root / clip.id) for clip in clips])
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

    old_rows = _match(table, listing.root, store, retry_failed)
    for name in schema.OUTCOME_COLUMNS:
        table[name][old_rows >= 0] = store.table[name][old_rows[old_rows >= 0]]

    done = store.rows_with(schema.DONE)
    present = set(table["clip"][table["file_size"] > 0])
    removed = sum(clip not in present for clip in store.table["clip"][np.setdiff1d(done, old_rows)])
    # Most of a store vanishing is more often a wrong --videos or an unmounted disk than a wish.
    if not prune and (removed == len(done) > 1 or removed > max(_FEW_CLIPS, len(done) / 2)):
        raise CacheError(
            f"{removed} of the {len(done)} clips in {store.path} are not in {listing.root}. Check --videos, "
            "use another --dataset name for other clips, or give --prune to drop their vectors."
        )
    unchanged = all(np.array_equal(column, store.table[name]) for name, column in table.items())
    return Plan(table, old_rows, removed, changes_store=not unchanged)


def _stamp(path: Path) -> tuple[int, int]:
    try:
        stat = path.stat()
    except OSError:  # decoding will record why
        return 0, 0
    return stat.st_size, stat.st_mtime_ns


def _match(table: Table, root: Path, store: Store, retry_failed: bool) -> Rows:
    """For each row, the store's row whose outcome still holds, or -1."""
    old = store.table
    sound = np.setdiff1d(store.rows_with(schema.DONE), store.find_damaged_rows())
    settled = sound if retry_failed else np.union1d(sound, store.rows_with(schema.FAILED))
    by_stamp = {(old["clip"][row], old["file_size"][row], old["file_mtime_ns"][row]): row for row in settled}
    stamps = zip(table["clip"], table["file_size"], table["file_mtime_ns"], strict=True)
    old_rows = np.array([by_stamp.get(stamp, -1) for stamp in stamps])

    # A file that was copied, touched or renamed is known by its bytes. Only those that could match are read.
    vacated = np.setdiff1d(sound, old_rows)
    by_checksum = dict(zip(old["checksum"][vacated], vacated, strict=True))
    for row in np.flatnonzero((old_rows < 0) & np.isin(table["file_size"], old["file_size"][vacated])):
        with suppress(OSError):
            old_rows[row] = by_checksum.get(file_checksum(root / table["clip"][row]), -1)
    return old_rows
