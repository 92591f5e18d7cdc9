"""Prove before training that every image decodes, and bring boxes into line with its pixels."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.detection.data.findings import FileError, Findings, by_kind, digest
from detaug.detection.data.images import TURNS, Header, probe
from detaug.detection.data.index import Split

logger = logging.getLogger(__name__)

Probes = dict[str, Header | FileError]


def readable(split: Split, skip: bool) -> Split:
    """Return a split that agrees with `read_image`; unusable images raise, or with `skip` go."""
    findings = Findings()
    usable = reconcile(split, probe_all(split.paths.tolist()), findings)
    if not len(usable):
        findings.raise_errors(f"No image of {split.name!r} is usable: is --images needed?")
        raise InputError(f"Split {split.name!r} has no images.")
    if not skip:
        findings.raise_errors("Set data.skip_unreadable=true to go on without such images.")
    for group in by_kind(findings):
        logger.warning(("Skipped " if group[0].level == "error" else "") + digest(group))
    return usable


def probe_all(paths: list[str]) -> Probes:
    """Decode each file once, on several threads."""

    def attempt(path: str) -> Header | FileError:
        try:
            return probe(Path(path))
        except FileError as error:
            return error.with_traceback(None)

    distinct = list(dict.fromkeys(paths))
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        return dict(zip(distinct, pool.map(attempt, distinct), strict=True))


def reconcile(split: Split, probes: Probes, findings: Findings) -> Split:
    """Give the split its images' true sizes, leaving out as errors those that cannot be used."""
    sizes, boxes, areas = split.sizes.copy(), split.boxes.copy(), split.areas.copy()
    usable = []
    for image, (path, declared) in enumerate(
        zip(split.paths.tolist(), sizes.tolist(), strict=True)
    ):
        header, rows = probes[path], split.rows(image)
        if isinstance(header, FileError):
            findings.error("unreadable-image", path, header.cause)
            continue
        if header.truncated:
            findings.warn(
                "image-truncated", path, "the file ends early; the rest is read as blank."
            )
        if rows.start < rows.stop and (header.size, header.orientation) != (tuple(declared), 1):
            fitted = _fitted(boxes[rows], tuple(declared), header, path, findings)
            if fitted is None:
                continue
            boxes[rows] = fitted
            areas[rows] *= np.prod(header.size) / np.prod(declared)
        sizes[image] = header.size
        usable.append(image)
    return replace(split, sizes=sizes, boxes=boxes, areas=areas).subset(np.array(usable, np.int64))


def _fitted(
    boxes: NDArray[np.float64],
    declared: tuple[int, int],
    header: Header,
    path: str,
    findings: Findings,
) -> NDArray[np.float64] | None:
    """Move boxes from the declared frame to the upright image's; None if that takes a guess."""
    (width, height), tag = header.size, f"EXIF orientation {header.orientation}"
    transpose, mirror_x, mirror_y = TURNS[header.orientation]
    if header.orientation != 1 and (not transpose or width == height):
        message = f"{tag} keeps the size, so nothing shows if the labelling tool applied it."
        findings.warn("exif-unsure", path, f"{message} Look at its boxes with `detaug preview`.")
    if declared == header.size:
        return boxes
    sizes = f"{width} x {height}, but was annotated as {declared[0]} x {declared[1]}"
    if _same_shape(declared, header.size):
        findings.warn("image-resized", path, f"it is {sizes}; boxes scaled to match.")
        return np.asarray(boxes / np.tile(declared, 2) * np.tile(header.size, 2))
    if transpose and _same_shape(declared[::-1], header.size):
        findings.warn("exif-turned", path, f"with {tag} it is {sizes}; boxes turned with it.")
        corners = (boxes.reshape(-1, 2, 2) / declared)[..., ::-1]
        corners = np.where([mirror_x, mirror_y], 1 - corners[:, ::-1], corners)
        return np.asarray(corners * header.size).reshape(-1, 4)
    message = f"it is {sizes}. Correct the declared size, or restore the image that was labelled."
    findings.error("size-mismatch", path, message)
    return None


def _same_shape(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """Tell whether one size is the other scaled, to within a pixel or so of rounding."""
    return all(one) and abs(one[0] * other[1] - one[1] * other[0]) <= 1.5 * max(*one, *other)
