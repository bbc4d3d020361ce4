"""Getting numbered frames out of a video file: by seeking, by decoding everything, or through decord."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import groupby, islice
from pathlib import Path

import av
import numpy as np
from PIL import Image

from gil.extract.frames import ClipError, Picture, Viewer
from gil.extract.packets import SeekIndex, open_video
from gil.extract.sampling import Times

_EXACT_CODECS = ("h264", "hevc", "vp9")  # older standards leave rounding to the decoder, and the two differ in it
Keep = Callable[[int, Picture], None]  # takes a frame's number and the frame


class NotThisWay(Exception):
    """A quick way to the frames did not hold for this file. Decoding everything still may."""


def play(path: Path) -> Generator[tuple[float, Callable[[], Picture]], None, None]:
    """Each frame's time in seconds, and a way to convert it, which costs more than decoding it did."""
    with open_video(path) as (container, stream):
        viewer, step = Viewer(stream), 1 / float(stream.guessed_rate or 25)
        time = -step
        for frame in _decode(container.demux(stream)):
            # AVI and raw streams have no times of showing, and a decoder can hand those of packets back in disorder.
            stated = None if container.format.name == "avi" else frame.time
            time = stated if stated is not None and stated > time else time + step
            yield time, partial(viewer.show, frame)


def decode_everything(path: Path, wanted: Collection[int], keep: Keep, most: int | None = None) -> Times:
    """Convert only the wanted frames, and return the times of all, or of the first `most`."""
    times = array("d")
    with closing(play(path)) as frames:
        for time, show in islice(frames, most):
            if len(times) in wanted:
                keep(len(times), show())
            times.append(time)
    if not times:
        raise ClipError("no frame decodes")
    return np.asarray(times) - times[0]


def _decode(packets: Iterator[av.Packet[av.VideoStream]]) -> Iterator[av.VideoFrame]:
    """A recording may begin between keyframes, and players skip that part. Later faults are damage."""
    count = 0
    for packet in packets:
        try:
            for frame in packet.decode():
                if frame.is_corrupt:
                    raise ClipError(f"damaged: frame {count} has errors")
                yield frame
                count += 1
        except av.InvalidDataError:
            if count:
                raise ClipError(f"damaged: frame {count} does not decode") from None


def seek_frames(path: Path, index: SeekIndex, wanted: Collection[int], keep: Keep) -> None:
    """Decode only what the wanted frames are built from."""
    numbers = {int(index.frames[number]): number for number in sorted(wanted)}
    try:
        with open_video(path) as (container, stream):
            viewer, decoder = Viewer(stream), stream.cctx
            for key, times in groupby(numbers, lambda time: np.searchsorted(index.keyframes, time, "right") - 1):
                if key:
                    container.seek(int(index.keyframe_reads[key]), stream=stream)
                missing, keyframe = set(times), int(index.keyframes[key])
                packets, latest = _from_keyframe(container.demux(stream), decoder, keyframe, set(missing)), keyframe - 1
                for frame in (each for packet in packets for each in decoder.decode(packet)):
                    if frame.is_corrupt or frame.pts is None or frame.pts <= latest:
                        raise NotThisWay
                    if latest < keyframe and not frame.key_frame:  # the container only called it one
                        raise NotThisWay
                    latest = frame.pts
                    if frame.pts in missing:
                        missing.remove(frame.pts)
                        keep(numbers[frame.pts], viewer.show(frame))
                if missing:
                    raise NotThisWay
    except av.FFmpegError as error:
        raise NotThisWay from error


def _from_keyframe(
    packets: Iterator[av.Packet[av.VideoStream]], decoder: av.VideoCodecContext, keyframe: int, wanted: set[int]
) -> Iterator[av.Packet[av.VideoStream] | None]:
    """The packets up to the last wanted one, then None, which drains the decoder."""
    started = False
    for packet in packets:
        started = started or packet.pts == keyframe
        if packet.pts is None or not wanted or (not started and packet.pts > keyframe and packet.is_keyframe):
            break
        # Frames that are shown before the keyframe lean on the one before it.
        if started and packet.pts >= keyframe:
            if decoder.name == "h264":  # it can pass over the frames that no other is built from
                decoder.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            wanted.discard(packet.pts)
            yield packet
    yield None


def read_with_decord(path: Path, count: int, wanted: Collection[int], keep: Keep) -> None:
    """decord's older FFmpeg ignores colour tags and lacks some codecs, so it must first agree with PyAV."""
    import decord

    with open_video(path) as (container, stream):
        if stream.cctx.name not in _EXACT_CODECS:
            raise NotThisWay
        frame = next(_decode(container.demux(stream)), None)
        first = Viewer(stream).show(frame) if frame else None
    try:
        reader = decord.VideoReader(str(path.absolute()), num_threads=1)
        if not first or len(reader) != count:
            raise NotThisWay
        # One after another: its seeking gives wrong frames where timestamps are irregular.
        for number in range(count):
            pixels = reader.next().asnumpy()
            if not number and not np.array_equal(pixels, np.asarray(first.image)):
                raise NotThisWay
            if number in wanted:
                keep(number, Picture(Image.fromarray(pixels), first.shown))
    except (decord.DECORDError, RuntimeError, StopIteration) as error:
        raise NotThisWay from error
