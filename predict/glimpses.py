"""A few whole frames of a clip, for a person to look at. Unlike an encoder's, they may be a little off in time."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np

from gil.extract.video.clock import Timeline
from gil.extract.video.decode import open_image, show_image
from gil.extract.video.frames import ClipError, Picture
from gil.extract.video.packets import Packets, read_packets
from gil.extract.video.sampling import sample_frames
from gil.extract.video.sources import Source
from gil.extract.video.tracks import DECODING_ERRORS, Track, open_track
from gil.extract.video.video_frames import NotThisWay, decode_everything, seek_frames

_MOST_DECODED = 600  # frames, to reach one in a file whose packets are no index
_MOST_SECONDS_OFF = 0.2


def read_glimpses(source: Source, count: int) -> list[Picture]:
    """The middles of `count` equal parts. Raises one of `CLIP_FAULTS`, also if they lie too deep in the file."""
    if source.path.is_dir():
        return _read_images(source, count)
    packets = read_packets(source.path)
    if not packets.count:
        raise ClipError("no frame decodes")
    frames = Timeline(packets.stamps, packets.clock).frames_between(source.start, source.end)
    numbers = [max(number, 0) for number in sample_frames(frames, count)]
    pictures = _read_frames(source.path, packets, numbers)
    # The packets may promise a few more frames than there are.
    if not (shown := [pictures[number] for number in numbers if number in pictures]):
        raise ClipError("no frame decodes")
    return shown


def _read_images(source: Source, count: int) -> list[Picture]:
    if not (files := source.list_frames()):
        raise ClipError("no frames: the folder needs one series of numbered images")
    pictures = []
    for number in sample_frames(range(len(files)), count):
        with open_image(files[number]) as image:
            pictures.append(show_image(image))
    return pictures


def _read_frames(path: Path, packets: Packets, numbers: list[int]) -> dict[int, Picture]:
    pictures: dict[int, Picture] = {}
    if packets.index:
        with suppress(NotThisWay):
            seek_frames(path, packets.index, set(numbers), pictures.__setitem__)
            return pictures
    if max(numbers) < _MOST_DECODED:
        decode_everything(path, numbers, pictures.__setitem__, most=max(numbers) + 1)
        return pictures
    if not (np.diff(packets.stamps) >= 0).all():
        raise ClipError("unreadable: its clock does not tell where to seek")
    return {number: _seek_time(path, packets, float(packets.stamps[number])) for number in set(numbers)}


def _seek_time(path: Path, packets: Packets, stamp: float) -> Picture:
    # Some containers seek to the next keyframe, or to any packet, so earlier starts are tried too.
    for lead in (0, 1, 3, 10):  # seconds
        with open_track(path, packets.track) as track:
            start = max(stamp - lead, packets.stamps[0])
            track.container.seek(round(start / track.time_base), stream=track.stream)
            is_avi, has_begun = track.container.format.name == "avi", False
            for frame in _decode_past_errors(track):
                tick = frame.dts if is_avi else frame.pts
                has_begun = has_begun or frame.key_frame
                if has_begun and tick is not None and not frame.is_corrupt:
                    late = tick * track.time_base - stamp
                    if late > _MOST_SECONDS_OFF:
                        break
                    if late >= -track.step / 2:
                        return track.viewer.show(frame)
    raise ClipError("unreadable: seeking does not reach the frame")


def _decode_past_errors(track: Track) -> Iterator[av.VideoFrame]:
    """Packets before the first keyframe may not decode."""
    for packet in chain(islice(track.demux(), _MOST_DECODED), [None]):  # which drains the decoder
        with suppress(*DECODING_ERRORS):
            yield from track.decoder.decode(packet)
