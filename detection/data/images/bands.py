"""Turn pixels of any depth and any number of bands into 8-bit RGB."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Raster = NDArray[Any]  # (H, W, bands) of any number type
Extent = tuple[float, float]  # the values that become black and white

_FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)
_ODD_IMAGES = 0.05  # at each end, this share of a data set's images may pass its range
_MANY_VALUES = 16


@dataclass(frozen=True, slots=True)
class Decoding:
    """One data set's way from its files' pixels to 8-bit RGB. Checkpoints keep it."""

    bands: tuple[int, ...] | None = None  # counted from 1; None takes the first three
    pixel_range: Extent | None = None  # of deep pixels; None stretches each image on its own
    format_1: bool = False  # as those runs did: the top 8 bits, page 1, and any alpha on white

    def positions(self, count: int) -> list[int]:
        """The places, among `count` bands, of red, green and blue."""
        chosen = self.bands or range(1, min(count, 3) + 1)
        if max(chosen) > count:
            raise ValueError(f"data.bands names band {max(chosen)}, and it has {count}")
        return [chosen[min(channel, len(chosen) - 1)] - 1 for channel in range(3)]


ORDINARY = Decoding()


def to_rgb(raster: Raster, pixel_range: Extent | None) -> NDArray[np.uint8]:
    """Map one or three bands to 8-bit RGB. What is not a number becomes black."""
    if raster.dtype != np.uint8:
        low, high = pixel_range or common_range([extent(raster)])
        levels = np.empty(raster.shape, np.uint8)
        exact = np.result_type(raster.dtype, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            for band in range(raster.shape[2]):  # one at a time, to bound the memory
                scaled = (raster[..., band].astype(exact) - low) * (255 / (high - low))
                scaled = np.fmax(scaled, 0)  # which also blackens NaN
                levels[..., band] = scaled.clip(max=255).round()
        raster = levels
    return np.ascontiguousarray(raster if raster.shape[2] == 3 else raster.repeat(3, axis=2))


def is_transparency(band: NDArray[Any]) -> bool:
    """Tell true alpha, which is mostly opaque where anything shows, from a band of data."""
    opaque = np.iinfo(band.dtype).max if band.dtype.kind in "iu" else 1
    return bool(2 * np.count_nonzero(band == opaque) >= np.count_nonzero(band))


def extent(raster: Raster) -> Extent:
    """The lowest and highest values, leaving out single bad pixels and a no-data fill."""
    with np.errstate(over="ignore"):
        values = raster.astype(np.float32)
    known = np.isfinite(values)
    if not known.any():
        return np.nan, np.nan
    if not known.all():
        values[~known] = np.median(values[known])
    values = np.asarray(cv2.medianBlur(values, 3), np.float32).ravel()
    low, high = float(values.min()), float(values.max())
    between = values[(values > low) & (values < high)]
    if len(np.unique(between[:: 1 + len(between) // 4096])) >= _MANY_VALUES:
        # A fill is one value that lies further from the rest than they spread.
        start, end = float(between.min()), float(between.max())
        low = start if start - low > end - start else low
        high = end if high - end > end - start else high
    return low, high


def common_range(extents: Sequence[Extent]) -> Extent:
    """One range for some images: a sensor's whole scale if they fill half of it, else their own."""
    known = np.array([ends for ends in extents if np.isfinite(ends).all()]).reshape(-1, 2)
    varied = known[known[:, 0] < known[:, 1]]  # a blank frame says nothing
    lows, highs = (varied if len(varied) else known if len(known) else np.zeros((1, 2))).T
    low = float(np.quantile(lows, _ODD_IMAGES, method="lower"))
    high = float(np.quantile(highs, 1 - _ODD_IMAGES, method="higher"))
    for full in _FULL_SCALES:
        if low >= 0 and high <= full and high - low > full / 2:
            return 0.0, float(full)
    return (low, high) if high > low else (min(low, 0.0), max(high, 1.0))
