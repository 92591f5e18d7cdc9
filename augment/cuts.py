"""Cut a piece out of one image, and blend it into another."""

import math
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from detaug.augment.geometry import Affine, Rect, Size, mirrored, overlap, rotation, scaling, shift
from detaug.augment.outlines import Outline, moved, to_masks
from detaug.augment.resample import view
from detaug.augment.sample import Image
from detaug.augment.steps import Inside, Pixels

Shape = Literal["box", "ellipse", "foreground", "outline"]
Edges = tuple[float, float, float, float]  # x0, y0, x1, y1
Opacity = NDArray[np.float32]  # (H, W), from 0 to 1

_CORE = 0.6  # of a box's ellipse, the part that counts as the object whatever its colour


@dataclass(frozen=True, slots=True)
class Cut:
    """A rectangle of an image, which fades out between the `solid` part and its own edge."""

    image: Image
    rect: Rect
    solid: Edges
    shape: Shape = "box"
    outline: Outline = None  # if there is one, the cut follows it, and does not fade

    def moved(self, x: int, y: int) -> "Cut":
        """The same cut with its corner at (x, y)."""
        x0, y0, x1, y1 = self.rect
        left, top, right, bottom = self.solid
        solid = (left + x - x0, top + y - y0, right + x - x0, bottom + y - y0)
        return Cut(self.image, (x, y, x + x1 - x0, y + y1 - y0), solid, self.shape)


def around(box: Edges, margin: float, size: Size) -> Rect:
    """The pixels of a box and of a margin, a share of each side, that lie in a `size` image."""
    x0, y0, x1, y1 = box
    x, y = margin * (x1 - x0), margin * (y1 - y0)
    rect = math.floor(x0 - x), math.floor(y0 - y), math.ceil(x1 + x), math.ceil(y1 + y)
    return overlap(rect, (0, 0, *size))


class Patch:
    """A cut as it will be pasted. Its geometry is known at once, and its pixels when needed."""

    def __init__(self, cut: Cut, zoom: float, flip: bool = False, degrees: float = 0) -> None:
        x0, y0, x1, y1 = cut.rect
        self._cut, self._flip = cut, flip
        width, height = (max(1, round(n * zoom)) for n in (x1 - x0, y1 - y0))
        self._upright = width, height
        fit = shift(-x0, -y0).then(scaling(width / (x1 - x0), height / (y1 - y0)))
        self._fit = fit.then(mirrored((width, height))) if flip else fit
        self._turn: Affine | None = None
        self.size: Size = width, height
        if degrees:
            turn = rotation(degrees)
            cos, sin = abs(turn.a), abs(turn.b)
            self.size = math.ceil(cos * width + sin * height), math.ceil(sin * width + cos * height)
            centred = shift(-width / 2, -height / 2).then(turn)
            self._turn = centred.then(shift(self.size[0] / 2, self.size[1] / 2))
        #: From the source image's coordinates to the patch's.
        self.matrix = self._fit.then(self._turn) if self._turn else self._fit

    def at(self, x: int, y: int, gains: NDArray[np.float64] | None = None) -> Inside:
        """The step that pastes it with its corner at (x, y), each channel times its gain."""

        def blend(under: Image) -> Image:
            pixels, opacity = self._render()
            if gains is not None:
                pixels = cv2.transform(pixels, np.diag(gains))
            return cv2.blendLinear(pixels, under, opacity, 1 - opacity)

        def hides(points: NDArray[np.float64]) -> NDArray[np.bool_]:
            source, solid = self.matrix.inverse().move(points), self._cut.solid
            if self._cut.outline is not None:
                return np.asarray(shapely.contains_xy(self._cut.outline, *source.T).T)
            return np.asarray(((source >= solid[:2]) & (source < solid[2:])).all(axis=-1))

        return Inside((x, y, x + self.size[0], y + self.size[1]), Pixels(blend, hides))

    def covering(self, x: int, y: int) -> Outline:
        """What it hides, with its corner at (x, y)."""
        solid = shapely.box(*self._cut.solid) if self._cut.outline is None else self._cut.outline
        return moved(solid, self.matrix.then(shift(x, y)))

    def _render(self) -> tuple[Image, Opacity]:
        cut, (a, _, tx, _, d, ty) = self._cut, self._fit
        method = cv2.INTER_AREA if d <= 0.5 else cv2.INTER_LINEAR
        pixels = cv2.resize(view(cut.image, cut.rect), self._upright, interpolation=method)
        pixels = cv2.flip(pixels, 1) if self._flip else pixels
        left, right = sorted((a * cut.solid[0] + tx, a * cut.solid[2] + tx))
        solid = (left, d * cut.solid[1] + ty, right, d * cut.solid[3] + ty)
        if cut.outline is None:
            opacity = _opacity(pixels, solid, cut.shape)
        else:
            opacity = to_masks([moved(cut.outline, self._fit)], self._upright)[0].astype(np.float32)
        if not self._turn:
            return pixels, opacity
        centres = np.reshape(shift(0.5, 0.5).then(self._turn).then(shift(-0.5, -0.5)), (2, 3))
        turned = cv2.warpAffine(pixels, centres, self.size, borderMode=cv2.BORDER_REPLICATE)
        return turned, np.asarray(cv2.warpAffine(opacity, centres, self.size), np.float32)


def _opacity(pixels: Image, solid: Edges, shape: Shape) -> Opacity:
    height, width, _ = pixels.shape
    left, top, right, bottom = solid
    x, y = (np.arange(0.5, length, dtype=np.float32) for length in (width, height))
    opacity: Opacity = _fade(y, top, height - bottom)[:, None] * _fade(x, left, width - right)
    if shape in ("box", "outline"):
        return opacity
    u, v = (2 * x - left - right) / (right - left), (2 * y - top - bottom) / (bottom - top)
    radius = np.sqrt(u * u + (v * v)[:, None])  # 1 on the ellipse inside the box
    if shape == "ellipse":
        fade = max(width / (right - left) - 1, height / (bottom - top) - 1, 0.01)
        kept = 1 + (1 - radius) / fade
    else:
        kept = np.maximum(_unlike_the_rim(pixels), 1 + 4 * (_CORE - radius))
    return np.asarray(kept.clip(0, opacity), np.float32)


def _fade(places: Opacity, before: float, after: float) -> Opacity:
    """Along one axis: rising over the margin `before`, and falling over the margin `after`."""
    rising, falling = places / max(before, 0.5), places[::-1] / max(after, 0.5)
    lower = np.minimum(rising, falling)
    fade: Opacity = np.minimum(lower, 1)
    return fade


def _unlike_the_rim(pixels: Image) -> Opacity:
    """How surely each pixel is not background, taking the cut's rim to be background."""
    rim = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    background = np.median(rim, axis=0)
    usual = np.median(np.abs(rim - background).sum(axis=1)) + 6
    differences = cv2.absdiff(pixels, np.append(background, 0))
    distance = cv2.transform(differences.astype(np.float32), np.ones((1, 3)))
    side = 1 + 2 * max(1, min(pixels.shape[:2]) // 16)
    sure = cv2.dilate(np.clip(distance / usual - 1.5, 0, 1), np.ones((side, side), np.uint8))
    return np.asarray(cv2.blur(sure, (side, side)), np.float32)
