"""Which clips show the same footage: stretches of one file, or of a copy of it, that overlap in time."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gil.cache_format.clip_ids import split_clip_id
from gil.cache_format.schema import Rows, Table

Numbers = NDArray[np.int64]
_Span = tuple[float, float]
_MOST_COPIES = 3  # more files of one size come from a recorder that fills each file to that size


@dataclass(frozen=True)
class Footage:
    """Where each clip lies on one line, along which all the files are laid end to end."""

    files: Numbers  # [clips]; a file and its copies share a number
    starts: Numbers  # [clips]; only the order of these places means anything
    ends: Numbers

    def take(self, rows: Rows) -> "Footage":
        return Footage(self.files[rows], self.starts[rows], self.ends[rows])

    def overlaps(self, rows: Rows, others: Rows) -> NDArray[np.bool_]:
        """For each of `rows`, whether it shares a moment with one of the `others`. A border is no moment."""
        others = others[np.argsort(self.starts[others])]
        reach = np.maximum.accumulate(np.concatenate([[-1], self.ends[others]]))
        return reach[np.searchsorted(self.starts[others], self.ends[rows])] > self.starts[rows]

    def join_groups(self, groups: Numbers) -> Numbers:
        """Groups whose clips overlap become one, under the lowest of their numbers."""
        order = np.argsort(self.starts, kind="stable")
        follows = self.starts[order[1:]] < np.maximum.accumulate(self.ends[order[:-1]])
        pairs = zip(groups[order[:-1][follows]].tolist(), groups[order[1:][follows]].tolist(), strict=True)
        return connect(int(groups.max()) + 1, pairs)[groups]


def locate_footage(*tables: Table) -> Footage | None:
    """Of the tables' clips in turn, by `clip`, `checksum` and `file_size`. None if every clip is a whole file."""
    if not any("#t=" in clip for table in tables for clip in table["clip"]):
        return None
    numbers: dict[tuple[int, str], int] = {}  # each table's paths start from a folder of its own
    files, spans = [], []
    # File -> the checksum of each of its spans, under all that a copy of it would have in common with it.
    alike: defaultdict[int | str, defaultdict[int, dict[_Span, str]]] = defaultdict(lambda: defaultdict(dict))
    by_checksum: defaultdict[str, list[int]] = defaultdict(list)
    for index, table in enumerate(tables):
        for clip, checksum, size in zip(table["clip"], table["checksum"], table["file_size"].tolist(), strict=True):
            path, start, end = split_clip_id(clip)
            path, span = posixpath.normpath(path), (start, np.inf if end is None else end)
            files.append(file := numbers.setdefault((index, path), len(numbers)))
            spans.append(span)
            alike[size or path][file][span] = checksum
            if checksum:
                by_checksum[checksum].append(file)
    copies = [*by_checksum.values(), *_guess_copies(alike.values())]
    joined = connect(len(numbers), (pair for each in copies for pair in pairwise(each)))[files]
    times, ranks = np.unique(np.ravel(spans), return_inverse=True)
    starts, ends = joined * len(times) + ranks.reshape(-1, 2).T
    return Footage(joined, starts, ends)


def _guess_copies(alike: Iterable[dict[int, dict[_Span, str]]]) -> Iterator[Sequence[int]]:
    """A stretch's checksum covers its times, so it cannot show that two files with other stretches are one.

    A few files of one size, or of one name if no size is known, count as copies unless checksums tell them apart.
    """
    for files in alike:
        spans = {span for of_file in files.values() for span in of_file}
        if not 2 <= len(files) <= _MOST_COPIES or spans == {(0, np.inf)}:
            continue
        if all(len({of_file.get(span, "") for of_file in files.values()} - {""}) < 2 for span in spans):
            yield list(files)


def connect(count: int, pairs: Iterable[tuple[int, int]]) -> Numbers:
    """For each number below `count`, the lowest to which a chain of `pairs` leads."""
    from scipy.sparse import coo_array, csgraph

    edges = np.array(list(pairs), dtype=np.int64).reshape(-1, 2).T
    _, parts = csgraph.connected_components(coo_array((np.ones(edges.shape[1]), tuple(edges)), (count, count)))
    return np.unique(parts, return_index=True)[1][parts]
