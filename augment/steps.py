"""What an operation returns: descriptions of work, which the engine fuses and executes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from detaug.augment.geometry import Affine, Boxes, BoxRule, Points, Rect, Size
from detaug.augment.instances import Instances
from detaug.augment.outlines import Outline, Outlines
from detaug.augment.sample import Colour, Image, Integers

Levels = NDArray[np.uint8]  # (256,) for all channels, or (256, 3)
Paint = Colour | Callable[[Image], Colour]  # a function computes the colour from the image

GREY: Colour = (128, 128, 128)
MEAN_COLOUR: Colour = (124, 116, 104)  # ImageNet's, so padding normalises to zero


@dataclass(slots=True)
class Warp:
    """Map pixels and boxes onto a canvas of `size`. What leaves the canvas is gone for good."""

    matrix: Affine
    size: Size
    fill: Paint = GREY
    box_rule: BoxRule | None = None  # None follows the policy
    clip_boxes: bool = True


@dataclass(slots=True)
class Table:
    """Replace each level by its table entry. A function computes the table from the image."""

    levels: Levels | Callable[[Image], Levels]


@dataclass(slots=True)
class Mix:
    """Make each channel a weighted sum of the three, plus a constant: one row of four for each."""

    matrix: NDArray[np.float64]


@dataclass(slots=True)
class Hsv:
    """Turn the hue, in 256ths of a circle, and multiply the saturation."""

    turn: int = 0
    saturation: float = 1.0


@dataclass(slots=True)
class Tile:
    """Cover a rectangle of padding with another image, which `matrix` maps onto this one."""

    rect: Rect
    image: Image
    matrix: Affine


@dataclass(slots=True)
class Fill:
    """Paint a rectangle, which may reach past the image."""

    rect: Rect
    colour: Paint = GREY


@dataclass(slots=True)
class Pixels:
    """Any function to a new image of the same size. It must not write to its argument."""

    function: Callable[[Image], Image]
    hides: Callable[[Points], NDArray[np.bool_]] | None = None  # which points it blots out


@dataclass(slots=True)
class Inside:
    """Treat a rectangle within the image as an image of its own. Boxes stay where they are."""

    rect: Rect
    step: "PixelStep"


@dataclass(slots=True)
class SetBoxes:
    """Replace the boxes. `rows` says which of the scene's boxes each one continues."""

    boxes: Boxes
    rows: Integers | None = None  # None: all of them, in order
    labels: Integers | None = None  # None: as they were
    outlines: Outlines | None = None  # the same; after a Redraw, needed if the scene has them


@dataclass(slots=True)
class Cover:
    """Take an area that has been painted over out of the outlines beneath it.

    With `least_px`, their boxes follow, and an object is dropped if it is left with no more
    pixels than that, and under half of itself.
    """

    outline: Outline
    least_px: float | None = None


def AddBoxes(boxes: Boxes, labels: Integers) -> Instances:
    """Add objects that another step has painted in; they are clipped to the image."""
    return Instances(np.asarray(boxes, np.float32), np.asarray(labels), np.zeros(len(boxes), bool))


@dataclass(slots=True)
class Redraw:
    """For work whose boxes or size depend on pixels. Nothing fuses across it."""

    function: Callable[[Image], tuple[Image, SetBoxes]]


Recolouring = Table | Mix | Hsv
PixelStep = Warp | Recolouring | Tile | Fill | Pixels | Inside
Step = PixelStep | SetBoxes | Cover | Instances | Redraw
