"""Read and write detections in COCO's results format."""

import codecs
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError, existing
from detaug.detection.data.index import Split
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.matching import finite, select, xywh

_LAYOUT = "A results file is a list of {image_id, category_id, bbox: [x, y, width, height], score}."
_Side = Annotated[float, msgspec.Meta(ge=0)]


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, _Side, _Side]
    score: float


class _Document(msgspec.Struct):
    annotations: list[_Result]


def read_results(path: Path, split: Split) -> Detections:
    """Read a results list, or a COCO file whose annotations have scores, by the split's ids."""
    results = _decode(path)
    boxes = np.array([result.bbox for result in results], dtype=np.float64).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    images, categories = [r.image_id for r in results], [r.category_id for r in results]
    found = Detections(
        images=_positions(images, split.image_ids.tolist(), f"{path}: image_id", split.name),
        boxes=boxes,
        scores=np.array([result.score for result in results], dtype=np.float64),
        labels=_positions(categories, split.category_ids, f"{path}: category_id", split.name),
    )
    if not (usable := finite(found)).all():
        raise InputError(f"{path}: the box or score at `$[{usable.argmin()}]` is not a number.")
    if results and np.abs(boxes).max() <= 2:
        raise InputError(f"{path}: every box is within 2 pixels of the corner. Are they fractions?")
    return found


def results_json(split: Split, detections: Detections) -> bytes:
    """Write detections with the image and category ids of the data set's own files."""
    found = select(detections, finite(detections))
    columns = (
        split.image_ids[found.images].tolist(),
        [split.category_ids[label] for label in found.labels.tolist()],
        xywh(found.boxes).tolist(),
        found.scores.tolist(),
    )
    return msgspec.json.encode(list(map(_Result, *columns)))


def _decode(path: Path) -> list[_Result]:
    if not existing(path, "results file").is_file():
        raise InputError(f"{path}: not a file. {_LAYOUT}")
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        document = msgspec.json.decode(text, type=list[_Result] | _Document, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}. {_LAYOUT}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON in UTF-8: {error}.") from None
    return document.annotations if isinstance(document, _Document) else list(document)


def _positions(
    ids: Sequence[int | str], known: Sequence[int | str], what: str, split: str
) -> NDArray[np.int64]:
    """Join on ids saved as numbers or as text: VOC's image 000042 is 42 to other tools."""
    names = [str(name) for name in known]
    exact = {name: place for place, name in enumerate(names)}
    unpadded = {name.lstrip("0"): place for place, name in enumerate(names)}
    if len(unpadded) < len(exact):
        unpadded = {}
    places = {
        name: exact.get(str(name), unpadded.get(str(name).lstrip("0")))
        for name in dict.fromkeys(ids)
    }
    if unknown := [name for name, place in places.items() if place is None]:
        raise InputError(
            f"{what} {unknown[0]!r} is not in split {split!r}, whose ids begin "
            f"{', '.join(names[:3])} (unknown: {len(unknown):,} of the file's {len(places):,}). "
            "Give the --data and --split that the detections were made for."
        )
    return np.array([places[name] for name in ids], dtype=np.int64)
