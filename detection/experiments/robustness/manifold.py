"""Affine changes as points on an image's manifold, and distances along it."""

import math
from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.linalg import expm

from detaug.augment.geometry import Affine, Size
from detaug.augment.sample import Image, size_of
from detaug.augment.steps import GREY
from detaug.detection.data.sampler import fitted

# Rotation, shift in x and y, log scale, and two shears. Shifts are in units of the long side.
Change = NDArray[np.float64]
NO_CHANGE: Change = np.zeros(6)

# Distances grow with detail, so all are measured at one size: that of the authors' CIFAR images.
THUMBNAIL_PX = 32
_STEP_PX = 0.25  # the furthest that a thumbnail's corner moves in one step of a walk
_MAX_NORM = 2.0  # a walk ends here, since the image may have stopped changing
_BOTH_WAYS = np.vstack([np.eye(6), -np.eye(6)])


def generator(change: Change) -> NDArray[np.float64]:
    turn, x, y, zoom, stretch, shear = change
    return np.array(
        [[zoom + stretch, shear - turn, x], [shear + turn, zoom - stretch, y], [0, 0, 0]]
    )


def matrix(change: Change) -> NDArray[np.float64]:
    """The (2, 3) map from old positions to new, from the image's centre in long sides."""
    return np.asarray(expm(generator(change))[:2])


def in_pixels(change: Change, size: Size) -> Affine:
    """The same map between the pixel-edge coordinates of an image."""
    scaled = matrix(change) * (1, 1, max(size))
    return Affine(*scaled.ravel().tolist()).about(size[0] / 2, size[1] / 2)


class Manifold:
    """Every affine change of one image. Distances are shares of the image's own L2 norm."""

    def __init__(self, image: Image) -> None:
        width, height = fitted(size_of(image), THUMBNAIL_PX).tolist()
        # Grey fills what a change uncovers, so grey is the zero.
        centred = image - np.array(GREY, np.float32)
        small = cv2.resize(centred, (width, height), interpolation=cv2.INTER_AREA)
        self._pixels = np.asarray(small / (np.linalg.norm(small) or 1), np.float32)
        self._size = width, height
        self._corners = np.array([[width, width], [height, -height], [0, 0]]) / (2 * THUMBNAIL_PX)
        side = THUMBNAIL_PX
        self._to_pixels = np.array(
            [[side, 0, (width - 1) / 2], [0, side, (height - 1) / 2], [0, 0, 1]]
        )
        self._from_pixels = np.linalg.inv(self._to_pixels)

    def distance(self, change: Change) -> float:
        """The length of the path that the image takes as the change grows from nothing."""
        return self.within(change, math.inf)[1]

    def within(self, change: Change, limit: float) -> tuple[Change, float]:
        """Cut a change short where its path reaches `limit`; return it with its distance."""
        if not (norm := float(np.linalg.norm(change))):
            return change, 0.0
        change = change * min(1, _MAX_NORM / norm)
        velocity = generator(change)
        speed = np.linalg.norm(velocity @ self._corners, axis=0).max() + math.hypot(*change[1:3])
        # Steps of one length, whatever the end, so that a part of a path measures the same alone.
        steps = float(speed) * THUMBNAIL_PX / _STEP_PX
        stride, position = expm(velocity / steps), np.eye(3)
        before, distance = self._pixels, 0.0
        for done in range(math.ceil(steps)):
            position = stride @ position
            after = self._warped(position)
            length, share = cv2.norm(after, before), min(1, steps - done)
            if distance + share * length > limit:
                return change * (done + (limit - distance) / length) / steps, limit
            before, distance = after, distance + share * length
        return change, distance

    @cached_property
    def axes(self) -> NDArray[np.float64]:
        """Six changes, as columns, that move the image equally fast and at right angles."""
        nudge = 0.5 / THUMBNAIL_PX
        ends = np.array(
            [self._warped(expm(generator(nudge * axis))).ravel() for axis in _BOTH_WAYS]
        )
        tangents = (ends[:6] - ends[6:]).astype(np.float64) / (2 * nudge)
        # The floor stands in for directions that change nothing, as on a blank image.
        values, vectors = np.linalg.eigh(tangents @ tangents.T + 1e-2 * np.eye(6))
        return np.asarray(vectors / np.sqrt(values) @ vectors.T)

    def towards(self, direction: NDArray[np.float64], distance: float) -> Change:
        """The change of the given size that sets out in a direction, given along `axes`."""
        change = self.axes @ direction
        return self.within(change * _MAX_NORM / np.linalg.norm(change), distance)[0]

    def random(self, rng: Generator, distance: float) -> Change:
        """A change of the given size, with every direction on the manifold equally likely."""
        return self.towards(rng.standard_normal(6), distance)

    def _warped(self, position: NDArray[np.float64]) -> NDArray[np.float32]:
        mapping = self._to_pixels @ position @ self._from_pixels
        return np.asarray(cv2.warpAffine(self._pixels, mapping[:2], self._size), np.float32)
