"""Decode images by one rule: by content, upright, and as 8-bit RGB."""

import io
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from detaug.augment.errors import InputError, existing
from detaug.detection.data.checks.findings import FileError
from detaug.detection.data.images.bands import (
    ORDINARY,
    Decoding,
    Extent,
    Raster,
    common_range,
    extent,
    is_transparency,
    to_rgb,
)
from detaug.detection.data.images.tiff import MAGIC, open_tiff
from detaug.detection.data.tree import is_image, scan

MAX_PIXELS = 250_000_000
MAX_MISSING = 0.1  # the share of its rows that a truncated image may lack
PIXELS_AT_ONCE = 100_000_000  # being decoded, over all threads; a larger image goes alone
THUMBNAIL_PX = 16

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
    # The rest is known only after decoding.
    truncated: bool = False
    bands: int = 3  # not counting transparency
    extent: Extent | None = None  # of deep pixels
    thumbnail: bytes = b""  # upright and grey, THUMBNAIL_PX a side
    checksum: bytes = b""  # of the file


@dataclass(frozen=True, slots=True)
class _Stored:
    """An open file: a picture that Pillow decodes, or a raster of bands that `read` gives."""

    size: tuple[int, int]  # as stored
    orientation: int
    picture: ImageFile.ImageFile | None = None
    read: Callable[[list[int]], Raster] | None = None
    bands: int = 3
    alpha: bool = False  # whether the last band claims to be transparency
    inverted: bool = False
    tiff: bool = False

    def header(self, **decoded: Any) -> Header:
        size = self.size[::-1] if TURNS[self.orientation][0] else self.size
        # Unlike EXIF's, a TIFF's orientation is applied by every tool, so it raises no doubt.
        return Header(size, 1 if self.tiff else self.orientation, **decoded)


def read_image(
    path: Path, long_side: int | None = None, decoding: Decoding = ORDINARY, spare: int = 1
) -> NDArray[np.uint8]:
    """Return upright RGB (H, W, 3), shrunk if need be so that no side exceeds `long_side`.

    A JPEG is decoded at `spare` times that size or more; the nearer, the quicker and the softer.
    """
    with _opened(path, decoding) as stored:
        size = shrunk_size(stored.size, long_side)
        with _memory_for(stored, least := (spare * size[0], spare * size[1])):
            if stored.picture:
                pixels = np.asarray(_rgb(_decode(stored.picture, path, least)[0], decoding))
            else:
                pixels = _from_raster(stored, decoding)[0]
            if pixels.shape[1::-1] != size:
                pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    pixels = _upright(pixels, stored.orientation)
    return pixels if pixels.flags.writeable else pixels.copy()


def picture_pixels(picture: Image.Image, decoding: Decoding) -> NDArray[Any]:
    """An open PIL image as its file would be read, except that deep pixels keep their values."""
    pixels = np.asarray(picture if picture.mode[0] in "IF" else _rgb(picture, decoding))
    return _upright(pixels, _orientation(picture))


def shrunk_size(size: Sequence[int], long_side: int | None) -> tuple[int, int]:
    scale = min(1, long_side / max(size)) if long_side else 1
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def image_size(path: Path) -> tuple[int, int]:
    """Return the upright width and height, from the header alone."""
    return read_header(path).size


def read_header(path: Path) -> Header:
    with _opened(path, ORDINARY) as stored:
        return stored.header()


def probe(path: Path, decoding: Decoding = ORDINARY) -> Header:
    """Prove that `read_image` will succeed, by the cheapest decoding of the whole file."""
    least = (2 * THUMBNAIL_PX,) * 2
    with _opened(path, decoding) as stored, _memory_for(stored, least, grey=not decoding.bands):
        if stored.picture:
            picture, truncated = _decode(stored.picture, path, least)
            facts: dict[str, Any] = {"truncated": truncated}
            if "A" in picture.mode and not _is_transparent(picture, decoding):
                facts["bands"] = len(picture.getbands())
            picture = picture if picture.mode == "L" else _rgb(picture, decoding)
        else:
            pixels, facts = _from_raster(stored, decoding, measure=True)
            picture = Image.fromarray(pixels)
        # A JPEG that was decoded small ends in a part of a pixel.
        shrunk = round(stored.size[0] / picture.width) if picture.size != stored.size else 1
        box = (0, 0, *map(min, picture.size, (side / shrunk for side in stored.size)))
        small = picture.resize((THUMBNAIL_PX,) * 2, Image.Resampling.BILINEAR, box, 4)  # type: ignore[arg-type]
    thumbnail = _upright(np.asarray(small.convert("L")), stored.orientation)
    return stored.header(thumbnail=thumbnail.tobytes(), **facts)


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
def _opened(path: Path, decoding: Decoding) -> Iterator[_Stored]:
    try:
        with path.open("rb") as file, _stored(path, file, decoding) as stored:
            if stored.size[0] * stored.size[1] > MAX_PIXELS:
                size = f"{stored.size[0]} x {stored.size[1]}"
                raise FileError(path, f"{size} is past the limit of {MAX_PIXELS:,} pixels.")
            yield stored
    except FileError:
        raise
    except FileNotFoundError:
        raise FileError(path, "the image is missing.") from None
    except UnidentifiedImageError:
        raise FileError(path, "not an image in a known format, such as JPEG or PNG.") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error, RuntimeError) as error:
        raise FileError(path, f"the image cannot be read ({error}).") from None


