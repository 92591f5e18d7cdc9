"""Fuse neighbouring steps and apply them to pixels."""

from collections.abc import Sequence

import numpy as np

from detaug.augment.errors import InputError
from detaug.augment.recolour import levels_of, recolour
from detaug.augment.resample import Mark, paint_of, resample, view
from detaug.augment.sample import Image
from detaug.augment.steps import (
    Hsv,
    Inside,
    Levels,
    Mix,
    Pixels,
    PixelStep,
    Recolouring,
    Table,
    Tile,
    Warp,
)

Pass = list[Mark] | Recolouring | Pixels | Inside

_STEEPEST = 4  # a table that jumps more from one level to the next does not commute with a warp

# Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise each sample
# returns its images to the system and faults them in again, which can double the time.
np.empty(16_000_000, np.uint8)


def fuse(steps: Sequence[PixelStep]) -> list[Pass]:
    """Group steps into passes over the pixels.

    A smooth change of colour between two warps joins them, so it works on the output's pixels.
    """
    passes: list[Pass] = []
    for step in _merged(steps):
        run = passes[-1] if passes and isinstance(passes[-1], list) else None
        if isinstance(step, Pixels | Inside):
            passes.append(step)
        elif run and _joins(step, run):
            run.append(step)
        else:
            passes.append(step if isinstance(step, Recolouring) else [step])
    return passes


def _merged(steps: Sequence[PixelStep]) -> list[PixelStep]:
    """Make one step of neighbouring tables, and one of a hue and a saturation."""
    merged: list[PixelStep] = []
    for step in steps:
        last = merged[-1] if merged else None
        if isinstance(step, Table) and isinstance(last, Table) and not callable(step.levels):
            merged[-1] = _compose(last, step.levels)
        elif type(step) is type(last) is Hsv and 1 in (last.saturation, step.saturation):
            merged[-1] = Hsv(last.turn + step.turn, last.saturation * step.saturation)
        else:
            merged.append(step)
    return merged


def _joins(step: Mark, run: list[Mark]) -> bool:
    if isinstance(step, Table):
        if callable(step.levels):
            return False
        return bool(np.abs(np.diff(step.levels.astype(np.int16), axis=0)).max() <= _STEEPEST)
    if isinstance(step, Hsv | Mix | Tile):
        return True
    turns = isinstance(step, Warp) and not step.matrix.upright
    return not (callable(paint_of(step)) or (turns and any(type(s) is Tile for s in run)))


def execute(image: Image, steps: Sequence[PixelStep], *, nearest: bool = False) -> Image:
    """Return a new image; `image` is not written to."""
    source = image
    for work in fuse(steps):
        if isinstance(work, list):
            image = resample(image, work, nearest=nearest)
        elif isinstance(work, Recolouring):
            image = recolour(image, work, np.empty(image.shape, np.uint8))
        elif isinstance(work, Pixels):
            image = _call(work, image)
        else:
            image = image.copy() if image is source else image
            patch = view(image, work.rect)
            if patch.size:
                patch[:] = execute(patch, [work.step], nearest=nearest)
    return image.copy() if image is source else image


def _compose(first: Table, second: Levels) -> Table:
    def after(earlier: Levels) -> Levels:
        return np.take_along_axis(second.reshape(256, -1), earlier.reshape(256, -1), axis=0)

    if callable(first.levels):
        return Table(lambda image: after(levels_of(first, image)))
    return Table(after(first.levels))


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
