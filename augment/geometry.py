"""Affine maps between pixel-edge coordinates, and what they do to boxes."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.float32]  # (N, 4) x0, y0, x1, y1 in pixels, measured to pixel edges
Size = tuple[int, int]  # width, height
Rect = tuple[int, int, int, int]  # x0, y0, x1, y1 in whole pixels, upper ends excluded
BoxRule = Literal["corners", "ellipse", "outline"]
Points = NDArray[np.float64]  # (..., 2) x and y


class Affine(NamedTuple):
    """Sends (x, y) to (a x + b y + tx, c x + d y + ty). Plain floats: NumPy is slower at 2 x 3."""

    a: float = 1.0
    b: float = 0.0
    tx: float = 0.0
    c: float = 0.0
    d: float = 1.0
    ty: float = 0.0

    def then(self, later: "Affine") -> "Affine":
        a, b, tx, c, d, ty = self
        p, q, u, r, s, v = later
        return Affine(
            p * a + q * c,
            p * b + q * d,
            p * tx + q * ty + u,
            r * a + s * c,
            r * b + s * d,
            r * tx + s * ty + v,
        )

    def inverse(self) -> "Affine":
        a, b, tx, c, d, ty = self
        k = 1 / (a * d - b * c)
        return Affine(d * k, -b * k, (b * ty - d * tx) * k, -c * k, a * k, (c * tx - a * ty) * k)

    def about(self, x: float, y: float) -> "Affine":
        """The same map with its origin moved to (x, y)."""
        a, b, tx, c, d, ty = self
        return Affine(a, b, tx + x - a * x - b * y, c, d, ty + y - c * x - d * y)

    @property
    def upright(self) -> bool:
        """Whether rectangles stay rectangles with level sides."""
        return self.b == self.c == 0 or self.a == self.d == 0

    def move(self, points: Points) -> Points:
        a, b, tx, c, d, ty = self
        moved: Points = points @ np.array([[a, c], [b, d]]) + (tx, ty)
        return moved

    def cover(self, rect: Rect, size: Size) -> Rect:
        """The pixels of a `size` image whose centres lie in the hull of the mapped rectangle."""
        a, b, tx, c, d, ty = self
        x0, y0, x1, y1 = rect
        x, y, w, h = (x0 + x1) / 2, (y0 + y1) / 2, (x1 - x0) / 2, (y1 - y0) / 2
        x, y = a * x + b * y + tx - 0.5, c * x + d * y + ty - 0.5
        w, h = abs(a) * w + abs(b) * h, abs(c) * w + abs(d) * h
        hull = math.ceil(x - w), math.ceil(y - h), math.ceil(x + w), math.ceil(y + h)
        return overlap(hull, (0, 0, *size))


def shift(x: float, y: float) -> Affine:
    return Affine(1.0, 0.0, x, 0.0, 1.0, y)


def scaling(x: float, y: float) -> Affine:
    return Affine(x, 0.0, 0.0, 0.0, y, 0.0)


def rotation(degrees: float) -> Affine:
    """Turn about the origin; positive is anticlockwise on screen."""
    # Rounding makes quarter turns exact, so that they copy pixels and do not blur them.
    cos, sin = (round(f(math.radians(degrees)), 15) for f in (math.cos, math.sin))
    return Affine(cos, sin, 0.0, -sin, cos, 0.0)


def mirrored(size: Size) -> Affine:
    return Affine(a=-1.0, tx=size[0])


def placed(size: Size, zoom: float, canvas: Size, x: float, y: float) -> Affine:
    """Scale an image, and shift it by the shares `x` and `y` of what overflows the canvas."""
    left = int(x * max(0, round(size[0] * zoom) - canvas[0]))
    top = int(y * max(0, round(size[1] * zoom) - canvas[1]))
    return Affine(zoom, 0.0, -left, 0.0, zoom, -top)


def overlap(one: Rect, other: Rect) -> Rect:
    """The common part of two rectangles, all zeros when there is none."""
    x0, y0, x1, y1 = one
    left, top, right, bottom = other
    # Conditionals, because this runs several times a sample and min() costs a call.
    x0, y0 = x0 if x0 > left else left, y0 if y0 > top else top
    x1, y1 = x1 if x1 < right else right, y1 if y1 < bottom else bottom
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else (0, 0, 0, 0)


def move_boxes(boxes: Boxes, matrix: Affine, rule: BoxRule = "corners") -> Boxes:
    """Enclose each box's mapped corners, or else its mapped inscribed ellipse."""
    a, b, tx, c, d, ty = matrix
    if rule == "ellipse" and not matrix.upright:
        centres = matrix.move((boxes[:, :2] + boxes[:, 2:].astype(np.float64)) / 2)
        halves = np.sqrt(np.square((boxes[:, 2:] - boxes[:, :2]) / 2) @ np.square([[a, c], [b, d]]))
        return np.hstack([centres - halves, centres + halves]).astype(np.float32)
    # Each new edge takes the near or the far old edge by the sign of its coefficient.
    (a0, a1), (b0, b1) = (a, 0) if a > 0 else (0, a), (b, 0) if b > 0 else (0, b)
    (c0, c1), (d0, d1) = (c, 0) if c > 0 else (0, c), (d, 0) if d > 0 else (0, d)
    weights = (a0, c0, a1, c1, b0, d0, b1, d1, a1, c1, a0, c0, b1, d1, b0, d0, tx, ty, tx, ty)
    table = np.array(weights, np.float32).reshape(5, 4)
    moved: Boxes = boxes.dot(table[:4])
    moved += table[4]
    return moved


def clip_boxes(boxes: Boxes, size: Size) -> Boxes:
    clipped: Boxes = np.minimum(np.maximum(boxes, 0), np.array(size * 2, np.float32))
    return clipped


def areas(boxes: NDArray[Any]) -> NDArray[Any]:
    found: NDArray[Any] = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
    return found


def intersections(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """The boxes that two broadcast arrays of boxes share; empty ones where they share nothing."""
    lows, highs = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return np.concatenate([lows, np.maximum(lows, highs)], axis=-1)


def shared_areas(boxes: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """The area that each of N boxes has in common with each of M others, as (N, M)."""
    # With the edges first, NumPy's inner loop runs over the M boxes, not over two coordinates.
    ours, theirs = boxes.T[:, :, None], np.ascontiguousarray(others.T)[:, None]
    sides = np.minimum(ours[2:], theirs[2:])
    sides -= np.maximum(ours[:2], theirs[:2])
    width, height = np.maximum(sides, 0)
    shared: NDArray[Any] = width * height
    return shared
