"""Look for what would spoil training or flatter a score in data that reads without error."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detaug.augment.errors import InputError
from detaug.detection.data.checks.class_names import mirror_pairs
from detaug.detection.data.checks.duplicates import with_copies_agreeing
from detaug.detection.data.checks.findings import FileError, Findings, counted
from detaug.detection.data.checks.leaks import leaks, report_shared_sources, without
from detaug.detection.data.checks.sources import find_sources
from detaug.detection.data.checks.verify import fitted_decoding, reconcile
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.images.decode import Header
from detaug.detection.data.index import IGNORED, Split, require_objects
from detaug.detection.data.names import role
from detaug.detection.data.splits import HELD_OUT_SUFFIX, choose_splits, default_train
from detaug.detection.terminal import quietly

MIN_SIDE_PX = 8  # one cell of the finest feature map
_MANY = 0.05  # this share of boxes is worth a warning


def survey(dataset: Dataset, image_size: int) -> Dataset:
    """Decode every image and compare the splits; return the data set with all its findings."""
    findings, probes = Findings(dataset.findings), dataset.probes
    looked_at: set[str] = set()
    for split in dataset.splits.values():
        headers = probes.of(split.paths.tolist())
        if any(split.path(image).exists() for image in range(len(split))):
            usable = reconcile(split, headers, findings)
            if not looked_at.issuperset(split.paths.tolist()):  # as lists such as trainval are
                with_copies_agreeing(usable, probes, findings)
            looked_at.update(split.paths.tolist())
        else:
            message = f"no image of {split.name!r} was found. Say where they are with --images."
            findings.error("no-images", split.path(0), message, len(split))
        report_missing_classes(dataset, split, findings)
        report_small_objects(dataset, split, image_size, findings)
        _report_repeated_boxes(split, findings)
        if dataset.format == "yolo":
            _report_turned(split, headers, findings)
    _report_leaks(dataset, findings)
    for left, right in mirror_pairs(dataset.classes):
        message = f"{left!r} and {right!r} swap under a flip; data.mirror_classes changes that."
        findings.note("mirror-classes", dataset.path, message)
    if dataset.splits:
        with quietly():
            _try_choosing(dataset, image_size, findings)
    return replace(dataset, findings=tuple(dict.fromkeys(findings)))


def _try_choosing(dataset: Dataset, image_size: int, findings: Findings) -> None:
    """Choose the splits as `train` does, so that what would stop it is an error here."""
    try:
        train, val = choose_splits(dataset)
        require_objects(val)
        if warning := thin_boxes(train, image_size):
            findings.warn("boxes-thin", dataset.path, warning)
    except InputError as error:
        if not any(finding.level == "error" for finding in findings):
            findings.error(
                "cannot-train", dataset.path, str(error).removeprefix(f"{dataset.path}: ")
            )
        return
    if not val.name.endswith(HELD_OUT_SUFFIX):
        report_shared_sources(dataset, train, val, findings)
    elif said := find_sources(dataset, default_train(dataset)).said:
        findings.note("sources", dataset.path, said)
    for sentence in fitted_decoding(train, dataset.probes)[1]:
        findings.note("pixels", dataset.path, sentence)


def thin_boxes(split: Split, image_size: int, min_side_px: float = 1, zoom: ArrayLike = 1) -> str:
    """Say how many boxes training will drop as too thin, and refuse if that is all of them."""
    sides = scaled_sides(split, image_size * np.asarray(zoom))
    if not (thin := len(thin_sides := sides[sides < min_side_px])):
        return ""
    enough = np.ceil(image_size * 2 * min_side_px / np.quantile(thin_sides, _MANY) / 32) * 32
    remedy = f"data.image_size={enough:.0f}" if enough <= 4096 else "data.window=auto"
    message = (
        f"{thin:,} of the {len(sides):,} boxes of {split.name!r} are under {min_side_px:g} px "
        f"across at image size {image_size}, so training drops them (min_side_px); {remedy} "
        "would keep them."
    )
    if thin == len(sides):
        raise InputError(f"{message} None is left to learn from.")
    return message


def class_counts(split: Split) -> NDArray[np.int64]:
    return np.bincount(split.labels[split.labels != IGNORED], minlength=len(split.classes))


def scaled_sides(split: Split, image_size: ArrayLike) -> NDArray[np.float64]:
    """Return the shorter side of each box that counts, once its image's long side is scaled."""
    long_sides = split.sizes.max(axis=1)[split.owners]
    rows = ~split.ignored & (long_sides > 0)
    sides = (split.boxes[rows, 2:] - split.boxes[rows, :2]).min(axis=1)
    return np.asarray(
        sides * np.broadcast_to(image_size, len(split))[split.owners[rows]] / long_sides[rows]
    )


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
            remedy += " data.window=auto, as in `quick`, enlarges them at no cost a step."
            real = ~split.ignored & (split.sizes.max(1) > 0)[split.owners]
            most = split.path(int(np.bincount(split.owners[real][sides < MIN_SIDE_PX]).argmax()))
            findings.warn("objects-small", dataset.path, f"{message} {remedy}", small, [most])
        else:
            findings.note("objects-small", dataset.path, message, small)


def _report_repeated_boxes(split: Split, findings: Findings) -> None:
    rows = np.column_stack([split.owners, split.labels, split.boxes])[split.labels != IGNORED]
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    for (image, label, *box), count in zip(distinct[counts > 1], counts[counts > 1], strict=True):
        message = f"one {split.classes[int(label)]!r} box is written {count} times; all are kept."
        findings.warn("box-repeated", split.path(int(image)), message, int(count) - 1, box=box)


def _report_turned(split: Split, headers: list[Header | FileError], findings: Findings) -> None:
    for path, header in zip(split.paths.tolist(), headers, strict=True):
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
    reported = set()
    for train, other in product(trained, scored):
        if (role(train.name), role(other.name)) == ("trainval", "val"):  # which it holds on purpose
            train = without(train, np.flatnonzero(np.isin(train.paths, other.paths)))
        for ours, theirs in leaks(dataset, train, other).tolist():
            twin, path = train.paths[ours], other.paths[theirs]
            if (path, other.name) not in reported:
                reported.add((path, other.name))
                where = "" if twin == path else f", as {twin}"
                message = f"this image of {other.name!r} is also in {train.name!r}{where}."
                findings.warn("leak", path, message, images=[twin, path])
