"""Tell a real difference between two ways of training from the noise of seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

FALSE_VERDICT_RATE = 0.05
BETTER, WORSE, UNCLEAR = "better", "worse", "no clear difference"


@dataclass(frozen=True, slots=True)
class Gain:
    mean: float
    interval: tuple[float, float] | None  # None from one seed

    @property
    def verdict(self) -> str | None:
        if self.interval is None:
            return None
        return BETTER if self.interval[0] > 0 else WORSE if self.interval[1] < 0 else UNCLEAR


def paired_gain(scores: Sequence[float], reference: Sequence[float], comparisons: int = 1) -> Gain:
    """Return the mean of the seed-by-seed differences, with Student's 95% interval.

    The interval is widened (Bonferroni) so that `comparisons` of them hold together.
    """
    gains = np.array([ours - theirs for ours, theirs in zip(scores, reference, strict=True)])
    mean = float(gains.mean())
    if len(gains) < 2:
        return Gain(mean, None)
    quantile = stdtrit(len(gains) - 1, 1 - FALSE_VERDICT_RATE / (2 * comparisons))
    margin = float(quantile * gains.std(ddof=1) / np.sqrt(len(gains)))
    return Gain(mean, (mean - margin, mean + margin))


def spread(scores: Sequence[float]) -> float | None:
    """The standard deviation between seeds."""
    return float(np.std(scores, ddof=1)) if len(scores) > 1 else None
