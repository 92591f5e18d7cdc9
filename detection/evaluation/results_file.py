"""Read and write detections in COCO's results format."""

import codecs
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError, existing
from detaug.augment.outlines import NOTHING, boxes_around, column
from detaug.detection.data.formats.coco.document import parse
from detaug.detection.data.formats.coco.segmentation import read_segmentation, written_segmentation
from detaug.detection.data.index import Split
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.matching import finite, match, xywh

log = logging.getLogger(__name__)

_LAYOUT = "A results file is a list of {image_id, category_id, bbox: [x, y, width, height], score}."
_Side = Annotated[float, msgspec.Meta(ge=0)]


class _Result(msgspec.Struct, gc=False, kw_only=True):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, _Side, _Side] | None = None
    score: float
    segmentation: Any = None


class _Image(msgspec.Struct):
    id: int | str
    file_name: str = ""


class _Document(msgspec.Struct):
    annotations: list[_Result]
    images: list[_Image] = []


def read_results(path: Path, split: Split) -> Detections:
    """Read a results list, or a COCO file whose annotations have scores, by the split's ids."""
    document = _decode(path)
    _adopt_ids(document, split, path)
    results = document.annotations
    boxes = np.array([result.bbox or (np.nan,) * 4 for result in results], float).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    image_ids = split.image_ids.tolist()
    found = Detections(
        images=_positions([result.image_id for result in results], image_ids),
        boxes=boxes,
        scores=np.array([result.score for result in results], dtype=np.float64),
        labels=_positions([result.category_id for result in results], split.category_ids),
    )
    found = _with_outlines(found, results, split, path)
    if not (usable := finite(found)).all():
        raise InputError(f"{path}: the box or score at `$[{usable.argmin()}]` is not a number.")
    if results and np.abs(boxes).max() <= 2:
        raise InputError(f"{path}: every box is within 2 pixels of the corner. Are they fractions?")
    if (found.images < 0).any():
        cause = _unknown("image_id", results[found.images.argmin()].image_id, image_ids, split)
        raise InputError(f"{path}: {cause} Give the --data and --split that the file was made for.")
    categories = [result.category_id for result in results]
    if 0 in split.category_ids and categories and min(categories) > 0:
        from_one = _positions([category - 1 for category in categories], split.category_ids)
        if _better_numbered(split, shifted := replace(found, labels=from_one), found):
            log.info(f"{path}: its classes count from 1, as Ultralytics writes them; read so.")
            found = shifted
    if (strays := found.labels < 0).any():
        category = results[strays.argmax()].category_id
        cause = _unknown("category_id", category, split.category_ids, split)
        if _agreement(split, found) <= 0.5:  # else it is a detector that knows more classes
            raise InputError(f"{path}: {cause} Number the classes as the data set does.")
        log.warning(f"{path}: {cause} Detections of unknown classes left out: {strays.sum():,}.")
    return found[~strays]


def results_json(split: Split, detections: Detections) -> bytes:
    """Write detections with the image and category ids of the data set's own files."""
    found = detections[finite(detections)]
    columns = {
        "image_id": split.image_ids[found.images].tolist(),
        "category_id": [split.category_ids[label] for label in found.labels.tolist()],
        "bbox": xywh(found.boxes).tolist(),
        "score": found.scores.tolist(),
    }
    if found.outlines is not None:
        sizes = split.sizes[found.images].tolist()
        columns["segmentation"] = list(map(written_segmentation, found.outlines, sizes))
    rows = zip(*columns.values(), strict=True)
    return msgspec.json.encode([dict(zip(columns, row, strict=True)) for row in rows])


