"""Read the TIFF files that are more than a picture: deep, with extra bands, or with more pages."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from detaug.detection.data.images.bands import Raster

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_WHITE_IS_ZERO, _GREY, _RGB = 0, 1, 2  # photometric interpretations
_ALPHAS = (1, 2)  # kinds of extra sample

logging.getLogger("tifffile").setLevel(logging.ERROR)  # it remarks on tags that nothing reads


class Tiff:
    """The bands of every page of the first one's shape, in order."""

    def __init__(self, pages: Any) -> None:
        if not len(pages) or (first := pages.first).dtype is None:
            raise ValueError("it has no page of pixels")
        self._pages = [
            page for page in pages if (page.shape, page.dtype) == (first.shape, first.dtype)
        ]
        self._samples: int = first.samplesperpixel
        self.size: tuple[int, int] = first.imagewidth, first.imagelength
        self.bands = self._samples * len(self._pages)
        self.orientation = int(first.tags.valueof("Orientation", 1))
        self.inverted: bool = first.photometric == _WHITE_IS_ZERO
        colours = 3 if first.photometric == _RGB else 1
        #: Whether the last band claims to be transparency.
        self.alpha = self.bands == colours + 1 and any(s in _ALPHAS for s in first.extrasamples)
        numbers = first.photometric in (_WHITE_IS_ZERO, _GREY, _RGB)
        more = first.bitspersample > 8 or first.dtype.kind == "i" or self.bands != colours
        #: Palette, CMYK and one-bit files are pictures, however many pages follow.
        self.is_raster: bool = numbers and first.bitspersample >= 8 and more

    def read(self, positions: list[int]) -> Raster:
        """Decode only the pages that hold these bands."""
        pages = {}
        for number in {position // self._samples for position in positions}:
            page = self._pages[number]
            # Always (separate samples, depth, height, width, interleaved samples).
            stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
            pages[number] = np.moveaxis(stored, 0, 2).reshape(*stored.shape[1:3], -1)
        return np.dstack([pages[p // self._samples][..., p % self._samples] for p in positions])


@contextmanager
def open_tiff(path: Path) -> Iterator[Tiff]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        yield Tiff(file.pages)
