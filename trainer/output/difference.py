"""By how much one method leads another on the same splits."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Difference:
    mean: float
    margin: float | None  # half the 95% interval; None where it cannot be told, as from a single split

    @classmethod
    def between(cls, ours: Sequence[float], theirs: Sequence[float], overlap: float = 1.0) -> "Difference":
        """Nadeau and Bengio's corrected resampled t-test. `overlap` is the size of a test side over a training side.

        Halves of one set of classes are not independent, so more splits cannot shrink the interval to nothing.
        """
        gaps = [first - second for first, second in zip(ours, theirs, strict=True)]
        if len(gaps) < 2:
            return cls(gaps[0], None)
        error = statistics.stdev(gaps) * math.sqrt(1 / len(gaps) + overlap)
        return cls(statistics.fmean(gaps), _find_margin(error, len(gaps) - 1))

    @classmethod
    def on_same_clips(cls, ours: Sequence[float], theirs: Sequence[float], replicates: Sequence[float]) -> "Difference":
        """For splits that all test the same clips, and differ at most in their shots: both are sources of chance.

        The `replicates` are a jackknife's: the mean difference without each block of the clips in turn.
        """
        gaps = [first - second for first, second in zip(ours, theirs, strict=True)]
        if not replicates:
            return cls(statistics.fmean(gaps), None)
        parts = [((len(replicates) - 1) * statistics.pvariance(replicates), len(replicates) - 1)]
        if len(gaps) > 1:
            parts.append((statistics.variance(gaps) / len(gaps), len(gaps) - 1))
        if not (variance := sum(part for part, _ in parts)):
            return cls(statistics.fmean(gaps), 0.0)
        freedom = 1 / sum((part / variance) ** 2 / of_part for part, of_part in parts)  # Welch and Satterthwaite's
        return cls(statistics.fmean(gaps), _find_margin(math.sqrt(variance), freedom))

    def __str__(self) -> str:
        interval = "" if self.margin is None else f" [{self.mean - self.margin:+.1f}, {self.mean + self.margin:+.1f}]"
        return f"{self.mean:+.1f}{interval}"


def _find_margin(error: float, freedom: float) -> float:
    from scipy.special import stdtrit  # Student's quantile. scipy.stats takes far longer to import.

    return float(stdtrit(freedom, 0.975)) * error
