"""Give a picture that was labelled more than once a single, consistent set of boxes."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from detaug.augment.geometry import areas, intersections
from detaug.detection.data.checks.findings import Findings
from detaug.detection.data.checks.fingerprints import (
    Fingerprints,
    look_alike,
    same_files,
    same_pixels,
)
from detaug.detection.data.images.probes import Probes
from detaug.detection.data.index import Split

_SAME_OBJECT_IOU = 0.5


def seen_before(split: Split, entries: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark each box that repeats one of an earlier entry for its image, one for one."""
    repeated = np.zeros(len(entries), bool)
    owners = split.owners
    mixed = (owners[1:] == owners[:-1]) & (entries[1:] != entries[:-1])
    for image in np.unique(owners[1:][mixed]).tolist():
        rows = np.arange(split.offsets[image], split.offsets[image + 1])
        for entry in np.unique(entries[rows])[1:]:
            free = rows[(entries[rows] < entry) & ~repeated[rows]]
            for row in rows[entries[rows] == entry].tolist():
                overlaps = _ious(split.boxes[row], split.boxes[free])
                overlaps[split.labels[free] != split.labels[row]] = 0
                if overlaps.max(initial=0) >= _SAME_OBJECT_IOU:
                    repeated[row], free = True, np.delete(free, overlaps.argmax())
    return repeated


def with_copies_agreeing(
    split: Split, probes: Probes, findings: Findings, among: NDArray[np.int64] | None = None
) -> Split:
    """Where copies of a picture have different boxes, give each copy every object once.

    With `among`, only those images are looked at.
    """
    among = np.arange(len(split)) if among is None else among
    some = split.subset(among)
    prints = Fingerprints.of(some, probes)
    alike = same_pixels(look_alike(prints, prints)[1], some, some, probes)
    groups, layouts = defaultdict(list), defaultdict(set)
    for place, first in enumerate(components(len(some), same_files(prints, prints), alike)):
        groups[first].append(int(among[place]))
        layouts[first].add(prints.layouts[place].tobytes())
    own: dict[int, NDArray[np.int64]] = {}
    for first, images in groups.items():
        if len(layouts[first]) > 1:
            own |= dict.fromkeys(images, _every_object_once(split, images))
            others = ", ".join(split.path(image).name for image in images[1:])
            message = f"{others} is the same picture with other boxes; each gets every object once."
            files = list(map(split.path, images))
            findings.warn("image-labelled-twice", files[0], message, len(images), files[:3])
    if not own:
        return split
    taken = [own.get(i, np.arange(*split.offsets[i : i + 2])) for i in range(len(split))]
    rows = np.concatenate(taken)
    merged = split.taking(rows, np.cumsum([0, *map(len, taken)]))
    scale = split.sizes[merged.owners] / split.sizes[split.owners[rows]]
    return merged.with_outlines_scaled(scale).with_columns(
        boxes=merged.boxes * np.tile(scale, 2), areas=merged.objects.areas * scale.prod(1)
    )


def components(count: int, *links: NDArray[np.int64]) -> list[int]:
    """For each of `count` items, the first item that (k, 2) links lead to."""
    leaders = list(range(count))

    def leader(item: int) -> int:
        while leaders[item] != item:
            leaders[item] = leaders[leaders[item]]
            item = leaders[item]
        return item

    for a, b in np.concatenate(links).tolist():
        first, second = sorted((leader(a), leader(b)))
        leaders[second] = first
    return [leader(item) for item in range(count)]


def _every_object_once(split: Split, images: list[int]) -> NDArray[np.int64]:
    rows = np.concatenate([np.arange(*split.offsets[image : image + 2]) for image in images])
    entries = np.repeat(images, np.diff(split.offsets)[images])
    one = replace(split.taking(rows, np.array([0, len(rows)])), sizes=split.sizes[:1])
    shares = split.boxes[rows] / np.tile(split.sizes[entries], 2)
    return rows[~seen_before(one.with_columns(boxes=shares), entries)]


def _ious(box: NDArray[np.float64], boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    shared = areas(intersections(box, boxes))
    whole = areas(box) + areas(boxes) - shared
    ious: NDArray[np.float64] = shared / whole.clip(1e-12)
    return ious
