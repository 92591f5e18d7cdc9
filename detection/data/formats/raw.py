"""What a reader hands over: a split as written, before repairs and the common class list."""

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detaug.augment.outlines import Outline, column
from detaug.detection.data.checks.findings import FileError, Findings
from detaug.detection.data.formats.finder import ImageFinder
from detaug.detection.data.index import Annotations, Split
from detaug.detection.data.names import WHOLE, split_name

MAX_BOXES = 25_000  # in one image

Box = tuple[float, float, float, float]


@dataclass(frozen=True, slots=True)
class RawSplit:
    split: Split  # a size of 0 is unknown
    origin: Path  # the file or folder that defines the split
    sources: Sequence[str]  # each image's annotation file
    relative: bool = False  # boxes are fractions of the image's size
    scored: bool = False  # a detector's output, which never outranks labels


@dataclass(slots=True)
class ImageRecord:
    """One image of a format with an annotation file an image."""

    image: str
    source: str
    size: tuple[int, int] = (0, 0)
    boxes: list[Box] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    difficult: list[bool] = field(default_factory=list)
    outlines: dict[int, Outline] | None = None  # by row, in the boxes' units


def side(written: str | float | None) -> int:
    """An image's declared width or height; 0 if there is none."""
    try:
        return min(max(0, round(float(written or 0))), 2**31 - 1)
    except (ValueError, OverflowError):
        return 0


def check_crowding(boxes: int, file: Path | str, image: str = "one image") -> None:
    if boxes > MAX_BOXES:
        cause = f"{image} has more than the limit of {MAX_BOXES:,} boxes. Cut it into tiles."
        raise FileError(file, cause)


def raw_split(
    name: str,
    origin: Path,
    records: Sequence[ImageRecord],
    categories: dict[str, int],
    *,
    relative: bool = False,
) -> RawSplit:
    """Flatten records; `categories` maps each class, in order, to its id."""
    records = sorted(records, key=lambda record: record.image)
    label_of = {name: label for label, name in enumerate(categories)}
    boxes = np.array([box for r in records for box in r.boxes], np.float64).reshape(-1, 4)
    paths = [record.image for record in records]
    labels = np.array([label_of[name] for r in records for name in r.names], np.int32)
    difficult = np.array([flag for r in records for flag in r.difficult], bool)
    no_crowds = np.zeros(len(boxes), bool)
    split = Split(
        name=name,
        classes=tuple(categories),
        category_ids=tuple(categories.values()),
        paths=np.array(paths, np.str_),
        image_ids=ids_from_names(paths),
        sizes=np.array([record.size for record in records], np.int32).reshape(-1, 2),
        offsets=np.cumsum([0, *(len(record.boxes) for record in records)]),
        objects=Annotations(boxes, labels, difficult, np.zeros(len(boxes)), no_crowds, difficult),
    )
    if any(record.outlines for record in records):
        each = ((r.outlines or {}).get(row) for r in records for row in range(len(r.boxes)))
        split = split.with_columns(outlines=column(each))
    return RawSplit(split, origin, [record.source for record in records], relative)


def ids_from_names(paths: list[str]) -> NDArray[np.int64] | NDArray[np.str_]:
    """Use each file's stem, as a number if all are numbers, or its path where stems repeat."""
    stems = [Path(path).stem for path in paths]
    if len(set(stems)) < len(stems):
        root = os.path.commonpath(paths)
        return np.array([Path(path).relative_to(root).as_posix() for path in paths])
    numeric = all(stem.isdecimal() and len(stem) < 19 for stem in stems)
    if numeric and len(numbers := dict.fromkeys(map(int, stems))) == len(stems):
        return np.array(list(numbers), np.int64)
    return np.array(stems)


def by_image(records: Iterable[ImageRecord]) -> dict[str, ImageRecord]:
    """Key records by image, refusing two annotation files for one image."""
    found: dict[str, ImageRecord] = {}
    for record in records:
        if (first := found.setdefault(record.image, record)) is not record:
            raise FileError(
                record.image,
                f"annotated twice, in {first.source} and {record.source}. Remove one, or give "
                + choosing(Path(first.source).parent, Path(record.image).parent),
            )
    return found


def choosing(annotations: Path, images: Path | None = None) -> str:
    """The end of a message that shows how to read one of several sets of annotations."""
    words = ["detaug", "check", str(annotations), *(["--images", str(images)] if images else [])]
    return f"the one to use as the data, as in: {shlex.join(words)}"


def background(image: str, findings: Findings) -> ImageRecord:
    findings.warn("no-label-file", image, "no annotation file; kept as an image without objects.")
    return ImageRecord(image, image)


def by_folder(sources: dict[str, str], root: Path, finder: ImageFinder) -> dict[str, list[str]]:
    """Split annotated images, and the others in their folders, by the names of the folders.

    `sources` maps each annotated image to its annotation file.
    """
    folders = sorted({image.rpartition(os.sep)[0] for image in sources} & finder.folders.keys())
    neighbours = [image for folder in folders for image in finder.images_in(folder)]
    groups: dict[str, list[str]] = {}
    for image in dict.fromkeys([*sources, *neighbours]):
        name = split_name(Path(image).parent, finder.root)
        if name == WHOLE and image in sources:
            name = split_name(Path(sources[image]).parent, root)
        groups.setdefault(name, []).append(image)
    return groups
