"""Objects as columns of equal length. Filtering, joining and warping are written here alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from detaug.augment.geometry import Affine, BoxRule, Size, clip_boxes, move_boxes


@dataclass(frozen=True)
class Columns:
    """Every field of a subclass is an array with one row an item."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(*[column[rows] for column in vars(self).values()])

    def replace(self, **columns: NDArray[Any]) -> Self:
        return type(self)(**vars(self) | columns)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class Instances(Columns):
    boxes: NDArray[Any]  # (N, 4) xyxy pixel edges; N may be 0
    labels: NDArray[Any]  # (N,) any integers
    ignored: NDArray[np.bool_]  # (N,) regions that are neither an object nor background

    def warped(self, matrix: Affine, rule: BoxRule = "corners") -> Self:
        return self.replace(boxes=move_boxes(self.boxes, matrix, rule))

    def clipped(self, size: Size) -> Self:
        return self.replace(boxes=clip_boxes(self.boxes, size))
