"""COCO's `segmentation`: polygons, or a run-length encoding that is packed or not."""

from contextlib import suppress
from typing import Any

import numpy as np
import shapely

from detaug.augment.geometry import Size, scaling
from detaug.augment.outlines import Outline, from_mask, from_polygons, moved, polygons_of, to_rle
from detaug.detection.data.images.decode import MAX_PIXELS


def read_segmentation(written: Any, size: Size = (0, 0)) -> Outline:
    """None if there is none. A mask is scaled to the image's `size`, if that is known."""
    if not written:
        return None
    try:
        if not isinstance(written, dict):
            return from_polygons(written if isinstance(written[0], list) else [written])
        height, width = map(int, written["size"])
        counts = written["counts"]
        runs = np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.int64)
    except (TypeError, KeyError, OverflowError):
        raise ValueError("it is neither polygons nor a mask's size and counts") from None
    if not 0 < height * width <= MAX_PIXELS or runs.sum() != height * width or runs.min() < 0:
        raise ValueError(f"its counts do not make a {width} x {height} mask")
    # Runs go down the columns. Only the columns that hold the object are built.
    first = int(runs[0]) // height
    runs[0] -= first * height
    runs = runs[: len(runs) // 2 * 2]
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    outline = from_mask(np.pad(pixels, (0, -len(pixels) % height)).reshape(-1, height).T, first)
    return moved(outline, scaling(size[0] / width, size[1] / height)) if all(size) else outline


def read_points(written: Any, size: Size) -> Any:
    """Enough to put a box around, even where the parts are only lines."""
    if isinstance(written, list) and written:
        with suppress(TypeError):
            return shapely.multipoints(np.hstack(written).astype(np.float64).reshape(-1, 2))
    return read_segmentation(written, size)


def _unpacked(text: str) -> list[int]:
    """Five bits a letter, lowest first. From the fourth on, a run is written as a difference.

    pycocotools reads past its buffer when the text is damaged.
    """
    runs: list[int] = []
    value = bits = 0
    for code in text.encode():
        value, bits = value | ((code - 48) & 31) << bits, bits + 5
        if bits > 60:
            raise ValueError("its counts are damaged")
        if not (code - 48) & 32:
            value -= bool((code - 48) & 16) << bits
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = bits = 0
    return runs


def written_segmentation(outline: Outline, size: Size, as_polygons: bool = False) -> Any:
    if as_polygons and outline:
        return [polygon.round(2).ravel().tolist() for polygon in polygons_of(outline)]
    return {"size": [size[1], size[0]], "counts": to_rle(outline, size)["counts"].decode()}
