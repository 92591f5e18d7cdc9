"""What a `Predictor` takes from a caller, and what it gives back."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image as Picture

from detaug.augment.errors import InputError
from detaug.augment.geometry import Size
from detaug.augment.outlines import Mask, Outlines, to_masks
from detaug.augment.sample import Image, checked_sample
from detaug.detection.data.checks.findings import FileError
from detaug.detection.data.images.bands import ORDINARY, Decoding, to_rgb
from detaug.detection.data.images.decode import find_images, image_size, picture_pixels, read_image
from detaug.detection.data.sampler import fitted

# An array is RGB uint8 (H, W, 3), or as the training files.
Source = str | PathLike[str] | Image | Picture.Image
Detail = Callable[[Size], int]  # from an image's size to the long side that is needed of it

_PIXELS_IN_A_GROUP = 60_000_000


@dataclass(frozen=True, slots=True)
class Prediction:
    """One image's detections, best first."""

    path: Path | None  # None for an array
    size: Size  # width and height of the original, upright image
    boxes: NDArray[np.float64]  # (k, 4) xyxy pixel edges in that image
    scores: NDArray[np.float64]  # (k,)
    labels: NDArray[np.int64]  # (k,) positions in `classes`
    classes: tuple[str, ...]
    outlines: Outlines | None = None  # (k,) Shapely shapes, from a detector that segments

    @property
    def masks(self) -> Mask | None:
        """(k, H, W), drawn from the outlines on each call."""
        return None if self.outlines is None else to_masks(self.outlines, self.size)

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]


@dataclass(frozen=True, slots=True)
class Loaded:
    path: Path | None
    size: Size  # before shrinking
    pixels: Image


def each_image(sources: Source | Iterable[Source]) -> Iterator[Source]:
    """Replace each folder by its images. A 4-dimensional array is a sequence of images."""
    if isinstance(sources, str | PathLike | Picture.Image) or (
        isinstance(sources, np.ndarray) and sources.ndim < 4
    ):
        sources = [sources]
    for source in sources:
        if isinstance(source, str | PathLike) and Path(source).is_dir():
            yield from find_images([Path(source)])
        else:
            # A video reader may fill the same array again before this frame's turn comes.
            yield source.copy() if isinstance(source, np.ndarray) else source


def in_groups(sources: Iterable[Source], count: int, detail: Detail) -> Iterator[list[Source]]:
    """Up to `count` images at a time, and fewer if they will be kept large."""
    group, pixels = list[Source](), 0
    for source in sources:
        group.append(source)
        if isinstance(source, np.ndarray):
            pixels += source.size // 3
        elif isinstance(source, str | PathLike | Picture.Image):
            with suppress(FileError):  # reported when it is loaded
                size = (
                    source.size if isinstance(source, Picture.Image) else image_size(Path(source))
                )
                pixels += min(detail(size), max(size)) ** 2
        if len(group) == count or pixels > _PIXELS_IN_A_GROUP:
            yield group
            group, pixels = [], 0
    if group:
        yield group


def load_source(source: Source, detail: Detail, decoding: Decoding) -> Loaded:
    """Decode or check an image, and keep no more of it than the detector will see."""
    if isinstance(source, str | PathLike):
        size = image_size(path := Path(source))
        # Nearly the pixels that an array gives, here or in the ONNX model.
        return Loaded(path, size, read_image(path, detail(size), decoding, spare=3))
    if isinstance(source, Picture.Image):
        source = picture_pixels(source, decoding)
        if source.dtype == np.uint8:
            decoding = ORDINARY
    if isinstance(source, np.ndarray) and (decoding.pixel_range or decoding.bands):
        source = _from_bands(source, decoding)
    sample = checked_sample(source, [], [])
    if max(sample.size) <= (long_side := detail(sample.size)):
        return Loaded(None, sample.size, sample.image)
    shape = fitted(sample.size, long_side).tolist()
    pixels = cv2.resize(sample.image, shape, interpolation=cv2.INTER_AREA)
    return Loaded(None, sample.size, np.asarray(pixels, np.uint8))


def _from_bands(array: Image, decoding: Decoding) -> Image:
    """A detector of deep or multi-band images takes (H, W) or (H, W, bands), as in their files."""
    if array.ndim not in (2, 3) or array.dtype.kind not in "uif" or not array.size:
        raise InputError(f"image is {array.dtype} {array.shape}; expected (height, width, bands).")
    raster = np.atleast_3d(array)
    try:
        return to_rgb(raster[..., decoding.positions(raster.shape[2])], decoding.pixel_range)
    except ValueError as error:
        raise InputError(f"image has shape {array.shape}: {error}.") from None
