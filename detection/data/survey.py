"""Look for what would spoil training or flatter a score in data that reads without error."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from detaug.detection.data.contents import identities
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.findings import Findings, counted
from detaug.detection.data.images import Header
from detaug.detection.data.index import Split
from detaug.detection.data.names import role
from detaug.detection.data.verify import Probes, probe_all, reconcile

MIN_SIDE_PX = 8  # one cell of the finest feature map
_MANY = 0.05  # this share of boxes is worth a warning


def survey(dataset: Dataset, image_size: int) -> Dataset:
    """Decode every image and compare the splits; return the data set with all its findings."""
    findings = Findings(dataset.findings)
    probes = probe_all([path for s in dataset.splits.values() for path in s.paths.tolist()])
    for split in dataset.splits.values():
        if any(split.path(image).exists() for image in range(len(split))):
            reconcile(split, probes, findings)
        else:
            message = f"no image of {split.name!r} was found. Say where they are with --images."
            findings.error("no-images", split.path(0), message, len(split))
        report_missing_classes(dataset, split, findings)
        report_small_objects(dataset, split, image_size, findings)
        _report_repeated_boxes(split, findings)
    if dataset.format == "yolo":
        _report_turned(probes, findings)
    _report_leaks(dataset, findings)
    return replace(dataset, findings=tuple(dict.fromkeys(findings)))


def class_counts(split: Split) -> NDArray[np.int64]:
    return np.bincount(split.labels, minlength=len(split.classes))


def scaled_sides(split: Split, image_size: int) -> NDArray[np.float64]:
    """Return the shorter side of each box that counts, once its image's long side is scaled."""
    long_sides = split.sizes.max(axis=1)[split.owners]
    rows = ~split.ignored & (long_sides > 0)
    sides = (split.boxes[rows, 2:] - split.boxes[rows, :2]).min(axis=1)
    return np.asarray(sides * image_size / long_sides[rows])


def report_missing_classes(dataset: Dataset, split: Split, findings: Findings) -> None:
    """Name the classes that have boxes in some split but none in this one."""
    anywhere = sum(class_counts(other) for other in dataset.splits.values())
    used = {name for name, count in zip(dataset.classes, np.ravel(anywhere), strict=True) if count}
    present = {split.classes[label] for label in np.unique(split.labels[~split.ignored])}
    if missing := [name for name in dataset.classes if name in used and name not in present]:
        names = ", ".join(map(repr, missing[:20])) + (", ..." if missing[20:] else "")
        message = f"{split.name!r} has no objects of {counted(len(missing), 'class')}: {names}."
        message += f" {missing[0]!r} is in {_example(dataset, missing[0])}."
        findings.warn("class-missing", dataset.path, message, len(missing))


def _example(dataset: Dataset, name: str) -> str:
    """Return the name of an image that shows a class in use."""
    label = dataset.classes.index(name)
    split = next(split for split in dataset.splits.values() if label in split.labels)
    return split.path(int(split.owners[np.argmax(split.labels == label)])).name


def report_small_objects(
    dataset: Dataset, split: Split, image_size: int, findings: Findings
) -> None:
    sides = scaled_sides(split, image_size)
    if small := int((sides < MIN_SIDE_PX).sum()):
        message = (
            f"{small:,} of the {len(sides):,} objects of {split.name!r} are under {MIN_SIDE_PX} px "
            f"across at image size {image_size}, and will be hard to find."
        )
        if small > _MANY * len(sides):
            enough = np.ceil(image_size * MIN_SIDE_PX / np.quantile(sides, _MANY) / 32) * 32
            remedy = f"data.image_size={enough:.0f} would lift {1 - _MANY:.0%} to that size."
            findings.warn("objects-small", dataset.path, f"{message} {remedy}", small)
        else:
            findings.note("objects-small", dataset.path, message, small)


def _report_repeated_boxes(split: Split, findings: Findings) -> None:
    rows = np.column_stack([split.owners, split.labels, split.boxes])
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    for (image, label, *_), count in zip(distinct[counts > 1], counts[counts > 1], strict=True):
        message = f"one {split.classes[int(label)]!r} box is written {count} times; all are kept."
        findings.warn("box-repeated", split.path(int(image)), message, int(count) - 1)


def _report_turned(probes: Probes, findings: Findings) -> None:
    for path, header in probes.items():
        if isinstance(header, Header) and header.orientation > 4:
            message = (
                "turned by its EXIF tag. YOLO declares no size, so boxes are taken as upright."
            )
            findings.note("exif-assumed", path, message)


def _report_leaks(dataset: Dataset, findings: Findings) -> None:
    """Report images that are both trained and scored on, as one file or as copies."""
    splits = dataset.splits.values()
    trained = [split for split in splits if role(split.name) in ("train", "trainval")]
    trained = trained or [split for split in splits if role(split.name) is None]
    scored = [split for split in splits if role(split.name) in ("val", "test")]
    paths = [path for split in trained + scored for path in split.paths.tolist()]
    original = dict(zip(paths, identities(paths), strict=True))
    reported = set()
    for train in trained:
        copies: dict[str, list[str]] = {}
        for path in train.paths.tolist():
            copies.setdefault(original[path], []).append(path)
        for other in scored:
            on_purpose = (role(train.name), role(other.name)) == ("trainval", "val")
            meant = set(other.paths.tolist()) if on_purpose else set()
            for path in other.paths.tolist():
                twin = next((p for p in copies.get(original[path], []) if p not in meant), None)
                if twin and (path, other.name) not in reported:
                    reported.add((path, other.name))
                    where = "" if twin == path else f", as {twin}"
                    message = f"this image of {other.name!r} is also in {train.name!r}{where}."
                    findings.warn("leak", path, message)
