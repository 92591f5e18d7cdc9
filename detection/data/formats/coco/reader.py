"""Read COCO data: one split a JSON file."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detaug.augment.outlines import known
from detaug.detection.data.checks.duplicates import seen_before
from detaug.detection.data.checks.findings import FileError, Findings, counted
from detaug.detection.data.dataset import join
from detaug.detection.data.formats.coco.document import (
    Annotation,
    Category,
    CocoDocument,
    CocoImage,
    Id,
    corners,
    decode,
    mentions,
    read_outlines,
)
from detaug.detection.data.formats.finder import ImageFinder
from detaug.detection.data.formats.raw import (
    ImageRecord,
    RawSplit,
    by_image,
    check_crowding,
    ids_from_names,
)
from detaug.detection.data.index import Annotations, Split
from detaug.detection.data.names import WHOLE, class_name, role, split_name

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


def read_coco(
    files: Sequence[Path], root: Path, finder: ImageFinder, findings: Findings, outlines: bool
) -> list[RawSplit]:
    """Read the files with boxes; keypoints and scored boxes serve only where nothing else does."""
    wanted = [file for file in files if not file.name.startswith(_OTHER_TASKS)] or files
    passed = {file: "is for another task" for file in files if file not in wanted}
    raws: list[RawSplit] = []
    singles: list[RawSplit] = []
    spares: list[RawSplit] = []
    parents: set[str] = set()
    for file in wanted:
        try:
            document = decode(file, CocoDocument)
            if lack := _lack(file, document):
                passed[file] = lack
                continue
            name = split_name(file.with_suffix(""), root)
            raw = _draft(file, name, document, finder, findings, outlines)
        except FileError as error:
            findings.error("unreadable-annotations", error.file, error.cause)
            continue
        parents |= _parents(document.categories or [])
        raw = replace(raw, scored=_is_scored(document))
        keypoints = all(category.keypoints for category in document.categories or [])
        single = len(raw.split) == 1 and not role(file.stem)
        (spares if raw.scored or keypoints else singles if single else raws).append(raw)
    raws += _joined(singles, raws, findings)
    roles = {role(raw.split.name) for raw in raws}
    for spare in spares:
        if role(spare.split.name) in roles or (roles and spare.split.name == WHOLE):
            passed[spare.origin] = "holds keypoints or scored detections"
        else:
            raws.append(spare)
    for file, reason in passed.items():
        findings.note("file-passed-over", file, f"passed over: it {reason}.")
    trained = [raw for raw in raws if role(raw.split.name) == "train"]
    scored = [raw for raw in raws if role(raw.split.name) in ("val", "test")]
    for one, other in product(trained, scored):
        _check_shared(one, other, findings)
    return _without_unused(parents, raws, findings)


def _joined(singles: list[RawSplit], wholes: list[RawSplit], findings: Findings) -> list[RawSplit]:
    """Files of one image each make one split, unless whole files describe the same images."""
    covered = {path for raw in wholes for path in raw.split.paths.tolist()}
    repeats = sum(raw.split.paths[0] in covered for raw in singles)
    if repeats > len(singles) / 2:
        message = f"passed over {counted(len(singles), 'file')} of one image each, for whole ones."
        findings.note("file-passed-over", singles[0].origin.parent, message, len(singles))
        return []
    groups: dict[str, list[RawSplit]] = {}
    for raw in singles:
        groups.setdefault(raw.split.name, []).append(raw)
    return [group[0] if len(group) == 1 else _as_one(group) for group in groups.values()]


def _as_one(singles: list[RawSplit]) -> RawSplit:
    by_image(ImageRecord(str(raw.split.paths[0]), str(raw.origin)) for raw in singles)
    classes = sorted({name for raw in singles for name in raw.split.classes})
    split = join([raw.split.with_classes(classes) for raw in singles])
    # Each file counts its own images and classes from 1.
    split = replace(
        split,
        name=singles[0].split.name,
        image_ids=ids_from_names(split.paths.tolist()),
        category_ids=tuple(range(1, len(classes) + 1)),
    )
    sources = [str(raw.origin) for raw in singles]
    return RawSplit(split, Path(os.path.commonpath(sources)), sources)


def _check_shared(one: RawSplit, other: RawSplit, findings: Findings) -> None:
    """Where both splits count from 1.jpg and one folder is absent, both lead to the other."""
    small, large = sorted((one, other), key=lambda raw: len(raw.split))
    few, many = small.split, large.split
    _, here, there = np.intersect1d(few.paths, many.paths, return_indices=True)
    differing = sum(
        not np.array_equal(few.boxes[few.rows(int(a))], many.boxes[many.rows(int(b))])
        for a, b in zip(here, there, strict=True)
    )
    if differing > len(small.split) / 2:
        message = (
            f"most of its images lead to the same files as {large.origin}, but with other boxes. "
            "Is a folder of images missing? Say where they are with --images."
        )
        findings.error("images-shared", small.origin, message, differing)


def _lack(file: Path, document: CocoDocument) -> str | None:
    """Say why a file holds nothing to detect; with boxes, a missing table is an error."""
    tables = {"images": document.images, "categories": document.categories}
    if missing := next((name for name, table in tables.items() if not table), None):
        if any(annotation.bbox for annotation in document.annotations or []):
            raise FileError(file, f"it has boxes, but no `{missing}`.")
        return f"lists no {missing}"
    first = next(iter(document.annotations or []), None)
    if first and first.category_id is None and mentions(file, "segments_info"):
        cause = "this is COCO's panoptic format, which is not read. Give an instances file."
        raise FileError(file, cause)
    return "has no annotations" if document.annotations is None else None


def _is_scored(document: CocoDocument) -> bool:
    scores = (annotation.score not in (None, 1) for annotation in document.annotations or [])
    return bool(document.annotations) and all(scores)


def _key(id_: Id | None) -> Id | None:
    """Make 7, 7.0 and "7" the same id."""
    if isinstance(id_, str):
        return int(match[1]) if (match := re.fullmatch(r"\s*(-?\d{1,18})(\.0*)?\s*", id_)) else id_
    return id_


def _positions(ids: list[Id | None], places: dict[Id | None, int]) -> NDArray[np.int64]:
    """Look ids up, first as written; -1 is not found."""
    found = np.array([places.get(id_, -1) for id_ in ids], np.int64)
    for row in np.flatnonzero(found < 0):
        found[row] = places.get(_key(ids[row]), -1)
    return found


def _draft(
    file: Path,
    name: str,
    document: CocoDocument,
    finder: ImageFinder,
    findings: Findings,
    outlines: bool,
) -> RawSplit:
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
    check_crowding(int(counts.max()), file, f"image {images[counts.argmax()].id!r}")
    sizes = np.nan_to_num([(image.width or 0, image.height or 0) for image in images])
    crowd = _crowds(file, annotations, findings)
    difficult = np.array([a.ignore or False for a in annotations], bool)
    areas = np.array([a.area or 0.0 for a in annotations], np.float64)
    boxes = corners(file, annotations, sizes[owners], findings)
    objects = Annotations(
        boxes, labels.astype(np.int32), crowd | difficult, areas, crowd, difficult
    )
    split = Split(
        name=name,
        classes=tuple(categories),
        category_ids=tuple(categories.values()),
        paths=np.array(_paths(file, name, images, finder)),
        image_ids=_image_ids(images),
        sizes=sizes.clip(0, 2**31 - 1).round().astype(np.int32),
        offsets=np.concatenate([[0], np.cumsum(counts)]),
        objects=objects[rows],
    )
    if outlines and known(own := read_outlines(file, rows.tolist(), sizes[owners], findings)).any():
        split = split.with_columns(outlines=own)
    if len(image_of) > len(images):
        ids = list(image_of)
        entries = _positions(
            [a.image_id for a in annotations], dict(zip(ids, count(), strict=False))
        )
        split = split.with_rows(~seen_before(split, entries[rows]))
    return RawSplit(split, file, [str(file)] * len(split))


def _crowds(file: Path, annotations: list[Annotation], findings: Findings) -> NDArray[np.bool_]:
    """CVAT sets `iscrowd` on every object that was drawn as a mask."""
    crowd = np.array([a.iscrowd or False for a in annotations], bool)
    if masks := [row for row in np.flatnonzero(crowd) if annotations[row].from_cvat]:
        crowd[masks] = False
        message = f"read {counted(len(masks), 'mask')} that CVAT marked `iscrowd` as objects."
        findings.note("masks-as-objects", file, message, len(masks))
    return crowd


def _images(
    file: Path, listed: list[CocoImage], findings: Findings
) -> tuple[list[CocoImage], dict[Id | None, int]]:
    """Return the distinct images, and each id's position among them."""
    images: list[CocoImage] = []
    by_id: dict[Id | None, int] = {}
    by_name: dict[str, int] = {}
    for image in listed:
        position = by_name.setdefault(image.name, len(images))
        if by_id.setdefault(_key(image.id), position) != position:
            other = images[by_id[_key(image.id)]].name
            cause = f"{other!r} and {image.name!r} share the image id {image.id!r}"
            raise FileError(file, f"{cause}, so their boxes cannot be told apart. Renumber them.")
        if position == len(images):
            images.append(image)
        else:
            message = f"{image.name!r} is listed twice; read as one image, with each object once."
            findings.warn("image-listed-twice", file, message)
    return images, by_id


