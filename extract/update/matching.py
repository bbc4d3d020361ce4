"""Which of a store's rows belongs to each clip of a listing."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gil.cache_format import schema
from gil.cache_format.reader import Store
from gil.cache_format.schema import Rows, Table
from gil.extract.datasets.listing import Listing
from gil.extract.runtime.workers import CRASHED
from gil.extract.update.origins import name_origin
from gil.extract.update.read_by import name_reader
from gil.extract.video.sources import Source

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Inventory:
    """A listing's clips, and what the file system says of their files."""

    root: Path
    listed_ns: int
    table: Table  # all pending
    has_twin: Mask  # another file has the same size and time
    is_silent: Mask  # the listing has no word on its class

    @classmethod
    def of(cls, listing: Listing) -> "Inventory":
        clips = listing.clips
        stamps = np.fromiter((Source.of(listing.root, clip.id).stamp() for clip in clips), (np.int64, 4), len(clips))
        sizes, mtimes, ctimes, inodes = stamps.T
        has_twin = _find_twins(sizes, mtimes, inodes)
        table = schema.create_table(
            clip=[clip.id for clip in clips],
            label=[clip.label for clip in clips],
            other_labels=[clip.other_labels for clip in clips],
            group=[clip.group for clip in clips],
            subset=[clip.subset for clip in clips],
            file_size=sizes,
            file_mtime_ns=mtimes,
            # Some drives number their files anew on each mount, so the inode counts only where it is needed.
            file_mark=ctimes ^ np.where(has_twin, inodes, 0),
            origin=[name_origin(listing.root)] * len(clips),
            away=np.count_nonzero(stamps, axis=1) == 0,
        )
        is_silent = np.array([clip.id in listing.silent for clip in clips], bool)
        return cls(listing.root.absolute(), time.time_ns(), table, has_twin, is_silent)

    def source(self, row: int) -> Source:
        return Source.of(self.root, self.table["clip"][row])


@dataclass(frozen=True)
class Matches:
    """For each clip of an inventory, a row of the store, or -1. At most one of the first three gives it one."""

    same: Rows  # the outcome of the very file that is there: a sound vector, or a failure that would recur
    absent: Rows  # the vector of a file that is listed, but away
    earlier: Rows  # the vector of an earlier version of the file
    unclaimed: Rows  # the store's other rows with sound vectors, whose files are not among those listed

    @property
    def rows(self) -> Rows:
        return np.maximum.reduce([self.same, self.absent, self.earlier])


def match(inventory: Inventory, store: Store, retry_failed: bool) -> Matches:
    old, new = store.table, inventory.table
    done = store.rows_with(schema.DONE)
    sound = np.setdiff1d(done, store.find_damaged(done), assume_unique=True)
    settled = sound if retry_failed else np.concatenate([sound, _list_lasting_failures(store)])
    by_id = dict(zip(old["clip"][settled].tolist(), settled.tolist(), strict=True))
    named = np.array([by_id.get(clip, -1) for clip in new["clip"].tolist()])

    size, mtime, mark = (old[name][named] for name in schema.STAMP_COLUMNS)
    is_untouched = (size == new["file_size"]) & (mtime == new["file_mtime_ns"])
    # Where no mark was stored, reading every file again would take hours on a large dataset.
    is_untouched &= np.where(mark == 0, ~inventory.has_twin, mark == new["file_mark"])
    is_finished = (named >= 0) & (old["status"][named] == schema.DONE)
    same = np.where(is_untouched & ~(is_finished & (new["away"] == 1)), named, -1)
    _match_by_checksum(inventory, old, sound, named, same)

    contested = np.where(is_finished & (same < 0) & ~np.isin(named, same), named, -1)
    absent = np.where(new["away"] == 1, contested, -1)
    earlier = np.where(new["away"] == 0, contested, -1)
    rewritten = _find_rewritten(old, sound, same, earlier[earlier >= 0], here=new["origin"][0])
    earlier[~np.isin(earlier, rewritten)] = -1
    unclaimed = np.setdiff1d(sound, np.concatenate([same, absent, earlier]))
    doubles = _find_doubles(inventory.root, old, unclaimed, same[same >= 0])
    return Matches(same, absent, earlier, np.setdiff1d(unclaimed, doubles))


