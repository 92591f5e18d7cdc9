"""Turned boxes, as labelling tools write them, become the upright boxes that enclose them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def enclosing(centres: ArrayLike, sides: ArrayLike, radians: ArrayLike) -> NDArray[np.float64]:
    """Return (..., 4) xyxy boxes around rectangles that are turned about their centres."""
    angles = np.asarray(radians, np.float64)[..., None]
    # Rounding makes quarter turns exact.
    cos, sin = np.abs(np.cos(angles)).round(12), np.abs(np.sin(angles)).round(12)
    halves = (cos * np.asarray(sides) + sin * np.asarray(sides)[..., ::-1]) / 2
    return np.concatenate([np.subtract(centres, halves), np.add(centres, halves)], axis=-1)


def from_five_numbers(
    rows: NDArray[np.float64], sizes: NDArray[np.float64]
) -> tuple[NDArray[np.float64], str]:
    """Enclose rows of x, y, width, height and angle, and say how they were read.

    detectron2 writes the centre and degrees, and NVIDIA's ODTK the corner and radians. The unit
    shows in the angles' size. The point is the one that keeps more boxes within their images.
    """
    degrees = bool(np.abs(rows[:, 4]).max() > 2 * np.pi)
    angles, sides = np.radians(rows[:, 4]) if degrees else rows[:, 4], rows[:, 2:4]
    readings = {
        "centre": enclosing(rows[:, :2], sides, angles),
        "corner": enclosing(rows[:, :2] + sides / 2, sides, angles),
    }

    def misfit(point: str) -> tuple[int, bool]:
        boxes = readings[point]
        outside = (boxes[:, :2] < -1) | ((boxes[:, 2:] > sizes + 1) & (sizes > 0))
        return int(outside.any(axis=1).sum()), (point == "centre") != degrees

    point = min(readings, key=misfit)
    return readings[point], f"{point} x and y, width, height, {'degrees' if degrees else 'radians'}"
