"""A Bayesian regression of rewards on switches, so that every trial informs about every switch.

The unit is the typical size of one switch's effect. Its size in rewards, and the noise, are
estimated from the trials.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from detaug.augment.search_space import SYMMETRIES, Point

Array = NDArray[np.float64]


class Prior(NamedTuple):
    mean: float
    deviation: float
    load: float = 0.0  # how much harder it makes the training images


# These are judgements, weak enough that a few trials overrule them. Flips and turns can change
# what a label means, so they vary most between data sets.
_SWITCHES = {
    "paste": Prior(2.0, 2.0, 0.5),
    "copy_paste": Prior(1.0, 2.0, 0.5),
    "fill": Prior(1.0, 1.0, 0.5),
    "rare": Prior(0.0, 0.6),
    "quality": Prior(0.0, 0.6, 0.4),
    "no_jitter": Prior(-0.5, 1.0, -0.5),
    "colour": Prior(0.3, 1.0, 0.7),
    "in_boxes": Prior(0.0, 0.6, 0.4),
    "cutout": Prior(0.1, 0.6, 0.5),
    "mosaic": Prior(0.3, 1.0, 1.0),
    "crop": Prior(0.3, 1.0, 1.0),
    "rotate": Prior(0.1, 1.0, 1.0),
    "shift": Prior(0.5, 0.8, 0.7),
    "vertical_flip": Prior(0.0, 1.0, 0.7),
    "quarter_turn": Prior(-0.2, 1.0, 1.0),
    "scale": Prior(0.1, 1.0, 1.0),
    "no_flip": Prior(-0.8, 1.2, -0.7),
    "ellipse_boxes": Prior(0.2, 0.4),  # times `rotate`
    "off_late": Prior(0.04, 0.08),  # times the load
}
_PLUGIN = Prior(0.2, 1.2, 1.0)
_SHARED = {
    # Where "up" means nothing, both help. Most photos have one, and trials overlook the harm.
    "turns": Prior(-1.5, 1.0),
    "load": Prior(0.0, 0.3),  # little data and long training favour all of them
    "load squared": Prior(-0.04, 0.03),  # there is such a thing as too much
}
# A short trial has less time to learn harder images. This is in its reward but not in the gain.
_SHORTNESS = Prior(-0.1, 0.1)  # times the load
_LEVEL = Prior(0.0, 100.0)
_NOISES = np.geomspace(0.25, 8, 11)
_TYPICAL_NOISE, _NOISE_LOG_SPREAD = 1.5, 0.7
_TYPICAL_UNIT = 0.01  # one point of mAP
_OUTLIER_DEVIATIONS = 4


@dataclass(frozen=True, slots=True)
class Design:
    """Many points at once."""

    switches: Sequence[str]
    on: NDArray[np.bool_]  # (n, switches)
    strength: Array  # (n,)

    @classmethod
    def of(cls, switches: Sequence[str], points: Sequence[Point]) -> Self:
        on = np.array([[bool(point.get(name)) for name in switches] for point in points], bool)
        strength = np.array([point.get("strength", 1.0) for point in points])
        return cls(switches, on.reshape(len(points), len(switches)), strength)

    def point(self, row: int) -> Point:
        """Leave out what changes nothing, so that one policy has one point."""
        names = [name for name, on in zip(self.switches, self.on[row], strict=True) if on]
        if "fill" in names:
            names = [name for name in names if name != "no_jitter"]
        if "rotate" not in names:
            names = [name for name in names if name != "ellipse_boxes"]
        if set(names) <= {"off_late", "no_flip", "no_jitter"}:
            names = [name for name in names if name != "off_late"]
        point: dict[str, bool | float] = dict.fromkeys(names, True)
        scaled = set(names) - {*SYMMETRIES, "off_late"}
        return point | ({"strength": float(self.strength[row])} if scaled else {})

    def features(self, *, trial: bool) -> Array:
        """Columns in the order of `priors`, for a short trial's reward or for the true gain."""
        amounts = {
            name: on * (1.0 if name in SYMMETRIES else self.strength)
            for name, on in zip(self.switches, self.on.T, strict=True)
        }
        load = np.sum([x * _SWITCHES.get(name, _PLUGIN).load for name, x in amounts.items()], 0)
        # Using a family twice as often is twice the load, but less than twice the benefit.
        amounts = {name: np.sqrt(x) for name, x in amounts.items()}
        amounts["ellipse_boxes"] = (amounts["ellipse_boxes"] > 0) * amounts["rotate"]
        amounts["off_late"] = (amounts["off_late"] > 0) * load.clip(0)
        shared = [amounts["vertical_flip"] + amounts["quarter_turn"], load, load.clip(0) ** 2]
        return np.column_stack(
            [*amounts.values(), *shared, load * trial, np.full(len(load), trial)]
        )


