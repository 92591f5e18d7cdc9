"""Pascal VOC's average precision: by 11 points (2007) or by area (2010 onwards)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detaug.detection.evaluation.matching import Matches, box_areas
from detaug.detection.evaluation.scores import AREAS_PX, IOU_THRESHOLDS, Metric, Scores, summarise


def voc_scores(matches: Matches, metric: Metric) -> Scores:
    """Score at IoU 0.5. The same rule at other IoUs, and within COCO's sizes, explains it."""
    by_iou = np.stack([class_aps(matches, metric, iou) for iou in IOU_THRESHOLDS])
    by_size = np.stack([class_aps(matches, metric, 0.5, areas) for areas in AREAS_PX.values()])
    return summarise(metric, matches.split.classes, by_iou[0], by_iou, by_size)


def class_aps(
    matches: Matches, metric: Metric, iou: float, areas_px: tuple[float, float] | None = None
) -> NDArray[np.float64]:
    """Return each class's AP, or -1 where it has no object."""
    aps = np.full(len(matches.split.classes), -1.0)
    for label, (precision, objects) in precision_curves(matches, iou, areas_px).items():
        if metric == "voc07":
            # Whole numbers, so that a recall of exactly 0.3 reaches the point 0.3.
            needed = np.maximum(-(-np.arange(11) * objects // 10), 1)
            aps[label] = precision[needed[needed <= len(precision)] - 1].sum() / 11
        else:
            aps[label] = precision.sum() / objects
    return aps


def precision_curves(
    matches: Matches, iou: float = 0.5, areas_px: tuple[float, float] | None = None
) -> dict[int, tuple[NDArray[np.float64], int]]:
    """Map each class with objects to the best precision from each hit on, and its object count."""
    curves = {}
    for label, _, hits, objects in judged_by_class(matches, iou, areas_px):
        ranks = np.flatnonzero(hits) + 1
        precision = np.arange(1, len(ranks) + 1) / ranks
        curves[label] = np.maximum.accumulate(precision[::-1])[::-1], len(objects)
    return curves


def judged_by_class(
    matches: Matches, iou: float, areas_px: tuple[float, float] | None
) -> Iterator[tuple[int, NDArray[np.int64], NDArray[np.bool_], NDArray[np.int64]]]:
    """Yield each class with objects: its detections that count, which of them hit, its objects."""
    split, found = matches.split, matches.detections
    ignored = split.ignored | _outside(split.objects.areas, areas_px)
    hits, false_alarms = matches.judge(iou, ignored)
    if areas_px:
        false_alarms &= ~_outside(box_areas(found.boxes), areas_px)

    def by_class(marked: NDArray[np.bool_], labels: NDArray[Any]) -> list[NDArray[np.int64]]:
        rows, classes = np.flatnonzero(marked), len(split.classes)
        # In the narrowest type, NumPy sorts labels by radix, in one pass.
        own = labels[rows].astype(np.min_scalar_type(classes))
        ends = np.bincount(own, minlength=classes).cumsum()
        return np.split(rows[np.argsort(own, kind="stable")], ends[:-1])

    counted = by_class(hits | false_alarms, found.labels)
    for label, objects in enumerate(by_class(~ignored, split.labels)):
        if len(objects):
            yield label, counted[label], hits[counted[label]], objects


def _outside(areas: NDArray[np.float64], limits: tuple[float, float] | None) -> NDArray[np.bool_]:
    low, high = limits or (-np.inf, np.inf)
    return (areas < low) | (areas > high)
