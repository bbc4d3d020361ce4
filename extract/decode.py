"""One clip to the few small frames that each encoder takes. Needs no torch."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from gil.extract.backbones import Preprocessing
from gil.extract.frames import ClipError, Picture, Pixels, check_size
from gil.extract.packets import Packets, read_packets
from gil.extract.sources import Source, Stamp
from gil.extract.video_frames import NotThisWay, decode_everything, read_with_decord, seek_frames

_END_TOLERANCE_SECONDS = 0.5  # people round a clip's length up


@dataclass(frozen=True)
class Request:
    source: Source
    preprocessings: tuple[Preprocessing, ...]  # one for each backbone
    decoder: str = "pyav"


@dataclass(frozen=True)
class Decoded:
    pixels: Sequence[Pixels] = ()  # [views * frames, size, size, 3] for each backbone; none if the clip failed
    checksum: str = ""
    error: str = ""


def decode_clip(request: Request) -> Decoded:
    """Never raises for a bad file: the reason comes back as `error`."""
    try:
        if (path := request.source.path).exists() and not (path.is_file() or path.is_dir()):
            raise ClipError("unreadable: not a regular file")
        # The checksum comes last, to spare a huge file that is refused. Its stamp was taken before all this,
        # so a file that changes meanwhile is looked at again in the next run.
        before = request.source.stamp()
        decoded = Decoded(_read(request), request.source.checksum())
        if request.source.stamp() != before:
            raise ClipError("unreadable: it changed while it was being read")
        return decoded
    except ClipError as error:
        return Decoded(error=str(error))
    except (av.FFmpegError, OSError) as error:
        return Decoded(error=f"unreadable: {error.strerror or error}")


def read_frames(path: Path, preprocessing: Preprocessing) -> Pixels:
    """[views * frames, size, size, 3], sampled among the frames that a viewer sees."""
    return _read(Request(Source(path), (preprocessing,)))[0]


def count_frames(path: Path) -> int:
    """Of a video that can be read in full."""
    read_packets(path)
    return len(decode_everything(path, (), lambda *_: None))


def sample_indices(total: int, frames: int) -> list[int]:
    """The middle frame of each of `frames` equal parts. A shorter clip repeats frames."""
    return [(2 * part + 1) * total // (2 * frames) for part in range(frames)]


class _Sample:
    """The frames that each backbone wants from a range of them. Only their small copies are kept."""

    def __init__(self, frames: range, preprocessings: tuple[Preprocessing, ...]) -> None:
        self._wanted = [
            (each, [frames[i] for i in sample_indices(len(frames), each.sampled)]) for each in preprocessings
        ]
        self._fitted: dict[tuple[Preprocessing, int], Pixels] = {}
        self.numbers = {number for _, numbers in self._wanted for number in numbers}

    def keep(self, number: int, picture: Picture) -> None:
        for preprocessing, numbers in self._wanted:
            if number in numbers and (preprocessing, number) not in self._fitted:
                self._fitted[preprocessing, number] = picture.fit(preprocessing)

    def stack(self) -> list[Pixels]:
        return [np.stack([self._fitted[each, number] for number in numbers]) for each, numbers in self._wanted]


def _read(request: Request) -> list[Pixels]:
    source, path = request.source, request.source.path
    if path.is_dir():
        return _read_images(source, request.preprocessings)
    packets = _read_packets(path, source.stamp())
    with suppress(NotThisWay):
        if index := packets.index:
            frames = _frames_within(source, (index.frames - index.frames[0]) * packets.time_base)
            sample = _Sample(frames, request.preprocessings)
            if request.decoder == "decord" and source.is_whole:
                with suppress(NotThisWay):
                    read_with_decord(path, packets.count, sample.numbers, sample.keep)
                    return sample.stack()
            sample = _Sample(frames, request.preprocessings)
            seek_frames(path, index, sample.numbers, sample.keep)
            return sample.stack()

    guess = range(max(packets.count, 1))
    sample = _Sample(guess, request.preprocessings)
    frames = _frames_within(source, decode_everything(path, sample.numbers if source.is_whole else (), sample.keep))
    if frames != guess or not source.is_whole:
        sample = _Sample(frames, request.preprocessings)
        decode_everything(path, sample.numbers, sample.keep)
    return sample.stack()


@lru_cache(maxsize=1)
def _read_packets(path: Path, _stamp: Stamp) -> Packets:
    """Kept for the next stretch of the same file."""
    return read_packets(path)


def _frames_within(source: Source, times: NDArray[np.float64]) -> range:
    duration = times[-1] + times[-1] / max(len(times) - 1, 1)
    end = np.inf if source.end is None else source.end
    # Containers round timestamps to as little as a millisecond.
    frames = range(*np.searchsorted(times + 0.001, [source.start, end]))
    if not frames or (source.end or 0) > duration + _END_TOLERANCE_SECONDS:
        raise ClipError(f"not in the video: it lasts {duration:.1f} s. Check the start and end times")
    return frames


def _read_images(source: Source, preprocessings: tuple[Preprocessing, ...]) -> list[Pixels]:
    if not (files := source.list_frames()):
        raise ClipError("no frames: the folder needs one series of numbered images")
    if not source.is_whole:
        raise ClipError("not in the video: a folder of frames has no times")
    sample = _Sample(range(len(files)), preprocessings)
    for number, file in enumerate(files):
        try:
            with Image.open(file) as image:
                check_size(*image.size)
                if number in sample.numbers:
                    eight_bit = image.point(lambda value: value / 257) if image.mode == "I;16" else image
                    upright = ImageOps.exif_transpose(eight_bit).convert("RGB")
                    sample.keep(number, Picture(upright, upright.size))
                else:  # only to know that it is whole, which JPEG can tell at an eighth of the size
                    image.draft(None, (1, 1))
                    image.load()
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise ClipError(f"damaged: {file.name} does not decode") from error
    return sample.stack()
