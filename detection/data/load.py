"""Read any supported data set into one index."""

import os
from collections import Counter
from dataclasses import replace
from difflib import get_close_matches
from itertools import combinations
from pathlib import Path

import numpy as np

from detaug.augment.errors import InputError
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.drafts import Draft
from detaug.detection.data.findings import Findings, counted
from detaug.detection.data.layout import read_drafts
from detaug.detection.data.names import WHOLE, plainness, role
from detaug.detection.data.repairs import repair

__all__ = ["Dataset", "read_dataset"]

_RARE = 20  # a class with this many times fewer boxes than its look-alike may be a typing slip


def read_dataset(
    path: Path, images: Path | None = None, *, voc_origin: int = 0, strict: bool = True
) -> Dataset:
    """Read a folder, COCO JSON file or data.yaml. Pixels are not needed, except for YOLO's sizes.

    `voc_origin` is the number of the first pixel in VOC files. With `strict` off, annotation
    files that cannot be used become findings instead of errors.
    """
    if voc_origin not in (0, 1):
        raise InputError(f"The VOC origin must be 0 or 1, not {voc_origin!r}.")
    findings = Findings()
    format_, drafts = read_drafts(path, images, findings, voc_origin)
    drafts = [repair(draft, findings) for draft in drafts if len(draft.split)]
    if strict or not drafts:
        findings.raise_errors()
    if not drafts:
        raise InputError(str(findings[0]) if findings else f"{path}: no annotated images found.")
    drafts.sort(key=_order)
    classes = tuple(dict.fromkeys(name for draft in drafts for name in draft.split.classes))
    splits = {
        name: replace(draft.split.with_classes(classes), name=name)
        for name, draft in zip(_distinct_names(drafts), drafts, strict=True)
    }
    _report_look_alikes(drafts, findings)
    return Dataset(path, format_, classes, splits, tuple(dict.fromkeys(findings)))


def _order(draft: Draft) -> tuple[int, str]:
    roles = ["train", "trainval", None, "val", "test"]
    return roles.index(role(draft.split.name)), str(draft.origin)


def _distinct_names(drafts: list[Draft]) -> list[str]:
    """Tell splits from different folders apart: `2007/train` and `2012/train`."""
    for one, other in combinations(drafts, 2):
        if one.split.name == other.split.name and np.isin(one.split.paths, other.split.paths).any():
            raise InputError(
                f"{one.origin} and {other.origin} annotate the same images. Give the one to use "
                "as the data, and the image folder with --images."
            )
    names = [draft.split.name for draft in drafts]
    homes = [_home(draft.origin) for draft in drafts]
    kits = {
        home for home, draft in zip(homes, drafts, strict=True) if draft.origin.suffix == ".txt"
    }
    if len(set(names)) == len(names) and len(kits) < 2:
        return names
    root = os.path.commonpath(homes)
    for groups in (  # the shortest labels that tell them apart
        ["".join(home.relative_to(root).parts[-1:]) for home in homes],
        ["_".join(home.relative_to(root).parts) for home in homes],
        ["_".join(draft.origin.relative_to(root).parts).removesuffix(".json") for draft in drafts],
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


def _report_look_alikes(drafts: list[Draft], findings: Findings) -> None:
    """Name the files of a class that differs from a commoner one in case, or by a slip."""
    counts: Counter[str] = Counter()
    for draft in drafts:
        boxes = np.bincount(draft.split.labels, minlength=len(draft.split.classes))
        counts.update(dict(zip(draft.split.classes, boxes.tolist(), strict=True)))
    spellings: dict[str, str] = {}
    commonest = counts.most_common(100)
    for name, boxes in counts.most_common():
        usual, kind = spellings.setdefault(name.casefold(), name), "class-case"
        if usual == name:
            common = [other for other, count in commonest if count >= _RARE * boxes > 0]
            near = [
                o
                for o in get_close_matches(name, common, cutoff=0.75)
                if _digits(o) == _digits(name)
            ]
            if not near:
                continue
            usual, kind = near[0], "class-stray"
        message = (
            f"class {name!r} ({counted(boxes, 'box')}) looks like {usual!r} "
            f"({counted(counts[usual], 'box')}), but is kept as a class of its own."
        )
        for source in _sources_of(name, drafts):
            findings.warn(kind, source, message)


def _digits(name: str) -> list[str]:
    return [character for character in name if character.isdigit()]


def _sources_of(name: str, drafts: list[Draft]) -> list[str]:
    sources = []
    for draft in drafts:
        if name in draft.split.classes:
            images = draft.split.owners[draft.split.labels == draft.split.classes.index(name)]
            sources += [draft.sources[image] for image in images]
    return list(dict.fromkeys(sources)) or [str(drafts[0].origin)]
