"""Prove before training that every image decodes, and bring boxes into line with its pixels."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import shapely

from detaug.augment.errors import InputError
from detaug.augment.geometry import Points
from detaug.detection.data.checks.duplicates import with_copies_agreeing
from detaug.detection.data.checks.findings import FileError, Findings, by_kind, counted, digest
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.images.bands import Decoding, common_range
from detaug.detection.data.images.decode import TURNS, Header
from detaug.detection.data.images.probes import Probes
from detaug.detection.data.index import Split

logger = logging.getLogger(__name__)


def readable(split: Split, skip: bool, probes: Probes | None = None) -> Split:
    """Return a split that agrees with `read_image`; unusable images raise, or with `skip` go."""
    findings, probes = Findings(), probes or Probes(split.decoding)
    usable = reconcile(split, probes.of(split.paths.tolist()), findings)
    if not len(usable):
        findings.raise_errors(f"No image of {split.name!r} is usable: is --images needed?")
        raise InputError(f"Split {split.name!r} has no images.")
    if not skip:
        findings.raise_errors("Set data.skip_unreadable=true to go on without such images.")
    log_warnings(findings)
    return usable


def prepared(dataset: Dataset, split: Split, skip: bool) -> Split:
    """Return a readable split in which copies of a picture agree about its objects."""
    findings, split = Findings(), readable(split, skip, dataset.probes)
    if not dataset.format_1:
        split = with_copies_agreeing(split, dataset.probes, findings)
    log_warnings(findings)
    return split


def log_warnings(findings: Findings) -> None:
    for group in by_kind(findings):
        logger.warning(("Skipped " if group[0].level == "error" else "") + digest(group))


def fitted_decoding(split: Split, probes: Probes) -> tuple[Decoding, list[str]]:
    """Find one range for a split's deep images, and say how they and extra bands are read."""
    headers = [header for header in probes.of(split.paths.tolist()) if isinstance(header, Header)]
    decoding, sentences = split.decoding, []
    if extents := [header.extent for header in headers if header.extent]:
        low, high = decoding.pixel_range or common_range(extents)
        decoding = replace(decoding, pixel_range=(low, high))
        sentences.append(
            f"In {counted(len(extents), 'image')} with more than 8 bits, {low:.6g} becomes black "
            f"and {high:.6g} white; data.pixel_range changes that."
        )
    if counts := [header.bands for header in headers if header.bands not in (1, 3)]:
        used = ", ".join(str(place + 1) for place in decoding.positions(max(counts)))
        sentences.append(
            f"In {counted(len(counts), 'image')} with {max(counts)} bands, counting every page's, "
            f"bands {used} become red, green and blue; data.bands chooses others."
        )
    return decoding, sentences


def reconcile(split: Split, headers: Sequence[Header | FileError], findings: Findings) -> Split:
    """Give the split its images' true sizes, leaving out as errors those that cannot be used."""
    sizes, boxes, areas = split.sizes.copy(), split.boxes.copy(), split.objects.areas.copy()
    usable, outlines = [], None if split.outlines is None else split.outlines.copy()
    for image, (path, declared) in enumerate(
        zip(split.paths.tolist(), sizes.tolist(), strict=True)
    ):
        header, rows = headers[image], split.rows(image)
        if isinstance(header, FileError):
            findings.error("unreadable-image", path, header.cause)
            continue
        if header.truncated:
            findings.warn(
                "image-truncated", path, "the file ends early; the rest is read as blank."
            )
        if rows.start < rows.stop and (header.size, header.orientation) != (tuple(declared), 1):
            if not (fit := _fitting(tuple(declared), header, path, findings)):
                continue
            boxes[rows] = np.sort(fit(boxes[rows].reshape(-1, 2, 2)), axis=1).reshape(-1, 4)
            if outlines is not None:
                outlines[rows] = shapely.transform(outlines[rows], fit)
            areas[rows] *= np.prod(header.size) / np.prod(declared)
        sizes[image] = header.size
        usable.append(image)
    split = split.with_columns(boxes=boxes, areas=areas, outlines=outlines)
    return replace(split, sizes=sizes).subset(np.array(usable, np.int64))


def _fitting(
    declared: tuple[int, int], header: Header, path: str, findings: Findings
) -> Callable[[Points], Points] | None:
    """What moves points from the declared frame to the upright image's; None if it is a guess."""
    (width, height), tag = header.size, f"EXIF orientation {header.orientation}"
    transpose, mirror_x, mirror_y = TURNS[header.orientation]
    if header.orientation != 1 and (not transpose or width == height):
        message = f"{tag} keeps the size, so nothing shows if the labelling tool applied it."
        findings.warn("exif-unsure", path, f"{message} Look at its boxes with `detaug preview`.")
    if declared == header.size:
        return lambda points: points
    sizes = f"{width} x {height}, but was annotated as {declared[0]} x {declared[1]}"
    if _same_shape(declared, header.size):
        findings.warn("image-resized", path, f"it is {sizes}; boxes scaled to match.")
        return lambda points: points / declared * header.size
    if transpose and _same_shape(declared[::-1], header.size):
        findings.warn("exif-turned", path, f"with {tag} it is {sizes}; boxes turned with it.")
        mirror = [mirror_x, mirror_y]
        return lambda points: (
            np.where(mirror, 1 - (turned := (points / declared)[..., ::-1]), turned) * header.size
        )
    message = f"it is {sizes}. Correct the declared size, or restore the image that was labelled."
    findings.error("size-mismatch", path, message)
    return None


def _same_shape(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """Tell whether one size is the other scaled, to within a pixel or so of rounding."""
    return all(one) and abs(one[0] * other[1] - one[1] * other[0]) <= 1.5 * max(*one, *other)
