"""Pair detections with objects by Pascal VOC's rule, for all images at once."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from detaug.augment.outlines import Outlines, valid
from detaug.detection.data.index import Split
from detaug.detection.evaluation.detections import Detections


@dataclass(frozen=True, slots=True)
class Matches:
    """Each detection's nearest object. One row a detection, the most confident first."""

    split: Split
    detections: Detections
    objects: NDArray[np.int64]  # (k,) the object row that it overlaps most, or -1
    ious: NDArray[np.float64]  # (k,) that overlap
    in_crowd: NDArray[np.float64]  # (k,) the largest share of it inside one crowd region

    def judge(
        self, iou: float = 0.5, ignored: NDArray[np.bool_] | None = None
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return which detections are hits and which are false alarms; the rest are ignored.

        An object's most confident detection is the hit, and its later ones are false alarms.
        """
        ignored = self.split.ignored if ignored is None else ignored
        near = np.flatnonzero(self.ious >= iou)
        excused = ignored[self.objects[near]]
        claims = near[~excused]
        hits = np.zeros(len(self.ious), dtype=bool)
        hits[claims[np.unique(self.objects[claims], return_index=True)[1]]] = True
        false_alarms = ~hits & (self.in_crowd < iou)
        false_alarms[near[excused]] = False
        return hits, false_alarms


def match(
    split: Split, detections: Detections, *, any_class: bool = False, masks: bool = False
) -> Matches:
    """Find each detection's nearest object in its image, of its own class unless `any_class`.

    With `masks`, overlaps are those of the outlines, which every object must then have.
    """
    found = detections[finite(detections)]
    found = found[np.lexsort((image_ranks(split)[found.images], -found.scores))]
    width = 0 if any_class else len(split.classes)
    keys = found.images * width + found.labels if width else found.images
    shapes = valid(found.outlines) if masks and found.outlines is not None else None
    objects, ious = _nearest(found.boxes, shapes, keys, split, width, crowd=False)
    _, in_crowd = _nearest(
        found.boxes, shapes, keys, split.with_regions_by_class(), width, crowd=True
    )
    return Matches(split, found, objects, ious, in_crowd)


def best_threshold(split: Split, detections: Detections) -> float:
    """Return the score at and above which detections have the best F1, at IoU 0.5."""
    matches = match(split, detections)
    hits, false_alarms = matches.judge()
    if not hits.any():
        return 0.5
    scores = matches.detections.scores
    f1 = 2 * hits.cumsum() / ((hits | false_alarms).cumsum() + (~split.ignored).sum())
    f1[:-1][scores[:-1] == scores[1:]] = 0  # a threshold cannot part equal scores
    return float(scores[f1.argmax()])


def image_ranks(split: Split) -> NDArray[np.int64]:
    """Each image's place in id order, which is how the reference tools break tied scores."""
    return np.argsort(np.argsort(split.image_ids, kind="stable"))


def finite(detections: Detections) -> NDArray[np.bool_]:
    """Mark the rows that can be scored: a diverged model gives NaN."""
    usable: NDArray[np.bool_] = np.isfinite(detections.boxes.sum(axis=1) + detections.scores)
    return usable


def box_areas(boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def xywh(boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def _nearest(
    boxes: NDArray[np.float64],
    outlines: Outlines | None,
    keys: NDArray[np.int64],
    split: Split,
    width: int,
    *,
    crowd: bool,
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return, for each box, the row and overlap of the best object that has the same key."""
    object_keys = split.owners * width + split.labels if width else split.owners
    rows = np.flatnonzero(split.objects.crowd == crowd)
    rows = rows[np.argsort(object_keys[rows], kind="stable")]
    cursor = np.searchsorted(object_keys[rows], keys, side="left")
    end = np.searchsorted(object_keys[rows], keys, side="right")
    nearest, overlaps = np.full(len(keys), -1), np.zeros(len(keys))
    shapes = None if outlines is None or split.outlines is None else valid(split.outlines)
    # Every box meets its next candidate in each round, so no list of all pairs is ever held.
    active = np.flatnonzero(cursor < end)
    while active.size:
        candidates = rows[cursor[active]]
        ours, theirs = boxes[active], split.boxes[candidates]
        sides = np.minimum(ours[:, 2:], theirs[:, 2:]) - np.maximum(ours[:, :2], theirs[:, :2])
        shared = sides[:, 0].clip(0) * sides[:, 1].clip(0)
        whole = box_areas(ours) if crowd else box_areas(ours) + box_areas(theirs) - shared
        if outlines is not None and shapes is not None:
            near = shared > 0
            drawn, true = outlines[active[near]], shapes[candidates[near]]
            shared[near] = shapely.area(shapely.intersection(drawn, true))
            whole[near] = shapely.area(drawn) + (not crowd) * (shapely.area(true) - shared[near])
        overlap = np.divide(shared, whole, out=np.zeros(len(active)), where=shared > 0)
        better = overlap > overlaps[active]
        nearest[active[better]], overlaps[active[better]] = candidates[better], overlap[better]
        cursor[active] += 1
        active = active[cursor[active] < end[active]]
    return nearest, overlaps
