"""Decode images by one rule: by content, upright, and as 8-bit RGB on white."""

import io
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from detaug.augment.errors import InputError, existing
from detaug.detection.data.findings import FileError
from detaug.detection.data.tree import is_image, scan

MAX_PIXELS = 250_000_000
MAX_MISSING = 0.1  # the share of its rows that a truncated image may lack

# Pillow's own limit is below a 200-megapixel phone's photos; MAX_PIXELS takes its place.
Image.MAX_IMAGE_PIXELS = None

_FORMATS = {"JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000"}
_DECODERS = sorted(
    _FORMATS & set(Image.registered_extensions().values()), key=lambda name: name != "JPEG"
)

# EXIF orientation: whether to transpose the stored pixels, then mirror x, then mirror y.
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


@dataclass(frozen=True, slots=True)
class Header:
    size: tuple[int, int]  # upright width and height
    orientation: int  # a key of TURNS
    truncated: bool = False  # known only after decoding


def read_image(path: Path, long_side: int | None = None) -> NDArray[np.uint8]:
    """Return upright RGB (H, W, 3), shrunk if need be so that no side exceeds `long_side`."""
    with _opened(path) as image:
        header = _header(image)
        scale = min(1, long_side / max(image.size)) if long_side else 1
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        pixels = _rgb(_decode(image, path, size)[0])
    if pixels.shape[1::-1] != size:
        pixels = cast(NDArray[np.uint8], cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
    transpose, mirror_x, mirror_y = TURNS[header.orientation]
    if transpose:
        pixels = cast(NDArray[np.uint8], cv2.transpose(pixels))
    if mirror_x or mirror_y:
        axis = -1 if mirror_x and mirror_y else int(mirror_x)
        pixels = cast(NDArray[np.uint8], cv2.flip(pixels, axis))
    return pixels if pixels.flags.writeable else pixels.copy()


def image_size(path: Path) -> tuple[int, int]:
    """Return the upright width and height, from the header alone."""
    return read_header(path).size


def read_header(path: Path) -> Header:
    with _opened(path) as image:
        return _header(image)


def probe(path: Path) -> Header:
    """Prove that `read_image` will succeed, by the cheapest decoding of the whole file."""
    with _opened(path) as image:
        header = _header(image)
        decoded, truncated = _decode(image, path, (1, 1))
        _rgb(decoded.crop((0, 0, 1, 1)))
    return Header(header.size, header.orientation, truncated)


def find_images(paths: Iterable[Path]) -> list[Path]:
    """List the given files, and the images anywhere under the given folders, each once."""
    found: list[Path] = []
    for path in paths:
        if not existing(path, "Image or folder").is_dir():
            found.append(path)
        elif inside := [Path(file) for file in scan(path) if is_image(file)]:
            found += inside
        else:
            raise InputError(f"{path}: no images in this folder.")
    return list(dict.fromkeys(found))


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path, formats=_DECODERS) as image:
            if image.width * image.height > MAX_PIXELS:
                size = f"{image.width} x {image.height}"
                raise FileError(path, f"{size} is past the limit of {MAX_PIXELS:,} pixels.")
            if image.mode == "F":
                raise FileError(path, "floating-point pixels have no set range. Save as 16-bit.")
            yield image
    except FileError:
        raise
    except FileNotFoundError:
        raise FileError(path, "the image is missing.") from None
    except UnidentifiedImageError:
        raise FileError(path, "not an image in a known format, such as JPEG or PNG.") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise FileError(path, f"the image cannot be read ({error}).") from None


def _header(image: Image.Image) -> Header:
    orientation = 1
    # Pillow turns a TIFF itself. Elsewhere only EXIF counts, not XMP, as in a browser.
    if image.format != "TIFF" and (block := image.info.get("exif")):
        exif = Image.Exif()
        try:
            exif.load(block)
            tag = exif.get(ExifTags.Base.Orientation, 1)
        except (SyntaxError, ValueError, struct.error):  # viewers show such a file unturned
            tag = 1
        orientation = int(tag) if tag in TURNS else 1
    width, height = image.size
    return Header((height, width) if TURNS[orientation][0] else (width, height), orientation)


def _decode(
    image: ImageFile.ImageFile, path: Path, at_least: tuple[int, int]
) -> tuple[Image.Image, bool]:
    """Return the pixels, a JPEG's at the smallest size that serves, and whether some are lost."""
    image.draft(None, at_least)
    try:
        image.load()
        return image, False
    except OSError as error:
        if "truncated" not in str(error).lower():
            raise
    if image.format in ("JPEG", "MPO"):
        content = path.read_bytes() + b"\xff\xd9"  # given an end marker, the rest decodes as grey
        image, small = Image.open(io.BytesIO(content)), Image.open(io.BytesIO(content))
        image.draft(None, at_least)
        small.draft(None, (1, 1))  # measured at one size, so that every caller gets one verdict
        blank = np.abs(np.asarray(small, np.int16) - 128) <= 2
    else:
        image = Image.open(io.BytesIO(path.read_bytes()))
        ImageFile.ImageFile.load_prepare(image)  # black pixels that outlive a failed load
        with suppress(OSError):
            image.load()
        image.tile = []  # nothing is left to decode
        blank = np.asarray(image) == 0
    rows = np.asarray(blank.reshape(len(blank), -1).all(axis=1))
    lost = np.cumprod(rows if image.format == "BMP" else rows[::-1]).mean()  # BMP runs upwards
    if lost > MAX_MISSING:
        raise FileError(path, f"the file is cut short: {lost:.0%} of the image is lost.")
    return image, True


def _rgb(image: Image.Image) -> NDArray[np.uint8]:
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
