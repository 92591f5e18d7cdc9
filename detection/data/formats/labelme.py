"""Read LabelMe: one JSON file an image."""

import math
import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detaug.detection.data.checks.findings import FileError, Findings
from detaug.detection.data.formats.listed import (
    ListedFormat,
    Listing,
    add_object,
    bounds,
    read_json,
    start_of,
)
from detaug.detection.data.formats.raw import ImageRecord, side

_ENCLOSED = ("rectangle", "polygon", "mask", "rotation", "oriented_rectangle")
_CIRCLE = np.exp(2j * np.pi * np.arange(64) / 64).view(float).reshape(-1, 2).round(12)


class _Shape(msgspec.Struct):
    label: str | int | None
    points: list[tuple[float, float]]
    shape_type: str | None = None  # the first versions had only polygons
    group_id: int | str | None = None


class _LabelMeFile(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def _recognises(file: Path) -> bool:
    return bool(re.match(r'(?s)\s*\{.*"(shapes"\s*:\s*\[|imageData"\s*:)', start_of(file)))


def _read(file: Path, findings: Findings) -> Listing:
    document: _LabelMeFile = read_json(file, _LabelMeFile, "LabelMe")
    size = side(document.image_width), side(document.image_height)
    listing = Listing([ImageRecord(document.image_path or f"{file.stem}.jpg", str(file), size)])
    objects: dict[object, tuple[int, _Shape, list[Any]]] = {}
    for number, shape in enumerate(document.shapes, 1):
        kind, points = (shape.shape_type or "polygon").strip().lower(), shape.points
        if kind not in (*_ENCLOSED, "circle"):
            listing.skipped[kind] += 1
            continue
        if len(points) < 2:
            raise FileError(file, f"shape {number} is a {kind} with fewer than two points.")
        if kind == "circle":
            (x, y), radius = points[0], math.dist(*points[:2])
            points = (_CIRCLE * radius + (x, y)).tolist()
        # The polygons of one group are the parts of one object.
        parts = kind == "polygon" and shape.group_id is not None
        key = (shape.label, shape.group_id) if parts else number
        objects.setdefault(key, (number, shape, []))[2].append(points)
    for row, (number, shape, polygons) in enumerate(objects.values()):
        add_object(listing.records[0], shape.label, bounds(np.vstack(polygons)), f"shape {number}")
        if (shape.shape_type or "polygon").strip().lower() in ("polygon", "circle"):
            listing.polygons[0, row] = polygons
    return listing


LABELME = ListedFormat("labelme", (".json",), _recognises, _read, file_an_image=True)
