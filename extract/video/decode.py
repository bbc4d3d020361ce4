"""One clip to the few small frames that each encoder takes. Needs no torch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import av
from PIL import Image, ImageOps

from gil.extract.preprocessing import Preprocessing
from gil.extract.video.clock import Frames, Timeline, Times
from gil.extract.video.faults import raise_if_machine_fault
from gil.extract.video.frames import ClipError, Picture, Pixels, check_size, lay_on_black
from gil.extract.video.packets import read_packets
from gil.extract.video.sampling import Sample
from gil.extract.video.sources import Source, once_per_file
from gil.extract.video.video_frames import NotThisWay, decode_everything, read_with_decord, seek_frames

# Pass each to `explain_fault`, which tells those of the machine from them.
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
        # The checksum comes last, to spare reading a huge file that is refused.
        before = request.source.stamp()
        decoded = replace(_read(request), checksum=request.source.checksum())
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
    return _read(Request(Source(path), (preprocessing,))).pixels[0]


def count_frames(path: Path) -> int:
    """Of a video that can be read in full."""
    try:
        return len(_decode_stamps(path))
    except CLIP_FAULTS as error:
        raise_if_machine_fault(error)
        raise


def read_stamps(path: Path) -> Times:
    """From the packets where they can be trusted, else by decoding."""
    packets = read_packets(path)
    return packets.stamps if packets.index else _decode_stamps(path)


@once_per_file
def read_timeline(path: Path) -> Timeline:
    return Timeline(read_stamps(path), read_packets(path).clock)


def _read(request: Request) -> Decoded:
    source, path = request.source, request.source.path
    if path.is_dir():
        return Decoded(_read_images(source, request.preprocessings))
    note = read_packets(path).note
    if source.is_whole:
        return Decoded(_read_video(request, None), note=note)
    timeline = read_timeline(path)
    frames = timeline.frames_between(source.start, source.end)
    if not (sample := Sample(frames, request.preprocessings)).numbers:
        return Decoded(sample.stack(), note=f"is black: the video's picture begins at {timeline.times[0]:.1f} s")
    return Decoded(_read_video(request, frames), note=note)


def _read_video(request: Request, frames: Frames | None) -> list[Pixels]:
    """Without `frames`, from all."""
    path, packets = request.source.path, read_packets(request.source.path)
    expected = range(max(packets.count, 1)) if frames is None else frames
    if packets.index:
        ways = [partial(seek_frames, path, packets.index)]
        if request.decoder == "decord" and frames is None:
            ways.insert(0, partial(read_with_decord, path, packets.count))
        for way in ways:
            with suppress(NotThisWay):
                sample = Sample(expected, request.preprocessings)
                way(sample.numbers, sample.keep)
                return sample.stack()

    if frames is None:  # one pass serves if the packets are as many as the frames
        sample = Sample(expected, request.preprocessings)
        frames = range(len(decode_everything(path, sample.numbers, sample.keep)))
        if len(frames) == packets.count:
            return sample.stack()
    elif packets.index:  # which did not hold
        timeline = Timeline(_decode_stamps(path), packets.clock)
        frames = timeline.frames_between(request.source.start, request.source.end)
    sample = Sample(frames, request.preprocessings)
    decode_everything(path, sample.numbers, sample.keep, most=max(frames[len(frames) - 1], 0) + 1)
    return sample.stack()


@once_per_file
def _decode_stamps(path: Path) -> Times:
    return decode_everything(path, (), lambda *_: None)


@contextmanager
def open_image(file: Path) -> Iterator[Image.Image]:
    """One frame of a folder."""
    try:
        with Image.open(file) as image:
            check_size(*image.size)
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise_if_machine_fault(error)
        raise ClipError(f"damaged: {file.name} does not decode") from error


def show_image(image: Image.Image) -> Picture:
    eight_bit = image.point(lambda value: value / 257) if image.mode == "I;16" else image
    upright = ImageOps.exif_transpose(eight_bit)
    shown = upright.convert("RGB")
    if upright.has_transparency_data:
        shown = lay_on_black(shown, upright.convert("RGBA").getchannel("A"))
    return Picture(shown, shown.size)


def _read_images(source: Source, preprocessings: tuple[Preprocessing, ...]) -> list[Pixels]:
    if not (files := source.list_frames()):
        raise ClipError("no frames: the folder needs one series of numbered images")
    if not source.is_whole:
        raise ClipError("not in the video: a folder of frames has no times")
    sample = Sample(range(len(files)), preprocessings)
    for number, file in enumerate(files):
        with open_image(file) as image:
            if number in sample.numbers:
                sample.keep(number, show_image(image))
            else:  # only to know that it is whole, which JPEG can tell at an eighth of the size
                image.draft(None, (1, 1))
                image.load()
    return sample.stack()
