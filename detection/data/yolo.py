"""Read YOLO: one text file an image, with a class number and a box in fractions a row."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

from detaug.detection.data.drafts import (
    Box,
    Draft,
    Record,
    background,
    by_image,
    check_crowding,
    draft_of,
    unlabelled_neighbours,
)
from detaug.detection.data.finder import ImageFinder
from detaug.detection.data.findings import FileError, Findings
from detaug.detection.data.names import WHOLE, plainness, split_name
from detaug.detection.data.tree import read_lines
from detaug.detection.data.yolo_config import YoloConfig, is_names_file, locate, read_names

_LAYOUT = "expected `class x_centre y_centre width height`: a class number, then fractions of 1"
_FAR_OUTSIDE = 2.0  # no fraction is this large, and few pixel values are smaller
_MAX_CLASSES = 100_000


def read_yolo(
    texts: Sequence[Path],
    config: YoloConfig | None,
    root: Path,
    finder: ImageFinder,
    findings: Findings,
) -> list[Draft]:
    """Read the label files among `texts`, which also holds any class and image lists."""
    class_files = [file for file in texts if is_names_file(file)]
    lists = [file for file in texts if plainness(file.stem) and not _image(file, root, finder)]
    others = {*class_files, *lists}
    labels = {file: _image(file, root, finder) for file in texts if file not in others}
    homes = {file.parent for file, image in labels.items() if image}
    for file, image in labels.items():
        if (
            not image
            and file.parent in homes
            and not file.name.lower().startswith(("readme", "licen"))
        ):
            findings.warn("orphan-labels", file, "left out: no image has this name.")
    labelled = by_image(Record(image, str(file)) for file, image in labels.items() if image)
    if not labelled:
        raise FileError(
            config.file if config else root,
            f"no image has a label file (looked for images under {finder.root}). Each image needs "
            "a .txt file of the same name; if the images are elsewhere, give --images.",
        )
    if config is None:
        splits = {file.stem: [str(file)] for file in lists}
        source = class_files[0] if class_files else root
        config = YoloConfig(source, _agreed_names(class_files), splits)
    groups = _configured(config, finder, labelled, findings) or _by_folder(labelled, root, finder)
    names = dict(config.names)
    records = {}
    for image in dict.fromkeys(image for images in groups.values() for image in images):
        try:
            record = labelled.get(image)
            records[image] = (
                _filled(record, config, names) if record else background(image, findings)
            )
        except FileError as error:
            findings.error("unreadable-annotations", error.file, error.cause)
    if not config.names:
        findings.warn("no-class-names", root, "no data.yaml or classes.txt; classes are numbered.")
    categories: dict[str, int] = {}
    for number, name in sorted(names.items()):
        if categories.setdefault(name, number) != number:
            message = f"classes {categories[name]} and {number} are both {name!r}; read as one."
            findings.warn("class-listed-twice", config.file, message)
    return [
        draft_of(
            name, root, [records[i] for i in images if i in records], categories, relative=True
        )
        for name, images in groups.items()
    ]


def _image(file: Path, root: Path, finder: ImageFinder) -> str | None:
    split = split_name(Path(str(file.parent).removeprefix(str(root))).parts)
    return finder.find(file.stem, str(file.parent), split)


def _agreed_names(files: Sequence[Path]) -> dict[int, str]:
    """labelImg rewrites classes.txt in each folder, after which the same number may differ."""
    names: dict[int, tuple[str, Path]] = {}
    for file in files:
        for number, name in read_names(file).items():
            first, source = names.setdefault(number, (name, file))
            if first != name:
                raise FileError(
                    file,
                    f"class {number} is {name!r} here but {first!r} in {source}. Renumber the "
                    "labels so that one list serves all, and remove the other.",
                )
    return {number: name for number, (name, _) in names.items()}


def _by_folder(
    labelled: dict[str, Record], root: Path, finder: ImageFinder
) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for image in [*labelled, *unlabelled_neighbours(labelled, finder)]:
        name = split_name(Path(image.removeprefix(str(finder.root))).parent.parts)
        if name == WHOLE and image in labelled:
            name = split_name(Path(labelled[image].source.removeprefix(str(root))).parent.parts)
        groups.setdefault(name, []).append(image)
    return groups


def _configured(
    config: YoloConfig, finder: ImageFinder, labelled: dict[str, Record], findings: Findings
) -> dict[str, list[str]]:
    """Return the images of each split that the configuration names."""
    groups = {}
    folder = config.file if config.file.is_dir() else config.file.parent
    for name, entries in config.splits.items():
        images: list[str] = []
        for entry in entries:
            path, tried = locate(entry, folder, config.base)
            if path is None or (path.is_dir() and not path.is_relative_to(finder.root)):
                elsewhere, more = locate(entry, finder.root)
                path, tried = elsewhere or path, list(dict.fromkeys(tried + more))
            if path is None:
                report = findings.error if name.lower() == "train" else findings.warn
                message = f"{name}: {entry!r} is absent. Tried {', '.join(map(str, tried))}."
                report("split-absent", config.file, message)
            elif path.is_dir():
                inside = [f for f in finder.folders if f"{f}{os.sep}".startswith(f"{path}{os.sep}")]
                images += [image for folder in inside for image in finder.images_in(folder)]
            else:
                near = str(path.parent)
                images += [
                    finder.find(line, near, name) or str(path.parent / line)
                    for line in filter(None, read_lines(path))
                ]
        if any(image in labelled for image in images):
            groups[name] = list(dict.fromkeys(images))
        elif images:
            report = findings.error if name.lower() == "train" else findings.warn
            report("split-unlabelled", config.file, f"no image of {name!r} has a label file.")
    return groups


def _filled(record: Record, config: YoloConfig, names: dict[int, str]) -> Record:
    """Read the record's label file. Without a class list, `names` gains each number seen."""
    lines = read_lines(Path(record.source))
    check_crowding(sum(map(bool, lines)), record.source)
    for line_number, line in enumerate(lines, 1):
        if not line or line.startswith("#"):
            continue
        place = f"{record.source}, line {line_number}"
        number, box = _row(line, place, config.keypoints)
        if config.names and number not in names:
            known = f"{config.file.name} names only classes {min(names)} to {max(names)}"
            raise FileError(place, f"class {number} has no name: {known}. Is it the right list?")
        record.boxes.append(box)
        record.names.append(names.setdefault(number, str(number)))
        record.difficult.append(False)
    return record


