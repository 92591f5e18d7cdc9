"""Follow a grid of points in each box, to learn how much of it is left and what took the rest."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detaug.augment.geometry import Boxes, Points, Rect, areas, shared_areas
from detaug.augment.sample import Integers
from detaug.augment.steps import Fill, Inside, Pixels, PixelStep, Recolouring, Tile, Warp

_FAR = 1e9
_SIDE = 10
_GRID = (np.indices((_SIDE, _SIDE)).reshape(2, -1).T + 0.5) / _SIDE


class Loss(NamedTuple):
    op: str
    kind: Literal["cut", "hidden"]  # out of the frame, or painted over
    share: float


class Visibility:
    """Rows are box ids: the input's boxes first, then those that steps added.

    While there are only upright warps, the shares are exact, and no point needs to be followed.
    """

    def __init__(self, boxes: Boxes) -> None:
        self.dropped_by: dict[int, str] = {}
        self._plain: list[Boxes | Warp] | None = [boxes]
        self._waiting: list[Callable[[_Grids], None]] = []
        self._boxes = boxes
        self._grids: _Grids | None = None

    @property
    def shares(self) -> NDArray[np.float64]:
        """The share of each box that can still be seen."""
        return self._followed().shares if self._plain is None else _framed(self._plain)

    @property
    def losses(self) -> dict[int, list[Loss]]:
        return self._followed().losses

    def add(self, boxes: Boxes) -> None:
        self._waiting.append(lambda grids: grids.add(boxes))
        self._plain = self._plain and [*self._plain, boxes]

    def place(self, ids: Integers, boxes: Boxes) -> None:
        """Find the boxes again after a step whose geometry is unknown."""
        self._waiting.append(lambda grids: grids.place(ids, boxes))
        self._plain = None

    def follow(self, step: PixelStep, op: str) -> None:
        if isinstance(step, Recolouring | Tile) or (isinstance(step, Pixels) and not step.hides):
            return
        self._waiting.append(lambda grids: grids.follow(step, op))
        if self._plain and isinstance(step, Warp) and step.matrix.upright:
            self._plain.append(step)
        else:
            self._plain = None

    def _followed(self) -> "_Grids":
        self._grids = self._grids or _Grids(self._boxes)
        for change in self._waiting:
            change(self._grids)
        self._waiting.clear()
        return self._grids


def _framed(history: Sequence[Boxes | Warp]) -> NDArray[np.float64]:
    """The share of each box that lies within every frame that came after it."""
    shares, window = [], (-_FAR, -_FAR, _FAR, _FAR)
    for item in reversed(history):
        if isinstance(item, Warp):
            (width, height), (a, b, tx, c, d, ty) = item.size, item.matrix.inverse()
            x0, y0 = max(window[0], 0), max(window[1], 0)
            x1, y1 = max(x0, min(window[2], width)), max(y0, min(window[3], height))
            left, right = sorted((a * x0 + b * y0 + tx, a * x1 + b * y1 + tx))
            top, bottom = sorted((c * x0 + d * y0 + ty, c * x1 + d * y1 + ty))
            window = left, top, right, bottom
        else:
            seen = shared_areas(np.array([window], np.float32), item)[0]
            shares.append(seen / np.maximum(areas(item), 1e-12))
    return np.concatenate(shares[::-1], dtype=np.float64)


class _Grids:
    def __init__(self, boxes: Boxes) -> None:
        self._points = _spread(boxes)
        self._seen = np.ones(self._points.shape[:2], bool)
        self.losses: defaultdict[int, list[Loss]] = defaultdict(list)
        self._cells: defaultdict[tuple[int, int], set[int]] = defaultdict(set)  # boxes by place
        self._cell_px = 1.0

    @property
    def shares(self) -> NDArray[np.float64]:
        return np.asarray(self._seen.mean(axis=1), np.float64)

    def add(self, boxes: Boxes) -> None:
        self._points = np.concatenate([self._points, _spread(boxes)])
        self._seen = np.concatenate([self._seen, np.ones((len(boxes), len(_GRID)), bool)])
        self._cells.clear()

    def place(self, ids: Integers, boxes: Boxes) -> None:
        self._points[ids] = _spread(boxes)
        self._cells.clear()

    def follow(self, step: PixelStep, op: str) -> None:
        # Only the boxes near a local step are looked at, or a step for each box would be quadratic.
        local = step.rect if isinstance(step, Fill | Inside) else None
        rows = self._near(local) if local else np.arange(len(self._seen))
        self._points[rows], lost = _follow(step, self._points[rows])
        lost &= self._seen[rows]
        self._seen[rows] &= ~lost
        if isinstance(step, Warp):
            self._cells.clear()
        elif local and isinstance(step, Inside):  # which may move points anywhere within it
            moved = rows[_within(self._points[rows], local).any(axis=1)].tolist()
            for cell in self._cells_of(local) if moved else ():
                self._cells[cell].update(moved)
        kind: Literal["cut", "hidden"] = "cut" if isinstance(step, Warp) else "hidden"
        for box, share in zip(rows.tolist(), (lost.sum(axis=1) / len(_GRID)).tolist(), strict=True):
            if share:
                self.losses[box].append(Loss(op, kind, share))

    def _near(self, rect: Rect) -> Integers:
        if not self._cells and len(self._points):
            hulls = np.hstack([self._points.min(axis=1), self._points.max(axis=1)])
            self._cell_px = max(1.0, np.abs(hulls).max() / math.sqrt(len(hulls)))
            for box, hull in enumerate(hulls.tolist()):
                for cell in self._cells_of(hull):
                    self._cells[cell].add(box)
        cells = self._cells_of(rect) if self._cells else ()
        return np.array(sorted(set().union(*(self._cells[cell] for cell in cells))), np.int64)

    def _cells_of(self, rect: Sequence[float]) -> Iterable[tuple[int, int]]:
        last = math.isqrt(len(self._points))
        x0, y0, x1, y1 = (min(max(int(edge // self._cell_px), 0), last) for edge in rect)
        return product(range(x0, x1 + 1), range(y0, y1 + 1))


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
