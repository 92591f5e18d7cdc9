"""Tell a real difference between two ways of training from the luck of seeds and of images."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

FALSE_VERDICT_RATE = 0.05
BETTER, WORSE, UNCLEAR = "better", "worse", "no clear difference"
# Where seeds are added until there is a verdict: each look's seeds, and its share of that rate.
LOOKS = {3: 0.2, 6: 0.3, 10: 0.5}
MOST_SEEDS_ADVISED, IMAGE_FACTORS = 30, (1, 2, 4, 10)
_POWER = 0.8


@dataclass(frozen=True, slots=True)
class Noise:
    """What makes a mean gain uncertain, as variances."""

    seed: float  # of one seed's gain
    images: float = 0.0  # common to all seeds, so more of them do not remove it
    groups: int = 2  # the independent sets of images that this was estimated from

    def margin(self, seeds: int, rate: float, power: float = 0.5, more_images: int = 1) -> float:
        """The gain told from zero with this `power`. At a half, an interval's half-width."""
        own, common = self.seed / seeds, self.images / more_images
        if not (total := own + common):
            return 0.0
        # Satterthwaite's degrees of freedom.
        freedom = total**2 / (own**2 / (seeds - 1) + common**2 / (more_images * self.groups - 1))
        return float((stdtrit(freedom, 1 - rate / 2) + ndtri(power)) * np.sqrt(total))


@dataclass(frozen=True, slots=True)
class Gain:
    mean: float
    interval: tuple[float, float] | None  # None from one seed
    noise: Noise | None = None

    @property
    def verdict(self) -> str | None:
        if self.interval is None:
            return None
        return BETTER if self.interval[0] > 0 else WORSE if self.interval[1] < 0 else UNCLEAR

    def settled_by(self, seeds: int, comparisons: int) -> tuple[int, int] | None:
        """The seeds, and the factor on the images, that would likely decide a gain of this size."""
        rate = FALSE_VERDICT_RATE / comparisons
        for factor, count in product(IMAGE_FACTORS, range(seeds, MOST_SEEDS_ADVISED + 1)):
            if self.noise and self.noise.margin(count, rate, _POWER, factor) < abs(self.mean):
                return count, factor
        return None


def paired_gain(
    scores: Sequence[float],
    reference: Sequence[float],
    comparisons: int = 1,
    left_out: NDArray[np.float64] | None = None,
    share: float = 1.0,
) -> Gain:
    """Return the mean of the seed-by-seed differences, with its 95% interval.

    `left_out` has the (seeds, groups) differences with each group of images left out in turn;
    without it the interval is Student's, for these images. It is widened (Bonferroni) so that
    `comparisons` of them hold together, and spends only its `share` of the false verdicts.
    """
    gains = np.array([ours - theirs for ours, theirs in zip(scores, reference, strict=True)])
    mean = float(gains.mean())
    if len(gains) < 2 or (left_out is not None and np.isnan(left_out).any()):
        return Gain(mean, None)
    noise = _noise(gains, left_out)
    margin = noise.margin(len(gains), FALSE_VERDICT_RATE * share / comparisons)
    return Gain(mean, (mean - margin, mean + margin), noise)


def _noise(gains: NDArray[np.float64], left_out: NDArray[np.float64] | None) -> Noise:
    """Obuchowski and Rockette's model of readers and cases, with the jackknife's covariances."""
    between = float(gains.var(ddof=1))
    if left_out is None:
        return Noise(between)
    seeds, groups = left_out.shape
    covariances = (groups - 1) * np.cov(left_out, ddof=0)
    alone = float(np.trace(covariances)) / seeds
    common = (float(covariances.sum()) - seeds * alone) / (seeds * (seeds - 1))
    # A few seeds may agree by chance, but not more closely than they do image by image.
    return Noise(max(between, alone - common), max(common, 0.0), groups)


def spread(scores: Sequence[float]) -> float | None:
    """The standard deviation between seeds."""
    return float(np.std(scores, ddof=1)) if len(scores) > 1 else None
