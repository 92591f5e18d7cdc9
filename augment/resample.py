"""Execute a run of warps, and of what is painted between them, with one pass over the pixels."""

import math
import threading
from collections.abc import Sequence

import cv2
import numpy as np

from detaug.augment.geometry import Affine, Rect, Size, overlap, scaling, shift
from detaug.augment.recolour import recolour
from detaug.augment.sample import Colour, Image, size_of
from detaug.augment.steps import GREY, Fill, Paint, Recolouring, Tile, Warp

Mark = Warp | Fill | Tile | Recolouring

_IDENTITY = Affine()
_SUBPIXEL_BITS = 4
_MAX_SCRATCH_BYTES = 2_500_000  # larger copies fall out of the cache and stop paying

_per_thread = threading.local()


def resample(image: Image, steps: Sequence[Mark], *, nearest: bool = False) -> Image:
    """Return a new image, as if the steps ran one by one but interpolated once.

    The warps multiply into one matrix. Each canvas on the way, and each other step, is then carried
    to the output and applied there in order, so whatever a step cut off or covered stays gone.
    The warps after a tile must be upright.
    """
    colours = [c(image) if callable(c := paint_of(step)) else c for step in steps]
    while steps and (window := _window(steps[0], size_of(image))):
        image, steps = view(image, window), steps[1:]
    size = size_of(image)
    regions = []
    for step in steps:
        regions.append(step.rect if isinstance(step, Fill | Tile) else (0, 0, *size))
        size = step.size if isinstance(step, Warp) else size

    matrix, shown = _IDENTITY, (0, 0, *size)
    first, border = None, GREY
    marks = []
    for step, region, colour in zip(steps[::-1], regions[::-1], colours[::-1], strict=False):
        if isinstance(step, Warp):
            matrix = step.matrix.then(matrix)
        hull = matrix.cover(region, size)
        marks.append((step, matrix, region, hull, colour, shown))
        if isinstance(step, Warp):
            shown, first, border = overlap(shown, hull), step, colour
        elif isinstance(step, Recolouring):
            first = None  # its border would be recoloured, so it is painted like the others'

    output = np.empty((size[1], size[0], 3), np.uint8)
    if shown[2]:
        into_view = matrix.then(shift(-shown[0], -shown[1]))
        _sample(image, into_view, view(output, shown), border, nearest)
    for step, matrix, region, hull, colour, bounds in reversed(marks):
        if isinstance(step, Tile | Recolouring):
            left, top, right, _ = seen = overlap(hull, bounds)
            if right and isinstance(step, Tile):
                into_view = step.matrix.then(matrix).then(shift(-left, -top))
                _sample(step.image, into_view, view(output, seen), border, nearest)
            elif right and not isinstance(step, Tile):
                recolour(view(output, seen), step, view(output, seen))
        elif isinstance(step, Fill) and matrix.upright:
            paint(output, hull, colour)
        elif isinstance(step, Fill):
            _paint_polygons(output, [_outline(region, matrix)], colour)
        else:
            _paint_around(output, overlap(hull, bounds), bounds, colour)
            if not matrix.upright and step is not first:
                around = _outline((-2, -2, size[0] + 2, size[1] + 2), _IDENTITY)
                _paint_polygons(output, [around, _outline(region, matrix)], colour)
    return output


def view(image: Image, rect: Rect) -> Image:
    return image[rect[1] : rect[3], rect[0] : rect[2]]


def paint(image: Image, rect: Rect, colour: Colour) -> None:
    x0, y0, x1, y1 = rect
    if x0 < x1 and y0 < y1:
        # NumPy repeats a whole row a hundred times faster than it repeats three bytes.
        image[y0:y1, x0:x1] = np.ndarray((x1 - x0, 3), np.uint8, bytes(colour) * (x1 - x0))


def paint_of(step: Mark) -> Paint:
    return step.fill if isinstance(step, Warp) else step.colour if isinstance(step, Fill) else GREY


def mean_colour(image: Image) -> Colour:
    red, green, blue, _ = cv2.mean(image)
    return round(red), round(green), round(blue)


def halve(image: Image, x: bool = True, y: bool = True) -> Image:
    """Average pairs of pixels along the chosen axes; coordinates scale by exactly a half."""
    return cv2.resize(image, None, fx=0.5 if x else 1, fy=0.5 if y else 1)


