"""One clip to the few small frames that each encoder takes. Needs no torch."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import av
from PIL import Image, ImageOps

from gil.extract.backbones import Preprocessing
from gil.extract.faults import raise_if_machine_fault
from gil.extract.frames import ClipError, Picture, Pixels, check_size
from gil.extract.packets import Packets, read_packets
from gil.extract.sampling import Sample, Times, frames_between
from gil.extract.sources import Source, Stamp
from gil.extract.video_frames import NotThisWay, decode_everything, read_with_decord, seek_frames

CLIP_FAULTS = (ClipError, av.FFmpegError, OSError)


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
    note: str = ""  # what the user should hear of a clip that was read


def decode_clip(request: Request) -> Decoded:
    """Never raises for a bad file: the reason comes back as `error`."""
    try:
        if (path := request.source.path).exists() and not (path.is_file() or path.is_dir()):
            raise ClipError("unreadable: not a regular file")
        # The checksum comes last, to spare reading a huge file that is refused.
        before = request.source.stamp()
        decoded = Decoded(_read(request), request.source.checksum())
        if request.source.stamp() != before:
            raise ClipError("unreadable: it changed while it was being read")
        return decoded
    except CLIP_FAULTS as error:
        return Decoded(error=explain_fault(error))


def explain_fault(error: Exception) -> str:
    """Raises a MachineError for what is not the clip's fault."""
    raise_if_machine_fault(error)
    return str(error) if isinstance(error, ClipError) else f"unreadable: {getattr(error, 'strerror', None) or error}"


def read_frames(path: Path, preprocessing: Preprocessing) -> Pixels:
    """[views * frames, size, size, 3], sampled among the frames that a viewer sees."""
    return _read(Request(Source(path), (preprocessing,)))[0]


def count_frames(path: Path) -> int:
    """Of a video that can be read in full."""
    read_packets(path)
    return len(_decode_times(path, Source(path).stamp()))


def read_times(path: Path) -> Times:
    """From the packets where they can be trusted, else by decoding."""
    packets = _read_packets(path, stamp := Source(path).stamp())
    if index := packets.index:
        return (index.frames - index.frames[0]) * packets.time_base
    return _decode_times(path, stamp)


def _read(request: Request) -> list[Pixels]:
    source, path = request.source, request.source.path
    if path.is_dir():
        return _read_images(source, request.preprocessings)
    packets = _read_packets(path, source.stamp())
    if packets.index:
        frames = frames_between(read_times(path), source.start, source.end)
        ways = [partial(seek_frames, path, packets.index)]
        if request.decoder == "decord" and source.is_whole:
            ways.insert(0, partial(read_with_decord, path, packets.count))
        for way in ways:
            with suppress(NotThisWay):
                sample = Sample(frames, request.preprocessings)
                way(sample.numbers, sample.keep)
                return sample.stack()

    if source.is_whole:  # one pass serves if the packets are as many as the frames
        sample = Sample(range(max(packets.count, 1)), request.preprocessings)
        frames = range(len(decode_everything(path, sample.numbers, sample.keep)))
        if len(frames) == packets.count:
            return sample.stack()
    else:
        frames = frames_between(_decode_times(path, source.stamp()), source.start, source.end)
    sample = Sample(frames, request.preprocessings)
    decode_everything(path, sample.numbers, sample.keep, most=frames.stop)
    return sample.stack()


# Both are kept for the next stretch of the same file.
@lru_cache(maxsize=1)
def _read_packets(path: Path, _stamp: Stamp) -> Packets:
    return read_packets(path)


@lru_cache(maxsize=1)
def _decode_times(path: Path, _stamp: Stamp) -> Times:
    return decode_everything(path, (), lambda *_: None)


def _read_images(source: Source, preprocessings: tuple[Preprocessing, ...]) -> list[Pixels]:
    if not (files := source.list_frames()):
        raise ClipError("no frames: the folder needs one series of numbered images")
    if not source.is_whole:
        raise ClipError("not in the video: a folder of frames has no times")
    sample = Sample(range(len(files)), preprocessings)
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
            raise_if_machine_fault(error)
            raise ClipError(f"damaged: {file.name} does not decode") from error
    return sample.stack()
