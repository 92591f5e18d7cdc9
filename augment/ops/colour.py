"""Operations that change colours and leave boxes alone."""

from functools import cache
from typing import Annotated

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from pydantic import Field

from detaug.augment.parameters import Factor, Fraction, Level, Ratio
from detaug.augment.registry import op
from detaug.augment.sample import Image
from detaug.augment.scene import Scene
from detaug.augment.steps import Hsv, Levels, Mix, Pixels, Table

Threshold = Annotated[int, Field(ge=0, le=512)]

FACTORS = (0.1, 1.9)
_LEVELS = np.arange(256, dtype=np.float32)
_LUMA = np.array([0.2989, 0.5870, 0.1140]) * 255.5 / 255  # TensorFlow's uint8 conversion
_TRUNCATE = -0.49  # added before OpenCV rounds, since the published operations round down


def _levels(values: ArrayLike) -> Levels:
    return np.asarray(values).clip(0, 255).astype(np.uint8)


def equalized(image: Image) -> Levels:
    """The table that flattens each channel's histogram."""
    histograms = [cv2.calcHist([image], [channel], None, [256], [0, 256]) for channel in range(3)]
    counts = np.array(histograms, np.int64).reshape(3, 256).T
    below = counts.cumsum(axis=0) - counts
    step = np.where(counts, below, 0).max(axis=0) // 255
    flat = (below + step // 2) // np.maximum(step, 1)
    return _levels(flat if step.all() else np.where(step, flat, _LEVELS[:, None]))


@cache
def solarized(threshold: int) -> Levels:
    return _levels(np.where(threshold > _LEVELS, _LEVELS, 255 - _LEVELS))


@op(alias="AutoContrast")
def autocontrast(scene: Scene, rng: Generator) -> Table:
    """Stretch each channel to the full range of levels."""

    def stretched(image: Image) -> Levels:
        rows = image.reshape(len(image), -1)
        low = rows.min(axis=0).reshape(-1, 3).T.copy().min(axis=1).astype(np.float32)
        span = rows.max(axis=0).reshape(-1, 3).T.copy().max(axis=1) - low
        gain = 255 / np.maximum(span, 1)
        return _levels(np.where(span, _LEVELS[:, None] * gain - low * gain, _LEVELS[:, None]))

    return Table(stretched)


@op(alias="Equalize")
def equalize(scene: Scene, rng: Generator) -> Table:
    """Flatten each channel's histogram."""
    return Table(equalized)


@op(alias="Posterize", magnitude=(0, 4))
def posterize(scene: Scene, rng: Generator, bits: Annotated[int, Field(ge=0, le=8)]) -> Table:
    """Keep the highest `bits` bits of each level, and at least one."""
    return Table(_levels(_LEVELS - _LEVELS % 2 ** (8 - max(bits, 1))))


@op(alias="Solarize", magnitude=(0, 256))
def solarize(scene: Scene, rng: Generator, threshold: Threshold) -> Table:
    """Invert the levels from `threshold` up."""
    return Table(solarized(threshold))


@op(alias="SolarizeAdd", magnitude=(0, 110))
def solarize_add(scene: Scene, rng: Generator, amount: Level) -> Table:
    """Add `amount` to the levels below 128."""
    return Table(_levels(_LEVELS + amount * (_LEVELS < 128)))


@op(alias="Brightness", magnitude=FACTORS)
def brightness(scene: Scene, rng: Generator, factor: Factor) -> Table:
    """Multiply every level by `factor`."""
    return Table(_levels(_LEVELS * factor))


@op(alias="Contrast", magnitude=FACTORS)
def contrast(scene: Scene, rng: Generator, factor: Factor) -> Table:
    """Multiply each level's distance from the image's mean grey by `factor`."""

    def spread(image: Image) -> Levels:
        mean = int(max(0, _LUMA @ cv2.mean(image)[:3] - 0.5))  # each grey is truncated
        return _levels(mean + factor * (_LEVELS - mean))

    return Table(spread)


@op(alias="Color", magnitude=FACTORS)
def color(scene: Scene, rng: Generator, factor: Factor) -> Mix:
    """Multiply each pixel's distance from its own grey by `factor`."""
    matrix = np.empty((3, 4))
    matrix[:] = (*((1 - factor) * _LUMA).tolist(), _TRUNCATE - (1 - factor) / 2)
    matrix.flat[::5] += factor
    return Mix(matrix)


@op(alias="Sharpness", magnitude=FACTORS)
def sharpness(scene: Scene, rng: Generator, factor: Factor) -> Pixels:
    """Blur with a `factor` below 1, or sharpen with one above."""

    def sharpen(image: Image) -> Image:
        # The published 3 x 3 kernel is 4/13 of the pixel and 9/13 of a box blur, which is quick.
        blur = (1 - factor) * 9 / 13
        result = cv2.blur(image, (3, 3))
        cv2.addWeighted(image, 1 - blur, result, blur, _TRUNCATE - (1 - factor) * 6 / 13, result)
        result[[0, -1]], result[:, [0, -1]] = image[[0, -1]], image[:, [0, -1]]
        return result

    return Pixels(sharpen)


@op()
def random_adjust_brightness(scene: Scene, rng: Generator, max_delta: Factor = 0.2) -> Table:
    """Add one amount, up to `max_delta` of the full range either way, to every level."""
    return Table(_levels(_LEVELS + round(255 * rng.uniform(-max_delta, max_delta))))


@op()
def random_adjust_contrast(
    scene: Scene, rng: Generator, min_delta: Factor = 0.8, max_delta: Factor = 1.25
) -> Pixels:
    """Multiply each level's distance from its channel's mean by one random factor."""
    factor = rng.uniform(min_delta, max_delta)

    def spread(image: Image) -> Image:
        matrix = np.eye(3, 4) * factor
        matrix[:, 3] = np.multiply(cv2.mean(image)[:3], 1 - factor)
        return cv2.transform(image, matrix)

    return Pixels(spread)


@op()
def random_adjust_hue(scene: Scene, rng: Generator, max_delta: Fraction = 0.02) -> Hsv:
    """Turn the hue by up to `max_delta` of a full circle either way."""
    return Hsv(turn=round(256 * rng.uniform(-max_delta, max_delta)))


@op()
def random_adjust_saturation(
    scene: Scene, rng: Generator, min_delta: Factor = 0.8, max_delta: Factor = 1.25
) -> Hsv:
    """Multiply the HSV saturation by one random factor."""
    return Hsv(saturation=rng.uniform(min_delta, max_delta))


@op(probability=0.1)
def random_rgb_to_gray(scene: Scene, rng: Generator) -> Pixels:
    """Turn the image grey, keeping three channels."""
    return Pixels(
        lambda image: cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    )


@op()
def adjust_gamma(scene: Scene, rng: Generator, gamma: Ratio = 1.0, gain: Factor = 1.0) -> Table:
    """Raise each level, as a fraction of 255, to the power `gamma`, and multiply by `gain`."""
    return Table(_levels(255 * gain * (_LEVELS / 255) ** gamma + 0.5))
