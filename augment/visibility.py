"""Follow a grid of points in each box, to learn how much of it is left and what took the rest."""

from collections import defaultdict
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detaug.augment.geometry import Points
from detaug.augment.sample import Boxes, Integers, Rect
from detaug.augment.steps import Fill, Inside, Pixels, PixelStep, Warp

_SIDE = 10
_GRID = (np.indices((_SIDE, _SIDE)).reshape(2, -1).T + 0.5) / _SIDE


class Loss(NamedTuple):
    op: str
    kind: Literal["cut", "hidden"]  # out of the frame, or painted over
    share: float


class Visibility:
    """Rows are box ids: the input's boxes first, then those that steps added."""

    def __init__(self, boxes: Boxes) -> None:
        self._points = _spread(boxes)
        self._seen = np.ones(self._points.shape[:2], bool)
        self.losses: defaultdict[int, list[Loss]] = defaultdict(list)
        self.dropped_by: dict[int, str] = {}

    @property
    def shares(self) -> NDArray[np.float64]:
        """The share of each box that can still be seen."""
        shares: NDArray[np.float64] = self._seen.sum(axis=1) / len(_GRID)
        return shares

    def add(self, boxes: Boxes) -> None:
        self._points = np.concatenate([self._points, _spread(boxes)])
        self._seen = np.concatenate([self._seen, np.ones((len(boxes), len(_GRID)), bool)])

    def place(self, ids: Integers, boxes: Boxes) -> None:
        """Find the boxes again after a step whose geometry is unknown."""
        self._points[ids] = _spread(boxes)

    def follow(self, step: PixelStep, op: str) -> None:
        self._points, lost = _follow(step, self._points)
        lost &= self._seen
        self._seen &= ~lost
        for box, share in enumerate((lost.sum(axis=1) / len(_GRID)).tolist()):
            if share:
                self.losses[box].append(
                    Loss(op, "cut" if isinstance(step, Warp) else "hidden", share)
                )


def _spread(boxes: Boxes) -> Points:
    points: Points = boxes[:, None, :2] + _GRID * (boxes[:, None, 2:] - boxes[:, None, :2])
    return points


def _within(points: Points, rect: Rect) -> NDArray[np.bool_]:
    x, y = points[..., 0], points[..., 1]
    return (x >= rect[0]) & (y >= rect[1]) & (x < rect[2]) & (y < rect[3])


def _follow(step: PixelStep, points: Points) -> tuple[Points, NDArray[np.bool_]]:
    """Where the points go, and which of them the step loses."""
    lost = np.zeros(points.shape[:-1], bool)
    if isinstance(step, Warp):
        points = step.matrix.move(points)
        lost = ~_within(points, (0, 0, *step.size))
    elif isinstance(step, Fill):
        lost = _within(points, step.rect)
    elif isinstance(step, Pixels) and step.hides:
        lost |= step.hides(points)
    elif isinstance(step, Inside):
        inside, origin = _within(points, step.rect), step.rect[:2]
        moved, lost[inside] = _follow(step.step, points[inside] - origin)
        points[inside] = moved + origin
    return points, lost
