"""Small pictures of a store's clips, where their videos are at hand."""

import io
from contextlib import suppress
from pathlib import Path

from PIL import Image

from gil.cache_format import schema
from gil.cache_format.reader import Store
from gil.cache_format.schema import Rows
from gil.extract.datasets.folder_contents import VIDEO_NAME
from gil.extract.update.origins import find_sources
from gil.extract.video.decode import CLIP_FAULTS
from gil.extract.video.file_kinds import Kind, kind_of
from gil.extract.video.frames import Picture
from gil.extract.video.sources import Source
from gil.predict.glimpses import read_glimpses

_FRAMES = 3
_HEIGHT, _MOST_WIDTH = 120, 360  # of a frame, in pixels
_MOST_BYTES_COMPARED = 50 * 2**20


def locate_clips(store: Store, rows: Rows) -> list[Path | None]:
    """Each row's video or folder of frames; None unless it is there, and is still the one that was encoded."""
    return [source.path if source else None for source in _find_encoded(store, rows)]


def make_thumbnails(store: Store, rows: Rows) -> dict[int, bytes]:
    """By row, a JPEG with frames of the clip's start, middle and end. Rows whose files fail have none."""
    found = {int(row): source for row, source in zip(rows, _find_encoded(store, rows), strict=True) if source}
    thumbnails = {}
    # The stretches of one file follow each other, so that its packets are scanned once.
    for row in sorted(found, key=lambda row: found[row].path):
        with suppress(*CLIP_FAULTS):
            thumbnails[row] = _draw_strip(read_glimpses(found[row], _FRAMES))
    return thumbnails


def _find_encoded(store: Store, rows: Rows) -> list[Source | None]:
    sources = zip(rows, find_sources(store, rows), strict=True)
    return [source if source and _is_encoded(store, row, source) else None for row, source in sources]


def _is_encoded(store: Store, row: int, source: Source) -> bool:
    """Whether a file of the right size is that row's video. A copy has another time, so small ones are compared."""
    if store.column("status")[row] != schema.DONE:
        return False
    stamp, is_folder = source.stamp(), source.path.is_dir()
    is_footage = is_folder or bool(VIDEO_NAME.search(source.path.name))
    if stamp.mtime_ns == store.column("file_mtime_ns")[row]:
        return is_footage or kind_of(source.path) == Kind.VIDEO
    if is_footage and stamp.size <= _MOST_BYTES_COMPARED:
        with suppress(OSError):
            return source.checksum() == store.column("checksum")[row]
    return False


def _draw_strip(pictures: list[Picture]) -> bytes:
    frames = []
    for picture in pictures:
        width, height = picture.shown
        scale = min(_HEIGHT / height, _MOST_WIDTH / width)
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        frames.append(picture.image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2))
    strip, left = Image.new("RGB", (sum(frame.width for frame in frames), max(frame.height for frame in frames))), 0
    for frame in frames:
        strip.paste(frame, (left, 0))
        left += frame.width
    content = io.BytesIO()
    strip.save(content, "JPEG", quality=75, optimize=True)
    return content.getvalue()
