"""Small pictures of text, in a font that has its script."""

import logging
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

log = logging.getLogger(__name__)


@lru_cache(maxsize=4096)
def lettering(text: str, size: int) -> NDArray[np.uint8] | None:
    """The (size + 2, width) coverage of the letters, or None if no font here has them."""
    if file := _file_for(frozenset(letter for letter in text if not letter.isascii())):
        face = font(size, file)
        picture = Image.new("L", (round(face.getlength(text)) + 2, size + 2))
        ImageDraw.Draw(picture).text((1, round(0.85 * size)), text, 255, face, "ls")
        return np.asarray(picture)
    _warn(text)
    return None


@cache
def font(size: int, file: str | None = None) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file or _usual_file(), size)


@cache
def _usual_file() -> str:
    # Matplotlib ships a face with accents, Greek and Cyrillic; importing it would take a second.
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return str(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")


@cache
def _file_for(letters: frozenset[str]) -> str | None:
    if not letters:
        return _usual_file()
    from matplotlib.font_manager import findSystemFonts, get_font

    installed = sorted(findSystemFonts(), key=lambda file: ("Regular" not in file, file))
    # A font of last resort has a placeholder for everything.
    for file in [_usual_file(), *(file for file in installed if "LastResort" not in file)]:
        try:
            font(12, file)
            if all(get_font(file).get_char_index(ord(letter)) for letter in letters):
                return file
        except (OSError, RuntimeError):  # such as a font of bitmaps in one size
            continue
    return None


@cache
def _warn(text: str) -> None:
    log.warning(f"No font here can draw {text!r}, so it is numbered. Install the Noto fonts.")
