"""Operations that crop, pad or rescale the frame."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from detaug.augment.geometry import (
    Boxes,
    Rect,
    Size,
    areas,
    clip_boxes,
    placed,
    scaling,
    shared_areas,
    shift,
)
from detaug.augment.parameters import Fraction, Length, Range, Ratio, Rgb, Share, Zoom
from detaug.augment.registry import Arguments, op
from detaug.augment.resample import mean_colour
from detaug.augment.scene import REFERENCE_SIDE, Scene
from detaug.augment.steps import MEAN_COLOUR, SetBoxes, Step, Warp

_CROP_ATTEMPTS = 100
_WIDEST = 2  # estimates of zoom hold for images up to this aspect ratio


@op(zoom=lambda given: math.sqrt(_WIDEST / given["min_area"]))
def random_crop_image(
    scene: Scene,
    rng: Generator,
    min_object_covered: Fraction = 1.0,
    min_aspect_ratio: Ratio = 0.75,
    max_aspect_ratio: Ratio = 1.33,
    min_area: Share = 0.1,
    max_area: Share = 1.0,
    overlap_thresh: Fraction = 0.3,
    clip_boxes: bool = True,
    random_coef: Fraction = 0.0,
) -> list[Step]:
    """Crop to a window that holds `min_object_covered` of at least one box.

    Other boxes are dropped if less than `overlap_thresh` of them is inside. After 100 failed
    attempts the image stays whole. `random_coef` is the chance of skipping the crop.
    """
    if rng.random() < random_coef:
        return []
    targets = _crop_targets(scene)
    shapes = (min_area, max_area), (min_aspect_ratio, max_aspect_ratio)
    needed = min_object_covered * areas(targets)
    for window in _windows(scene.size, rng, *shapes):
        if (_inside(targets, window) >= needed).any():
            inside = _inside(scene.boxes, window)
            rows = np.flatnonzero((inside > 0) & (inside >= overlap_thresh * areas(scene.boxes)))
            crop = _crop(window)
            crop.clip_boxes = clip_boxes
            return [SetBoxes(scene.boxes[rows], rows), crop]
    return []


def _crop_targets(scene: Scene) -> Boxes:
    objects = scene.boxes[~scene.instances.ignored]
    if not len(objects):
        return np.array([(0, 0, *scene.size)], np.float32)
    whole = np.trunc(clip_boxes(objects, scene.size))
    return whole[areas(whole) >= 1]


def _inside(boxes: Boxes, window: Rect) -> NDArray[np.float32]:
    return shared_areas(boxes, np.array([window], np.float32))[:, 0]


def _windows(
    size: Size, rng: Generator, area: Range[float], aspect: Range[float]
) -> Iterator[Rect]:
    """Candidates as TensorFlow draws them: the height is uniform, so the area is not."""
    width, height = size
    least, most = (share * width * height for share in area)
    for _ in range(_CROP_ATTEMPTS):
        ratio, tall, x, y = rng.random(4).tolist()
        ratio = aspect[0] + ratio * (aspect[1] - aspect[0])
        high = round(math.sqrt(most / ratio))
        if round(high * ratio) > width:
            high = int((width + 0.5 - 1e-7) / ratio)
            high -= round(high * ratio) > width
        high = min(high, height)
        low = min(round(math.sqrt(least / ratio)), high)
        h = low + int(tall * (high - low + 1))
        h += round(h * ratio) * h < least
        h -= round(h * ratio) * h > most
        w = round(h * ratio)
        if least <= w * h <= most and 0 < w <= width and 0 < h <= height:
            left, top = int(x * (width - w)), int(y * (height - h))
            yield left, top, left + w, top + h


def _crop(window: Rect) -> Warp:
    x0, y0, x1, y1 = window
    return Warp(shift(-x0, -y0), (x1 - x0, y1 - y0))


@op(zoom=lambda given: 1 / max(1e-3, 1 - 2 * _WIDEST * given["amount_px"][1] / REFERENCE_SIDE))
def edge_crop(
    scene: Scene, rng: Generator, amount_px: Range[Length] = (0, 12), keep_size: bool = True
) -> list[Warp]:
    """Trim each edge by its own random amount; `keep_size` stretches the rest back."""
    low, high = amount_px
    draws = [round(scene.pixels(low + int(u * (high - low + 1)))) for u in rng.random(4).tolist()]
    width, height = scene.size
    x0, y0 = min(draws[0], width - 1), min(draws[1], height - 1)
    x1, y1 = max(x0 + 1, width - draws[2]), max(y0 + 1, height - draws[3])
    stretch = Warp(scaling(width / (x1 - x0), height / (y1 - y0)), scene.size)
    return [_crop((x0, y0, x1, y1)), *[stretch] * keep_size]


def _paired(given: Arguments) -> None:
    for end in "min", "max":
        if (given[f"{end}_image_height"] is None) != (given[f"{end}_image_width"] is None):
            raise ValueError(f"give {end}_image_height and {end}_image_width together.")


@op(check=_paired)
def random_pad_image(
    scene: Scene,
    rng: Generator,
    min_image_height: Length | None = None,
    min_image_width: Length | None = None,
    max_image_height: Length | None = None,
    max_image_width: Length | None = None,
    pad_color: Rgb | None = None,
    center_pad: bool = False,
) -> Warp:
    """Place the image on a larger canvas: by default up to twice the size, in its mean colour."""

    def pad(length: int, least: int | None, most: int | None) -> tuple[int, int]:
        low = max(length, round(scene.pixels(least or 0)))
        high = 2 * length if most is None else max(length, round(scene.pixels(most)))
        target = low + int(rng.random() * (high - low)) if high > low else high
        return target, int((0.5 if center_pad else rng.random()) * (target - length))

    width, x = pad(scene.size[0], min_image_width, max_image_width)
    height, y = pad(scene.size[1], min_image_height, max_image_height)
    return Warp(shift(x, y), (width, height), pad_color or mean_colour)


@op(zoom=lambda given: given["scale"][1])
def scale_jitter(scene: Scene, rng: Generator, scale: Range[Zoom] = (0.1, 2.0)) -> Warp:
    """Large-scale jitter within the frame: rescale, crop the overflow at random, pad the rest."""
    matrix = placed(scene.size, rng.uniform(*scale), scene.size, rng.random(), rng.random())
    return Warp(matrix, scene.size, MEAN_COLOUR)
