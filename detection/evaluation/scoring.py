"""Score detections against a split, under COCO's or VOC's protocol."""

from dataclasses import replace

import numpy as np

from detaug.augment.errors import InputError
from detaug.augment.outlines import known, or_boxes
from detaug.detection.data.index import Split, require_objects, require_outlines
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
    limit, masks = detection_limit(split, max_detections), None
    if metric == "mask":
        require_outlines(split, "scoring masks")
    nothing = metric == "mask" and not len(detections)
    if split.has_outlines and (detections.outlines is not None or nothing):
        masks = coco_scores(for_masks(split), detections, limit, official, masks=True)
    if metric == "coco":
        scores = coco_scores(split, detections, limit, official)
    elif metric != "mask":
        scores = voc_scores(match(*with_both_end_pixels(split, detections)), metric)
    elif masks:
        scores = replace(masks, protocol="mask")
    else:
        raise InputError("these detections have no masks to score. Choose another metric.")
    return replace(scores, mask_map=masks.map, mask_map50=masks.map50) if masks else scores


def for_masks(split: Split) -> Split:
    """The box of an object without an outline becomes a region where nothing counts."""
    assert split.outlines is not None
    lacking = ~known(split.outlines)
    return split.with_columns(
        outlines=or_boxes(split.outlines, split.boxes),
        ignored=split.ignored | lacking,
        crowd=split.objects.crowd | lacking,
    )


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
