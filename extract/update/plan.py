"""What a run has to do: today's listing set against what the store already holds.

A finished vector leaves the store in two ways only: by `prune`, or for that of a readable new version of its file.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from gil.cache_format import schema
from gil.cache_format.clip_ids import find_free_id
from gil.cache_format.errors import CacheError
from gil.cache_format.reader import Store
from gil.cache_format.schema import Rows, Table
from gil.extract.update.matching import Inventory, Mask, Matches
from gil.extract.update.read_by import Version, find_gil_version, name_reader
from gil.extract.update.rechecking import Doubt, Verdict
from gil.extract.update.rereading import LAST_CHANGE

Recheck = Callable[[Iterable[Doubt]], list[Verdict]]
# What a row says of the file that its vector came from.
_FILE_COLUMNS = (*schema.STAMP_COLUMNS, "origin")


@dataclass(frozen=True)
class UpdatePlan:
    table: Table  # the store's rows as they should be, with those still to encode pending
    old_rows: Rows  # for each finished row, where its vectors are in the existing store
    listed: Rows  # the rows that are in the listing
    removed: int = 0  # finished clips that leave the store
    unreadable: dict[str, str] = field(default_factory=dict)  # clips that keep an earlier vector -> why


def plan_update(
    inventory: Inventory, chosen: Mask, store: Store, matches: Matches, prune: bool, recheck: Recheck
) -> UpdatePlan:
    """`chosen` are the inventory's clips that the store is to have. All that have a finished row are among them."""
    old, table = store.table, {name: column.copy() for name, column in inventory.table.items()}
    _keep_what_is_unsaid(table, inventory.is_silent, store, matches.rows)
    verdicts = _recheck_doubtful(inventory, store, matches, recheck)
    confirmed = [row for row, verdict in verdicts.items() if verdict.still_holds]
    errors = {row: verdict.error for row, verdict in verdicts.items() if verdict.error}
    outdated = [row for row, verdict in verdicts.items() if not verdict.still_holds and not verdict.error]
    without_file = [*np.flatnonzero(matches.absent >= 0).tolist(), *errors]

    old_rows = matches.rows
    old_rows[outdated] = -1
    if prune:
        old_rows[without_file] = -1
    else:
        for name in _FILE_COLUMNS:
            table[name][without_file] = old[name][old_rows[without_file]]
    for name in schema.OUTCOME_COLUMNS:
        table[name][old_rows >= 0] = old[name][old_rows[old_rows >= 0]]
    table["read_by"][confirmed] = name_reader()
    unreadable = {} if prune else {table["clip"][row]: error for row, error in errors.items()}
    table, old_rows = schema.take_rows(table, chosen), old_rows[chosen]

    # There is nothing to keep in the other unlisted rows: their vectors are damaged, or stand in a listed row too.
    others = np.setdiff1d(store.rows_with(schema.DONE), np.concatenate([matches.rows, matches.unclaimed]))
    listed_ids = set(table["clip"].tolist()) if len(others) else set()
    removed = sum(clip not in listed_ids for clip in old["clip"][others])
    if prune:
        removed += len(matches.unclaimed) + len(without_file)
    if prune or not len(matches.unclaimed):
        return UpdatePlan(table, old_rows, np.arange(len(old_rows)), removed, unreadable)

    both = schema.join_tables(table, _keep_unlisted(store, matches.unclaimed, table))
    order = np.argsort(both["clip"], kind="stable")
    listed = np.flatnonzero(order < len(old_rows))
    old_rows = np.concatenate([old_rows, matches.unclaimed])[order]
    return UpdatePlan(schema.take_rows(both, order), old_rows, listed, removed, unreadable)


def require_mendable(inventory: Inventory, store: Store, matches: Matches) -> None:
    """A row whose id, label or status is damaged can be mended only from its file. Its vector may well be sound."""
    old, there = store.table, inventory.table["clip"][inventory.table["away"] == 0]
    nameless = matches.unclaimed[(old["clip"][matches.unclaimed] == "") | store.has_lost_labels[matches.unclaimed]]
    unsure = old["clip"][(old["status"] == schema.PENDING) & (old["checksum"] != "")]
    if count := len(nameless) + len(set(unsure.tolist()).difference(there.tolist())):
        raise CacheError(
            f"{store.path} is damaged in the rows of {count} clips that are not in {inventory.root}. Bring their files "
            "back, restore the store from a copy, or give --prune to drop all clips whose files are away."
        )


def _keep_what_is_unsaid(table: Table, is_silent: Mask, store: Store, old_rows: Rows) -> None:
    """In place. A list that labels some clips and a folder that holds them all can then be given in turn."""
    old, is_known = store.table, old_rows >= 0
    if (unsaid := is_silent & is_known).any():
        listed_classes = schema.list_classes(table)
        for name in schema.LABEL_COLUMNS:
            table[name][unsaid] = old[name][old_rows[unsaid]]
        schema.unify_labels(table, listed_classes)
    # gil-predict's tables, from which such lists are made, have neither of these columns.
    is_being_labelled = ((old["label"] == "") & ~store.has_lost_labels).any()
    for name in ("group", "subset"):
        is_blank = table[name] == ""
        kept = is_known if is_being_labelled and is_blank.all() else unsaid & is_blank
        table[name][kept] = old[name][old_rows[kept]]


def _recheck_doubtful(inventory: Inventory, store: Store, matches: Matches, recheck: Recheck) -> dict[int, Verdict]:
    """By row of the inventory: files that changed, that an older GIL read, or whose rows have lost a part."""
    old = store.table
    version_of = cache(lambda read_by: find_gil_version(read_by, store.provenance))
    finished = np.flatnonzero((matches.same >= 0) & (old["status"][matches.same] == schema.DONE))
    old_rows = matches.same[finished]
    versions = zip(finished.tolist(), map(version_of, old["read_by"][old_rows]), strict=True)
    since: dict[int, Version | None] = {row: version for row, version in versions if version < LAST_CHANGE}
    incomplete = finished[(old["checksum"][old_rows] == "") | (old["precision"][old_rows] == "")]
    since |= dict.fromkeys([*incomplete.tolist(), *np.flatnonzero(matches.earlier >= 0).tolist()])
    doubts = (Doubt(inventory.source(row), version) for row, version in since.items())
    return dict(zip(since, recheck(doubts), strict=True)) if since else {}


def _keep_unlisted(store: Store, rows: Rows, listed: Table) -> Table:
    kept = schema.take_rows(store.table, rows)
    kept["away"][:] = 1
    schema.unify_labels(kept, schema.list_classes(listed))
    listed_ids = set(listed["clip"].tolist())
    taken = listed_ids | set(kept["clip"].tolist())
    for row, clip in enumerate(kept["clip"].tolist()):
        if clip in listed_ids:
            kept["clip"][row] = free = find_free_id(clip, taken)
            taken.add(free)
    return kept
