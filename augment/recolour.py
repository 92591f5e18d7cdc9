"""Apply the steps that change each pixel by its own colour alone."""

import cv2
import numpy as np
import stringzilla

from detaug.augment.sample import Image
from detaug.augment.steps import Hsv, Levels, Mix, Recolouring, Table

_BAND_BYTES = 131_072  # few enough to stay in the cache from one part of the work to the next


def levels_of(table: Table, image: Image) -> Levels:
    return table.levels(image) if callable(table.levels) else table.levels


def recolour(image: Image, step: Recolouring, result: Image) -> Image:
    """Write to `result`, which may be `image` itself."""
    rows = max(1, _BAND_BYTES // image[0].size)
    bands = [(image[y : y + rows], result[y : y + rows]) for y in range(0, len(image), rows)]
    if isinstance(step, Mix):
        cv2.transform(image, step.matrix, result)
    elif isinstance(step, Hsv):
        _in_hsv(bands, step)
    else:
        _look_up(bands, levels_of(step, image))
    return result


def _look_up(bands: list[tuple[Image, Image]], levels: Levels) -> None:
    """StringZilla looks bytes up with vector instructions, which OpenCV does not."""
    tables = [column.tobytes() for column in levels.reshape(256, -1).T]
    for source, band in bands:
        if len(tables) == 1:
            whole = band if band.flags.c_contiguous else np.empty(band.shape, np.uint8)
            whole[:] = source
            stringzilla.translate(whole.reshape(-1).data, tables[0], inplace=True)
            band[:] = whole
        else:
            planes = cv2.split(source)
            for plane, table in zip(planes, tables, strict=True):
                stringzilla.translate(plane.reshape(-1).data, table, inplace=True)
            cv2.merge(planes, band)


def _in_hsv(bands: list[tuple[Image, Image]], step: Hsv) -> None:
    # In the full range, hue wraps at 256 as uint8 does. The usual range comes back more exactly.
    there, back = (
        (cv2.COLOR_RGB2HSV_FULL, cv2.COLOR_HSV2RGB_FULL)
        if step.turn
        else (cv2.COLOR_RGB2HSV, cv2.COLOR_HSV2RGB)
    )
    turns = np.frombuffer(bytes((step.turn % 256, 0, 0)) * bands[0][0].shape[1], np.uint8)
    gains = np.diag([1, step.saturation, 1])
    for source, band in bands:
        hsv = cv2.cvtColor(source, there)
        if step.turn:
            hsv.reshape(len(hsv), -1)[:] += turns
        cv2.cvtColor(hsv if step.saturation == 1 else cv2.transform(hsv, gains), back, band)
