"""Operations that draw other training samples and combine them with this one."""

import math
from itertools import product
from typing import Annotated

import cv2
import numpy as np
from numpy.random import Generator
from pydantic import Field

from detaug.augment.geometry import (
    Affine,
    Size,
    areas,
    placed,
    scaling,
    shift,
)
from detaug.augment.instances import Instances
from detaug.augment.parameters import Range, Rgb, Zoom
from detaug.augment.registry import occasional_zoom, op
from detaug.augment.resample import resample
from detaug.augment.sample import Image, Sample
from detaug.augment.scene import Scene
from detaug.augment.steps import MEAN_COLOUR, Pixels, Redraw, SetBoxes, Step, Tile, Warp

_MAX_CELLS = 36
_RECOGNISABLE = 0.3  # the share of an object that must show


@op(zoom=lambda _: 0.5, mixes=True)
def mosaic(
    scene: Scene,
    rng: Generator,
    junction: Range[Annotated[float, Field(ge=0, le=2)]] = (0.5, 1.5),
    fill: Rgb = (114, 114, 114),
) -> list[Step]:
    """Lay this image and three others around a junction, on a square of twice the long side.

    `junction` is its position on each axis, in long sides.
    """
    side = max(scene.size)
    canvas = (2 * side, 2 * side)
    x, y = (int(side * rng.uniform(*junction)) for _ in range(2))

    def corner(quadrant: int, size: Size) -> Affine:
        return shift(x if quadrant % 2 else x - size[0], y if quadrant // 2 else y - size[1])

    own, *quadrants = rng.permutation(4).tolist()
    steps: list[Step] = [Warp(corner(own, scene.size), canvas, fill)]
    added = []
    for quadrant in quadrants:
        other, fit, size = _fitted(scene.other(rng, "mosaic"), scene)
        place = corner(quadrant, size)
        steps.append(Tile(place.cover((0, 0, *size), canvas), other.image, fit.then(place)))
        added.append(other.instances.warped(fit.then(place)))
    return [*steps, Instances.joined(added)]


@op(mixes=True)
def mixup(
    scene: Scene, rng: Generator, alpha: Annotated[float, Field(gt=0, le=1000)] = 32.0
) -> list[Step]:
    """Blend with another image by a Beta(`alpha`, `alpha`) weight, keeping the boxes of both."""
    other, fit, size = _fitted(scene.other(rng, "mixup"), scene)
    canvas = (max(scene.size[0], size[0]), max(scene.size[1], size[1]))
    weight = rng.beta(alpha, alpha)

    def blend(image: Image) -> Image:
        second = resample(other.image, [Warp(fit, canvas, MEAN_COLOUR)])
        return cv2.addWeighted(image, weight, second, 1 - weight, 0, second)

    grow = [] if canvas == scene.size else [Warp(Affine(), canvas, MEAN_COLOUR)]
    return [*grow, Pixels(blend), other.instances.warped(fit)]


@op(zoom=occasional_zoom, mixes=True)
def scale_and_fill(scene: Scene, rng: Generator, scale: Range[Zoom] = (0.6, 1.2)) -> list[Step]:
    """Scale jitter that fills the padding with other images at the same scale.

    Use it with the policy's own `scale` at 1, which would otherwise pad again.
    """
    zoom, (width, height) = rng.uniform(*scale), scene.size
    if zoom >= 1:
        return [Warp(placed(scene.size, zoom, scene.size, rng.random(), rng.random()), scene.size)]
    x, y = max(1, round(zoom * width)), max(1, round(zoom * height))
    steps: list[Step] = [Warp(scaling(x / width, y / height), scene.size, MEAN_COLOUR)]
    for left, top in list(product(range(0, width, x), range(0, height, y)))[1:_MAX_CELLS]:
        right, bottom = min(left + x, width), min(top + y, height)
        other, cell = scene.other(rng, "scale_and_fill"), (right - left, bottom - top)
        fit = max(max(x, y) / max(other.size), cell[0] / other.size[0], cell[1] / other.size[1])
        matrix = placed(other.size, fit, cell, rng.random(), rng.random())
        whole = other.instances.warped(matrix)
        shown = whole.clipped(cell)
        # A sliver of an object at the cell's edge is neither an object nor background.
        slivers = areas(shown.boxes) < _RECOGNISABLE * areas(whole.boxes)
        steps.append(Tile((left, top, right, bottom), other.image, matrix.then(shift(left, top))))
        steps.append(shown.replace(ignored=shown.ignored | slivers).warped(shift(left, top)))
    return steps


@op(probability=0.5, mixes=True, by_class=lambda _: True)
def rare_classes(scene: Scene, rng: Generator) -> list[Step]:
    """Show another image instead, drawn so that every class is equally likely to be in it."""
    if not (drawn := scene.other_by_class(rng, "rare_classes")):
        return []
    other, fit, size = _fitted(drawn[0], scene)
    image = resample(other.image, [Warp(fit, size)])
    swap = Redraw(lambda _: (image, SetBoxes(scene.boxes[:0], np.arange(0))))
    return [swap, other.instances.warped(fit)]


def _fitted(other: Sample, scene: Scene) -> tuple[Sample, Affine, Size]:
    """Another sample, the map that gives it this image's long side, and its size then."""
    zoom = max(scene.size) / max(other.size)
    width, height = (max(1, math.floor(length * zoom + 0.5)) for length in other.size)
    return other, scaling(width / other.size[0], height / other.size[1]), (width, height)
