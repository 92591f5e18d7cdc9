"""Decode COCO JSON. Only the fields below are built, so polygons cost no objects."""

import codecs
import mmap
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import shapely
from numpy.typing import NDArray

from detaug.augment.outlines import Outlines, column
from detaug.detection.data.checks.findings import FileError, Findings
from detaug.detection.data.formats.coco.segmentation import read_points, read_segmentation
from detaug.detection.data.formats.turned import enclosing, from_five_numbers
from detaug.detection.data.names import role

Id = int | float | str

_NO_BOX = (np.nan,) * 4
_NOT_A_NUMBER = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')  # or a whole string


class CocoImage(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    filename: str | None = None
    coco_url: str | None = None  # LVIS has no file_name
    width: float | None = None
    height: float | None = None

    @property
    def named(self) -> str | None:
        return self.file_name or self.filename or self.coco_url

    @property
    def name(self) -> str:
        return self.named or str(self.id)


class Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    score: float | None = None
    attributes: Any = None  # CVAT's, or anything at all

    @property
    def from_cvat(self) -> bool:
        return isinstance(self.attributes, dict) and "occluded" in self.attributes


class Category(msgspec.Struct):
    id: int
    name: str | int
    supercategory: Any = None
    keypoints: Any = None


class CocoDocument(msgspec.Struct):
    images: list[CocoImage] | None = None
    annotations: list[Annotation] | None = None
    categories: list[Category] | None = None
    annotation: list[Annotation] | None = None

    def __post_init__(self) -> None:
        self.annotations = self.annotations or self.annotation or self.annotations


class _Outline(msgspec.Struct, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


class _Outlines(msgspec.Struct):
    annotations: list[_Outline] = []
    annotation: list[_Outline] = []


def is_coco(path: Path) -> bool:
    """Tell a COCO file, even a damaged one, from other JSON, without parsing it."""
    text = _text(path)
    start, end = bytes(text[:256]).lstrip()[:1], bytes(text[-256:]).rstrip()[-1:]
    if start + end == b"{}":
        return all(re.search(key, text) for key in (rb'"images"\s*:', rb'"(image_id|categories)"'))
    named = role(path.stem) or re.search("instances|annotation|coco|result", path.stem.lower())
    return start != b"[" and bool(named or re.search(rb'"images"\s*:', text))


def mentions(path: Path, key: str) -> bool:
    return bool(re.search(rb'"%s"\s*:' % key.encode(), _text(path)))


def parse(text: bytes | memoryview, shape: Any) -> Any:
    """Decode JSON, with the bare NaN and Infinity that Python's own `json` writes."""
    try:
        return msgspec.json.decode(text, type=shape, strict=False)
    except msgspec.DecodeError as error:
        if isinstance(error, msgspec.ValidationError) or not re.search(rb"NaN|Infinity", text):
            raise
    quoted = _NOT_A_NUMBER.sub(lambda match: match[1] or b'"nan"', text)
    return msgspec.json.decode(quoted, type=shape, strict=False)


def decode[T](path: Path, shape: type[T]) -> T:
    try:
        document: T = parse(_text(path), shape)
        return document
    except msgspec.ValidationError as error:
        if str(error) == "Expected `object`, got `array`":
            cause = "a list, such as detections or Label Studio's own JSON, not COCO annotations."
            raise FileError(path, cause) from None
        raise FileError(path, f"not in COCO's layout: {error}.") from None
    except RecursionError:
        raise FileError(path, "nested too deeply to be COCO JSON.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        at = int(match[1]) if (match := re.search(r"byte (\d+)\)", str(error))) else None
        near = "" if at is None else f", near {bytes(_text(path)[max(0, at - 20) : at + 20])!r}"
        raise FileError(path, f"not valid JSON in UTF-8: {error}{near}.") from None


def _text(path: Path) -> memoryview:
    """Map the file, so that it needs no memory of its own; an empty one cannot be mapped."""
    with path.open("rb") as file:
        empty = not path.stat().st_size
        text = memoryview(b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return text[3:] if bytes(text[:3]) == codecs.BOM_UTF8 else text


def corners(
    path: Path, annotations: list[Annotation], sizes: NDArray[np.float64], findings: Findings
) -> NDArray[np.float64]:
    """Return upright xyxy boxes: from `bbox`, else from the outline, else NaN.

    `sizes` has the size of each annotation's image.
    """
    written = [annotation.bbox or _NO_BOX for annotation in annotations]
    turned = {}
    if set(map(len, written)) - {4}:
        if odd := [row for row, box in enumerate(written) if len(box) not in (4, 5)]:
            box = list(written[odd[0]])
            cause = f"annotations[{odd[0]}] has bbox {box}; expected [x, y, width, height]."
            raise FileError(path, cause)
        turned = {row: box for row, box in enumerate(written) if len(box) == 5}
        written = [_NO_BOX if len(box) == 5 else box for box in written]
    boxes = np.fromiter(chain.from_iterable(written), np.float64, 4 * len(written)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    _turn_as_cvat_does(path, annotations, boxes, findings)
    if boxless := np.flatnonzero(np.isnan(boxes[:, 0])).tolist():
        # With no outline either, the box stays NaN, and repairs report it.
        boxes[boxless] = shapely.bounds(read_outlines(path, boxless, sizes, reader=read_points))
    if rows := [row for row in turned if np.isnan(boxes[row, 0])]:
        boxes[rows], reading = from_five_numbers(np.array([turned[r] for r in rows]), sizes[rows])
        message = (
            f"a bbox of five numbers is read as {reading}, and becomes the upright box around it. "
            "Look at the boxes with `detaug preview`."
        )
        findings.warn("box-turned", path, message, len(rows))
    return boxes


def read_outlines(
    path: Path,
    rows: Iterable[int],
    sizes: NDArray[np.float64],
    findings: Findings | None = None,
    reader: Callable[..., Any] = read_segmentation,
) -> Outlines:
    """Read the file again for the outlines of some annotations. One that is damaged is None."""
    document = decode(path, _Outlines)
    written = document.annotations or document.annotation

    def read(row: int) -> Any:
        try:
            shape = msgspec.json.decode(written[row].segmentation)
            return reader(shape, tuple(sizes[row]))
        except ValueError as error:
            if findings is not None:
                message = f"annotations[{row}] keeps only its box, for its `segmentation`: {error}."
                findings.warn("outline-unreadable", path, message)
            return None

    return column(map(read, rows))


def _turn_as_cvat_does(
    path: Path, annotations: list[Annotation], boxes: NDArray[np.float64], findings: Findings
) -> None:
    """CVAT writes a box as it was before it was turned about its centre."""
    angles = {}
    for row, annotation in enumerate(annotations):
        if isinstance(annotation.attributes, dict):
            with suppress(TypeError, ValueError):  # a user's own attribute may have this name
                if angle := float(annotation.attributes.get("rotation", 0)):
                    angles[row] = angle
    if rows := list(angles):
        starts, ends = boxes[rows, :2], boxes[rows, 2:]
        radians = np.radians(list(angles.values()))
        boxes[rows] = enclosing((starts + ends) / 2, ends - starts, radians)
        message = "a box with a `rotation` becomes the upright box around it."
        findings.note("box-turned", path, message, len(rows))
