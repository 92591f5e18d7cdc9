"""Every score again with each group of images left out, which shows how it depends on them."""

import numpy as np
from numpy.typing import NDArray

from detaug.detection.data.index import Split
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.matching import match
from detaug.detection.evaluation.scores import AREAS_PX, IOU_THRESHOLDS, Metric
from detaug.detection.evaluation.scoring import for_masks, with_both_end_pixels
from detaug.detection.evaluation.voc import judged_by_class

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
LeftOut = dict[str, dict[str, Floats]]  # by a field of `Scores`, then by its key; "" for `map`

MOST_GROUPS = 40
RECALL_STEPS = {"coco": 100, "voc07": 10, "voc12": 0, "mask": 100}


def scores_left_out(split: Split, found: Detections, metric: Metric, groups: Integers) -> LeftOut:
    """Score without each of the images' `groups` in turn. NaN means that no object is left.

    COCO's scores are matched by VOC's rule here, which differs only where objects overlap.
    """
    split, voc = for_masks(split) if metric == "mask" else split, metric.startswith("voc")
    scored = with_both_end_pixels(split, found) if voc else (split, found)
    matches = match(*scored, masks=metric == "mask")
    count, owners = int(groups.max()) + 1, groups[matches.detections.images]

    def aps(iou: float, areas_px: tuple[float, float] | None = None) -> Floats:
        table = np.full((len(split.classes), count), np.nan)
        for label, rows, hits, objects in judged_by_class(matches, iou, areas_px):
            held = np.bincount(groups[split.owners[objects]], minlength=count)
            table[label] = ap_left_out(hits, owners[rows], held, RECALL_STEPS[metric])
        return table

    by_iou = np.stack([aps(iou) for iou in IOU_THRESHOLDS])
    used = IOU_THRESHOLDS[:1] if voc else IOU_THRESHOLDS
    per_class = by_iou[: len(used)].mean(0)
    return {
        "map": {"": mean_of_classes(per_class)},
        "per_class": dict(zip(split.classes, per_class, strict=True)),
        "by_iou": {
            f"{iou:.2f}": mean_of_classes(table)
            for iou, table in zip(IOU_THRESHOLDS, by_iou, strict=True)
        },
        "by_size": {
            name: mean_of_classes(np.mean([aps(iou, areas) for iou in used], axis=0))
            for name, areas in AREAS_PX.items()
        },
    }


def ap_left_out(hits: NDArray[np.bool_], owners: Integers, objects: Integers, steps: int) -> Floats:
    """One class's AP without each group, sampled at `steps` + 1 recalls, or at all if that is 0.

    `hits` and `owners` are those of its detections, best first, and `objects` counts each group's.
    """
    count, total = len(objects), int(hits.sum())
    next_hit = hits.cumsum() - hits
    between = np.bincount(next_hit * count + owners, minlength=(total + 1) * count)
    seen = between.reshape(-1, count)[:total].cumsum(0)
    kept = owners[hits][:, None] != np.arange(count)
    recalled, left = kept.cumsum(0), objects.sum() - objects
    precision = kept * recalled / (seen.sum(1, keepdims=True) - seen).clip(1)
    best = np.maximum.accumulate(precision[::-1])[::-1]
    reached = recalled / left.clip(1)
    if steps:
        reached = (recalled * steps // left.clip(1) + (recalled > 0)) / (steps + 1)
    aps: Floats = (best * np.diff(reached, axis=0, prepend=0)).sum(0)
    return np.where(left > 0, aps, np.nan)


def mean_of_classes(table: Floats) -> Floats:
    known = (~np.isnan(table)).sum(0)
    return np.where(known > 0, np.nansum(table, 0) / known.clip(1), np.nan)
