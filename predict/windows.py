"""A long video as overlapping windows, decoded in one pass, and their labels as segments."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from statistics import fmean

from gil.cache_format.errors import InputError
from gil.extract.backbones import Preprocessing
from gil.extract.decode import Decoded, read_times
from gil.extract.frames import ClipError
from gil.extract.sampling import Sample, frames_between, measure_duration
from gil.extract.video_frames import play

_SHORTEST_SECONDS = 0.04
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
            raise InputError(
                f"--stride must be from 1/{_MOST_OVERLAPPING} of --window to all of it, and {_SHORTEST_SECONDS} s or"
                " more."
            )
        if not path.is_file():
            raise ClipError("not a video file, which windows need")
        self._path, self._times = path, read_times(path)
        self.duration = measure_duration(self._times)
        self.length = min(length, self.duration)
        last = self.duration - self.length  # the last window ends with the video
        self.starts = [min(number * stride, last) for number in range(math.ceil(last / stride - 1e-6) + 1)]

    def decode(self, preprocessings: tuple[Preprocessing, ...]) -> Iterator[Decoded]:
        spans = (frames_between(self._times, start, start + self.length) for start in self.starts)
        span, open_samples = next(spans, None), deque[Sample]()
        with closing(play(self._path)) as frames:
            for number, (_, show) in enumerate(frames):
                while span is not None and span.start <= number:
                    open_samples.append(Sample(span, preprocessings))
                    span = next(spans, None)
                if wanting := [sample for sample in open_samples if number in sample.numbers]:
                    picture = show()
                    for sample in wanting:
                        sample.keep(number, picture)
                while open_samples and max(open_samples[0].numbers) <= number:
                    yield Decoded(open_samples.popleft().stack())
        if open_samples or span is not None:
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
