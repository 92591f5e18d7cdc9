"""The files that `predict` writes: detections in some format, and drawn images."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from PIL import Image as Picture

from detaug.augment.sample import Image
from detaug.detection.data.formats import writers
from detaug.detection.data.images.bands import Decoding
from detaug.detection.data.images.decode import read_image
from detaug.detection.drawing import draw_boxes, tinted
from detaug.detection.inference.inputs import Prediction

Format = Literal["coco", "csv", "voc", "yolo", "label-studio"]

JSON, CSV, DRAWN, RENAMED, FRAMES = (
    "detections.json",
    "detections.csv",
    "drawn",
    "renamed",
    "frames",
)
FOR_LABELLING = ("voc", "yolo", "label-studio")  # which need each frame of a video as an image
_DRAWERS = 4  # each holds a whole photo


def open_writers(
    stack: ExitStack,
    format_: Format | None,
    folder: Path,
    categories: Mapping[int, str],
    info: Mapping[str, Any],
    frames: bool,
) -> list[writers.Writer]:
    """With no format, a whole COCO file and a CSV."""
    classes = list(categories.values())
    if format_ == "voc":
        return [partial(writers.write_voc, folder / "Annotations", classes)]
    if format_ == "yolo":
        (folder / "classes.txt").write_text("".join(f"{name}\n" for name in classes), "utf-8")
        return [partial(writers.write_yolo, folder / "labels")]
    openers = {
        "coco": writers.coco_writer(folder / JSON, categories, info),
        "csv": writers.csv_writer(folder / CSV, classes, frames),
        "label-studio": writers.label_studio_writer(folder / "tasks.json", classes),
    }
    chosen = [format_] if format_ else ["coco", "csv"]
    return [stack.enter_context(openers[name]) for name in chosen]


@contextmanager
def picture_writer(folder: Path, decoding: Decoding) -> Iterator[Callable[..., None]]:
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
    Picture.fromarray(drawn(read_image(found.path, None, decoding), found)).save(
        path, "JPEG", quality=90
    )


def drawn(image: Image, found: Prediction) -> Image:
    # Worst first, so that the best detections get their captions.
    boxes, labels, scores = found.boxes[::-1], found.labels[::-1], found.scores[::-1]
    return draw_boxes(
        tinted(image, found.outlines, found.labels), boxes, found.classes, labels, scores
    )
