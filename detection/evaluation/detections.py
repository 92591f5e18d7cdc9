"""What a detector found in a list of images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from detaug.augment.instances import Columns
from detaug.augment.outlines import NOTHING, Outline, Outlines, column, from_mask

_PLAIN = ("images", "boxes", "scores", "labels")


@dataclass(frozen=True)
class Detections(Columns):
    """One row a detection, in any order."""

    images: NDArray[np.int64]  # (k,) positions in the list of images
    boxes: NDArray[np.float64]  # (k, 4) xyxy pixel edges in the original, upright image
    scores: NDArray[np.float64]  # (k,)
    labels: NDArray[np.int64]  # (k,) positions in the class list
    # (k, 28, 28) probabilities, spread over each box. They become outlines once boxes are final.
    masks: NDArray[np.float32] | None = None
    outlines: Outlines | None = None

    def outlined(self) -> Self:
        if self.masks is None:
            return self
        return self.replace(masks=None, outlines=column(map(_outline, self.masks, self.boxes)))

    def to_arrays(self) -> dict[str, Any]:
        """For a file that holds no Python objects."""
        arrays = {name: getattr(self, name) for name in _PLAIN}
        if self.outlines is not None:
            whole = shapely.GeometryCollection(self.outlines.tolist())
            arrays["outlines"] = np.frombuffer(whole.wkb, np.uint8)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        found = cls(*(arrays[name] for name in _PLAIN))
        if "outlines" not in arrays:
            return found
        outlines = shapely.get_parts(shapely.from_wkb(arrays["outlines"].tobytes()))
        return found.replace(outlines=outlines)


def spread(
    mask: NDArray[np.float32], box: NDArray[Any], onto: NDArray[Any], size: Sequence[int]
) -> NDArray[np.float32]:
    """The mask of a `box`, as a picture of `size` that shows the rectangle `onto`."""
    cells = len(mask) / (box[2:] - box[:2]).clip(1e-6)
    step = (onto[2:] - onto[:2]) / size * cells
    start = (onto[:2] - box[:2]) * cells + step / 2 - 0.5
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    matrix = np.column_stack([np.diag(step), start])
    return np.asarray(cv2.warpAffine(mask, matrix, tuple(size), flags=flags), np.float32)


def _outline(mask: NDArray[np.float32], box: NDArray[np.float64]) -> Outline:
    pixels = np.concatenate([np.floor(box[:2]), np.ceil(box[2:])])
    if not (pixels[2:] > pixels[:2]).all():  # or is not a number
        return NOTHING
    x0, y0, x1, y1 = pixels.astype(int).tolist()
    return from_mask(spread(mask, box, pixels, (x1 - x0, y1 - y0)) > 0.5, x0, y0)


def in_image_order(parts: Sequence[Detections]) -> Detections:
    """Join detections, however they were batched or shared out."""
    whole = np.empty(0, np.int64)
    found = Detections.joined([Detections(whole, np.empty((0, 4)), np.empty(0), whole), *parts])
    return found[np.argsort(found.images, kind="stable")]
