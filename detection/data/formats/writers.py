"""Write annotations as COCO, CSV, Label Studio, VOC or YOLO, one image at a time."""

import csv
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.augment.geometry import Size
from detaug.augment.instances import Instances
from detaug.augment.outlines import as_one, or_boxes, polygons_of
from detaug.detection.data.formats.coco.segmentation import written_segmentation
from detaug.detection.terminal import csv_cell

FORMAT = 1
_WHEN = ("frame", "seconds")


class Labelled(NamedTuple):
    name: str  # the image's path from the folder of images
    size: Size
    objects: Instances
    scores: NDArray[np.float64] | None = None  # of detections
    frame: tuple[int, float] | None = None  # in a video: its number from 0, and its seconds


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
        when = dict(zip(_WHEN, image.frame or (), strict=False))
        named = {"id": image_id, "file_name": image.name}
        append(file, named | {"width": width, "height": height} | when)
        for row, (x0, y0, x1, y1) in enumerate(objects.boxes.astype(float).round(2).tolist()):
            sides, label = [round(x1 - x0, 2), round(y1 - y0, 2)], objects.labels[row]
            entry = {"id": next(numbers), "image_id": image_id, "category_id": category_ids[label]}
            box: dict[str, Any] = {"bbox": [x0, y0, *sides], "area": round(sides[0] * sides[1], 2)}
            score = {} if image.scores is None else {"score": round(float(image.scores[row]), 6)}
            if objects.outlines is not None and (outline := objects.outlines[row]) is not None:
                # COCO's tools want a crowd or a result as a mask.
                plain = image.scores is None and not objects.ignored[row]
                box["segmentation"] = written_segmentation(outline, image.size, plain)
                box["area"] = round(outline.area, 2)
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


@contextmanager
def csv_writer(path: Path, classes: Sequence[str], frames: bool = False) -> Iterator[Writer]:
    """One row a detection."""

    def write(image: Labelled) -> None:
        assert image.scores is not None
        named, when = [next(images), csv_cell(image.name)], (image.frame or ("", "")) * frames
        columns = image.objects.labels, image.scores.round(6), image.objects.boxes.round(2)
        rows.writerows(
            [*named, csv_cell(classes[label]), score, *box, *when]
            for label, score, box in zip(*(column.tolist() for column in columns), strict=True)
        )

    with whole(path) as file:
        rows, images = csv.writer(file), count(1)
        rows.writerow(
            ["image_id", "image", "class", "score", "x0", "y0", "x1", "y1", *_WHEN * frames]
        )
        yield write


@contextmanager
def label_studio_writer(path: Path, classes: Sequence[str]) -> Iterator[Writer]:
    """Tasks with predictions, and beside them the labelling interface that they are for."""

    def write(image: Labelled) -> None:
        assert image.scores is not None
        lows, highs = np.split(100 * image.objects.boxes / np.tile(image.size, 2), 2, axis=1)
        common = {"type": "rectanglelabels", "from_name": "label", "to_name": "image"}
        sizes = dict(zip(("original_width", "original_height"), image.size, strict=True))
        regions = []
        for row, box in enumerate(np.hstack([lows, highs - lows]).round(5).tolist()):
            value = dict(zip(("x", "y", "width", "height"), box, strict=True))
            value |= {"rotation": 0, "rectanglelabels": [classes[image.objects.labels[row]]]}
            own = {"id": f"box{row + 1}", "score": round(float(image.scores[row]), 6)}
            regions.append({**own, **common, **sizes, "value": value})
        data = {"image": f"/data/local-files/?d={quote(os.fsencode(image.name))}"}
        task = {"data": data, "predictions": [{"model_version": "detaug", "result": regions}]}
        file.write(("\n" if next(tasks) == 1 else ",\n") + json.dumps(task))

    view = Element("View")
    SubElement(view, "Image", name="image", value="$image")
    labels = SubElement(view, "RectangleLabels", name="label", toName="image")
    labels.extend([Element("Label", value=name) for name in classes])
    indent(view)
    with whole(path) as file:
        tasks = count(1)
        file.write("[")
        yield write
        file.write("]\n")
    ElementTree(view).write(path.with_name("label-config.xml"), "utf-8")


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
    boxes, (width, height) = objects.boxes.round().astype(int), image.size
    boxes[:, :2] = boxes[:, :2].clip(max=(width - 1, height - 1))
    boxes[:, 2:] = boxes[:, 2:].clip(min=boxes[:, :2] + 1)
    for box, label, ignored in zip(boxes, objects.labels, objects.ignored, strict=True):
        flags = {"name": classes[label], "truncated": 0, "difficult": int(ignored)}
        corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
        add(root, "object", flags | {"bndbox": corners})
    indent(root)
    ElementTree(root).write(_beside(folder, image, ".xml"), "utf-8")


def write_yolo(folder: Path, image: Labelled) -> None:
    """The format has no ignored regions, so they are left out. With outlines, rows are polygons."""
    objects = image.objects[~image.objects.ignored]
    lows, highs = np.split(objects.boxes / np.tile(image.size, 2), 2, axis=1)
    rows = list(np.hstack([(lows + highs) / 2, highs - lows]))
    if objects.outlines is not None:  # a file cannot mix the two kinds of row
        shapes = zip(objects.outlines, or_boxes(None, objects.boxes), strict=True)
        rows = [(as_one(polygons_of(own or box)) / image.size).ravel() for own, box in shapes]
    text = "".join(
        " ".join([str(label), *map("{:.6f}".format, row)]) + "\n"
        for label, row in zip(objects.labels, rows, strict=True)
    )
    _beside(folder, image, ".txt").write_text(text, "utf-8")


def _beside(folder: Path, image: Labelled, suffix: str) -> Path:
    path = (folder / image.name).with_suffix(suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        raise InputError(f"{image.name} and another image would share {path.name}. Rename one.")
    return path


@contextmanager
def whole(path: Path) -> Iterator[IO[str]]:
    """A file gets its name only once it is complete."""
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("w", encoding="utf-8", newline="") as file:
        yield file
    partial.rename(path)
