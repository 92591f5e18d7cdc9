"""Write annotations as COCO, VOC or YOLO, one image at a time."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
from numpy.typing import NDArray

from detaug.augment.geometry import Size
from detaug.augment.instances import Instances

FORMAT = 1


class Labelled(NamedTuple):
    name: str  # the image's path from the folder of images
    size: Size
    objects: Instances
    scores: NDArray[np.float64] | None = None  # of detections


Writer = Callable[[Labelled], None]


@contextmanager
def coco_writer(
    path: Path, categories: Mapping[int, str], info: Mapping[str, Any]
) -> Iterator[Writer]:
    """Images are numbered from 1, and an ignored region is a crowd."""
    category_ids, images, numbers = list(categories), count(1), count(1)

    def append(file: IO[str], entry: Mapping[str, Any]) -> None:
        file.write(("\n" if entry["id"] == 1 else ",\n") + json.dumps(entry))

    def write(image: Labelled) -> None:
        image_id, (width, height), objects = next(images), image.size, image.objects
        append(file, {"id": image_id, "file_name": image.name, "width": width, "height": height})
        for row, (x0, y0, x1, y1) in enumerate(objects.boxes.astype(float).round(2).tolist()):
            sides, label = [round(x1 - x0, 2), round(y1 - y0, 2)], objects.labels[row]
            entry = {"id": next(numbers), "image_id": image_id, "category_id": category_ids[label]}
            box = {"bbox": [x0, y0, *sides], "area": round(sides[0] * sides[1], 2)}
            score = {} if image.scores is None else {"score": round(float(image.scores[row]), 6)}
            append(annotations, entry | box | {"iscrowd": int(objects.ignored[row])} | score)

    with whole(path) as file, tempfile.TemporaryFile("w+", dir=path.parent) as annotations:
        listed = [{"id": id_, "name": name} for id_, name in categories.items()]
        file.write(f'{{"categories": {json.dumps(listed)},\n"images": [')
        yield write
        file.write('],\n"annotations": [')
        annotations.seek(0)
        shutil.copyfileobj(annotations, file)
        # Last, because it tells of the whole job, such as the files that were skipped.
        file.write(f'],\n"info": {json.dumps({"detaug_format": FORMAT, **info})}}}\n')


def write_voc(folder: Path, classes: Sequence[str], image: Labelled) -> None:
    """Whole pixels from 0, as labelling tools write them. An ignored region is `difficult`."""

    def add(parent: Element, tag: str, value: Any) -> None:
        child = SubElement(parent, tag)
        for item in value.items() if isinstance(value, dict) else ():
            add(child, *item)
        child.text = None if isinstance(value, dict) else str(value)

    root, objects = Element("annotation"), image.objects
    add(root, "filename", Path(image.name).name)
    add(root, "size", {"width": image.size[0], "height": image.size[1], "depth": 3})
    lows = np.minimum(np.rint(objects.boxes[:, :2]), np.subtract(image.size, 1))
    boxes = np.hstack([lows, np.maximum(np.rint(objects.boxes[:, 2:]), lows + 1)]).astype(int)
    for box, label, ignored in zip(boxes, objects.labels, objects.ignored, strict=True):
        flags = {"name": classes[label], "truncated": 0, "difficult": int(ignored)}
        corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
        add(root, "object", flags | {"bndbox": corners})
    indent(root)
    ElementTree(root).write(_beside(folder, image, ".xml"), "utf-8")


def write_yolo(folder: Path, image: Labelled) -> None:
    """The format has no ignored regions, so they are left out."""
    objects = image.objects[~image.objects.ignored]
    lows, highs = np.split(objects.boxes / np.tile(image.size, 2), 2, axis=1)
    rows = np.column_stack([objects.labels, (lows + highs) / 2, highs - lows]).tolist()
    text = "".join("{:.0f} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in rows)
    _beside(folder, image, ".txt").write_text(text, "utf-8")


def _beside(folder: Path, image: Labelled, suffix: str) -> Path:
    path = (folder / image.name).with_suffix(suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def whole(path: Path) -> Iterator[IO[str]]:
    """A file gets its name only once it is complete."""
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("w", encoding="utf-8", newline="") as file:
        yield file
    partial.rename(path)