def _row(line: str, place: str, keypoints: bool) -> tuple[int, Box]:
    """Read a box, or the bounds of a polygon or rotated box."""
    # Between spaces, a comma inside a number is a decimal comma.
    decimal_commas = re.fullmatch(r"\d+(\s+-?\d+(,\d+)?){4,}", line)
    fields = (line.replace(",", ".") if decimal_commas else re.sub("[,;]", " ", line)).split()
    try:
        number, *values = map(float, fields)
    except ValueError:
        raise FileError(place, f"cannot read {line[:60]!r}; {_LAYOUT}.") from None
    values = values[:4] if keypoints else values
    polygon = len(values) >= 6 and len(values) % 2 == 0
    if not (number.is_integer() and 0 <= number < _MAX_CLASSES and (len(values) == 4 or polygon)):
        raise FileError(place, f"cannot read {line[:60]!r}; {_LAYOUT}.")
    if not all(math.isfinite(value) and abs(value) < _FAR_OUTSIDE for value in values):
        raise FileError(place, f"{line[:60]!r} is not in fractions (pixels, perhaps); {_LAYOUT}.")
    if polygon:
        xs, ys = values[::2], values[1::2]
        return int(number), (min(xs), min(ys), max(xs), max(ys))
    x, y, width, height = values
    return int(number), (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
