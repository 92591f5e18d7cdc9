"""Draw named boxes on images, and lay images out on a captioned sheet."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from PIL import Image as Picture
from PIL import ImageDraw, ImageFont

from detaug.augment.outlines import Outlines, to_patch
from detaug.augment.sample import Colour, Image, size_of
from detaug.detection.captions import font, lettering
from detaug.detection.terminal import printable

_MAX_NAME, _MAX_CAPTIONS = 40, 300
_LEAST_PX = 9  # of legible letters
_LEAST_FOR_A_KEY_PX = 160
_MARK = (255, 80, 80)


def label_colour(label: int) -> Colour:
    """A bright colour, far from those of neighbouring labels; grey for an ignored region."""
    if label < 0:
        return (190, 190, 190)
    red, green, blue = colorsys.hsv_to_rgb((0.3 + label * 0.618034) % 1, 0.7, 1)
    return int(255 * red), int(255 * green), int(255 * blue)


def tinted(image: Image, outlines: Outlines | None, labels: NDArray[np.int64]) -> Image:
    """Each outline's pixels in its label's colour, the smaller on top of the larger."""
    if outlines is None:
        return image
    colours = np.array(image)
    for row in np.argsort(-np.nan_to_num(shapely.area(outlines))):
        place, mask = to_patch(outlines[row], size_of(image))
        colours[place][mask] = label_colour(labels[row])
    return cv2.addWeighted(image, 0.75, colours, 0.25, 0)


def draw_boxes(
    image: Image,
    boxes: ArrayLike,
    names: Sequence[str],
    labels: ArrayLike,
    scores: ArrayLike | None = None,
    marked: bool = False,
) -> Image:
    """Return a copy with each xyxy box in its label's colour, captioned `names[label]`.

    A negative label is an ignored region. Scores, if given, follow the names. Captions shrink
    with their boxes, and are left out where they would hide other objects; the last boxes come
    first. A key then names the colours. `marked` boxes are red, and always captioned.
    """
    picture = np.array(image)
    corners = np.asarray(boxes, float).reshape(-1, 4).round().clip(-1e6, 1e6).astype(int)
    classes, sides = np.asarray(labels, int).tolist(), (corners[:, 2:] - corners[:, :2]).max(1)
    largest, long_side = max(_LEAST_PX, max(picture.shape) // 45), max(picture.shape)
    colours = [_MARK if marked else label_colour(label) for label in classes]
    for (x0, y0, x1, y1), side, colour in zip(corners.tolist(), sides, colours, strict=True):
        x1, y1 = max(x0, x1 - 1), max(y0, y1 - 1)
        for inset in range(3 if marked else max(1, min(long_side // 300, side // 16))):
            cv2.rectangle(picture, (x0 + inset, y0 + inset), (x1 - inset, y1 - inset), colour)

    def name_of(label: int, size: int) -> NDArray[np.uint8]:
        text = printable(names[label][:_MAX_NAME]) if label >= 0 else "ignored"
        letters = lettering(text, size)
        return letters if letters is not None else _ascii(f"class {label + 1}", size)

    unnamed, taken = dict[int, None](), np.empty((0, 4), int)
    for row in range(len(classes))[::-1][:_MAX_CAPTIONS]:
        label, size = (
            classes[row],
            largest if marked else int(np.clip(sides[row] // 4, _LEAST_PX, largest)),
        )
        parts = (
            [name_of(label, size)] if (marked and any(names)) or len(names) > 1 or label < 0 else []
        )
        parts += [] if scores is None else [_ascii(f" {np.asarray(scores)[row]:.2f}", size)]
        for letters in (np.hstack(parts[:count]) for count in range(len(parts), 0, -1)):
            height, width = letters.shape
            x = max(0, min(corners[row, 0], picture.shape[1] - width))
            y = max(0, corners[row, 1] - height)
            rect = np.array([x, y, x + width, y + height])
            if marked or (width <= 3 * sides[row] and _is_free(rect, corners, taken)):
                _stamp(picture, letters, x, y, colours[row])
                taken = np.vstack([taken, rect])
                break
        else:
            unnamed |= dict.fromkeys([label] * (len(names) > 1))
    unnamed |= dict.fromkeys(classes[:-_MAX_CAPTIONS] * (len(names) > 1))
    x, size = 0, max(_LEAST_PX, 3 * largest // 4)
    for label in sorted(unnamed) if long_side >= _LEAST_FOR_A_KEY_PX else ():
        _stamp(
            picture,
            letters := name_of(label, size),
            x,
            len(picture) - size - 2,
            label_colour(label),
        )
        x += letters.shape[1] + 2
    return picture


def _ascii(text: str, size: int) -> NDArray[np.uint8]:
    letters = lettering(text, size)
    assert letters is not None
    return letters


def _is_free(rect: NDArray[np.int64], boxes: NDArray[np.int64], taken: NDArray[np.int64]) -> bool:
    """Whether a caption meets no other, and hides no more than a third of any box."""

    def shared(rects: NDArray[np.int64]) -> NDArray[np.int64]:
        sides = np.minimum(rects[:, 2:], rect[2:]) - np.maximum(rects[:, :2], rect[:2])
        return np.asarray(sides.clip(0).prod(1))

    areas = (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1)
    return not shared(taken).any() and bool((3 * shared(boxes) <= areas).all())


def _stamp(picture: Image, letters: NDArray[np.uint8], x: int, y: int, colour: Colour) -> None:
    place = picture[max(y, 0) : y + len(letters), x : x + letters.shape[1]]
    place[:] = (1 - letters[: len(place), : place.shape[1], None] / 255) * colour


def sheet(rows: Sequence[Sequence[tuple[Image, str]]], caption_lines: int = 2) -> Image:
    """Arrange rows of (image, caption) in a grid on white."""
    face, gap, line = font(11), 6, 13
    width = max(image.shape[1] for row in rows for image, _ in row)
    heights = [max(image.shape[0] for image, _ in row) + caption_lines * line + gap for row in rows]
    size = (max(map(len, rows)) * (width + gap) + gap, sum(heights) + gap)
    picture = Picture.new("RGB", size, "white")
    draw = ImageDraw.Draw(picture)
    y = gap
    for row, height in zip(rows, heights, strict=True):
        for column, (image, caption) in enumerate(row):
            x = gap + column * (width + gap)
            picture.paste(Picture.fromarray(image), (x, y))
            for number, text in enumerate(_wrap(printable(caption), face, width, caption_lines)):
                draw.text((x, y + image.shape[0] + 1 + number * line), text, "black", face)
        y += height
    return np.array(picture)


def _wrap(text: str, face: ImageFont.FreeTypeFont, width: int, limit: int) -> list[str]:
    lines = [""]
    for word in text.split():
        if lines[-1] and face.getlength(f"{lines[-1]} {word}") > width:
            lines.append("")
        lines[-1] = f"{lines[-1]} {word}".strip()
    if len(lines) > limit:
        lines[limit - 1 :] = [" ".join(lines[limit - 1 : limit + 1])]
    for number, line in enumerate(lines):
        while len(line) > 1 and face.getlength(line) > width:
            line = line[:-2] + "…"
        lines[number] = line
    return lines
