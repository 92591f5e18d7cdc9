"""Read YOLO data: pair label files with images, and sort the images into splits."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from detaug.augment.outlines import from_polygons
from detaug.detection.data.checks.findings import FileError, Findings, counted
from detaug.detection.data.formats.finder import ImageFinder
from detaug.detection.data.formats.raw import (
    ImageRecord,
    RawSplit,
    background,
    by_folder,
    by_image,
    raw_split,
)
from detaug.detection.data.formats.yolo.config import YoloConfig, is_names_file, listing, read_names
from detaug.detection.data.formats.yolo.rows import is_scored, read_rows
from detaug.detection.data.names import WHOLE, folded, plainness, role, split_name
from detaug.detection.data.tree import is_image, read_lines


def read_yolo(
    texts: Sequence[Path],
    config: YoloConfig | None,
    root: Path,
    finder: ImageFinder,
    findings: Findings,
    outlines: bool,
) -> list[RawSplit]:
    """Read the label files among `texts`, which also holds any class and image lists."""
    class_files = [file for file in texts if is_names_file(file)]
    lists = [file for file in texts if _is_list(file, finder)]
    others = {*class_files, *lists}
    labels = [file for file in texts if file not in others]
    if not (config and config.keypoints):
        labels = _without_predictions(labels, root, findings)
    sources = _pair(labels, root, finder, findings)
    if not sources:
        raise FileError(
            config.file if config else root,
            f"no image has a label file (looked for images under {finder.root}). Each image needs "
            "a .txt file of the same name; if the images are elsewhere, give --images.",
        )
    config = _settled(config, class_files, lists, root, findings)
    folders = by_folder(sources, root, finder)
    groups = _configured(config, folders, sources, finder, findings) or folders
    names = dict(config.names)
    records = {}
    for image in dict.fromkeys(image for images in groups.values() for image in images):
        try:
            if source := sources.get(image):
                records[image] = _record(image, source, config, names, outlines)
            else:
                records[image] = background(image, findings)
        except FileError as error:
            findings.error("unreadable-annotations", error.file, error.cause)
    categories: dict[str, int] = {}
    for number, name in sorted(names.items()):
        if categories.setdefault(name, number) != number:
            message = f"classes {categories[name]} and {number} are both {name!r}; read as one."
            findings.warn("class-listed-twice", config.file, message)
    return [
        raw_split(
            name, root, [records[i] for i in group if i in records], categories, relative=True
        )
        for name, group in groups.items()
    ]


def _is_list(file: Path, finder: ImageFinder) -> bool:
    """Tell `train.txt`, a list of images, from `train_001.txt`, an image's labels."""
    if not role(file.stem) or finder.knows(file.stem):
        return False
    return bool(plainness(file.stem)) or any(map(is_image, read_lines(file)[:2]))


def _without_predictions(files: list[Path], root: Path, findings: Findings) -> list[Path]:
    """Read a folder of rows with a confidence only if other files do not label its images."""
    folders: dict[Path, list[Path]] = {}
    for file in files:
        folders.setdefault(file.parent, []).append(file)
    scored = {
        folder
        for folder, inside in folders.items()
        if next((answer for answer in map(is_scored, inside) if answer is not None), False)
    }
    for folder in sorted(scored):
        own = split_name(folder, root)  # two splits may both count from 1.txt
        labelled = {
            file.stem
            for other in folders.keys() - scored
            if WHOLE in (own, split_name(other, root)) or own == split_name(other, root)
            for file in folders[other]
        }
        if sum(file.stem in labelled for file in folders[folder]) > len(folders[folder]) / 2:
            message = "passed over: its rows have a confidence, and other files label its images."
            findings.note("file-passed-over", folder, message, len(folders.pop(folder)))
        else:
            message = "its rows end in a confidence, as a detector's do; read as labels without it."
            findings.note("confidence-column", folder, message, len(folders[folder]))
    return [file for inside in folders.values() for file in inside]


def _pair(
    files: Sequence[Path], root: Path, finder: ImageFinder, findings: Findings
) -> dict[str, str]:
    """Map each image to its label file: in the matching `labels` folder, beside it, or by name."""
    unpaired: dict[str, dict[str, Path]] = {}
    for file in files:
        unpaired.setdefault(str(file.parent), {})[folded(file.stem)] = file
    records, elsewhere, homes = [], [], set()
    for folder, images in finder.folders.items():
        mirror = re.sub(r"(.*[\\/])(images|JPEGImages)(?=[\\/]|$)", r"\1labels", folder)
        home = next((h for h in (mirror, folder) if images.keys() & unpaired.get(h, {})), None)
        if home is None:
            elsewhere += finder.images_in(folder)
            continue
        homes.add(home)
        for key in [key for key in images if key in unpaired[home]]:
            source = str(unpaired[home].pop(key))
            records += [ImageRecord(folder + os.sep + name, source) for name in images[key]]
    # Labels in other places, such as saved predictions, cannot claim the images paired above.
    by_name = ImageFinder(finder.root, elsewhere)
    for folder, rest in unpaired.items():
        orphans = []
        for file in rest.values():
            split = split_name(file.parent, root)
            if image := (finder if folder in homes else by_name).find(file.stem, folder, split):
                records.append(ImageRecord(image, str(file)))
            else:
                orphans.append(file)
        if folder in homes or len(orphans) < len(rest):
            for file in orphans:
                findings.warn("orphan-labels", file, "left out: no image has this name.")
        elif len(orphans) > 1:
            message = f"passed over {counted(len(orphans), 'text file')} with no image to label."
            findings.warn("folder-passed-over", folder, message, len(orphans))
    return {image: record.source for image, record in by_image(records).items()}


