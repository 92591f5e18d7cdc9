"""Find a small affine change that makes the detector lose an object."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from detaug.detection.experiments.robustness.manifold import NO_CHANGE, Manifold
from detaug.detection.experiments.robustness.probe import Probe, Sighting

_SLOPES = 3  # directions, of the six, in which an iteration measures the slope
# In units of the radius being searched. A score ripples with every pixel's move, so its gradient
# by back-propagation says little about where it falls: slopes are taken over long steps.
_SLOPE_STEP = 0.7
_LINE_STEPS = (0.5, 1.2)
_COARSE, _FINE = (0.5, 0.8), (0.9, 0.95)  # factors that shorten a success
_SMALLEST = 0.005


@dataclass(frozen=True, slots=True)
class Fooling:
    sighting: Sighting
    distance: float


def smallest_fooling(
    probe: Probe,
    manifold: Manifold,
    rng: Generator,
    max_distance: float,
    iterations: int,
    known: Sequence[Sighting] = (),
) -> Fooling | None:
    """Descend the weakest object's score among the changes of one size, with a line search.

    Each success is shortened for as long as it fools, and the descent goes on just inside it.
    The smallest success among the changes already `known` is where it starts.
    """
    best, radius, here = None, max_distance, probe.unchanged
    lucky = [Fooling(one, manifold.distance(one.change)) for one in known if one.lost.any()]
    if start := min(lucky, key=lambda fooling: fooling.distance, default=None):
        start, inside = _shortened(probe, manifold, start, _COARSE)
        if start.distance <= max_distance:
            best, radius, here = start, _COARSE[-1] * start.distance, inside

    def look(directions: NDArray[np.float64]) -> list[Sighting]:
        return probe.look([manifold.towards(direction, radius) for direction in directions])

    for _ in range(iterations):
        if radius <= _SMALLEST:
            break
        heading = _unit(np.linalg.solve(manifold.axes, here.change).astype(np.float64))
        across = np.linalg.qr(rng.standard_normal((len(NO_CHANGE), _SLOPES))).Q.T
        seen = look(heading + _SLOPE_STEP * np.vstack([across, -across]))
        if (uphill := _uphill(seen, across)).any():
            seen += look(heading - np.outer(_LINE_STEPS, uphill))
        here = min([*seen, here] if heading.any() else seen, key=lambda one: one.weakest)
        if here.lost.any():
            fooling = Fooling(here, manifold.distance(here.change))
            best, here = _shortened(probe, manifold, fooling, _COARSE)
            radius = _COARSE[-1] * best.distance
    return best and _shortened(probe, manifold, best, _FINE)[0]


def _uphill(seen: Sequence[Sighting], across: NDArray[np.float64]) -> NDArray[np.float64]:
    """Where the weakest score rises, from pairs of opposite steps; zero if one has succeeded."""
    scores = np.array([sighting.weakest for sighting in seen])
    if not scores.all():
        return np.zeros(across.shape[1])
    # Pushing every object out of the frame counts as the worst of the other outcomes.
    ahead, behind = scores.clip(max=scores[np.isfinite(scores)].max(initial=0)).reshape(2, -1)
    return _unit((ahead - behind) @ across)


def _shortened(
    probe: Probe, manifold: Manifold, best: Fooling, factors: Sequence[float]
) -> tuple[Fooling, Sighting]:
    """Shrink by each factor in turn while the change still fools; also return the last try."""
    tried = best.sighting
    for factor in factors:
        while best.distance > _SMALLEST:
            change, distance = manifold.within(best.sighting.change, factor * best.distance)
            (tried,) = probe.look([change])
            if not tried.lost.any():
                break
            best = Fooling(tried, distance)
    return best, tried


def _unit(vector: NDArray[np.float64]) -> NDArray[np.float64]:
    return vector / (float(np.linalg.norm(vector)) or 1)
