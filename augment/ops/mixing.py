"""Operations that draw other training samples and combine them with this one."""

import math
from typing import Annotated

import cv2
from numpy.random import Generator
from pydantic import Field

from detaug.augment.errors import InputError
from detaug.augment.geometry import Affine, move_boxes, scaling, shift
from detaug.augment.parameters import Range, Rgb
from detaug.augment.registry import op
from detaug.augment.resample import resample
from detaug.augment.sample import Colour, Image, Sample, Size, size_of
from detaug.augment.scene import Scene
from detaug.augment.steps import MEAN_COLOUR, AddBoxes, Inside, Pixels, Step, Warp


@op(zoom=lambda _: 0.5)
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
    for quadrant in quadrants:
        other, fit, size = _draw(scene, rng, "mosaic")
        rect = corner(quadrant, size).cover((0, 0, *size), canvas)
        matrix = fit.then(corner(quadrant, size))
        steps.append(Inside(rect, _paste(other, matrix.then(shift(-rect[0], -rect[1])), fill)))
        steps.append(AddBoxes(move_boxes(other.boxes, matrix), other.labels))
    return steps


@op()
def mixup(
    scene: Scene, rng: Generator, alpha: Annotated[float, Field(gt=0, le=1000)] = 32.0
) -> list[Step]:
    """Blend with another image by a Beta(`alpha`, `alpha`) weight, keeping the boxes of both."""
    other, fit, size = _draw(scene, rng, "mixup")
    canvas = (max(scene.size[0], size[0]), max(scene.size[1], size[1]))
    weight = rng.beta(alpha, alpha)
    paste = _paste(other, fit, MEAN_COLOUR).function

    def blend(image: Image) -> Image:
        second = paste(image)
        return cv2.addWeighted(image, weight, second, 1 - weight, 0, second)

    grow = [] if canvas == scene.size else [Warp(Affine(), canvas, MEAN_COLOUR)]
    return [*grow, Pixels(blend), AddBoxes(move_boxes(other.boxes, fit), other.labels)]


def _draw(scene: Scene, rng: Generator, name: str) -> tuple[Sample, Affine, Size]:
    """Another sample, the map that gives it this image's long side, and its size then."""
    if scene.others is None:
        raise InputError(f"{name} needs other samples: pass others=, from a generator to a Sample.")
    other = scene.others(rng)
    zoom = max(scene.size) / max(other.size)
    width, height = (max(1, math.floor(length * zoom + 0.5)) for length in other.size)
    return other, scaling(width / other.size[0], height / other.size[1]), (width, height)


def _paste(other: Sample, matrix: Affine, fill: Colour) -> Pixels:
    return Pixels(lambda under: resample(other.image, [Warp(matrix, size_of(under), fill)]))
