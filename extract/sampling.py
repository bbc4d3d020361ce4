"""Which frames of a clip the encoders get."""

import numpy as np
from numpy.typing import NDArray

from gil.extract.backbones import Preprocessing
from gil.extract.frames import ClipError, Picture, Pixels

Times = NDArray[np.float64]  # of each frame, in seconds from the first

_END_TOLERANCE_SECONDS = 0.5  # people round a clip's length up


def sample_indices(total: int, frames: int) -> list[int]:
    """The middle frame of each of `frames` equal parts. A shorter clip repeats frames."""
    return [(2 * part + 1) * total // (2 * frames) for part in range(frames)]


def measure_duration(times: Times) -> float:
    return float(times[-1] + times[-1] / max(len(times) - 1, 1))


def frames_between(times: Times, start: float, end: float | None) -> range:
    """If no frame begins between them, the one that is on the screen."""
    duration = measure_duration(times)
    if (start and start >= duration) or (end or 0) > duration + _END_TOLERANCE_SECONDS:
        raise ClipError(f"not in the video: it lasts {duration:.1f} s. Check the start and end times")
    # Containers round timestamps to as little as a millisecond.
    first, last = np.searchsorted(times, [start - 0.001, np.inf if end is None else end - 0.001]).tolist()
    return range(first, last) or range(max(first - 1, 0), max(first, 1))


class Sample:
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
