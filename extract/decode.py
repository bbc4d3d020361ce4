"""One video file to the few small frames that an encoder takes. Needs no torch."""

from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray
from PIL import Image

from gil.cache_format.files import file_checksum
from gil.extract.backbones import Preprocessing

Pixels = NDArray[np.uint8]


class ClipError(Exception):
    """A clip that cannot be read in full. The message is the reason that the store keeps."""


@dataclass(frozen=True)
class Decoded:
    pixels: Pixels | None  # [frames, size, size, 3]; None if the clip failed
    checksum: str = ""
    error: str = ""


def decode_clip(path: Path, preprocessing: Preprocessing) -> Decoded:
    """Never raises for a bad file: the reason comes back as `error`."""
    try:
        checksum = file_checksum(path)  # first, so that a file which changes meanwhile is redone next time
        return Decoded(read_frames(path, preprocessing), checksum)
    except ClipError as error:
        return Decoded(None, error=str(error))
    except (av.FFmpegError, OSError) as error:
        return Decoded(None, error=f"unreadable: {error.strerror}")


def sample_indices(total: int, frames: int) -> list[int]:
    """The middle frame of each of `frames` equal parts. A shorter clip repeats frames."""
    return [(2 * part + 1) * total // (2 * frames) for part in range(frames)]


def read_frames(path: Path, preprocessing: Preprocessing) -> Pixels:
    """[frames, size, size, 3], sampled among the frames that really decode."""
    expected = _count_packets(path)
    kept, total = _decode(path, sample_indices(expected, preprocessing.frames), preprocessing)
    wanted = sample_indices(total, preprocessing.frames)
    if missing := [index for index in wanted if index not in kept]:  # packets and frames differed in number
        kept |= _decode(path, missing, preprocessing)[0]
    return np.stack([kept[index] for index in wanted])


def count_frames(path: Path, preprocessing: Preprocessing) -> int:
    """Of a clip that can be read in full."""
    _count_packets(path)
    return _decode(path, [], preprocessing)[1]


def _open(path: Path) -> InputContainer:
    # Some HMDB-51 files have tags that are not UTF-8. An absolute path is never taken for a URL.
    return av.open(str(path.absolute()), metadata_errors="ignore")


def _video_stream(container: InputContainer) -> VideoStream:
    for stream in container.streams.video:
        if not stream.disposition & Disposition.attached_pic:
            if stream.codec_context is None:
                raise ClipError("no decoder for its codec")
            return stream
    raise ClipError("no video stream")


def _count_packets(path: Path) -> int:
    """A guess at the number of frames that is cheap and, unlike the header's, nearly always right."""
    with _open(path) as container:
        video = _video_stream(container)
        count, ends = 0, dict.fromkeys((stream.index for stream in container.streams), 0)
        for packet in container.demux():
            if not packet.size:
                continue
            if packet.stream_index == video.index:
                if packet.is_corrupt and container.format.name != "mpegts":
                    raise ClipError("truncated: the file ends inside a frame")
                count += not packet.is_discard
            end = (packet.pts or packet.dts or 0) + (packet.duration or 0)
            ends[packet.stream_index] = max(ends.get(packet.stream_index, 0), end)
        reached = max(float(ends.get(stream.index, 0) * (stream.time_base or 0)) for stream in container.streams)
        declared = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # FFmpeg shortens a cut AVI's duration, but not its frame count
            declared = float(video.frames * (video.time_base or 0))
        # Headers of whole files are often a few frames out.
        if reached and declared - reached > max(0.5, 0.02 * declared):
            raise ClipError(f"truncated: {reached:.1f} s of {declared:.1f} s are there")
        return count


def _decode(path: Path, wanted: list[int], preprocessing: Preprocessing) -> tuple[dict[int, Pixels], int]:
    """Decode every frame and convert only the wanted ones. Returns them by index, and the frame count."""
    kept, total, reformatter = {}, 0, VideoReformatter()
    with _open(path) as container:
        stream = _video_stream(container)
        stream.codec_context.thread_count = 1  # the cores are shared out between clips
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        for frame in container.decode(stream):
            if total in wanted:
                image = Image.fromarray(reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray())
                kept[total] = _fit(image, pixel_aspect, round(frame.rotation / 90) % 4, preprocessing)
            total += 1
    if not total:
        raise ClipError("no frame decodes")
    return kept, total


def _fit(image: Image.Image, pixel_aspect: float, quarter_turns: int, preprocessing: Preprocessing) -> Pixels:
    """Turn a frame as a player would, then resize its short side and crop the centre."""
    shown = [image.width * (pixel_aspect if abs(pixel_aspect - 1) > 0.01 else 1), image.height]
    if quarter_turns:
        image = image.rotate(90 * quarter_turns, expand=True)
        shown = shown[::-1] if quarter_turns % 2 else shown
    size = preprocessing.size
    width, height = (size if length == min(shown) else int(size * length / min(shown)) for length in shown)
    rounded = int if preprocessing.crop_rounding == "floor" else round
    left, top = rounded((width - size) / 2), rounded((height - size) / 2)
    # Resizing only the cropped box would be quicker, but rounds pixels differently from the libraries.
    image = image.resize((width, height), Image.Resampling[preprocessing.interpolation.upper()])
    return np.asarray(image.crop((left, top, left + size, top + size)))