def _image_ids(images: list[CocoImage]) -> NDArray[np.int64] | NDArray[np.str_]:
    ids = [int(i.id) if isinstance(i.id, float) and i.id.is_integer() else i.id for i in images]
    if all(isinstance(id_, int) and abs(id_) < 2**63 for id_ in ids):
        return np.array(ids, np.int64)
    return np.array([str(id_) for id_ in ids])


def _paths(file: Path, split: str, images: list[CocoImage], finder: ImageFinder) -> list[str]:
    """Locate each image; one that is nowhere keeps the path at which it was expected."""
    near = str(file.parent)
    names = [image.name.replace("\\", "/") for image in images]
    found = [finder.find(name, near, split) if finder.folders else None for name in names]
    for image, path in zip(images, found, strict=True):
        if path and not image.named and isinstance(_key(image.id), int | float):
            cause = f"image {image.id!r} has no `file_name`, and its id need not mean {path}."
            raise FileError(file, f"{cause} Give each image a `file_name`.")
    claims = Counter(filter(None, found))
    for position, path in enumerate(found):
        # With a/1.jpg missing, its name alone would lead to b/1.jpg.
        if path and claims[path] > 1 and not Path(path).as_posix().endswith(names[position]):
            found[position] = None
    home = next((path.rpartition(os.sep)[0] for path in claims), finder.root)
    return [path or f"{home}/{name.lstrip('/')}" for path, name in zip(found, names, strict=True)]


