"""Score detections against a split, under COCO's or VOC's protocol."""

from dataclasses import replace

import numpy as np

from detaug.detection.data.index import Split, require_objects
from detaug.detection.evaluation.coco import coco_scores
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.matching import best_threshold, match
from detaug.detection.evaluation.scores import Metric, Scores
from detaug.detection.evaluation.voc import voc_scores

__all__ = ["Metric", "Scores", "best_threshold", "detection_limit", "score", "with_both_end_pixels"]

USUAL_LIMIT = 100


def score(
    split: Split,
    detections: Detections,
    metric: Metric = "coco",
    max_detections: int | None = None,
    official: bool = False,
) -> Scores:
    """Score each image once; crowd and difficult objects are neither misses nor false alarms.

    `max_detections` (by default `detection_limit`) and `official` (run pycocotools) are COCO's.
    """
    require_objects(split)
    if metric == "coco":
        return coco_scores(split, detections, detection_limit(split, max_detections), official)
    return voc_scores(match(*with_both_end_pixels(split, detections)), metric)


def with_both_end_pixels(split: Split, detections: Detections) -> tuple[Split, Detections]:
    """The boxes as VOC's devkit counts them, if the split is from one."""
    if not split.inclusive:
        return split, detections
    first_pixel = (1, 1, 0, 0)
    moved = replace(detections, boxes=detections.boxes - first_pixel)
    return split.with_columns(boxes=split.boxes - first_pixel), moved


def detection_limit(split: Split, chosen: int | None = None) -> int:
    """Detections allowed in an image: unless `chosen`, 100, raised to fit the most crowded one."""
    return chosen or int(np.diff(split.offsets).max(initial=USUAL_LIMIT))
