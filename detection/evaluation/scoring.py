"""Score detections against a split, under COCO's or VOC's protocol."""

import numpy as np

from detaug.augment.errors import InputError
from detaug.detection.data.index import Split
from detaug.detection.evaluation.coco import coco_scores
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.matching import best_threshold, match
from detaug.detection.evaluation.scores import Metric, Scores
from detaug.detection.evaluation.voc import voc_scores

__all__ = ["Metric", "Scores", "best_threshold", "detection_limit", "require_objects", "score"]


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
        return coco_scores(split, detections, max_detections or detection_limit(split), official)
    return voc_scores(match(split, detections), metric)


def detection_limit(split: Split) -> int:
    """Detections allowed in an image: 100, raised to fit the most crowded one."""
    return int(np.diff(split.offsets).max(initial=100))


def require_objects(split: Split) -> None:
    """Refuse a split on which AP has no meaning."""
    if split.ignored.all():
        raise InputError(
            f"split {split.name!r} has no objects to score against (crowd and difficult ones do "
            "not count). Choose a split that is labelled."
        )