def _list_lasting_failures(store: Store) -> Rows:
    """A crash may be the machine's doing, and another version may read what this one could not."""
    failed = store.rows_with(schema.FAILED)
    errors, readers = store.column("error")[failed], store.column("read_by")[failed]
    return failed[(errors != "") & (errors != CRASHED) & (readers == name_reader())]


def _match_by_checksum(inventory: Inventory, old: Table, sound: Rows, named: Rows, same: Rows) -> None:
    """Fill in `same` for the files that were touched, renamed or copied. Only those that could match are read."""
    vacated, sizes = np.setdiff1d(sound, same), inventory.table["file_size"]
    holders = defaultdict(list)
    for row in vacated.tolist():
        holders[old["checksum"][row]].append(row)
    could_match = np.isin(sizes, old["file_size"][vacated]) | (0 in old["file_size"][vacated])
    checksums = {}
    for row in np.flatnonzero((same < 0) & (sizes > 0) & could_match).tolist():
        with suppress(OSError):
            checksums[row] = inventory.source(row).checksum()

    # Of identical files, each keeps its own row. Then each moved one takes a row that is free, or shares one.
    is_vacated = set(vacated.tolist())
    for row, checksum in checksums.items():
        if named[row] in is_vacated and old["checksum"][named[row]] == checksum:
            same[row] = named[row]
    taken = set(same[list(checksums)].tolist())
    free = {checksum: [row for row in reversed(rows) if row not in taken] for checksum, rows in holders.items()}
    for row, checksum in checksums.items():
        if same[row] < 0 and checksum in holders:
            same[row] = free[checksum].pop() if free[checksum] else holders[checksum][0]


def _find_rewritten(old: Table, sound: Rows, same: Rows, contested: Rows, here: str) -> list[int]:
    """Those of `contested`, whose names now belong to other bytes, that are earlier versions of those files.

    The others are clips of another folder that happen to share a name. The rest of their folder tells which.
    """
    if not len(contested):
        return []
    is_found, was_there = np.isin(sound, same), old["away"][sound] == 0
    found = Counter(old["origin"][sound[is_found]].tolist())
    lost = Counter(old["origin"][sound[~is_found & was_there]].tolist())
    contested = contested[old["away"][contested] == 0]  # a file that was gone at the last run was not rewritten
    rewritten = Counter(old["origin"][contested].tolist())

    def is_this_folder(origin: str) -> bool:
        if origin == here:
            return found[origin] > 0 or lost[origin] == rewritten[origin]
        return found[origin] > lost[origin]  # it has moved, or the store does not say where it was

    return [row for row in contested.tolist() if is_this_folder(old["origin"][row])]


def _find_doubles(root: Path, old: Table, unclaimed: Rows, claimed: Rows) -> list[int]:
    """Rows of files that are there, but no longer listed, and whose clip is listed under another name."""
    if not len(unclaimed):
        return []
    listed = set(old["checksum"][claimed].tolist()) - {""}
    return [
        row
        for row in unclaimed.tolist()
        if old["checksum"][row] in listed
        and Source.of(root, old["clip"][row]).stamp()[:2] == (old["file_size"][row], old["file_mtime_ns"][row])
    ]


def _find_twins(sizes: Rows, mtimes: Rows, inodes: Rows) -> Mask:
    order = np.lexsort((mtimes, sizes))
    starts = np.flatnonzero(np.r_[True, (np.diff(sizes[order]) != 0) | (np.diff(mtimes[order]) != 0)])
    # The stretches of one file are not each other's twins.
    has_several = np.minimum.reduceat(inodes[order], starts) != np.maximum.reduceat(inodes[order], starts)
    run_lengths = np.diff(starts, append=len(order))
    return has_several.repeat(run_lengths)[np.argsort(order)]
