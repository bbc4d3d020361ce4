"""Finding the clips that a published list names, in a store that may hold only some of them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from gil.cache_format import published
from gil.cache_format.clip_ids import hmdb51_key, split_clip_id
from gil.cache_format.names import official_classes
from gil.cache_format.schema import Rows
from gil.trainer.data.dataset import Dataset

NO_OFFICIAL_NAMES = "the clips do not have their official file names"
_NEARLY_ALL = 0.99  # a few files of most copies do not decode
_KINETICS_STEM = r"^([\w-]{11})(_\d+_\d+)?$"  # the YouTube id, then start and end
_OFFICIAL_STEMS = {"ucf101": r"(?i)_g\d+_c\d+$", "hmdb51": r"np\d", "kinetics400": _KINETICS_STEM}


@dataclass(frozen=True)
class Listed:
    rows: Rows  # of the clips that the store has
    found: int  # how many of the names those are
    total: int


def has_official_names(dataset: Dataset) -> bool:
    """If not, as with most imported vectors, no list of clips is worth downloading."""
    pattern = _OFFICIAL_STEMS.get(dataset.store.dataset)
    return pattern is not None and any(re.search(pattern, _get_stem(clip)) for clip in dataset.clips)


def read_listed(dataset: Dataset, kind: str, local: Path | None) -> Listed:
    return find_listed(dataset, published.read_clip_list(dataset.store.dataset, kind, local))


def find_listed(dataset: Dataset, names: Sequence[str]) -> Listed:
    """By file name, whatever the folder and the extension."""
    wanted, stems = set(map(_get_stem, names)), dict(enumerate(map(_get_stem, dataset.clips)))
    total = len(wanted)
    rows: list[int] = []
    for key in _list_keys(dataset.store.dataset):
        keys = set(map(key, wanted))
        matched = {row: key(stem) for row, stem in stems.items() if key(stem) in keys}
        rows += matched
        keys -= set(matched.values())
        wanted = {stem for stem in wanted if key(stem) in keys}
        stems = {row: stem for row, stem in stems.items() if row not in matched}
    return Listed(np.array(sorted(rows), dtype=np.int64), total - len(wanted), total)


def list_shortfalls(dataset: Dataset, lists: dict[str, list[Listed]]) -> list[str]:
    """What a store lacks of its public dataset's classes, or else of some lists, which go by what they hold."""
    ours, theirs = len(dataset.classes), len(official_classes(dataset.store.dataset))
    if ours != theirs:
        return [f"the cache has {ours} classes, not {theirs}"]
    return [each for what, of_kind in lists.items() for each in describe_shortfall(what, of_kind)]


def describe_shortfall(what: str, lists: list[Listed]) -> list[str]:
    """Empty if the store has nearly all their clips."""
    found, total = sum(each.found for each in lists), sum(each.total for each in lists)
    return [f"the cache has {found:,} of the {total:,} listed {what}"] if found < _NEARLY_ALL * total else []


def describe_stand_ins(shots: list[Listed]) -> str:
    """A sentence to add to a note, if the store lacks some of the listed shots."""
    found, total = sum(each.found for each in shots), sum(each.total for each in shots)
    if found == total:
        return ""
    return f" The cache has {found:,} of the {total:,} listed shots; seeded clips make up its classes' numbers."


def _get_stem(clip: str) -> str:
    """A folder of frames has no extension, and its name may have dots."""
    return re.sub(r"\.\w{2,4}$", "", PurePosixPath(split_clip_id(clip)[0]).name)


def _list_keys(dataset: str) -> list[Callable[[str], str]]:
    """The strictest first."""
    if dataset.startswith("kinetics"):
        return [lambda stem: re.sub(_KINETICS_STEM, r"\1", stem)]
    return [hmdb51_key, lambda stem: re.sub(r"[\W_]", "", stem)]
