"""Where a clip's footage is: a video file, a stretch of one, or a folder of numbered images."""

import hashlib
import stat
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gil.cache_format.clip_ids import name_stretch, split_clip_id
from gil.cache_format.files import file_checksum
from gil.extract.video.frame_folders import split_series


class Stamp(NamedTuple):
    """What the file system says of a file, without its being read."""

    size: int = 0
    mtime_ns: int = 0  # of the last change to its bytes, which programs can set
    ctime_ns: int = 0  # of the last change of any kind, which they cannot
    inode: int = 0


@dataclass(frozen=True)
class Source:
    path: Path
    start: float = 0  # seconds on a player's clock
    end: float | None = None

    @classmethod
    def of(cls, root: Path, clip: str) -> "Source":
        """From a clip's id: its path below `root`, then perhaps `#t=START,END`."""
        path, start, end = split_clip_id(clip)
        return cls(root / path, start, end)

    @property
    def is_whole(self) -> bool:
        return not self.start and self.end is None

    def stamp(self) -> Stamp:
        """Zeros if it cannot be reached; decoding will record why."""
        try:
            status = self.path.stat()
            inode = status.st_ino % 2**63
            if not stat.S_ISDIR(status.st_mode):
                return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, inode)
            frames = [frame.stat() for frame in self.list_frames()]
        except OSError:
            return Stamp()
        parts = [status, *frames]
        mtime, ctime = max(each.st_mtime_ns for each in parts), max(each.st_ctime_ns for each in parts)
        return Stamp(sum(each.st_size for each in frames), mtime, ctime, inode)

    def checksum(self) -> str:
        """SHA-256 of a whole file; else of the checksums and times that make up the clip."""
        if self.path.is_dir():
            parts = [file_checksum(frame) for frame in self.list_frames()]
        elif self.is_whole:
            return file_checksum(self.path)
        else:
            parts = [_shared_checksum(self.path), name_stretch(self.start, self.end)]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def list_frames(self) -> list[Path]:
        """A folder's one series of numbered images, in order; else nothing."""
        series, _ = split_series(file.name for file in self.path.iterdir())
        return [self.path / name for name in series[0]] if len(series) == 1 else []


def once_per_file[Found](read: Callable[[Path], Found], files: int = 1) -> Callable[[Path], Found]:
    """Keeps what was found in the last `files` files for their next stretches, unless they change."""
    read_once = lru_cache(files)(lambda path, _stamp: read(path))
    return lambda path: read_once(path, Source(path).stamp())


_shared_checksum = once_per_file(file_checksum, files=4)
