"""What a detector found in a list of images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from detaug.augment.instances import Columns


@dataclass(frozen=True)
class Detections(Columns):
    """One row a detection, in any order."""

    images: NDArray[np.int64]  # (k,) positions in the list of images
    boxes: NDArray[np.float64]  # (k, 4) xyxy pixel edges in the original, upright image
    scores: NDArray[np.float64]  # (k,)
    labels: NDArray[np.int64]  # (k,) positions in the class list


def in_image_order(parts: Sequence[Detections]) -> Detections:
    """Join detections, however they were batched or shared out."""
    whole = np.empty(0, np.int64)
    found = Detections.joined([Detections(whole, np.empty((0, 4)), np.empty(0), whole), *parts])
    return found[np.argsort(found.images, kind="stable")]
