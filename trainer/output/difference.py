"""By how much one method leads another on the same splits."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import t as student


@dataclass(frozen=True)
class Difference:
    mean: float
    margin: float | None  # half the 95% interval; None from a single split

    @classmethod
    def between(cls, ours: Sequence[float], theirs: Sequence[float], overlap: float = 1.0) -> "Difference":
        """Nadeau and Bengio's corrected resampled t-test. `overlap` is the size of a test side over a training side.

        Halves of one set of classes are not independent, so more splits cannot shrink the interval to nothing.
        """
        gaps = [first - second for first, second in zip(ours, theirs, strict=True)]
        if len(gaps) < 2:
            return cls(gaps[0], None)
        error = statistics.stdev(gaps) * math.sqrt(1 / len(gaps) + overlap)
        return cls(statistics.fmean(gaps), float(student.ppf(0.975, len(gaps) - 1)) * error)

    def __str__(self) -> str:
        interval = "" if self.margin is None else f" [{self.mean - self.margin:+.1f}, {self.mean + self.margin:+.1f}]"
        return f"{self.mean:+.1f}{interval}"
