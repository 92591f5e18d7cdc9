"""Objects as columns of equal length. Filtering, joining and warping are written here alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from detaug.augment.geometry import Affine, BoxRule, Size, clip_boxes, move_boxes
from detaug.augment.outlines import Outlines, boxes_around, known, moved, within


@dataclass(frozen=True)
class Columns:
    """Every field of a subclass is an array with one row an item, or None if it is left out."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(**{k: own[rows] for k, own in vars(self).items() if own is not None})

    def copy(self) -> Self:
        return type(self)(**{k: own.copy() for k, own in vars(self).items() if own is not None})

    def replace(self, **columns: NDArray[Any] | None) -> Self:
        return type(self)(**vars(self) | columns)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Where only some parts have a column, the rows of the others hold None."""
        columns = {}
        for name in vars(parts[0]):
            own = [getattr(part, name) for part in parts]
            if (some := next((column for column in own if column is not None), None)) is not None:
                columns[name] = np.concatenate(
                    [
                        np.empty_like(some, shape=(len(part), *some.shape[1:])) if c is None else c
                        for part, c in zip(parts, own, strict=True)
                    ]
                )
        return cls(**columns)


@dataclass(frozen=True)
class Instances(Columns):
    boxes: NDArray[Any]  # (N, 4) xyxy pixel edges; N may be 0
    labels: NDArray[Any]  # (N,) any integers
    ignored: NDArray[np.bool_]  # (N,) regions that are neither an object nor background
    outlines: Outlines | None = field(default=None, kw_only=True)  # (N,), if they were loaded

    def warped(self, matrix: Affine, rule: BoxRule = "corners") -> Self:
        boxes = move_boxes(self.boxes, matrix, rule)
        if self.outlines is None:
            return self.replace(boxes=boxes)
        return self.replace(boxes=boxes, outlines=moved(self.outlines, matrix)).ruled(rule)

    def clipped(self, size: Size) -> Self:
        outlines = None if self.outlines is None else within(self.outlines, (0, 0, *size))
        return self.replace(boxes=clip_boxes(self.boxes, size), outlines=outlines)

    def ruled(self, rule: BoxRule) -> Self:
        """Under the `outline` rule, each object that has one gets the box around it."""
        if self.outlines is None or rule != "outline":
            return self
        tight = known(self.outlines)[:, None]
        return self.replace(boxes=np.where(tight, boxes_around(self.outlines), self.boxes))
