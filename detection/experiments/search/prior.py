"""What to expect of each switch before any trial: what it did on other data sets.

A set's effects are a part that all sets share, a part that follows its traits, and its own.
"""

import json
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from detaug.augment.search_space import Point
from detaug.detection.experiments.search.design import MOST_FOLDS, SHARED, Array, Design
from detaug.detection.experiments.search.effects import Effects
from detaug.detection.experiments.search.traits import Traits

TABLE = files("detaug.configs") / "search_table.json"

# Means and deviations before the table. A plug-in has the usual.
_USUAL = (0.2, 1.2)
_JUDGED = {
    "paste": (2.0, 2.0),
    "copy_paste": (0.5, 1.5),
    **dict.fromkeys(("paste_many", "paste_varied", "rare", "quality", "in_boxes"), (0.0, 0.8)),
    **dict.fromkeys(("colour", "cutout"), (0.0, 0.8)),
    "fill": (0.8, 1.2),
    "vertical_flip": (0.0, 1.2),
    "quarter_turn": (0.0, 1.2),
    "no_jitter": (-0.5, 1.0),
    "no_flip": (-0.8, 1.5),
    "ellipse_boxes": (0.2, 0.4),
    "off_late": (0.1, 0.1),  # times the load
    "turns": (-1.0, 1.5),  # where "up" means nothing, both help
    "load": (0.0, 0.3),
    "load squared": (-0.04, 0.04),  # there is such a thing as too much
}
# No set in the table has a fixed camera. There, an object's place and size say what it is.
_MOVING = ("fill", "mosaic", "crop", "rotate", "shift", "scale", "turns")
_FIXED_CAMERA = (-1.5, 1.5)
_LOAD_FOR_LENGTH = 0.2  # four times the epochs leave time to learn harder images
_FEWEST_RUNS = 6  # that a set's unit is estimated from
# The shares of a coefficient's variance.
_COMMON, _BY_TRAIT, _OWN = 0.5, 0.05, 0.35
_TRIAL_ERROR = 0.6  # of a deviation: short trials mistake an effect by about this much
_ALL_TOGETHER = 0.4  # the deviation of a factor on all of a set's effects
_LEVEL = 100.0


class Series(NamedTuple):
    """Runs of one length, or trials from one start. Each is a point with its mAP."""

    runs: list[tuple[Point, float]]
    epochs: float = Traits().epochs
    trials: bool = False


class KnownSet(NamedTuple):
    """A data set of the table."""

    classes: list[str]
    traits: Traits
    series: list[Series]

    @classmethod
    def read(cls, entry: dict[str, Any], points: dict[str, Point]) -> Self:
        series = [
            Series(
                [(points[name], score) for name, score in own["runs"]], own["epochs"], own["trials"]
            )
            for own in entry["series"]
        ]
        return cls(entry["classes"], Traits(**entry["traits"]), series)


def known_sets(classes: Sequence[str] = ()) -> list[KnownSet]:
    """The table, less a set with these `classes`: that would flatter a search on the same data."""
    table = json.loads(TABLE.read_bytes())
    sets = (KnownSet.read(entry, table["points"]) for entry in table["sets"].values())
    return [known for known in sets if set(known.classes) != set(classes)]


def prior(switches: Sequence[str], traits: Traits, sets: Sequence[KnownSet]) -> Effects:
    """The coefficients of `Design`'s rows for a new data set."""
    names = [*switches, *SHARED]
    means, deviations = np.array([_JUDGED.get(name, _USUAL) for name in names]).T
    mean = np.concatenate([means, np.zeros_like(means)])
    variance = np.concatenate([deviations, _TRIAL_ERROR * deviations]) ** 2
    covariance = np.diag(variance)
    longer = np.pad(np.equal(names, "load") * _LOAD_FOR_LENGTH, (0, len(names)))
    seen = [part for known in sets for part in _observed(known, switches, mean, variance)]
    seen = [s._replace(scores=s.scores - s.x @ longer * s.traits.measures()[-1]) for s in seen]
    if seen:
        mean, covariance = _learned(seen, traits, mean, variance)
    mean = mean + longer * traits.measures()[-1]
    covariance = covariance + _ALL_TOGETHER**2 * np.outer(mean, mean)
    if traits.fixed_camera:
        moving = np.pad(np.isin(names, _MOVING), (0, len(names)))
        mean = np.where(moving, mean.clip(max=0) + _FIXED_CAMERA[0], mean)
        covariance = covariance + np.diag(moving * _FIXED_CAMERA[1] ** 2)
    return _with_levels(mean, covariance)


class _Observed(NamedTuple):
    """One series, as differences from its mean, in units."""

    owner: int
    traits: Traits
    x: Array
    scores: Array
    noise: float


def _observed(
    known: KnownSet, switches: Sequence[str], mean: Array, variance: Array
) -> Iterator[_Observed]:
    """A set's full runs share the unit of their largest series, and so do its trials."""
    fits: dict[bool, Effects] = {}
    for runs, epochs, trials in sorted(known.series, key=lambda series: -len(series.runs)):
        points, maps = zip(*runs, strict=True)
        design, scores = Design.of(switches, points), np.array(maps) - np.median(maps)
        x = design.rewards(0) if trials else design.gains()
        x[:, -MOST_FOLDS] = 1
        if trials not in fits and len(runs) >= _FEWEST_RUNS:
            fits[trials] = _with_levels(mean, np.diag(variance)).given(x, scores)
        if fit := fits.get(trials):
            x, scores = (own - own.mean(0) for own in (x[:, :-MOST_FOLDS], scores / fit.unit))
            yield _Observed(id(known), known.traits._replace(epochs=epochs), x, scores, fit.noise)


def _learned(
    seen: Sequence[_Observed], traits: Traits, mean: Array, variance: Array
) -> tuple[Array, Array]:
    """A Gaussian process over sets and points, conditioned on the table."""
    x, counts = np.vstack([part.x for part in seen]), [len(part.x) for part in seen]
    measures = np.repeat([part.traits.measures() for part in seen], counts, axis=0)
    owners, ours = np.repeat([part.owner for part in seen], counts), np.array(traits.measures())
    alike = _COMMON + _BY_TRAIT * measures @ measures.T + _OWN * (owners == owners[:, None])
    noises = np.repeat([part.noise for part in seen], counts)
    among = alike * (x * variance @ x.T) + np.diag(noises**2)
    across = (x * variance).T * (_COMMON + _BY_TRAIT * measures @ ours)
    lever = np.linalg.solve(among, across.T).T
    misses = np.concatenate([part.scores for part in seen]) - x @ mean
    before = (_COMMON + _BY_TRAIT * ours @ ours + _OWN) * variance
    return mean + lever @ misses, np.diag(before) - lever @ across.T


def _with_levels(mean: Array, covariance: Array) -> Effects:
    levels = _LEVEL**2 * np.eye(MOST_FOLDS)
    return Effects(np.pad(mean, (0, MOST_FOLDS)), block_diag(covariance, levels))
