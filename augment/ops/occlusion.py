"""Operations that cover part of the image. Boxes stay, unless the policy sets `min_visible`."""

import math
from typing import Annotated, Literal

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field

from detaug.augment.geometry import Points, Rect, Size, overlap
from detaug.augment.ops.quality import gaussian_noise
from detaug.augment.parameters import Factor, Fraction, Length, Range, Ratio, Rgb, Share
from detaug.augment.registry import op
from detaug.augment.resample import mean_colour, view
from detaug.augment.sample import Image
from detaug.augment.scene import Scene
from detaug.augment.steps import GREY, Fill, Inside, Pixels

_ERASING_ATTEMPTS = 100


def square_hole(size: Size, half: int, rng: Generator) -> Fill:
    x, y = int(rng.random() * size[0]), int(rng.random() * size[1])
    return Fill((x - half, y - half, x + half, y + half))


@op(alias="Cutout", magnitude=(0, 100))
def cutout(scene: Scene, rng: Generator, half_side_px: Length) -> Fill:
    """Paint a grey square, centred anywhere in the image."""
    return square_hole(scene.size, int(scene.pixels(half_side_px)), rng)


@op(alias="BBox_Cutout", magnitude=(0, 0.75))
def box_cutout(
    scene: Scene, rng: Generator, fraction: Factor, mean_fill: bool = False
) -> Fill | None:
    """Paint a rectangle centred in one box, with sides `fraction` of that box's."""
    if not len(scene.boxes):
        return None
    x0, y0, x1, y1 = map(int, scene.boxes[int(rng.random() * len(scene.boxes))].tolist())
    width, height = x1 - x0 + 1, y1 - y0 + 1
    x, y = x0 + int(rng.random() * width), y0 + int(rng.random() * height)
    half_x, half_y = int(fraction * width / 2), int(fraction * height / 2)
    box = overlap((x0, y0, x1 + 1, y1 + 1), (0, 0, *scene.size))
    return Fill(
        (x - half_x, y - half_y, x + half_x, y + half_y),
        (lambda image: mean_colour(view(image, box))) if mean_fill and box[2] else GREY,
    )


@op()
def random_black_patches(
    scene: Scene,
    rng: Generator,
    max_black_patches: Annotated[int, Field(ge=0, le=1000)] = 10,
    probability: Fraction = 0.5,
    size_to_image_ratio: Fraction = 0.1,
) -> list[Fill]:
    """Paint black squares, each with chance `probability`, sized by the image's short side."""
    side = int(size_to_image_ratio * min(scene.size))
    room_x, room_y = (length * (1 - size_to_image_ratio) for length in scene.size)
    draws = rng.random((max_black_patches, 3)).tolist()
    corners = [(int(x * room_x), int(y * room_y)) for draw, x, y in draws if draw < probability]
    return [Fill((x, y, x + side, y + side), (0, 0, 0)) for x, y in corners]


@op()
def random_patch_gaussian(
    scene: Scene,
    rng: Generator,
    random_coef: Fraction = 0.0,
    min_patch_size: Annotated[Length, Field(ge=1)] = 1,
    max_patch_size: Length = 250,
    min_gaussian_stddev: Factor = 0.0,
    max_gaussian_stddev: Factor = 1.0,
) -> Inside | None:
    """Add Gaussian noise within one square; `random_coef` is the chance of skipping it."""
    if rng.random() < random_coef:
        return None
    side = min_patch_size + int(rng.random() * (max_patch_size - min_patch_size))
    side = max(1, round(scene.pixels(side)))
    deviation = 255 * rng.uniform(min_gaussian_stddev, max_gaussian_stddev)
    x, y = (int(rng.random() * length) - side // 2 for length in scene.size)
    square = overlap((x, y, x + side, y + side), (0, 0, *scene.size))
    return Inside(square, gaussian_noise(scene, rng, deviation))


@op()
def coarse_dropout(
    scene: Scene,
    rng: Generator,
    rate: Range[Fraction] = (0.0, 0.2),
    resolution: Range[Share] = (0.02, 0.25),
    per_channel: Fraction = 0.5,
) -> Pixels:
    """Black out a share `rate` of the cells of a grid.

    `resolution` is cells per pixel, so smaller values give larger holes. With chance
    `per_channel`, each channel loses its own cells.
    """
    width, height = scene.size
    columns, rows = (
        min(length, max(3, int(length * rng.uniform(*resolution) / scene.pixels(1))))
        for length in scene.size
    )
    channels = 3 if rng.random() < per_channel else 1
    kept = rng.random((rows, columns, channels), np.float32) >= rng.uniform(*rate)

    def drop(image: Image) -> Image:
        cells: Image = kept * np.uint8(255)
        cells = cv2.cvtColor(cells, cv2.COLOR_GRAY2RGB) if channels == 1 else cells
        bands = cv2.resize(cells, (width, rows), interpolation=cv2.INTER_NEAREST)
        mask = bands.take(np.arange(height) * rows // height, axis=0)
        return cv2.bitwise_and(image, mask, mask)

    def hides(points: Points) -> NDArray[np.bool_]:
        cell = (points * (columns / width, rows / height)).astype(int)
        cell = cell.clip(0, (columns - 1, rows - 1))
        hidden: NDArray[np.bool_] = ~kept[cell[..., 1], cell[..., 0]].any(axis=-1)
        return hidden

    return Pixels(drop, hides)


@op(probability=0.5)
def random_erasing(
    scene: Scene,
    rng: Generator,
    area: Range[Share] = (0.02, 0.4),
    aspect: Range[Ratio] = (0.3, 3.33),
    fill: Rgb | Literal["noise"] = (125, 123, 114),
    within: Literal["image", "boxes", "both"] = "image",
) -> list[Fill | Inside]:
    """Cover a rectangle of the image, of each box, or of both, with a colour or with noise.

    `area` is a share of the image or box, and `aspect` is height over width.
    """
    whole = (0, 0, *scene.size)
    regions = [] if within == "boxes" else [whole]
    if within != "image":
        regions += [overlap(box, whole) for box in scene.boxes.astype(int).tolist()]
    holes = [hole for region in regions if (hole := _hole(region, rng, area, aspect))]
    return [Inside(hole, _noise(rng)) if fill == "noise" else Fill(hole, fill) for hole in holes]


def _hole(region: Rect, rng: Generator, area: Range[float], aspect: Range[float]) -> Rect | None:
    width, height = region[2] - region[0], region[3] - region[1]
    for _ in range(_ERASING_ATTEMPTS):
        pixels, ratio = rng.uniform(*area) * width * height, rng.uniform(*aspect)
        w, h = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        if w < width and h < height:
            x = region[0] + int(rng.random() * (width - w + 1))
            y = region[1] + int(rng.random() * (height - h + 1))
            return x, y, x + w, y + h
    return None


def _noise(rng: Generator) -> Pixels:
    seed = rng.bit_generator.random_raw()

    def noise(patch: Image) -> Image:
        words = np.random.PCG64(seed).random_raw(patch.size // 8 + 1)
        return words.view(np.uint8)[: patch.size].reshape(patch.shape)

    return Pixels(noise, hides=lambda points: np.ones(points.shape[:-1], bool))