def priors(switches: Sequence[str]) -> tuple[Array, Array]:
    """The coefficients' means and covariance before any trial."""
    own = [_SWITCHES.get(name, _PLUGIN) for name in switches]
    means, deviations, _ = np.array([*own, *_SHARED.values(), _SHORTNESS, _LEVEL]).T
    return means, np.diag(deviations**2)


@dataclass(frozen=True, slots=True)
class Effects:
    mean: Array
    covariance: Array
    noise: float = _TYPICAL_NOISE
    unit: float = _TYPICAL_UNIT  # in rewards

    @classmethod
    def fit(cls, tried: Design, rewards: Sequence[float]) -> Self:
        mean, covariance = priors(tried.switches)
        scores = _tamed(np.array(rewards))
        if len(scores) < 3 or not scores.any():
            return cls(mean, covariance)
        x = tried.features(trial=True)
        # In this basis the trials are independent, whatever the noise and the unit.
        basis, singular, _ = np.linalg.svd(x @ np.sqrt(covariance), full_matrices=False)
        units = scores.std() * np.geomspace(0.03, 3, 31)
        misses = scores / units[:, None] - x @ mean  # (units, n)
        surprise = misses @ basis
        noises = _NOISES[:, None]
        total = singular**2 + noises[..., None] ** 2  # (noises, 1, basis)
        evidence = -0.5 * (surprise**2 / total + np.log(total)).sum(2) - len(x) * np.log(units)
        # What lies outside the basis is noise alone.
        evidence -= 0.5 * ((misses**2).sum(1) - (surprise**2).sum(1)) / noises**2
        evidence -= (len(x) - len(singular)) * np.log(noises)
        evidence -= 0.5 * (np.log(noises / _TYPICAL_NOISE) / _NOISE_LOG_SPREAD) ** 2
        noise, unit = np.unravel_index(evidence.argmax(), evidence.shape)
        lever = covariance @ x.T @ basis
        return cls(
            mean + lever @ (surprise[unit] / total[noise, 0]),
            covariance - lever / total[noise, 0] @ lever.T,
            float(_NOISES[noise]),
            float(units[unit]),
        )

    def expecting(self, features: Array) -> Self:
        """The doubt that will be left after one more trial, whatever it scores."""
        lever = self.covariance @ features
        learned = np.outer(lever, lever) / (features @ lever + self.noise**2)
        return replace(self, covariance=self.covariance - learned)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """(count, coefficients) worlds that agree with the trials."""
        root = np.linalg.cholesky(self.covariance + 1e-9 * np.eye(len(self.mean)))
        worlds: Array = self.mean + rng.standard_normal((count, len(root))) @ root.T
        return worlds


def _tamed(rewards: Array) -> Array:
    """Centre the rewards, and keep one wrecked trial from deciding everything."""
    if not len(rewards):
        return rewards
    centred: Array = rewards - np.median(rewards)
    deviation = 1.48 * np.median(np.abs(centred))
    return centred.clip(-_OUTLIER_DEVIATIONS * deviation) if deviation else centred
