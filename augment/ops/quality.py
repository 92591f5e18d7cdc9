"""Operations that imitate a worse camera: blur, noise and compression."""

import math
from statistics import NormalDist
from typing import Annotated

import cv2
import numpy as np
from numpy.random import Generator
from pydantic import Field

from detaug.augment.registry import op
from detaug.augment.sample import Image
from detaug.augment.scene import Scene
from detaug.augment.steps import Pixels

Width = Annotated[float, Field(ge=0, le=100)]

# A random byte picks one of these quantiles, which is ten times as fast as a normal draw.
_NORMAL = np.array([NormalDist().inv_cdf((level + 0.5) / 256) for level in range(256)])


@op(magnitude=(0, 4))
def gaussian_blur(scene: Scene, rng: Generator, sigma_px: Width) -> Pixels | None:
    """Blur evenly, as a lens out of focus does."""
    sigma = scene.pixels(sigma_px)
    return Pixels(lambda image: cv2.GaussianBlur(image, (0, 0), sigma)) if sigma else None


@op(magnitude=(0, 20))
def motion_blur(scene: Scene, rng: Generator, length_px: Width) -> Pixels:
    """Smear along a line in a random direction, centred so that objects stay in their boxes."""
    half, angle = scene.pixels(length_px) / 2, rng.uniform(0, math.pi)
    y, x = np.indices((2 * math.ceil(half) + 1,) * 2) - math.ceil(half)
    cos, sin = math.cos(angle), math.sin(angle)
    along, across = np.abs(x * cos + y * sin), np.abs(y * cos - x * sin)
    kernel = (1 - across).clip(0) * (half + 0.5 - along).clip(0, 1)
    return Pixels(lambda image: cv2.filter2D(image, -1, kernel / kernel.sum()))


@op(magnitude=(0, 25))
def gaussian_noise(
    scene: Scene, rng: Generator, stddev: Annotated[float, Field(ge=0, le=255)]
) -> Pixels:
    """Add noise to every level; `stddev` is in levels of 255."""
    seed = rng.bit_generator.random_raw()

    def add_noise(image: Image) -> Image:
        words = np.random.PCG64(seed).random_raw(image.size // 8 + 1)
        draws = words.view(np.uint8)[: image.size].reshape(image.shape)
        noise = cv2.LUT(draws, np.rint(stddev * _NORMAL).astype(np.int16))
        return cv2.add(image, noise, dtype=cv2.CV_8U)

    return Pixels(add_noise)


@op(magnitude=(100, 10))
def jpeg(scene: Scene, rng: Generator, quality: Annotated[int, Field(ge=1, le=100)]) -> Pixels:
    """Compress as a JPEG file of this `quality` would."""

    def compress(image: Image) -> Image:
        options = [cv2.IMWRITE_JPEG_QUALITY, quality]
        _, content = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)
        return cv2.cvtColor(np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)

    return Pixels(compress)
