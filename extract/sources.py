"""Where a clip's footage is: a video file, a stretch of one, or a folder of numbered images."""

import hashlib
import stat
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gil.cache_format.clip_ids import name_stretch, split_clip_id
from gil.cache_format.files import file_checksum
from gil.extract.frame_folders import order_frames

Stamp = tuple[int, int]  # size, and time of the last change in nanoseconds


@dataclass(frozen=True)
class Source:
    path: Path
    start: float = 0  # seconds from the first frame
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


@lru_cache(maxsize=4)
def _shared_checksum(path: Path, _stamp: Stamp) -> str:
    """The stretches of one long file would otherwise each read all of it."""
    return file_checksum(path)
