"""A clip's id: a path with forward slashes, then `#t=START,END` if the clip is a stretch of that video."""

import re
from collections.abc import Container
from itertools import count

_STRETCH = re.compile(r"(.*)#t=(\d+(?:\.\d+)?),(\d+(?:\.\d+)?)?", re.DOTALL)  # as in a media fragment


def split_clip_id(clip: str) -> tuple[str, float, float | None]:
    """The path, and the start and end in seconds. An end of None is the video's own."""
    if not (match := _STRETCH.fullmatch(clip)):
        return clip, 0, None
    return match[1], float(match[2]), float(match[3]) if match[3] else None


def name_stretch(start: float, end: float | None) -> str:
    """What follows the path in the id of a stretch of a video."""
    times = (f"{time:.3f}".rstrip("0").rstrip(".") if time is not None else "" for time in (start, end))
    return "#t=" + ",".join(times)


def find_free_id(clip: str, taken: Container[str]) -> str:
    """For a clip whose id belongs to another video. The rest of the id stays, since groups and times are read there."""
    return next(free for number in count(1) if (free := f"other-{number}/{clip}") not in taken)


def hmdb51_key(stem: str) -> str:
    """Copies of HMDB-51 differ in what became of the `[]&;#()!` in its names. No two official names share this key."""
    return re.sub(r"[^\w-]", "_", stem.lower())
