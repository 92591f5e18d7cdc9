"""Fuse neighbouring steps and apply them to pixels."""

from collections.abc import Sequence

import cv2
import numpy as np

from detaug.augment.errors import InputError
from detaug.augment.resample import paint_of, resample, view
from detaug.augment.sample import Image
from detaug.augment.steps import Fill, Inside, Levels, Pixels, PixelStep, Table, Warp

Pass = list[Warp | Fill] | Table | Pixels | Inside

_PAIRED_TABLES = int(cv2.__version__.split(".")[0]) >= 5  # which can look up 16-bit values
_PAIRING_PAYS = 400_000  # bytes; below this, building the larger table costs more than it saves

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
    levels = np.ascontiguousarray(levels).reshape(256, 1, -1)
    if not _PAIRED_TABLES or image.size < _PAIRING_PAYS or image.size % 2:
        return cv2.LUT(image, levels)
    # Looking up two bytes at once halves the work. Two pixels are the pairs RG, BR and GB.
    wide = levels.reshape(256, -1).T.astype(np.uint16)
    count = len(wide)
    tables = [(wide[(2 * i + 1) % count, :, None] << 8 | wide[2 * i % count]) for i in range(count)]
    pairs = np.ascontiguousarray(image).reshape(-1).view("<u2").reshape(1, -1, count)
    return (
        cv2.LUT(pairs, cv2.merge(tables).reshape(-1, 1, count)).view(np.uint8).reshape(image.shape)
    )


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
