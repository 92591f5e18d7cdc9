"""An image with its boxes, and the conventions that all of detaug shares."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detaug.augment.errors import InputError
from detaug.augment.geometry import Boxes, Size
from detaug.augment.instances import Instances
from detaug.augment.outlines import Mask, Outlines, column, from_mask, from_polygons, to_masks

Image = NDArray[Any]  # (H, W, 3) uint8, RGB; OpenCV's stubs do not carry the dtype
Integers = NDArray[np.int64]
Colour = tuple[int, int, int]
Masks = NDArray[Any] | Sequence[Any]  # for each box: (H, W) pixels, a list of polygons, or None

MAX_SIDE = 32_000  # OpenCV's warps address pixels with 16 bits
_FEW = 64  # up to this many boxes, Python finds that all is well sooner than NumPy does


class Sample:
    """An (H, W, 3) uint8 RGB image, with float32 boxes and int64 labels that follow them."""

    __slots__ = ("image", "instances")

    def __init__(
        self,
        image: Image,
        boxes: Boxes,
        labels: Integers,
        ignored: NDArray[np.bool_] | None = None,
        *,
        masks: Masks | None = None,
    ) -> None:
        ignored = np.zeros(len(labels), bool) if ignored is None else ignored
        outlines = None if masks is None else _outlines(masks, len(labels), size_of(image))
        self.image, self.instances = image, Instances(boxes, labels, ignored, outlines=outlines)

    @classmethod
    def of(cls, image: Image, instances: Instances) -> Self:
        sample = cls.__new__(cls)
        sample.image, sample.instances = image, instances
        return sample

    @property
    def boxes(self) -> Boxes:
        return self.instances.boxes

    @property
    def labels(self) -> Integers:
        return self.instances.labels

    @property
    def ignored(self) -> NDArray[np.bool_]:
        return self.instances.ignored

    @property
    def outlines(self) -> Outlines | None:
        return self.instances.outlines

    @property
    def masks(self) -> Mask | None:
        """(N, H, W), drawn from the outlines on each call. None if no masks were given."""
        return None if self.outlines is None else to_masks(self.outlines, self.size)

    @property
    def size(self) -> Size:
        return size_of(self.image)


def size_of(image: Image) -> Size:
    return image.shape[1], image.shape[0]


def checked_sample(
    image: Image,
    boxes: ArrayLike,
    labels: ArrayLike,
    ignored: NDArray[np.bool_] | None = None,
    masks: Masks | None = None,
) -> Sample:
    """Build a sample from a caller's arrays, or say which convention they break."""
    _check_image(image)
    corners = _checked_boxes(_array(boxes, "boxes"), size_of(image))
    classes = _array(labels, "labels")
    if classes.shape != (len(corners),):
        raise InputError(f"labels have shape {classes.shape}; expected ({len(corners)},).")
    if classes.size and classes.dtype.kind not in "iu":
        raise InputError(f"labels are {classes.dtype}; pass integers.")
    pixels = np.ascontiguousarray(image)
    return Sample(pixels, corners, classes.astype(np.int64), ignored, masks=masks)


def _outlines(masks: Masks, count: int, size: Size) -> Outlines:
    if len(masks) != count:
        raise InputError(f"there are {len(masks)} masks for {count} boxes; pass one for each.")

    def outline(mask: Any) -> Any:
        if isinstance(mask, list | tuple):
            try:
                return from_polygons(mask)
            except (TypeError, ValueError) as error:
                raise InputError(f"a mask is a list, but not of polygons: {error}.") from None
        if not hasattr(mask, "shape"):
            return mask  # None, or an outline already
        if tuple(mask.shape) != size[::-1]:
            raise InputError(f"a mask has shape {tuple(mask.shape)}; expected {size[::-1]}.")
        return from_mask(np.asarray(mask) >= 0.5)

    return column(map(outline, masks))


def _array(values: ArrayLike, name: str) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} are not an array of numbers: {error}") from None


def _check_image(image: object) -> None:
    if not isinstance(image, np.ndarray):
        raise InputError(f"image is a {type(image).__name__}; pass a NumPy array, RGB uint8.")
    if image.dtype != np.uint8:
        raise InputError(f"image is {image.dtype}; pass uint8 values 0..255 and normalise later.")
    if image.ndim != 3 or image.shape[2] != 3 or not image.size:
        first = image.ndim == 3 and image.shape[0] == 3
        remedy = "Use image.transpose(1, 2, 0)." if first else "Convert it to RGB."
        raise InputError(f"image has shape {image.shape}; expected (height, width, 3). {remedy}")
    if max(image.shape) > MAX_SIDE:
        raise InputError(f"image has shape {image.shape}; the limit is {MAX_SIDE:,} px a side.")


def _checked_boxes(values: NDArray[Any], size: Size) -> Boxes:
    if values.shape in ((0,), (0, 4)):
        return np.empty((0, 4), np.float32)
    if values.ndim != 2 or values.shape[1] != 4 or values.dtype.kind not in "fiu":
        raise InputError(f"boxes are {values.dtype} {values.shape}; expected numbers, (N, 4).")
    given = values.astype(np.float32)
    width, height = size
    if len(given) <= _FEW and all(
        0 <= x0 <= x1 <= width and 0 <= y0 <= y1 <= height and x1 > 2
        for x0, y0, x1, y1 in given.tolist()
    ):
        return given
    limits = np.array(size * 2, np.float32)
    boxes: Boxes = np.minimum(np.maximum(given, 0), limits)
    # Annotations often end a little past the edge; only a large overshoot is a mistake.
    overshoot = np.abs(given - boxes) <= 2 + 0.1 * max(size)
    if not overshoot.all():
        box = given[overshoot.all(axis=1).argmin()].tolist()
        raise InputError(
            f"box {box} does not lie in the {size[0]} x {size[1]} image. "
            "Pass finite pixel coordinates with x first: x0, y0, x1, y1."
        )
    ordered = given[:, 2:] >= given[:, :2]
    if not ordered.all():
        box = given[ordered.all(axis=1).argmin()].tolist()
        raise InputError(f"box {box} ends before it starts. Pass x0, y0, x1, y1, not x, y, w, h.")
    if max(size) > 8 and given.max() < 1.01 and (given % 1).any():
        raise InputError("boxes all lie within 0..1, so they look normalised. Pass pixels.")
    return boxes
