"""Where an object may be after a change, when only its box is known."""

import numpy as np
from numpy.typing import NDArray

from detaug.augment.geometry import Affine, Size

MIN_IN_FRAME = 0.95
MIN_IOU = 0.5

_TICKS = (np.arange(20) + 0.5) / 20
_GRID = np.stack(np.meshgrid(_TICKS, _TICKS), -1).reshape(-1, 2)


def in_frame(boxes: NDArray[np.float64], moved: Affine, size: Size) -> NDArray[np.bool_]:
    """Mark the boxes that stay all but whole in the picture."""
    points = moved.move(boxes[:, None, :2] + _GRID * (boxes[:, None, 2:] - boxes[:, None, :2]))
    return np.asarray(((points >= 0) & (points <= size)).all(2).mean(1) >= MIN_IN_FRAME)


def fits(
    boxes: NDArray[np.float64], moved: Affine, detected: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For (n, 4) boxes and (k, 4) detections, the (n, k) IoU with the nearest possible true box.

    An object touches all four sides of its box. So each edge of its new box lies between the
    outermost moved corner and the next one in: in one place if nothing turned or sheared.
    """
    centres = moved.move((boxes[:, :2] + boxes[:, 2:]) / 2)[:, None]
    halves = (boxes[:, None, 2:] - boxes[:, None, :2]) / 2
    reach = halves * np.abs([[moved.a, moved.b], [moved.c, moved.d]])  # (n, new axis, old axis)
    most, least = reach.sum(2)[:, None], np.abs(reach[..., 0] - reach[..., 1])[:, None]
    low, high = detected[:, :2], detected[:, 2:]
    true_low = low.clip(centres - most, centres - least)
    true_high = high.clip(centres + least, centres + most)
    shared = (np.minimum(high, true_high) - np.maximum(low, true_low)).clip(0).prod(2)
    union = (high - low).prod(1) + (true_high - true_low).prod(2) - shared
    return np.asarray(shared / union.clip(1e-9))
