"""Where a clip's footage is: a video file, a stretch of one, or a folder of numbered images."""

import hashlib
import re
import stat
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gil.cache_format.files import file_checksum

_FRAME_NAME = re.compile(r"(?!\.|flow)(.*?)(\d+)(\D*\.(?:jpe?g|png|bmp|webp|tiff?))", re.IGNORECASE)
_STRETCH = re.compile(r"(.*)#t=(\d+(?:\.\d+)?),(\d+(?:\.\d+)?)?", re.DOTALL)  # as in a media fragment

Stamp = tuple[int, int]  # size, and time of the last change in nanoseconds


@dataclass(frozen=True)
class Source:
    path: Path
    start: float = 0  # seconds from the first frame
    end: float | None = None

    @classmethod
    def of(cls, root: Path, clip: str) -> "Source":
        """From a clip's id: its path below `root`, then perhaps `#t=START,END`."""
        if not (match := _STRETCH.fullmatch(clip)):
            return cls(root / clip)
        return cls(root / match[1], float(match[2]), float(match[3]) if match[3] else None)

    @property
    def is_whole(self) -> bool:
        return not self.start and self.end is None

    def stamp(self) -> Stamp:
        """Zeros if it cannot be reached; decoding will record why."""
        try:
            status = self.path.stat()
            if not stat.S_ISDIR(status.st_mode):
                return status.st_size, status.st_mtime_ns
            frames = [frame.stat() for frame in self.list_frames()]
            return sum(each.st_size for each in frames), max(each.st_mtime_ns for each in [status, *frames])
        except OSError:
            return 0, 0

    def checksum(self) -> str:
        """SHA-256 of a whole file; else of the checksums and times that make up the clip."""
        if self.path.is_dir():
            parts = [file_checksum(frame) for frame in self.list_frames()]
        elif self.is_whole:
            return file_checksum(self.path)
        else:
            parts = [_shared_checksum(self.path, self.stamp()), name_stretch(self.start, self.end)]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def list_frames(self) -> list[Path]:
        return [self.path / name for name in order_frames(file.name for file in self.path.iterdir())]


def name_stretch(start: float, end: float | None) -> str:
    """What follows the path in the id of a stretch of a video."""
    times = (f"{time:.3f}".rstrip("0").rstrip(".") if time is not None else "" for time in (start, end))
    return "#t=" + ",".join(times)


def order_frames(names: Iterable[str]) -> list[str]:
    """The one series of numbered images among a folder's file names, in order; else nothing.

    Optical flow images, which tools put beside the frames, are passed over.
    """
    series = defaultdict(list)
    for name in names:
        if match := _FRAME_NAME.fullmatch(name):
            series[match[1].lower(), match[3].lower()].append((int(match[2]), name))
    found = [frames for frames in series.values() if len(frames) > 1]
    return [name for _, name in sorted(found[0])] if len(found) == 1 else []


@lru_cache(maxsize=4)
def _shared_checksum(path: Path, _stamp: Stamp) -> str:
    """The stretches of one long file would otherwise each read all of it."""
    return file_checksum(path)