def _settled(
    config: YoloConfig | None,
    class_files: Sequence[Path],
    lists: Sequence[Path],
    root: Path,
    findings: Findings,
) -> YoloConfig:
    """Check the class lists against each other; without a configuration, make one from them.

    labelImg rewrites classes.txt in each folder, after which one number may mean two classes.
    """
    names = {number: (name, config.file) for number, name in config.names.items()} if config else {}
    for file in class_files:
        for number, name in read_names(file).items():
            first, source = names.setdefault(number, (name, file))
            if first != name:
                message = f"class {number} is {name!r} here but {first!r} in {source}"
                if config is None:
                    raise FileError(file, f"{message}. Renumber the labels to fit one list.")
                findings.warn("class-lists-differ", file, f"{message}, which is the one used.")
                break
    if not (config.names if config else names):
        findings.warn("no-class-names", root, "no class names were found; classes are numbered.")
    if config:
        return config
    splits: dict[str, list[str]] = {}
    for file in lists:
        splits.setdefault(file.stem, []).append(str(file))
    plain = {number: name for number, (name, _) in names.items()}
    return YoloConfig(class_files[0] if class_files else root, plain, splits)


def _configured(
    config: YoloConfig,
    folders: dict[str, list[str]],
    sources: dict[str, str],
    finder: ImageFinder,
    findings: Findings,
) -> dict[str, list[str]]:
    """Return the images of each named split; where its path leads nowhere, those of its folder."""
    groups = {}
    for name, entries in config.splits.items():
        found = {entry: _entry(entry, name, config, finder, findings) for entry in entries}
        images = [image for listed in found.values() for image in listed]
        report = {"train": findings.error, "test": findings.note}.get(
            role(name) or "", findings.warn
        )
        alike = [folder for folder in folders if role(folder) == role(name)]
        if role(name) == "train" and list(folders) == [WHOLE]:
            alike = [WHOLE]
        if not images and len(alike) == 1:
            images, report = folders[alike[0]], findings.warn
        for entry in [entry for entry, listed in found.items() if not listed]:
            instead = (
                " Found the split by its folders." if images and not any(found.values()) else ""
            )
            message = f"no images at {entry!r} for {name}.{instead} {listing(config.places(entry))}"
            report("split-absent", config.file, message)
        if any(image in sources for image in images):
            groups[name] = list(dict.fromkeys(images))
        elif images:
            report("split-unlabelled", config.file, f"no image of {name!r} has a label file.")
    return groups


def _entry(
    entry: str, split: str, config: YoloConfig, finder: ImageFinder, findings: Findings
) -> list[str]:
    """Return the images in one folder or list that the configuration names."""
    if not (places := list(filter(os.path.exists, config.places(entry)))):
        return []
    path, here = places[0], config.file.parent
    if not path.is_relative_to(here) and any(place.is_relative_to(here) for place in places):
        message = f"{split} leads to {path}, which was read, not to the copy beside this file."
        findings.warn("split-elsewhere", config.file, message)
    if path.is_dir():
        inside = [f for f in finder.folders if f"{f}{os.sep}".startswith(f"{path}{os.sep}")]
        return [image for folder in inside for image in finder.images_in(folder)]
    near = str(path.parent)
    lines = filter(None, read_lines(path))
    return [finder.find(line, near, split) or str(path.parent / line) for line in lines]


def _record(
    image: str, source: str, config: YoloConfig, names: dict[int, str], outlines: bool
) -> ImageRecord:
    """Read an image's labels. Without a class list, `names` gains each number seen."""
    record = ImageRecord(image, source, outlines={} if outlines else None)
    for place, number, box, polygon in read_rows(source, config.keypoints):
        if config.names and number not in names:
            if number < max(names):
                cause = f"class {number} has no name: {config.file.name} leaves it empty or out."
                raise FileError(place, f"{cause} Name it there.")
            known = f"{config.file.name} names only classes {min(names)} to {max(names)}"
            raise FileError(place, f"class {number} has no name: {known}. Is it the right list?")
        if polygon and record.outlines is not None:
            record.outlines[len(record.boxes)] = from_polygons([polygon])
        record.boxes.append(box)
        record.names.append(names.setdefault(number, str(number)))
        record.difficult.append(False)
    return record
