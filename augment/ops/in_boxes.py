"""Operations that change only the pixels inside boxes, or only the boxes.

Those that work inside boxes visit them in random order and take each with chance
`probability / divisor`. All boxes share one sign.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field

from detaug.augment.geometry import Size, mirrored, overlap
from detaug.augment.ops.colour import Threshold, equalized, solarized
from detaug.augment.ops.geometric import sheared, shifted, turned
from detaug.augment.ops.occlusion import square_hole
from detaug.augment.parameters import Degrees, Factor, Fraction, Length, Offset, Slope
from detaug.augment.registry import op
from detaug.augment.sample import Integers
from detaug.augment.scene import Scene
from detaug.augment.steps import Inside, PixelStep, SetBoxes, Table, Warp

StepFor = Callable[[Size], PixelStep]
Divisor = Annotated[float, Field(ge=1)]
JitterMode = Literal[
    "default",
    "expand",
    "shrink",
    "expand_symmetric",
    "shrink_symmetric",
    "expand_symmetric_xy",
    "shrink_symmetric_xy",
]


def _chosen(scene: Scene, rng: Generator, chance: float) -> Integers:
    # Sorting the draws that fall under the chance gives the random order for nothing.
    draws = rng.random(len(scene.boxes))
    return draws.argsort()[: np.count_nonzero(draws < chance)]


def _each(scene: Scene, rng: Generator, chance: float, step_for: StepFor) -> list[Inside]:
    return _inside(scene, _chosen(scene, rng, chance), step_for)


def _inside(scene: Scene, rows: Integers, step_for: StepFor) -> list[Inside]:
    steps = []
    for x0, y0, x1, y1 in scene.boxes[rows].tolist():
        rect = overlap((int(x0), int(y0), int(x1) + 1, int(y1) + 1), (0, 0, *scene.size))
        if rect[2]:
            steps.append(Inside(rect, step_for((rect[2] - rect[0], rect[3] - rect[1]))))
    return steps


@op(alias="Rotate_Only_BBoxes", magnitude=(0, 30), signed=True)
def rotate_in_boxes(
    scene: Scene, rng: Generator, degrees: Degrees, probability: Fraction = 1, divisor: Divisor = 3
) -> list[Inside]:
    """Turn the contents of boxes."""
    return _each(scene, rng, probability / divisor, lambda size: Warp(turned(size, degrees), size))


@op(alias="ShearX_Only_BBoxes", magnitude=(0, 0.3), signed=True)
def shear_x_in_boxes(
    scene: Scene, rng: Generator, slope: Slope, probability: Fraction = 1, divisor: Divisor = 3
) -> list[Inside]:
    """Slide the rows inside boxes."""
    return _each(scene, rng, probability / divisor, lambda size: Warp(sheared(slope, 0), size))


@op(alias="ShearY_Only_BBoxes", magnitude=(0, 0.3), signed=True)
def shear_y_in_boxes(
    scene: Scene, rng: Generator, slope: Slope, probability: Fraction = 1, divisor: Divisor = 3
) -> list[Inside]:
    """Slide the columns inside boxes."""
    return _each(scene, rng, probability / divisor, lambda size: Warp(sheared(0, slope), size))


@op(alias="TranslateX_Only_BBoxes", magnitude=(0, 120), signed=True)
def translate_x_in_boxes(
    scene: Scene,
    rng: Generator,
    distance_px: Offset,
    probability: Fraction = 1,
    divisor: Divisor = 3,
) -> list[Inside]:
    """Move the contents of boxes sideways; a box narrower than the distance turns grey."""
    matrix = shifted(scene, distance_px, 0)
    return _each(scene, rng, probability / divisor, lambda size: Warp(matrix, size))


@op(alias="TranslateY_Only_BBoxes", magnitude=(0, 120), signed=True)
def translate_y_in_boxes(
    scene: Scene,
    rng: Generator,
    distance_px: Offset,
    probability: Fraction = 1,
    divisor: Divisor = 3,
) -> list[Inside]:
    """Move the contents of boxes up or down; a box shorter than the distance turns grey."""
    matrix = shifted(scene, 0, distance_px)
    return _each(scene, rng, probability / divisor, lambda size: Warp(matrix, size))


@op(alias="Flip_Only_BBoxes")
def flip_in_boxes(
    scene: Scene, rng: Generator, probability: Fraction = 1, divisor: Divisor = 3
) -> Sequence[Inside | SetBoxes]:
    """Mirror the contents of boxes left to right."""
    rows = _chosen(scene, rng, probability / divisor)
    flips = _inside(scene, rows, lambda size: Warp(mirrored(size), size))
    if not (flips and scene.mirror_labels):
        return flips
    labels = scene.labels.copy()
    labels[rows] = scene.mirrored(labels[rows])
    return [*flips, SetBoxes(scene.boxes, labels=labels)]


@op(alias="Solarize_Only_BBoxes", magnitude=(0, 256))
def solarize_in_boxes(
    scene: Scene,
    rng: Generator,
    threshold: Threshold,
    probability: Fraction = 1,
    divisor: Divisor = 3,
) -> list[Inside]:
    """Invert the levels from `threshold` up, inside boxes."""
    return _each(scene, rng, probability / divisor, lambda _: Table(solarized(threshold)))


@op(alias="Equalize_Only_BBoxes")
def equalize_in_boxes(
    scene: Scene, rng: Generator, probability: Fraction = 1, divisor: Divisor = 3
) -> list[Inside]:
    """Flatten the histogram of each box on its own."""
    return _each(scene, rng, probability / divisor, lambda _: Table(equalized))


@op(alias="Cutout_Only_BBoxes", magnitude=(0, 50))
def cutout_in_boxes(
    scene: Scene,
    rng: Generator,
    half_side_px: Length,
    probability: Fraction = 1,
    divisor: Divisor = 3,
) -> list[Inside]:
    """Paint a grey square inside boxes, cut to the box."""
    half = int(scene.pixels(half_side_px))
    return _each(scene, rng, probability / divisor, lambda size: square_hole(size, half, rng))


@op()
def random_jitter_boxes(
    scene: Scene, rng: Generator, ratio: Factor = 0.05, jitter_mode: JitterMode = "default"
) -> SetBoxes:
    """Move each box edge by up to `ratio` of its distance from the box's centre."""
    low = 0 if jitter_mode.startswith("expand") else -ratio
    high = 0 if jitter_mode.startswith("shrink") else ratio
    together, symmetric = jitter_mode.endswith("xy"), "symmetric" in jitter_mode
    draws = 1 if together else 2 if symmetric else 4
    factors = 1 + rng.uniform(low, high, (len(scene.boxes), draws))
    centres = (scene.boxes[:, :2] + scene.boxes[:, 2:]) / 2
    halves = np.maximum(scene.boxes[:, 2:] - centres, 1e-6)
    if symmetric:
        room = np.minimum(centres, scene.size - centres) / halves
        before = after = np.minimum(factors, room.min(axis=1, keepdims=True) if together else room)
    else:
        before, after = factors[:, :2], factors[:, 2:]
    edges = np.hstack([centres - halves * before, centres + halves * after])
    return SetBoxes(edges.astype(np.float32))
