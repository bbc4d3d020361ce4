"""Which rows a merge keeps. A clip is known by its checksum, and no vector is given up for a worse row."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gil.cache_format import schema
from gil.cache_format.clip_ids import find_free_id
from gil.cache_format.names import class_key
from gil.cache_format.reader import Store
from gil.cache_format.schema import Rows, Table


class Part:
    """One of the stores to be joined. Its table is read when it is needed, since every shard lists all the clips."""

    def __init__(self, path: Path, seniors: list["Part"] | None = None) -> None:
        """A shard has `seniors`: the stores that it was made for, or may have been merged into."""
        self.path, self.store = path, Store(path)
        self.history, self.is_shard, self.seniors = self.store.history, seniors is not None, seniors or []


@dataclass(frozen=True, slots=True)
class _Offer:
    """One part's word on one clip."""

    owner: int  # the number of its part
    place: int  # among that part's settled rows
    clip: str
    labels: tuple[str, ...]
    content: str  # the checksum; blank if the clip failed
    origin: str
    is_away: bool


@dataclass(frozen=True)
class Joined:
    table: Table
    owners: Rows  # for each row, the number of the part that has its vectors
    rows: Rows  # and its place there
    unfinished: list[str]  # clips that are pending, and that no part supplies
    retired: frozenset[str]
    namesakes: list[str]  # new ids of videos whose own belong to others
    disputed: list[str]  # clips that another cache labels otherwise


