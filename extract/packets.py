"""What a video file's packets say without being decoded: whether it is whole, and where its frames are."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from numpy.typing import NDArray

from gil.extract.frames import MOST_PIXELS, ClipError, check_size

_MOST_HOURS = 24
_MOST_FRAMES = 10_000_000
# Codecs in which a packet is one shown frame. MPEG-4 part 2 also has tiny packets that show nothing.
_FRAME_PER_PACKET = {"h264", "hevc", "vp9", "av1", "mpeg4", "mjpeg", "prores", "dnxhd"}
_EMPTY_MPEG4_BYTES = 19
_NO_TIME = -(2**63)


@dataclass(frozen=True)
class SeekIndex:
    """Timestamps in the stream's time base, ascending."""

    frames: NDArray[np.int64]  # of each frame that is shown
    keyframes: NDArray[np.int64]
    keyframe_reads: NDArray[np.int64]  # when each is due at the decoder, which is what some containers seek by


@dataclass(frozen=True)
class Packets:
    count: int  # a guess at the number of frames that, unlike the header's, is nearly always right
    time_base: float
    index: SeekIndex | None  # where the packets can be trusted to be the frames


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    # An absolute path is never taken for a URL.
    limit = {"max_pixels": str(MOST_PIXELS)}
    with av.open(str(path.absolute()), options=limit) as container:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.disposition & Disposition.attached_pic:
            raise ClipError("no video stream")
        if stream.cctx is None:
            raise ClipError("no decoder for its codec")
        check_size(stream.cctx.width, stream.cctx.height)
        stream.cctx.options.update(limit)
        stream.cctx.thread_count = 1  # the cores are shared out between clips
        yield container, stream


@contextmanager
def _capturing_errors() -> Iterator[list[tuple[int, str, str]]]:
    level = av.logging.get_level()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as log:
            yield log
    finally:
        av.logging.set_level(level)


def read_packets(path: Path) -> Packets:
    with _capturing_errors() as log, open_video(path) as (container, video):
        declared = (container.duration or 0) / av.time_base
        if declared > _MOST_HOURS * 3600:
            raise ClipError(f"too long: {declared / 3600:.0f} hours, and the limit is {_MOST_HOURS}. Cut it up")
        kind, codec = container.format.name, video.cctx.codec.canonical_name
        records, ends = array("q"), dict[int, int]()
        for packet in container.demux():
            if not packet.size:
                continue
            if packet.stream_index == video.index:
                if packet.is_corrupt and kind != "mpegts":  # where it also marks a harmless join
                    raise ClipError("truncated: the file ends inside a frame")
                shown = _NO_TIME if packet.pts is None else packet.pts
                records.extend((shown, shown if packet.dts is None else packet.dts, packet.size))
                records.extend((packet.is_keyframe, packet.is_discard))
                if len(records) > 5 * _MOST_FRAMES:
                    raise ClipError(f"too long: over {_MOST_FRAMES:,} frames. Cut it up")
            end = (packet.pts or packet.dts or 0) + (packet.duration or 0)
            ends[packet.stream_index] = max(ends.get(packet.stream_index, 0), end)

        reached = max(float(ends.get(stream.index, 0) * (stream.time_base or 0)) for stream in container.streams)
        time_base = float(video.time_base or 0)
        if kind == "avi":  # FFmpeg shortens a cut AVI's duration, but not its frame count
            declared = video.frames * time_base * (video.frames < 2**30)  # one written to a pipe has a placeholder
        # Headers of whole files are often a few frames out.
        if reached and declared - reached > max(0.5, 0.02 * declared):
            raise ClipError(f"truncated: {reached:.1f} s of {declared:.1f} s are there")
        # A transport stream declares no length, but is made of whole packets of one of these sizes.
        if kind == "mpegts" and all(path.stat().st_size % size for size in (188, 192, 204)):
            raise ClipError("truncated: the file ends inside a packet")
        # Matroska's reader steps over what it cannot parse, and only logs that.
        if faults := [message for _, source, message in log if source.startswith("matroska")]:
            raise ClipError(f"damaged: {faults[0].strip()}")
        is_plain = codec in _FRAME_PER_PACKET and video.cctx.field_order < 2  # not coded as fields
        # AVI has no times of showing, and FFmpeg's guesses at them hold only for simple orders of frames.
        is_plain &= kind != "avi" or codec not in ("h264", "hevc")

    shown, read, sizes, is_key, is_hidden = np.asarray(records).reshape(-1, 5).T
    frames, is_key = np.sort(shown[is_hidden == 0]), is_key == 1
    is_plain = bool(
        is_plain
        and len(frames) > 0
        and shown.min() > _NO_TIME
        and is_key[0]
        and shown[0] <= frames[0]
        and (np.diff(frames) > 0).all()
        and (np.diff(shown[is_key]) > 0).all()
        and (codec != "mpeg4" or sizes.min() > _EMPTY_MPEG4_BYTES)
    )
    index = SeekIndex(frames, shown[is_key], np.minimum(shown, read)[is_key]) if is_plain else None
    return Packets(len(frames), time_base, index)