def _categories(
    file: Path, listed: list[Category], findings: Findings
) -> tuple[dict[str, int], dict[Id | None, int]]:
    """Return each class's id, in order of id, and each id's label."""
    parents = {category.id for category in listed if _is_parent(category, listed)}
    names: dict[int, str] = {}
    for category in sorted(listed, key=lambda category: category.id):
        if not (name := class_name(str(category.name))):
            name = str(category.id)
            findings.warn("no-class-names", file, f"category {name} has an empty name; numbered.")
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


def _is_parent(category: Category, listed: list[Category]) -> bool:
    return category.id == 0 and any(
        other.id != 0 and other.supercategory == category.name for other in listed
    )


def _parents(listed: list[Category]) -> set[str]:
    names = [class_name(str(category.name)) for category in listed]
    return {
        name
        for name, category in zip(names, listed, strict=True)
        if _is_parent(category, listed) and names.count(name) == 1
    }


def _without_unused(parents: set[str], raws: list[RawSplit], findings: Findings) -> list[RawSplit]:
    """Drop Roboflow's parent category, unless some split has a box of it."""
    used = {d.split.classes[label] for d in raws for label in np.unique(d.split.labels)}
    unused = parents - used
    for name in sorted(unused):
        message = f"left out category {name!r}, an unused parent of the others."
        findings.note("parent-class", raws[0].origin, message)
    kept = ([name for name in raw.split.classes if name not in unused] for raw in raws)
    return [
        replace(raw, split=raw.split.with_classes(classes))
        for raw, classes in zip(raws, kept, strict=True)
    ]
