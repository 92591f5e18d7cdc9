"""Decode COCO JSON. Only the fields below are built, so polygons cost no objects."""

import codecs
import mmap
import re
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from detaug.detection.data.findings import FileError
from detaug.detection.data.names import role

Id = int | float | str
T = TypeVar("T")

_NO_BOX = (np.nan,) * 4


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None  # LVIS has no file_name
    width: float | None = None
    height: float | None = None

    @property
    def name(self) -> str:
        return self.file_name or self.coco_url or str(self.id)


class Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    score: float | None = None


class Category(msgspec.Struct):
    id: int
    name: str | int
    supercategory: Any = None
    keypoints: Any = None


class Document(msgspec.Struct):
    images: list[Image] | None = None
    annotations: list[Annotation] | None = None
    categories: list[Category] | None = None


class _Outline(msgspec.Struct, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


class _Outlines(msgspec.Struct):
    annotations: list[_Outline]


def is_coco(path: Path) -> bool:
    """Tell a COCO file, even a damaged one, from other JSON, without parsing it."""
    text = _text(path)
    start, end = bytes(text[:256]).lstrip()[:1], bytes(text[-256:]).rstrip()[-1:]
    if start + end == b"{}":
        return all(re.search(key, text) for key in (rb'"images"\s*:', rb'"(image_id|categories)"'))
    named = role(path.stem) or re.search("instances|annotation|coco|result", path.stem.lower())
    return start != b"[" and bool(named or re.search(rb'"images"\s*:', text))


def decode(path: Path, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(_text(path), type=shape, strict=False)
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


def corners(path: Path, annotations: list[Annotation]) -> NDArray[np.float64]:
    """Return xyxy boxes: from `bbox`, else from the polygon, else NaN."""
    written = [annotation.bbox or _NO_BOX for annotation in annotations]
    if set(map(len, written)) - {4}:
        row = next(row for row, box in enumerate(written) if len(box) != 4)
        cause = f"annotations[{row}] has bbox {list(written[row])}; expected [x, y, width, height]."
        raise FileError(path, cause)
    boxes = np.fromiter(chain.from_iterable(written), np.float64, 4 * len(written)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    if boxless := np.flatnonzero(np.isnan(boxes[:, 0])).tolist():
        outlines = decode(path, _Outlines).annotations
        for row in boxless:
            try:
                polygons = msgspec.json.decode(outlines[row].segmentation)
                points = np.hstack(polygons).astype(np.float64).reshape(-1, 2)
                boxes[row] = *points.min(axis=0), *points.max(axis=0)
            except (TypeError, ValueError):  # no polygon either: repairs report the box
                continue
    return boxes