class Joiner:
    """The first word on a clip stands, except against a shard that was listed later. No clip loses its class."""

    def __init__(self, parts: list[Part]) -> None:
        self._parts = parts
        self._tables: list[Table] = []  # of each part, the rows that are done or failed
        self._offers: dict[str, _Offer] = {}  # by id
        self._ids: dict[str, set[str]] = defaultdict(set)  # by content
        self._met: set[str] = set()  # every content that has had a row
        self._displaced: list[_Offer] = []
        self._overruled: list[_Offer] = []  # failures that came later than a vector under their id
        self._pending: set[str] = set()
        self._settled: set[str] = set()
        self._awaited: set[str] = set()  # pending in a whole cache, which a shard's leftovers do not make up for
        self._retired: set[str] = set()
        self._disputed: list[str] = []

    def join(self) -> Joined:
        for owner in range(len(self._parts)):
            self._take_part(owner)
        for offer in self._overruled:
            held = self._offers.get(offer.clip)
            if not held or len(self._ids[held.content]) > 1:  # that vector has gone on under another name
                self._put(offer, offer.clip)
        namesakes = []
        for offer in self._displaced:
            if not self._ids[offer.content]:
                namesakes.append(find_free_id(offer.clip, self._offers))
                self._put(offer, namesakes[-1])
        clips = sorted(self._offers)
        owners = np.array([self._offers[clip].owner for clip in clips], int)
        places = np.array([self._offers[clip].place for clip in clips], int)
        starts = np.cumsum([0, *(len(table["clip"]) for table in self._tables)])
        table = schema.take_rows(schema.join_tables(*self._tables), starts[owners] + places)
        table["away"][table["clip"] != schema.create_column("clip", clips)] = 1
        table["clip"][:] = clips
        for row, clip in enumerate(clips):
            if not table["label"][row]:  # another part may have given it some
                table["label"][row], table["other_labels"][row] = schema.pack_labels(self._offers[clip].labels)
        unfinished = sorted((self._pending - self._settled) | self._awaited.difference(clips))
        retired = frozenset(self._retired.difference(table["checksum"].tolist()))
        return Joined(table, owners, table.pop("row"), unfinished, retired, namesakes, self._disputed)

    def _take_part(self, owner: int) -> None:
        part = self._parts[owner]
        store = Store(part.path)
        settled = np.flatnonzero(store.column("status") != schema.PENDING)
        table = schema.take_rows(store.table, settled)
        table["row"] = settled
        clips, labels, origins = table["clip"].tolist(), store.list_labels(settled), table["origin"].tolist()
        contents = _identify(store, table)
        rows = zip(clips, labels, contents, origins, (table["away"] == 1).tolist(), strict=True)
        pending = store.column("clip")[store.rows_with(schema.PENDING)].tolist()
        listed: dict[str, str | None] = dict.fromkeys(pending) | dict(zip(clips, contents, strict=True))
        for place, values in enumerate(rows):
            if not self._is_left_over(offer := _Offer(owner, place, *values)):
                self._take_offer(offer, listed)
        self._tables.append(table)
        self._settled.update(clips)
        self._pending.update(pending)
        if not part.is_shard:
            self._awaited.update(pending)
            self._retired |= part.history.retired

    def _is_left_over(self, offer: _Offer) -> bool:
        """Whether it is a shard's word on a clip that a later run has kept, relabelled, replaced or pruned."""
        part = self._parts[offer.owner]
        later = [each for each in part.seniors if offer.is_away or each.history.listed_ns >= part.history.listed_ns]
        if not offer.content:
            return bool(later) and offer.clip not in self._pending
        return any(offer.content in each.store.known_checksums for each in later)

    def _take_offer(self, offer: _Offer, listed: dict[str, str | None]) -> None:
        """`listed` has the content of each clip of the offer's part, or None where that is left to another shard."""
        held = self._offers.get(offer.clip)
        if not offer.content:
            if held is None or (not held.content and self._outranks(offer, held)):
                self._put(offer, offer.clip)
            elif self._outranks(offer, held):
                self._overruled.append(offer)
            return

        # Identical files that one part lists side by side are two clips. Otherwise it is one clip under two names.
        same = self._ids[offer.content]
        names = sorted(clip for clip in same if clip == offer.clip or listed.get(clip, "") not in (offer.content, None))
        if names:
            twin = offer.clip if offer.clip in names else names[0]
            known = self._offers[twin]
            if not self._outranks(offer, known):
                if not known.labels:
                    self._offers[twin] = replace(known, labels=offer.labels)
                elif _disagree(offer, known) and not self._parts[offer.owner].is_shard:
                    self._disputed.append(twin)
                return
            offer = replace(offer, labels=offer.labels or known.labels)
            self._remove(twin)
            held = self._offers.get(offer.clip)

        if held and held.content:
            if not names and self._is_newer_version(offer, held):
                self._retired.add(held.content)
            elif self._outranks(offer, held):
                self._displaced.append(held)
            else:
                is_earlier_version = offer.origin == held.origin and offer.content in self._retired
                if not is_earlier_version:
                    self._displaced.append(offer)
                return
        self._put(offer, offer.clip)

    def _outranks(self, offer: _Offer, held: _Offer) -> bool:
        part, holder = self._parts[offer.owner], self._parts[held.owner]
        return part.is_shard and not offer.is_away and part.history.listed_ns > holder.history.listed_ns

    def _is_newer_version(self, offer: _Offer, held: _Offer) -> bool:
        """Whether one file was rewritten, or two videos merely share a name."""
        is_renamed = offer.content in self._met
        if is_renamed or offer.origin != held.origin or not offer.origin:
            return False
        saw_the_change = held.content in self._parts[offer.owner].history.retired
        return saw_the_change or (self._outranks(offer, held) and not held.is_away)

    def _put(self, offer: _Offer, clip: str) -> None:
        if clip in self._offers:
            self._remove(clip)
        self._offers[clip] = offer
        self._ids[offer.content].add(clip)
        self._met.add(offer.content)

    def _remove(self, clip: str) -> None:
        self._ids[self._offers.pop(clip).content].remove(clip)


def _disagree(offer: _Offer, held: _Offer) -> bool:
    return bool(offer.labels) and set(map(class_key, offer.labels)) != set(map(class_key, held.labels))


def _identify(store: Store, table: Table) -> list[str]:
    """An imported clip may have no checksum, and is then known by its vector."""
    is_done = table["status"] == schema.DONE
    contents = np.where(is_done, table["checksum"], "")
    unknown = is_done & (contents == "")
    vectors = store.read_vectors(table["row"][unknown])
    contents[unknown] = [hashlib.sha256(vector.tobytes()).hexdigest() for vector in vectors]
    return contents.tolist()
