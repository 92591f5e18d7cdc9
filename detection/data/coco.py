"""Read COCO JSON. Only the fields below are decoded, so polygons cost no objects."""

import codecs
import mmap
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from detaug.detection.data.drafts import Draft, check_crowding
from detaug.detection.data.finder import ImageFinder
from detaug.detection.data.findings import FileError, Findings, counted
from detaug.detection.data.index import Split
from detaug.detection.data.names import WHOLE, class_name, split_name

Id = int | float | str
T = TypeVar("T")

_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")
_NO_BOX = (np.nan,) * 4


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None  # LVIS has no file_name
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | None = None
    ignore: bool | None = None
    score: float | None = None


class _Category(msgspec.Struct):
    id: int
    name: str | int
    supercategory: str | int | None = None
    keypoints: list[str | int] | None = None


class _Document(msgspec.Struct):
    images: list[_Image] | None = None
    annotations: list[_Annotation] | None = None
    categories: list[_Category] | None = None


class _Outline(msgspec.Struct, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


class _Outlines(msgspec.Struct):
    annotations: list[_Outline]


def is_coco(path: Path) -> bool:
    """Tell a COCO file, even a damaged one, from other JSON, without parsing it."""
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        if not re.match(rb"(\xef\xbb\xbf)?\s*\{", text):
            return False
        return bool(re.search(rb'"images"\s*:\s*\[\s*\{|"image_id"\s*:', text))


def read_coco(
    files: Sequence[Path], root: Path, finder: ImageFinder, findings: Findings
) -> list[Draft]:
    """Read one split a file, passing over captions, keypoints and results where boxes exist."""
    wanted = [file for file in files if not file.name.startswith(_OTHER_TASKS)] or files
    documents = {}
    for file in wanted:
        try:
            documents[file] = _decode(file, _Document)
        except FileError as error:
            findings.error("unreadable-annotations", file, error.cause)
    names = {file: split_name([*file.parent.relative_to(root).parts, file.stem]) for file in wanted}
    purposes = {file: _other_purpose(document) for file, document in documents.items()}
    covered = {names[file] for file, purpose in purposes.items() if purpose is None}
    drafts, parents = [], set()
    for file in files:
        purpose = purposes.get(file) if file in wanted else "it is for another task"
        usable = purpose in ("it holds keypoints", "it holds scored detections")
        spare = names.get(file) in covered or (names.get(file) == WHOLE and bool(covered))
        if purpose and (spare or not usable):
            findings.note("file-passed-over", file, f"passed over: {purpose}.")
        elif file in documents:
            document = documents.pop(file)
            parents |= _parents(document.categories or [])
            drafts.append(_draft(file, names[file], document, finder, findings))
    return _without_unused(parents, drafts, findings)


def _other_purpose(document: _Document) -> str | None:
    if not document.images:
        return "it lists no images"
    if not document.categories:
        return "it lists no categories"
    if document.annotations is None:
        return "it has no annotations"
    if all(category.keypoints for category in document.categories):
        return "it holds keypoints"
    if document.annotations and all(a.score not in (None, 1) for a in document.annotations):
        return "it holds scored detections"
    return None


def _decode(path: Path, shape: type[T]) -> T:
    try:
        with path.open("rb") as file:
            text = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        start = len(codecs.BOM_UTF8) if text[:3] == codecs.BOM_UTF8 else 0
        return msgspec.json.decode(text[start:], type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise FileError(path, f"not in COCO's layout: {error}.") from None
    except UnicodeDecodeError:
        raise FileError(path, "not a text file in UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise FileError(path, "nested too deeply to be COCO JSON.") from None
    except (msgspec.DecodeError, ValueError) as error:
        raise FileError(path, f"not valid JSON in UTF-8: {error}.") from None


def _key(id_: Id | None) -> Id | None:
    """Make 7, 7.0 and "7" the same id."""
    if isinstance(id_, str):
        return int(match[1]) if (match := re.fullmatch(r"\s*(-?\d{1,18})(\.0*)?\s*", id_)) else id_
    return id_


def _positions(ids: list[Id | None], known: dict[Id | None, int]) -> NDArray[np.int64]:
    """Look ids up, first as written; -1 is not found."""
    found = np.array([known.get(id_, -1) for id_ in ids], np.int64)
    for row in np.flatnonzero(found < 0):
        found[row] = known.get(_key(ids[row]), -1)
    return found


def _draft(
    file: Path, name: str, document: _Document, finder: ImageFinder, findings: Findings
) -> Draft:
    annotations = document.annotations or []
    images, image_of = _images(file, document.images or [], findings)
    categories, label_of = _categories(file, document.categories or [], findings)
    owners = _positions([a.image_id for a in annotations], image_of)
    labels = _positions([a.category_id for a in annotations], label_of)
    if len(orphans := np.flatnonzero(owners < 0)):
        report = findings.error if len(orphans) == len(owners) else findings.warn
        what = f"{counted(len(orphans), 'annotation')} for images that the file does not list"
        example = annotations[orphans[0]].image_id
        report("orphan-box", file, f"left out {what}, such as id {example!r}.", len(orphans))
    if len(unknown := np.flatnonzero((labels < 0) & (owners >= 0))):
        message = (
            f"annotations[{unknown[0]}] has category_id {annotations[unknown[0]].category_id!r}, "
            f"which `categories` lacks ({counted(len(unknown), 'annotation')} in all). Add it."
        )
        findings.error("unknown-class", file, message, len(unknown))
    rows = np.flatnonzero((owners >= 0) & (labels >= 0))
    rows = rows[np.argsort(owners[rows], kind="stable")]
    counts = np.bincount(owners[rows], minlength=len(images))
    check_crowding(counts.max(), file, f"image {images[counts.argmax()].id!r}")
    sizes = np.array([(image.width or 0, image.height or 0) for image in images])
    split = Split(
        name=name,
        classes=tuple(categories),
        category_ids=tuple(categories.values()),
        paths=np.array(_paths(file, name, images, finder)),
        image_ids=_image_ids(images),
        sizes=np.nan_to_num(sizes).clip(0, 2**31 - 1).round().astype(np.int32),
        offsets=np.concatenate([[0], np.cumsum(counts)]),
        boxes=_boxes(file, annotations)[rows],
        labels=labels[rows].astype(np.int32),
        areas=np.array([a.area or 0.0 for a in annotations], np.float64)[rows],
        crowd=np.array([a.iscrowd or False for a in annotations], bool)[rows],
        difficult=np.array([a.ignore or False for a in annotations], bool)[rows],
    )
    return Draft(split, file, [str(file)] * len(split))


def _images(
    file: Path, listed: list[_Image], findings: Findings
) -> tuple[list[_Image], dict[Id | None, int]]:
    """Return the distinct images, and each id's position among them."""
    images: list[_Image] = []
    by_id: dict[Id | None, int] = {}
    by_name: dict[Id, int] = {}
    for image in listed:
        position = by_name.setdefault(image.file_name or image.coco_url or image.id, len(images))
        if by_id.setdefault(_key(image.id), position) != position:
            other = images[by_id[_key(image.id)]].file_name
            cause = f"{other!r} and {image.file_name!r} share the image id {image.id!r}"
            raise FileError(file, f"{cause}, so their boxes cannot be told apart. Renumber them.")
        if position == len(images):
            images.append(image)
        else:
            message = f"{image.file_name!r} is listed twice; read as one image with all its boxes."
            findings.warn("image-listed-twice", file, message)
    return images, by_id


def _image_ids(images: list[_Image]) -> NDArray[np.int64] | NDArray[np.str_]:
    ids = [int(i.id) if isinstance(i.id, float) and i.id.is_integer() else i.id for i in images]
    if all(isinstance(id_, int) and abs(id_) < 2**63 for id_ in ids):
        return np.array(ids, np.int64)
    return np.array([str(id_) for id_ in ids])


def _paths(file: Path, split: str, images: list[_Image], finder: ImageFinder) -> list[str]:
    """Locate each image; one that is nowhere keeps the path at which it was expected."""
    near = str(file.parent)
    names = [image.file_name or image.coco_url or str(image.id) for image in images]
    found = [finder.find(name, near, split) if finder.folders else None for name in names]
    home = next((Path(path).parent for path in found if path), finder.root)
    return [
        path or (name if name.startswith("/") else f"{home}/{name}".replace("\\", "/"))
        for path, name in zip(found, names, strict=True)
    ]


def _categories(
    file: Path, listed: list[_Category], findings: Findings
) -> tuple[dict[str, int], dict[Id | None, int]]:
    """Return each class's id, in order of id, and each id's label."""
    parents = {category.id for category in listed if _is_parent(category, listed)}
    names: dict[int, str] = {}
    for category in sorted(listed, key=lambda category: category.id):
        name = class_name(str(category.name)) or str(category.id)
        if names.setdefault(category.id, name) != name:
            cause = f"{names[category.id]!r} and {name!r} share the category id {category.id}."
            raise FileError(file, cause)
    ids: dict[str, int] = {}
    for id_, name in names.items():
        if name not in ids or ids[name] in parents:  # Roboflow may name a parent as its child
            ids[name] = id_
        else:
            message = f"categories {ids[name]} and {id_} are both {name!r}; read as one class."
            findings.warn("class-listed-twice", file, message)
    labels = {name: label for label, name in enumerate(ids)}
    return ids, {id_: labels[name] for id_, name in names.items()}


def _is_parent(category: _Category, listed: list[_Category]) -> bool:
    return category.id == 0 and any(
        other.id != 0 and other.supercategory == category.name for other in listed
    )


def _parents(listed: list[_Category]) -> set[str]:
    names = [class_name(str(category.name)) for category in listed]
    return {
        name
        for name, category in zip(names, listed, strict=True)
        if _is_parent(category, listed) and names.count(name) == 1
    }


def _without_unused(parents: set[str], drafts: list[Draft], findings: Findings) -> list[Draft]:
    """Drop Roboflow's parent category, unless some split has a box of it."""
    used = {d.split.classes[label] for d in drafts for label in np.unique(d.split.labels)}
    unused = parents - used
    for name in sorted(unused):
        message = f"left out category {name!r}, an unused parent of the others."
        findings.note("parent-class", drafts[0].origin, message)
    return [
        Draft(
            d.split.with_classes([c for c in d.split.classes if c not in unused]),
            d.origin,
            d.sources,
        )
        for d in drafts
    ]


def _boxes(file: Path, annotations: list[_Annotation]) -> NDArray[np.float64]:
    """Return xyxy boxes: from `bbox`, else from the polygon, else NaN."""
    written = [annotation.bbox or _NO_BOX for annotation in annotations]
    if set(map(len, written)) - {4}:
        row = next(row for row, box in enumerate(written) if len(box) != 4)
        cause = f"annotations[{row}] has bbox {list(written[row])}; expected [x, y, width, height]."
        raise FileError(file, cause)
    boxes = np.fromiter(chain.from_iterable(written), np.float64, 4 * len(written)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    if len(boxless := np.flatnonzero(np.isnan(boxes[:, 0]))):
        outlines = _decode(file, _Outlines).annotations
        for row in boxless:
            try:
                polygons = msgspec.json.decode(outlines[row].segmentation)
                points = np.hstack(polygons).astype(np.float64).reshape(-1, 2)
                boxes[row] = *points.min(axis=0), *points.max(axis=0)
            except (TypeError, ValueError):  # no polygon either: repairs report the box
                continue
    return boxes