def _with_outlines(
    found: Detections, results: list[_Result], split: Split, path: Path
) -> Detections:
    """Read any masks. They give the box of a result that has none."""
    if bare := [row for row, one in enumerate(results) if not (one.bbox or one.segmentation)]:
        raise InputError(f"{path}: `$[{bare[0]}]` has no `bbox`. {_LAYOUT}")
    if not any(result.segmentation for result in results):
        return found
    outlines = column([NOTHING] * len(results))
    for row, size in enumerate(split.sizes[found.images].tolist()):
        try:
            outlines[row] = read_segmentation(results[row].segmentation, size) or NOTHING
        except ValueError as error:
            raise InputError(f"{path}: cannot read `$[{row}].segmentation`: {error}.") from None
    boxless = np.array([result.bbox is None for result in results])[:, None]
    boxes = np.where(boxless, boxes_around(outlines), found.boxes)
    return found.replace(boxes=boxes, outlines=outlines)


def _decode(path: Path) -> _Document:
    if not existing(path, "results file").is_file():
        raise InputError(f"{path}: not a file. {_LAYOUT}")
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        document = parse(text, list[_Result] | _Document)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}. {_LAYOUT}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON in UTF-8: {error}.") from None
    return document if isinstance(document, _Document) else _Document(list(document))


def _adopt_ids(document: _Document, split: Split, path: Path) -> None:
    """A file that names its images may number them its own way, as `predict` does."""
    by_name = defaultdict(list)
    for known, image_id in zip(split.paths.tolist(), split.image_ids.tolist(), strict=True):
        by_name[Path(known).name].append((known, image_id))
    ids = {}
    for image in (image for image in document.images if image.file_name):
        name = PureWindowsPath(image.file_name)  # which takes either kind of slash
        same = by_name[name.name]
        if len(same) > 1:
            same = [one for one in same if Path(one[0]).parts[-len(name.parts) :] == name.parts]
        if len(same) != 1:
            raise InputError(
                f"{path}: {image.file_name!r} is not one image of split {split.name!r}. "
                "Give the --data and --split that the file was made for."
            )
        ids[str(image.id)] = same[0][1]
    for result in document.annotations:
        result.image_id = ids.get(str(result.image_id), result.image_id)


def _positions(ids: Sequence[int | str], known: Sequence[int | str]) -> NDArray[np.int64]:
    """Look ids up, or give -1. They may be numbers or text: image 000042 is 42 to other tools."""
    exact = {str(name): place for place, name in enumerate(known)}
    unpadded = {name.lstrip("0"): place for name, place in exact.items()}
    if len(unpadded) < len(exact):
        unpadded = {}
    places = {n: exact.get(str(n), unpadded.get(str(n).lstrip("0"), -1)) for n in set(ids)}
    return np.array([places[name] for name in ids], dtype=np.int64)


def _agreement(split: Split, found: Detections) -> float:
    """Of the objects that the detections find, the share that they give the right class."""
    matches = match(split, found, any_class=True)
    hits, _ = matches.judge()
    agree = matches.detections.labels[hits] == split.labels[matches.objects[hits]]
    return float(agree.sum() / max(1, len(agree)))


def _better_numbered(split: Split, shifted: Detections, written: Detections) -> bool:
    """Only the numbering under which every class exists can be right; of two, the truer."""
    fits, fitted = (bool((one.labels >= 0).all()) for one in (shifted, written))
    ours, theirs = _agreement(split, shifted), _agreement(split, written)
    return fits and (ours > max(theirs, 0.5) if fitted else ours >= theirs)


def in_devkit_pixels(split: Split, found: Detections) -> Detections:
    """Bring detections to a devkit's coordinates, which count the first pixel as 1.

    Some tools keep the XML's numbers, and others subtract 1 from xmin and ymin. Hits tell which.
    """
    matches = match(split, found)
    hits, _ = matches.judge()
    errors = matches.detections.boxes[hits] - split.boxes[matches.objects[hits]]
    wider = (errors[:, 2:] - errors[:, :2]).ravel()
    if (
        not hits.any()
        or abs(wider.mean() - 1) > 0.5
        or wider.mean() < 3 * wider.std() / len(wider) ** 0.5
    ):
        return found
    return replace(found, boxes=np.add(found.boxes, (1, 1, 0, 0)))


def _unknown(key: str, value: int | str, known: Sequence[int | str], split: Split) -> str:
    first = ", ".join(map(str, known[:3]))
    return f"{key} {value!r} is not in split {split.name!r}, whose ids begin {first}."
