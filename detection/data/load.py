"""Read any supported data set into one index."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from detaug.augment.errors import InputError
from detaug.detection.data.checks.class_names import report_odd_classes, report_region_classes
from detaug.detection.data.checks.findings import Findings
from detaug.detection.data.checks.repairs import repair
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.formats.layout import read_raw_splits
from detaug.detection.data.formats.raw import RawSplit, choosing
from detaug.detection.data.images.bands import ORDINARY, Decoding
from detaug.detection.data.images.probes import Probes
from detaug.detection.data.names import WHOLE, plainness, role
from detaug.detection.data.synthetic import cached_shapes

__all__ = ["Dataset", "read_dataset"]


def read_dataset(
    path: Path,
    images: Path | None = None,
    *,
    voc_origin: int = 0,
    ignore_classes: Sequence[str] = (),
    group: str = "auto",
    decoding: Decoding = ORDINARY,
    strict: bool = True,
    outlines: bool = False,
) -> Dataset:
    """Read a folder, COCO JSON file or data.yaml. Pixels are not needed, except for YOLO's sizes.

    The keywords are the `data` settings of the same names. With `strict` off, annotation files
    that cannot be used become findings instead of errors. `outlines` loads any polygons and masks.
    """
    if voc_origin not in (0, 1):
        raise InputError(f"The VOC origin must be 0 or 1, not {voc_origin!r}.")
    if str(path) == "builtin:shapes":
        path = cached_shapes()
    findings = Findings()
    format_, raws = read_raw_splits(path, images, findings, voc_origin, outlines)
    raws = [repair(raw, findings) for raw in raws if len(raw.split)]
    if strict:
        findings.raise_errors()
    if not raws and not any(finding.level == "error" for finding in findings):
        raise InputError(str(findings[0]) if findings else f"{path}: no annotated images found.")
    raws.sort(key=_order)
    classes = tuple(dict.fromkeys(name for raw in raws for name in raw.split.classes))
    splits = {
        name: replace(
            raw.split.with_classes(classes),
            name=name,
            decoding=decoding,
            inclusive=raw.split.inclusive and not decoding.format_1,
        )
        for name, raw in zip(_distinct_names(raws), raws, strict=True)
    }
    if any(split.outlines is not None for split in splits.values()):
        for name, split in splits.items():
            if split.outlines is None:
                splits[name] = split.with_columns(outlines=np.full(len(split.boxes), None))
    report_odd_classes(raws, findings, typed=format_ in ("voc", "csv", "labelme"))
    report_region_classes([name for name in classes if name not in ignore_classes], path, findings)
    ignored = tuple(name for name in classes if name in ignore_classes)
    if ignored:
        classes = tuple(name for name in classes if name not in ignore_classes)
        splits = {name: split.ignoring(ignore_classes) for name, split in splits.items()}
    unique, group = tuple(dict.fromkeys(findings)), "none" if decoding.format_1 else group
    return Dataset(path, format_, classes, splits, unique, group, Probes(decoding), ignored)


def _order(raw: RawSplit) -> tuple[int, str]:
    roles = ["train", "trainval", None, "val", "test"]
    return roles.index(role(raw.split.name)), str(raw.origin)


def _distinct_names(raws: list[RawSplit]) -> list[str]:
    """Tell splits from different folders apart: `2007/train` and `2012/train`."""
    origins: dict[tuple[str, str], Path] = {}
    namesakes = Counter(raw.split.name for raw in raws)
    for raw in (raw for raw in raws if namesakes[raw.split.name] > 1):
        for image in raw.split.paths.tolist():
            if (first := origins.setdefault((raw.split.name, image), raw.origin)) != raw.origin:
                paths = raw.split.paths.tolist()
                images = Path(os.path.commonpath([Path(path).parent for path in paths]))
                raise InputError(
                    f"{first} and {raw.origin} annotate the same images. "
                    f"Give {choosing(first, images)}"
                )
    names = [raw.split.name for raw in raws]
    homes = [_home(raw.origin) for raw in raws]
    kits = {home for home, raw in zip(homes, raws, strict=True) if raw.origin.suffix == ".txt"}
    if len(set(names)) == len(names) and len(kits) < 2:
        return names
    root = os.path.commonpath(homes)
    for groups in (  # the shortest labels that tell them apart
        ["".join(home.relative_to(root).parts[-1:]) for home in homes],
        ["_".join(home.relative_to(root).parts) for home in homes],
        ["_".join(raw.origin.relative_to(root).parts).removesuffix(".json") for raw in raws],
    ):
        if len(set(zip(groups, names, strict=True))) == len(names):
            break
    return [
        (group or name) if name == WHOLE else f"{group.removeprefix('VOC')}/{name}".lstrip("/")
        for group, name in zip(groups, names, strict=True)
    ]


def _home(origin: Path) -> Path:
    """Return the folder of the data set that a split's file belongs to."""
    folder = origin if origin.is_dir() else origin.parent
    while folder.name.lower() in ("main", "imagesets", "annotations") or plainness(folder.name):
        folder = folder.parent
    return folder