@contextmanager
def _stored(path: Path, file: io.BufferedReader, decoding: Decoding) -> Iterator[_Stored]:
    if file.peek(4)[:4] in MAGIC and not decoding.format_1:
        with open_tiff(path) as tiff:
            if tiff.is_raster:
                turn = tiff.orientation if tiff.orientation in TURNS else 1
                about = tiff.bands, tiff.alpha, tiff.inverted
                yield _Stored(tiff.size, turn, None, tiff.read, *about, tiff=True)
                return
    with Image.open(file, formats=_DECODERS) as image:
        if decoding.format_1 or not _is_deep(image):
            yield _Stored(image.size, _orientation(image), image)
            return

        def read(positions: list[int]) -> Raster:
            if image.mode[0] in "IF":
                return np.asarray(image)[..., None][..., positions]
            # Pillow would keep only the top 8 bits of colours.
            content = np.frombuffer(path.read_bytes(), np.uint8)
            if (bgr := cv2.imdecode(content, cv2.IMREAD_UNCHANGED)) is None:
                raise ValueError("it is damaged")
            return np.atleast_3d(bgr)[..., [(2, 1, 0, 3)[position] for position in positions]]

        bands = len(image.getbands())
        yield _Stored(image.size, _orientation(image), None, read, bands, bands == 4)


def _is_deep(image: ImageFile.ImageFile) -> bool:
    if image.mode[0] in "IF":
        return True
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "PPM", "JPEG2000"):
        return False
    layout: Any = image.tile[0].args
    # A PPM gives its largest value. Nothing short of decoding tells a JPEG 2000's depth.
    if image.format == "PPM":
        return isinstance(layout[-1], int) and layout[-1] > 255
    return image.format == "JPEG2000" or ";16" in layout


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF itself. Elsewhere only EXIF counts, not XMP, as in a browser.
    if image.format == "TIFF" or not (block := image.info.get("exif")):
        return 1
    exif = Image.Exif()
    try:
        exif.load(block)
        tag = exif.get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # viewers show such a file unturned
        return 1
    return int(tag) if tag in TURNS else 1


def _upright(pixels: NDArray[Any], orientation: int) -> NDArray[np.uint8]:
    transpose, mirror_x, mirror_y = TURNS[orientation]
    if transpose:
        pixels = cv2.transpose(pixels)
    if mirror_x or mirror_y:
        pixels = cv2.flip(pixels, -1 if mirror_x and mirror_y else int(mirror_x))
    return cast(NDArray[np.uint8], pixels)


class _Budget:
    pixels = 0
    changed = threading.Condition()


@contextmanager
def _memory_for(stored: _Stored, at_least: tuple[int, int], grey: bool = False) -> Iterator[None]:
    """Choose the smallest size of a JPEG that serves, and wait for room to decode it."""
    if stored.picture:
        stored.picture.draft("L" if grey else None, at_least)
    width, height = stored.picture.size if stored.picture else stored.size
    pixels = min(width * height, PIXELS_AT_ONCE)
    with _Budget.changed:
        _Budget.changed.wait_for(lambda: _Budget.pixels + pixels <= PIXELS_AT_ONCE)
        _Budget.pixels += pixels
    try:
        yield
    finally:
        with _Budget.changed:
            _Budget.pixels -= pixels
            _Budget.changed.notify_all()


def _decode(
    image: ImageFile.ImageFile, path: Path, at_least: tuple[int, int]
) -> tuple[Image.Image, bool]:
    """Return the pixels, and whether some are lost."""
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


def _is_transparent(image: Image.Image, decoding: Decoding) -> bool:
    if decoding.bands or not image.has_transparency_data:
        return False
    banded = image.mode in ("RGBA", "LA") and not decoding.format_1
    return not banded or is_transparency(np.asarray(image.getchannel("A")))


def _rgb(image: Image.Image, decoding: Decoding) -> Image.Image:
    if image.mode.startswith("I"):  # only under format 1; else it is read as a raster
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif _is_transparent(image, decoding):
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    elif decoding.bands:
        planes = (image if image.mode in ("L", "LA", "RGBA") else image.convert("RGB")).split()
        image = Image.merge("RGB", [planes[place] for place in decoding.positions(len(planes))])
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_raster(
    stored: _Stored, decoding: Decoding, measure: bool = False
) -> tuple[NDArray[np.uint8], dict[str, Any]]:
    """Return 8-bit RGB, and with `measure` what a `Header` says of the bands."""
    assert stored.read
    bands, alpha = stored.bands, stored.alpha and not decoding.bands
    positions = decoding.positions(bands - alpha)
    positions = positions[:1] if len(set(positions)) == 1 else positions
    raster = stored.read(positions + [bands - 1] * alpha)
    raster, last = (raster[..., :-1], raster[..., -1]) if alpha else (raster, None)
    deep = extent(raster) if measure and raster.dtype != np.uint8 else None
    pixels = to_rgb(raster, decoding.pixel_range or (deep and common_range([deep])))
    pixels = 255 - pixels if stored.inverted else pixels
    if last is not None and is_transparency(last):
        opacity = (last / (np.iinfo(last.dtype).max if last.dtype.kind in "iu" else 1))[..., None]
        pixels, bands = np.rint(255 + opacity * (pixels - 255.0)).astype(np.uint8), bands - 1
    return pixels, {"bands": bands, "extent": deep}
