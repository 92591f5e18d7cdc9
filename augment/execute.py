"""Fuse neighbouring steps and apply them to pixels."""

from collections.abc import Sequence

import cv2
import numpy as np
import stringzilla

from detaug.augment.errors import InputError
from detaug.augment.resample import paint_of, resample, view
from detaug.augment.sample import Image
from detaug.augment.steps import Fill, Inside, Levels, Pixels, PixelStep, Table, Warp

Pass = list[Warp | Fill] | Table | Pixels | Inside

_BAND_BYTES = 131_072  # few enough to stay in the cache between the copy and the look-up

# Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise each sample
# returns its images to the system and faults them in again, which can double the time.
np.empty(16_000_000, np.uint8)


def fuse(steps: Sequence[PixelStep]) -> list[Pass]:
    """Group steps into passes over the pixels. Nothing changes places."""
    passes: list[Pass] = []
    for step in steps:
        last = passes[-1] if passes else None
        if isinstance(step, Warp | Fill):
            if isinstance(last, list) and not callable(paint_of(step)):
                last.append(step)
            else:
                passes.append([step])
        elif isinstance(step, Table) and isinstance(last, Table) and not callable(step.levels):
            passes[-1] = _compose(last, step.levels)
        else:
            passes.append(step)
    return passes


def execute(image: Image, steps: Sequence[PixelStep], *, nearest: bool = False) -> Image:
    """Return a new image; `image` is not written to."""
    source = image
    for work in fuse(steps):
        if isinstance(work, list):
            image = resample(image, work, nearest=nearest)
        elif isinstance(work, Table):
            image = _look_up(image, _levels(work, image))
        elif isinstance(work, Pixels):
            image = _call(work, image)
        else:
            image = image.copy() if image is source else image
            patch = view(image, work.rect)
            if patch.size:
                patch[:] = execute(patch, [work.step], nearest=nearest)
    return image.copy() if image is source else image


def _levels(table: Table, image: Image) -> Levels:
    return table.levels(image) if callable(table.levels) else table.levels


def _compose(first: Table, second: Levels) -> Table:
    def levels(image: Image) -> Levels:
        earlier = _levels(first, image).reshape(256, -1)
        return np.take_along_axis(second.reshape(256, -1), earlier, axis=0)

    return Table(levels)


def _look_up(image: Image, levels: Levels) -> Image:
    """StringZilla looks bytes up with vector instructions, which OpenCV does not."""
    tables = [column.tobytes() for column in levels.reshape(256, -1).T]
    result = np.empty(image.shape, np.uint8)
    rows = max(1, _BAND_BYTES // image[0].size)
    for top in range(0, len(image), rows):
        source, band = image[top : top + rows], result[top : top + rows]
        if len(tables) == 1:
            band[:] = source
            stringzilla.translate(band.reshape(-1).data, tables[0], inplace=True)
        else:
            planes = cv2.split(source)
            for plane, table in zip(planes, tables, strict=True):
                stringzilla.translate(plane.reshape(-1).data, table, inplace=True)
            cv2.merge(planes, band)
    return result


def _call(step: Pixels, image: Image) -> Image:
    guarded = image.view()
    guarded.flags.writeable = False
    result = step.function(guarded)
    if getattr(result, "shape", None) != image.shape or result.dtype != np.uint8:
        found = f"{result.dtype} {result.shape}" if hasattr(result, "shape") else repr(result)
        raise InputError(
            f"{getattr(step.function, '__qualname__', 'a Pixels function')} returned {found}; "
            f"a Pixels step must return uint8 {image.shape}."
        )
    return result if result.flags.writeable and result.flags.c_contiguous else result.copy()
