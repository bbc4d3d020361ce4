"""A long video as overlapping windows, decoded in one pass, and their labels as segments."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import groupby, pairwise
from pathlib import Path
from statistics import fmean

from gil.cache_format.errors import InputError
from gil.extract.preprocessing import Preprocessing
from gil.extract.video.decode import Decoded, read_timeline
from gil.extract.video.frames import ClipError
from gil.extract.video.packets import read_packets
from gil.extract.video.sampling import Sample
from gil.extract.video.video_frames import play

_SHORTEST_SECONDS = 0.04
_EARLY_SECONDS = 0.01  # a window opens this long before its start, since times are rounded
_MOST_OVERLAPPING = 64  # windows, whose frames are held at once


@dataclass(frozen=True)
class Segment:
    start: float  # seconds
    end: float
    label: str
    probability: float  # the mean over its windows


class Windows:
    def __init__(self, path: Path, length: float, stride: float) -> None:
        if not max(_SHORTEST_SECONDS, length / _MOST_OVERLAPPING) <= stride <= length < math.inf:
            bounds = f"from 1/{_MOST_OVERLAPPING} of --window to all of it, and {_SHORTEST_SECONDS} s or more"
            raise InputError(f"--stride must be {bounds}.")
        if not path.is_file():
            raise ClipError("not a video file, which windows need")
        self._path, self._timeline = path, read_timeline(path)
        self.duration, self.note = self._timeline.duration, read_packets(path).note
        self.length = min(length, self.duration)
        last = self.duration - self.length  # the last window ends with the video
        self.starts = [min(number * stride, last) for number in range(math.ceil(last / stride - 1e-6) + 1)]

    def decode(self, preprocessings: tuple[Preprocessing, ...]) -> Iterator[Decoded]:
        waiting, open_samples = deque(self.starts), deque[Sample]()
        with closing(play(self._path)) as frames:
            for number, (_, convert) in enumerate(frames):
                show = cache(convert)
                for sample in open_samples:
                    if number in sample.numbers:
                        sample.keep(number, show())
                # One at a time, since a held frame may fill thousands of windows.
                while True:
                    while open_samples and max(open_samples[0].numbers, default=0) <= number:
                        yield Decoded(open_samples.popleft().stack())
                    if not waiting or self._timeline.find_frame(waiting[0] - _EARLY_SECONDS) > number:
                        break
                    start = waiting.popleft()
                    sample = Sample(self._timeline.frames_between(start, start + self.length), preprocessings)
                    if number in sample.numbers:
                        sample.keep(number, show())
                    open_samples.append(sample)
        if open_samples or waiting:
            raise ClipError("damaged: fewer frames decode than it lists")


def join_windows(windows: Windows, labels: Iterable[tuple[str, float]]) -> list[Segment]:
    """Each moment takes the label of the window whose middle is nearest."""
    middles = [start + windows.length / 2 for start in windows.starts]
    borders = [0.0, *(fmean(pair) for pair in pairwise(middles)), windows.duration]
    segments, first = [], 0
    for label, run in groupby(labels, lambda best: best[0]):
        probabilities = [probability for _, probability in run]
        last = first + len(probabilities)
        segments.append(Segment(round(borders[first], 3), round(borders[last], 3), label, fmean(probabilities)))
        first = last
    return segments
