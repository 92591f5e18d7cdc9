"""Read one YOLO label file: a class number and a box, in fractions of the image, a row."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from detaug.detection.data.checks.findings import FileError
from detaug.detection.data.formats.raw import Box, check_crowding
from detaug.detection.data.tree import read_lines

_LAYOUT = "expected `class x_centre y_centre width height`: a class number, then fractions of 1"
_FAR_OUTSIDE = 2.0  # no fraction is this large, and few values in pixels are smaller
_CONFIDENCE = re.compile(r"0?\.\d+|1\.0*|\d(\.\d*)?e-\d+")
_DECIMAL_COMMAS = re.compile(r"\d+([\s;]+-?\d+(,\d+)?){4,}")


def read_rows(file: str, keypoints: bool) -> Iterator[tuple[str, int, Box, list[float]]]:
    """Yield each row's place, class number, corners and polygon. With `keypoints`, rows run on."""
    lines = read_lines(Path(file))
    check_crowding(sum(map(bool, lines)), file)
    for line_number, line in enumerate(lines, 1):
        if line and not line.startswith("#"):
            place = f"{file}, line {line_number}"
            yield place, *_row(line, place, keypoints)


def is_scored(file: Path) -> bool | None:
    """Tell whether a file's first row ends in a confidence; None if it has no row to tell by."""
    with suppress(FileError):
        for line in read_lines(file):
            if line and not line.startswith("#"):
                return _has_confidence(_fields(line))
    return None


def _fields(line: str) -> list[str]:
    comma = "." if _DECIMAL_COMMAS.fullmatch(line) else " "
    return line.replace(",", comma).replace(";", " ").split()


def _has_confidence(fields: list[str]) -> bool:
    return len(fields) % 2 == 0 and len(fields) > 5 and bool(_CONFIDENCE.fullmatch(fields[-1]))


def _row(line: str, place: str, keypoints: bool) -> tuple[int, Box, list[float]]:
    """Read a box, or the bounds of a polygon or rotated box."""
    fields = _fields(line)
    tracked = len(fields) % 2 == 0 and len(fields) > 5 and fields[-1].isdecimal()  # CVAT's track id
    extra = tracked or _has_confidence(fields)
    try:
        number, *values = map(float, fields[: 5 if keypoints else len(fields) - extra])
    except ValueError:
        number, values = math.nan, []
    if not (number.is_integer() and number >= 0 and len(values) >= 4 and len(values) % 2 == 0):
        raise FileError(place, f"cannot read {line[:60]!r}; {_LAYOUT}.")
    if not all(abs(value) < _FAR_OUTSIDE for value in values):
        raise FileError(place, f"{line[:60]!r} is not in fractions (pixels, perhaps); {_LAYOUT}.")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return int(number), (min(xs), min(ys), max(xs), max(ys)), values
    if (
        _has_confidence(fields)
        and not keypoints
        and not _fits(values)
        and _fits([*values[1:], float(fields[-1])])
    ):
        cause = f"{line[:60]!r} seems to have its confidence second; put that last, or remove it."
        raise FileError(place, cause)
    x, y, width, height = values
    return int(number), (x - width / 2, y - height / 2, x + width / 2, y + height / 2), []


def _fits(values: list[float]) -> bool:
    x, y, width, height = values
    return max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) <= 0.55
