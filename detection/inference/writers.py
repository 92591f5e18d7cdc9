"""Write predictions as COCO JSON, CSV and drawn images, one image at a time."""

import csv
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Picture

from detaug.augment.instances import Instances
from detaug.detection.data.formats.writers import Labelled, coco_writer, whole
from detaug.detection.data.images.bands import Decoding
from detaug.detection.data.images.decode import read_image
from detaug.detection.drawing import draw_boxes
from detaug.detection.inference.inputs import Prediction
from detaug.detection.terminal import csv_cell

JSON, CSV, DRAWN, RENAMED = "detections.json", "detections.csv", "drawn", "renamed"
_DRAWERS = 4  # each holds a whole photo

Writer = Callable[[int, str, Prediction], None]  # takes an image's id, name and detections


@contextmanager
def json_writer(
    folder: Path, categories: Mapping[int, str], info: Mapping[str, Any]
) -> Iterator[Writer]:
    """Write a whole COCO file, since a bare results list could not say which image is which."""
    with coco_writer(folder / JSON, categories, info) as write:
        yield lambda _, name, found: write(_labelled(name, found))


def _labelled(name: str, found: Prediction) -> Labelled:
    objects = Instances(found.boxes, found.labels, np.zeros(len(found.labels), bool))
    return Labelled(name, found.size, objects, found.scores)


@contextmanager
def csv_writer(folder: Path) -> Iterator[Writer]:
    def write(image_id: int, name: str, found: Prediction) -> None:
        rows.writerows(
            [image_id, csv_cell(name), csv_cell(found.classes[label]), score, *box]
            for label, score, box in _rows(found)
        )

    with whole(folder / CSV) as file:
        rows = csv.writer(file)
        rows.writerow(["image_id", "image", "class", "score", "x0", "y0", "x1", "y1"])
        yield write


@contextmanager
def picture_writer(folder: Path, decoding: Decoding) -> Iterator[Writer]:
    """Draw on other threads, and wait for them before work can pile up."""
    pending: deque[Future[None]] = deque()

    def write(image_id: int, name: str, found: Prediction) -> None:
        pending.append(pool.submit(_draw, found, _reserve(folder, image_id, name), decoding))
        if len(pending) > 16 * _DRAWERS:
            pending.popleft().result()

    with ThreadPoolExecutor(_DRAWERS) as pool:
        yield write
        for drawing in pending:
            drawing.result()


def _reserve(folder: Path, image_id: int, name: str) -> Path:
    """Create the picture's file: only the file system knows which names clash or are too long."""
    path = folder / DRAWN / (name if name.lower().endswith((".jpg", ".jpeg")) else f"{name}.jpg")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
    except OSError:
        path = folder / RENAMED / f"{image_id}.jpg"
        path.parent.mkdir(exist_ok=True)
    return path


def _draw(found: Prediction, path: Path, decoding: Decoding) -> None:
    assert found.path
    # Worst first, so that the best detections' captions end up on top.
    boxes, labels, scores = found.boxes[::-1], found.labels[::-1], found.scores[::-1]
    picture = draw_boxes(
        read_image(found.path, None, decoding), boxes, found.classes, labels, scores
    )
    Picture.fromarray(picture).save(path, "JPEG", quality=90)


def _rows(found: Prediction) -> Iterator[tuple[int, float, list[float]]]:
    columns = found.labels, found.scores.round(6), found.boxes.round(2)
    return zip(*(column.tolist() for column in columns), strict=True)
