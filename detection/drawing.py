"""Draw named boxes on images, and lay images out on a captioned sheet."""

import colorsys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image as Picture
from PIL import ImageDraw, ImageFont

from detaug.augment.sample import Colour, Image
from detaug.detection.terminal import printable

_MAX_NAME = 40


def label_colour(label: int) -> Colour:
    """A bright colour, far from those of neighbouring labels; grey for an ignored region."""
    if label < 0:
        return (190, 190, 190)
    red, green, blue = colorsys.hsv_to_rgb((0.3 + label * 0.618034) % 1, 0.7, 1)
    return int(255 * red), int(255 * green), int(255 * blue)


def draw_boxes(
    image: Image,
    boxes: ArrayLike,
    names: Sequence[str],
    labels: ArrayLike,
    scores: ArrayLike | None = None,
) -> Image:
    """Return a copy with each xyxy box in its label's colour, captioned `names[label]`.

    A negative label is an ignored region. Scores, if given, follow the names.
    """
    picture = Picture.fromarray(np.ascontiguousarray(image))
    draw = ImageDraw.Draw(picture)
    font = _font(max(9, max(picture.size) // 45))
    corners = np.asarray(boxes, float).reshape(-1, 4).round().tolist()
    classes = np.asarray(labels, int).tolist()
    tails = [""] * len(classes) if scores is None else [f" {s:.2f}" for s in np.asarray(scores)]
    for (x0, y0, x1, y1), label in zip(corners, classes, strict=True):
        edges = (x0, y0, max(x0, x1 - 1), max(y0, y1 - 1))
        draw.rectangle(edges, outline=label_colour(label), width=max(1, max(picture.size) // 300))
    for (x0, y0, _, _), label, tail in zip(corners, classes, tails, strict=True):
        text = (printable(names[label][:_MAX_NAME]) if label >= 0 else "ignored") + tail
        width, height = font.getlength(text) + 2, font.size + 2
        x, y = max(0, min(x0, picture.width - width)), max(0, y0 - height)
        draw.rectangle((x, y, x + width, y + height - 1), fill=label_colour(label))
        draw.text((x + 1, y), text, fill="black", font=font)
    return np.array(picture)


def sheet(rows: Sequence[Sequence[tuple[Image, str]]], caption_lines: int = 2) -> Image:
    """Arrange rows of (image, caption) in a grid on white."""
    font, gap, line = _font(11), 6, 13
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
            for number, text in enumerate(_wrap(printable(caption), font, width, caption_lines)):
                draw.text((x, y + image.shape[0] + 1 + number * line), text, "black", font)
        y += height
    return np.array(picture)


def _wrap(text: str, font: ImageFont.FreeTypeFont, width: int, limit: int) -> list[str]:
    lines = [""]
    for word in text.split():
        if lines[-1] and font.getlength(f"{lines[-1]} {word}") > width:
            lines.append("")
        lines[-1] = f"{lines[-1]} {word}".strip()
    if len(lines) > limit:
        lines[limit - 1 :] = [" ".join(lines[limit - 1 : limit + 1])]
    for number, line in enumerate(lines):
        while len(line) > 1 and font.getlength(line) > width:
            line = line[:-2] + "…"
        lines[number] = line
    return lines


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Matplotlib ships a face with accents, Greek and Cyrillic; importing it would take a second.
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
