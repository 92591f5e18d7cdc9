"""Generate a small COCO data set of shapes, for the demo and for tests."""

import colorsys
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

_OVERSAMPLE = 4  # draw large and shrink, for smooth edges


def _outline(corners: int, start_degrees: float, inner: float = 1.0) -> NDArray[np.float64]:
    angles = np.radians(start_degrees) + np.arange(corners) * 2 * np.pi / corners
    radii = np.where(np.arange(corners) % 2, inner, 1.0)
    points = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return np.asarray((points - points.min(axis=0)) / np.ptp(points, axis=0))


_SHAPES = {"circle": _outline(48, 0), "square": _outline(4, 45), "triangle": _outline(3, -90)}


def make_shapes(folder: Path, train: int = 400, val: int = 100, size: int = 128) -> Path:
    """Write `train/` and `val/` under `folder`, the same on every call, and return `folder`."""
    for number, (split, count) in enumerate({"train": train, "val": val}.items()):
        if not count:
            continue
        (folder / split).mkdir(parents=True, exist_ok=True)
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for index in range(1, count + 1):
            rng = np.random.default_rng([number, index])
            picture, objects = _scene(size, 0 if index % 25 == 0 else int(rng.integers(1, 5)), rng)
            name = f"{split}_{index:05}.jpg"
            picture.save(folder / split / name, quality=92)
            images.append({"id": index, "file_name": name, "width": size, "height": size})
            for label, (x, y, side) in objects:
                ids = {"id": len(annotations) + 1, "image_id": index, "category_id": label + 1}
                outline = (list(_SHAPES.values())[label] * side + (x, y)).round(2).ravel()
                box = {"bbox": [x, y, side, side], "area": side**2, "iscrowd": 0}
                annotations.append(ids | box | {"segmentation": [outline.tolist()]})
        categories = [{"id": id_, "name": name} for id_, name in enumerate(_SHAPES, 1)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (folder / split / "annotations.json").write_text(json.dumps(document), "utf-8")
    return folder


def cached_shapes() -> Path:
    """The set behind `builtin:shapes`, generated into the user's cache folder on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "detaug"
    folder = cache / "shapes-2"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            make_shapes(Path(scratch) / "shapes")
            with suppress(OSError):  # another process may have finished first
                (Path(scratch) / "shapes").rename(folder)
    return folder


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _scene(
    size: int, count: int, rng: np.random.Generator
) -> tuple[Image.Image, list[tuple[int, tuple[int, int, int]]]]:
    """Return a picture and each shape's label and (x, y, side). Shapes do not overlap."""
    hue = rng.random()
    patches = [_colour(hue + rng.normal(0, 0.06), 0.35, rng.uniform(0.15, 0.4)) for _ in range(25)]
    clouds = Image.fromarray(np.array(patches, np.uint8).reshape(5, 5, 3))
    smooth = np.asarray(clouds.resize((size, size), Image.Resampling.BICUBIC))
    grain = rng.normal(0, 4, (size, size, 1))
    picture = Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8))
    objects: list[tuple[int, tuple[int, int, int]]] = []
    for _ in range(20 * count):
        side = max(2, round(size * rng.uniform(0.18, 0.42)))
        x, y = rng.integers(0, size - side + 1, 2).tolist()
        if any(-side <= x - a <= s and -side <= y - b <= s for _, (a, b, s) in objects):
            continue
        label = int(rng.integers(len(_SHAPES)))
        mask = Image.new("L", (side * _OVERSAMPLE,) * 2)
        points = list(_SHAPES.values())[label] * (mask.width - 1)
        ImageDraw.Draw(mask).polygon(points.ravel().tolist(), fill=255)
        colour = _colour(rng.random(), rng.uniform(0.4, 0.8), rng.uniform(0.85, 1))
        picture.paste(colour, (x, y, x + side, y + side), mask.reduce(_OVERSAMPLE))
        objects.append((label, (x, y, side)))
        if len(objects) == count:
            break
    return picture, objects
