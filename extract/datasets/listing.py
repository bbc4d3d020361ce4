"""Which clips a dataset has, and the words that all its layouts share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.cache_format.names import some_of

_MOST_CLIPS = 5_000_000
_TEST_WORDS = ("test", "testing", "val", "valid", "validate", "validation", "dev", "eval", "evaluation")
SUBSETS = dict.fromkeys(("train", "training"), schema.TRAIN) | dict.fromkeys(_TEST_WORDS, schema.TEST)
_SUBSET_WORD = re.compile(rf"(?<![a-z])({'|'.join(SUBSETS)})(?:list|set|split|data)?(?![a-z])")
_CONTAINER_WORD = re.compile(r"videos?|clips|data|dataset|raw|(raw)?frames")


@dataclass(frozen=True, slots=True)
class Clip:
    id: str  # the path from the listing's root, with forward slashes; then the times, if it is a stretch of a video
    label: str  # blank if it has no class
    group: str = ""  # shared by the clips cut from one source video
    subset: str = ""
    other_labels: str = ""  # as in the store


@dataclass
class Listing:
    root: Path
    clips: list[Clip]
    notes: list[str] = field(default_factory=list)  # which lists were used
    left_out: list[str] = field(default_factory=list)  # what lies there and is no clip, for the run's last lines
    files: list[Path] = field(default_factory=list)  # the lists and the label map that it was read from
    is_from_lists: bool = False  # and not from the names of folders
    silent: set[str] = field(default_factory=set)  # clips on whose class it has no word, not even a blank
    spare: list[str] = field(default_factory=list)  # the videos that its lists or class folders pass over
    spare_lines: list[str] = field(default_factory=list)  # those of `left_out` that count them

    def leave_out(self, videos: list[str], kind: str) -> None:
        self.spare, self.spare_lines = videos, count_left_out(videos, kind)
        self.left_out += self.spare_lines


def check_clip_count(count: int, where: Path) -> None:
    if count > _MOST_CLIPS:
        raise InputError(f"{where} has over {_MOST_CLIPS:,} clips, which is the limit. Split it into several datasets.")


def subset_word(name: str) -> str:
    """The one key of `SUBSETS` in a name such as `k400_val_list.txt` or `videos_train`; else nothing."""
    words = set(_SUBSET_WORD.findall(name.lower()))
    return words.pop() if len(words) == 1 else ""


def is_container(folder: str) -> bool:
    """Whether its name is that of a folder for clips of any class, such as `videos`, `train` or `videos_val_256`."""
    words = re.findall(r"[^\W\d_]+", folder.lower())
    return bool(words) and all(word in SUBSETS or _CONTAINER_WORD.fullmatch(word) for word in words)


@lru_cache(maxsize=4096)
def folder_subset(folder: str) -> str:
    """That of `val` or `videos_train`, and none for the class `training dog`."""
    return SUBSETS.get(subset_word(folder), "") if is_container(folder) else ""


def count_left_out(names: Sequence[str], kind: str, count: int | None = None) -> list[str]:
    """A line for `Listing.left_out`, if there are any. `kind` marks its plural as in `broken link(s)`."""
    count = len(names) if count is None else count
    kind = kind.replace("(s)", "" if count == 1 else "s")
    return [f"Left out {count} {kind}: {some_of(names, 3)}."] if count else []
