"""Points of the search space as the rows of a regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from detaug.augment.search_space import SYMMETRIES, VARIANTS, Point

Array = NDArray[np.float64]

SHARED = ("turns", "load", "load squared")  # the columns after the switches' own
MOST_FOLDS = 2
# How much harder a switch makes the training images. Any other counts 1.
_LOADS = {
    **dict.fromkeys(("rare", "ellipse_boxes", "off_late"), 0.0),
    **dict.fromkeys(VARIANTS, 0.25),
    **dict.fromkeys(("paste", "copy_paste", "fill", "cutout", "quality", "in_boxes"), 0.5),
    **dict.fromkeys(("colour", "hsv", "shift", "vertical_flip"), 0.7),
    "no_jitter": -0.5,
    "no_flip": -0.7,
}
_NEEDS = {"ellipse_boxes": "rotate"} | {name: family for name, (family, _) in VARIANTS.items()}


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
        given = [name for name, on in zip(self.switches, self.on[row], strict=True) if on]
        names = [name for name in given if _NEEDS.get(name, name) in given]
        if "fill" in names:
            names = [name for name in names if name != "no_jitter"]
        if set(names) <= {"off_late", "no_flip", "no_jitter"}:
            names = [name for name in names if name != "off_late"]
        point: dict[str, bool | float] = dict.fromkeys(names, True)
        scaled = set(names) - {*SYMMETRIES, "off_late"}
        return point | ({"strength": float(self.strength[row])} if scaled else {})

    def amounts(self) -> Array:
        """A column for each switch, and then the `SHARED` ones. `baseline` is all zeros."""
        on = dict(zip(self.switches, self.on.T, strict=True))
        on |= {name: on[name] & on[family] for name, family in _NEEDS.items()}
        on["no_jitter"] = on["no_jitter"] & ~on["fill"]
        often = {name: x * (1.0 if name in SYMMETRIES else self.strength) for name, x in on.items()}
        load = np.sum([x * _LOADS.get(name, 1.0) for name, x in often.items()], 0)
        # Using a family twice as often is twice the load, but less than twice the benefit.
        amounts = {name: np.sqrt(x) for name, x in often.items()}
        amounts["off_late"] = on["off_late"] * load.clip(0)
        turns = amounts["vertical_flip"] + amounts["quarter_turn"]
        return np.column_stack([*amounts.values(), turns, load, load.clip(0) ** 2])

    def gains(self) -> Array:
        """The rows for a full training's gain.

        The coefficients are the effects, then how far short trials mistake them, then each fold's
        level.
        """
        amounts = self.amounts()
        return np.pad(amounts, ((0, 0), (0, amounts.shape[1] + MOST_FOLDS)))

    def rewards(self, folds: Sequence[int] | int) -> Array:
        """The rows for trials' rewards."""
        amounts = self.amounts()
        levels = np.eye(MOST_FOLDS)[np.full(len(amounts), folds, int)]
        return np.hstack([amounts, amounts, levels])
