"""List a data set's files, leaving out what systems and tools drop among them."""

import os
from collections.abc import Iterator
from pathlib import Path

from detaug.detection.data.checks.findings import FileError
from detaug.detection.outputs import RESULTS_MARKER

# HEIC is listed so that such a photo is reported as unreadable, not overlooked.
_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
    *(".ppm", ".pgm", ".jp2", ".avif", ".mpo", ".heic"),
)
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "node_modules", "site-packages", "$RECYCLE.BIN"}
_MASKS = {"SegmentationClass", "SegmentationObject"}


def scan(folder: Path, depth: int = 64) -> list[str]:
    """Return the files at most `depth` folders down, in a fixed order, following links.

    Folders of detaug's own results are left out: their boxes are not labels, nor their pictures
    photos.
    """
    return list(_walk(str(folder), depth, frozenset()))


def _walk(folder: str, depth: int, above: frozenset[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted((e.name, e.path, e.is_dir()) for e in listing)
    except OSError as error:
        if above:  # such as lost+found; an image missed here is reported by its annotation
            return
        raise FileError(folder, f"cannot be read ({error.strerror}).") from None
    if above and any(name == RESULTS_MARKER for name, _, _ in entries):
        return
    for name, path, is_folder in entries:
        if name[0] == ".":
            continue
        if not is_folder:
            yield path
        elif depth and name not in _CLUTTER and name not in _MASKS:
            yield from _walk(path, depth - 1, above | {real})


def is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def with_suffix(files: list[str], *suffixes: str) -> list[Path]:
    return [Path(file) for file in files if file.lower().endswith(suffixes)]


def read_lines(path: Path, strip: bool = True) -> list[str]:
    """Return a text file's lines, stripped; blank ones stay, so that line numbers hold."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FileError(path, "not a text file in UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise FileError(path, f"cannot be read ({error.strerror}).") from None
    return [line.strip() if strip else line for line in text.split("\n")]
