"""Find a small affine change that makes the detector lose an object."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from detaug.detection.experiments.robustness.manifold import Manifold
from detaug.detection.experiments.robustness.probe import Probe, Sighting

_STEP_LENGTHS = (0.25, 0.5, 1.0)  # shares of the radius being searched
_HALVINGS = 3
_TIGHTEN = 0.75  # the next search stays within this share of the best distance so far


@dataclass(frozen=True, slots=True)
class Fooling:
    sighting: Sighting
    distance: float


def smallest_fooling(
    probe: Probe, manifold: Manifold, rng: Generator, max_distance: float, iterations: int
) -> Fooling | None:
    """Descend the weakest object's score along the manifold, with a line search at each step.

    Each success is shortened, and the descent goes on within a smaller radius.
    """
    best, radius, here = None, max_distance, probe.unchanged
    for _ in range(iterations):
        axes = manifold.axes(here.change)
        slope = axes.T @ probe.gradient(here.change)
        if not 0 < np.linalg.norm(slope) < np.inf:
            slope = rng.standard_normal(6)
        downhill = -axes @ slope / np.linalg.norm(slope)
        steps = [here.change + length * radius * downhill for length in _STEP_LENGTHS]
        seen = probe.look([manifold.within(step, radius)[0] for step in steps])
        here = min(seen, key=lambda sighting: sighting.weakest)
        if here.lost.any():
            best = _shortened(probe, manifold, here)
            radius = _TIGHTEN * best.distance
            (here,) = probe.look([manifold.within(best.sighting.change, radius)[0]])
    return best


def _shortened(probe: Probe, manifold: Manifold, fooled: Sighting) -> Fooling:
    """Bisect the path from the unchanged image."""
    whole, safe, unsafe = fooled.change, 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (safe + unsafe) / 2
        (seen,) = probe.look([whole * middle])
        if seen.lost.any():
            fooled, unsafe = seen, middle
        else:
            safe = middle
    return Fooling(fooled, manifold.distance(fooled.change))
