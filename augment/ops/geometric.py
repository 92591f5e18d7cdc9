"""Operations that move the whole image, with the boxes following."""

import math
from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import Field

from detaug.augment.geometry import Affine, BoxRule, Size, mirrored, rotation, scaling, shift
from detaug.augment.parameters import Degrees, Offset, Range, Slope, Zoom
from detaug.augment.registry import Arguments, op
from detaug.augment.scene import Scene
from detaug.augment.steps import Warp

Rule = BoxRule | None
Row = tuple[float, float, float]


def turned(size: Size, degrees: float) -> Affine:
    return rotation(degrees).about(size[0] / 2, size[1] / 2)


def sheared(x: float, y: float) -> Affine:
    """The published shear, which pivots on the centre of the top-left pixel."""
    return Affine(b=-x, c=-y).about(0.5, 0.5)


def shifted(scene: Scene, x: float, y: float) -> Affine:
    """The published shift: positive is left or up. Whole pixels, so nothing blurs."""
    return shift(-round(scene.pixels(x)), -round(scene.pixels(y)))


@op(alias="Rotate_BBox", magnitude=(0, 30), signed=True)
def rotate(scene: Scene, rng: Generator, degrees: Degrees, box_rule: Rule = None) -> Warp:
    """Turn the image about its centre; positive is anticlockwise."""
    return Warp(turned(scene.size, degrees), scene.size, box_rule=box_rule)


@op(alias="ShearX_BBox", magnitude=(0, 0.3), signed=True)
def shear_x(scene: Scene, rng: Generator, slope: Slope, box_rule: Rule = None) -> Warp:
    """Slide each row left by `slope` times its distance from the top."""
    return Warp(sheared(slope, 0), scene.size, box_rule=box_rule)


@op(alias="ShearY_BBox", magnitude=(0, 0.3), signed=True)
def shear_y(scene: Scene, rng: Generator, slope: Slope, box_rule: Rule = None) -> Warp:
    """Slide each column up by `slope` times its distance from the left."""
    return Warp(sheared(0, slope), scene.size, box_rule=box_rule)


@op(alias="TranslateX_BBox", magnitude=(0, 250), signed=True)
def translate_x(scene: Scene, rng: Generator, distance_px: Offset) -> Warp:
    """Move the image sideways; positive is left."""
    return Warp(shifted(scene, distance_px, 0), scene.size)


@op(alias="TranslateY_BBox", magnitude=(0, 250), signed=True)
def translate_y(scene: Scene, rng: Generator, distance_px: Offset) -> Warp:
    """Move the image up or down; positive is up."""
    return Warp(shifted(scene, 0, distance_px), scene.size)


@op(probability=0.5)
def random_horizontal_flip(scene: Scene, rng: Generator) -> Warp:
    """Mirror left to right."""
    return Warp(mirrored(scene.size), scene.size)


@op(probability=0.5)
def random_vertical_flip(scene: Scene, rng: Generator) -> Warp:
    """Mirror top to bottom."""
    return Warp(Affine(d=-1.0, ty=scene.size[1]), scene.size)


@op(probability=0.5)
def random_rotation90(scene: Scene, rng: Generator) -> Warp:
    """Make a quarter turn anticlockwise, which swaps width and height."""
    width, height = scene.size
    return Warp(Affine(0.0, 1.0, 0.0, -1.0, 0.0, width), (height, width))


@op(zoom=lambda given: given["scale"][1])
def affine(
    scene: Scene,
    rng: Generator,
    degrees: Range[Degrees] = (-10, 10),
    translate: Range[Annotated[float, Field(ge=-1, le=1)]] = (0, 0),
    scale: Range[Zoom] = (1, 1),
    shear: Range[Slope] = (0, 0),
    box_rule: Rule = None,
) -> Warp:
    """Scale, shear, turn and shift about the centre, each by a draw from its range.

    `translate`, a share of the long side, and `shear`, a slope, are drawn for each axis.
    """
    ranges = (degrees, translate, translate, scale, shear, shear)
    turn, x, y, zoom, along_x, along_y = (
        low + draw * (high - low)
        for (low, high), draw in zip(ranges, rng.random(6).tolist(), strict=True)
    )
    # Two shears in turn keep the area, where one matrix with both could collapse it.
    matrix = scaling(zoom, zoom).then(Affine(b=along_x)).then(Affine(c=along_y))
    return _centred(scene, matrix.then(rotation(turn)).then(shift(x, y)), box_rule)


def _stretches(given: Arguments) -> list[float]:
    linear = np.array(given["matrices"], float)[:, :, :2]
    stretches: list[float] = np.linalg.svd(linear, compute_uv=False).ravel().tolist()
    if not all(0.01 <= stretch <= 100 for stretch in stretches):
        raise ValueError("each matrix must scale the image by 0.01 to 100 in every direction.")
    return stretches


@op(zoom=lambda given: max(_stretches(given)), check=_stretches)
def affine_choice(
    scene: Scene,
    rng: Generator,
    matrices: Annotated[list[tuple[Row, Row]], Field(min_length=1)],
    box_rule: Rule = None,
) -> Warp:
    """Apply one of the listed matrices `[[a, b, x], [c, d, y]]`, chosen evenly.

    A matrix sends input positions to output positions, both measured from the image's centre in
    units of its long side.
    """
    first, second = matrices[math.floor(rng.random() * len(matrices))]
    return _centred(scene, Affine(*first, *second), box_rule)


def _centred(scene: Scene, matrix: Affine, box_rule: Rule) -> Warp:
    side = max(scene.size)
    in_pixels = matrix._replace(tx=matrix.tx * side, ty=matrix.ty * side)
    return Warp(in_pixels.about(*scene.centre), scene.size, box_rule=box_rule)
