"""What a detector found in a list of images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Detections:
    """One row a detection, in any order."""

    images: NDArray[np.int64]  # (k,) positions in the list of images
    boxes: NDArray[np.float64]  # (k, 4) xyxy pixel edges in the original, upright image
    scores: NDArray[np.float64]  # (k,)
    labels: NDArray[np.int64]  # (k,) positions in the class list