def _window(step: Mark, size: Size) -> Rect | None:
    """The rectangle that a step cuts out, if it is a plain crop."""
    if not isinstance(step, Warp):
        return None
    a, b, tx, c, d, ty = step.matrix
    if a != 1 or d != 1 or b or c or tx % 1 or ty % 1:
        return None
    window = (-int(tx), -int(ty), step.size[0] - int(tx), step.size[1] - int(ty))
    return window if overlap(window, (0, 0, *size)) == window else None


def _sample(image: Image, matrix: Affine, output: Image, fill: Colour, nearest: bool) -> None:
    while not nearest:
        # Bilinear sampling reads two pixels an axis, so past a factor of two it would skip some.
        x = math.hypot(matrix.a, matrix.c) <= 0.5 and image.shape[1] > 1
        y = math.hypot(matrix.b, matrix.d) <= 0.5 and image.shape[0] > 1
        if not (x or y):
            break
        image, matrix = halve(image, x, y), scaling(1 + x, 1 + y).then(matrix)
    back = matrix.inverse()
    a, b, tx, c, d, ty = back
    if back.upright and abs(a + b) == abs(c + d) == 1 and tx % 1 == ty % 1 == 0:
        source = view(image, back.cover((0, 0, *size_of(output)), size_of(image)))
        if source.size == output.size:
            _copy(source, matrix, output)
            return
    width, height = size_of(output)
    x0, y0, x1, y1 = back.cover((-1, -1, width + 1, height + 1), size_of(image))
    if x1:  # only this much of the image is read
        x0, y0 = max(x0 - 1, 0), max(y0 - 1, 0)
        image, tx, ty = view(image, (x0, y0, x1 + 1, y1 + 1)), tx - x0, ty - y0
    # OpenCV puts whole coordinates at pixel centres, where ours are at edges.
    centres = np.array(((a, b, tx + (a + b - 1) / 2), (c, d, ty + (c + d - 1) / 2)))
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR)
    border = cv2.BORDER_REPLICATE if back.upright else cv2.BORDER_CONSTANT
    if image.size > 2 * output.size or output.size > _MAX_SCRATCH_BYTES:
        cv2.warpAffine(image, centres, size_of(output), output, flags, border, fill)
        return
    # Four channels warp so much faster than three that it pays for both conversions.
    wide = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA, _scratch("source", image))
    warped = _scratch("warped", output)
    cv2.warpAffine(wide, centres, size_of(output), warped, flags, border, fill)
    cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB, output)


def _scratch(name: str, like: Image) -> Image:
    """A reused four-channel buffer: fresh memory costs more in page faults than the warp does."""
    height, width, _ = like.shape
    buffers: dict[str, Image] = vars(_per_thread)
    if len(buffers.get(name, ())) < 4 * height * width:
        buffers[name] = np.empty(4 * height * width, np.uint8)
    return np.ndarray((height, width, 4), np.uint8, buffers[name])


def _copy(source: Image, matrix: Affine, output: Image) -> None:
    """Shifts, flips and quarter turns only move whole pixels."""
    mirror_x, mirror_y = matrix.a + matrix.b < 0, matrix.c + matrix.d < 0
    if matrix.a == 0:
        source = cv2.transpose(source, output)
    if mirror_x or mirror_y:
        cv2.flip(source, -1 if mirror_x and mirror_y else int(mirror_x), output)
    elif source is not output:
        output[:] = source


def _paint_around(image: Image, hole: Rect, bounds: Rect, colour: Colour) -> None:
    left, top, right, bottom = bounds
    x0, y0, x1, y1 = hole if hole[2] else (left, top, left, top)
    paint(image, (left, top, right, y0), colour)
    paint(image, (left, y0, x0, y1), colour)
    paint(image, (x1, y0, right, y1), colour)
    paint(image, (left, y1, right, bottom), colour)


def _outline(rect: Rect, matrix: Affine) -> Image:
    x0, y0, x1, y1 = rect
    corners = matrix.move(np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], np.float64)) - 0.5
    fixed_point: Image = np.rint(corners * 2**_SUBPIXEL_BITS).astype(np.int32)
    return fixed_point


def _paint_polygons(image: Image, outlines: Sequence[Image], colour: Colour) -> None:
    """Paint by the even-odd rule, so that a second outline makes a hole in the first."""
    cv2.fillPoly(image, outlines, colour, cv2.LINE_8, _SUBPIXEL_BITS)
