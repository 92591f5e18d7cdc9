"""The figures that scoring gives, under any protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Metric = Literal["coco", "voc07", "voc12", "mask"]
Figures = dict[str, float | None]  # None where there is no object to score

PROTOCOLS: dict[str, str] = {
    "coco": "COCO AP (IoU 0.50 to 0.95)",
    "voc07": "VOC07 AP (IoU 0.50, 11 points)",
    "voc12": "VOC12 AP (IoU 0.50, area under the curve)",
    "mask": "COCO mask AP (IoU 0.50 to 0.95)",
}
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
AREAS_PX = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}


@dataclass(frozen=True, slots=True)
class Scores:
    """Fractions from 0 to 1. A class without objects is None, and is left out of every mean."""

    protocol: Metric
    map: float
    map50: float
    per_class: Figures
    per_class50: Figures = field(default_factory=dict)
    by_size: Figures = field(default_factory=dict)  # keys of AREAS_PX
    by_iou: Figures = field(default_factory=dict)  # "0.50" to "0.95"
    coco: Figures = field(default_factory=dict)  # COCO's 12 figures in order; empty under VOC
    max_detections: int | None = None  # VOC has no limit
    mask_map: float | None = None  # by COCO's protocol, where objects and detections have masks
    mask_map50: float | None = None

    def to_json(self) -> dict[str, Any]:
        return {k: v for k, v in asdict(self).items() if v is not None or "mask" not in k}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        """Read what `to_json` wrote, passing over other keys."""
        return cls(**{f.name: document[f.name] for f in fields(cls) if f.name in document})


def mean_of_known(values: NDArray[np.float64]) -> float | None:
    """Average all but the negative entries, which mark "no object to score"."""
    known = values[values >= 0]
    return float(known.mean()) if known.size else None


def figures(names: Sequence[str], values: NDArray[np.float64]) -> Figures:
    """Name the mean of each entry along the first axis."""
    return {name: mean_of_known(values[row : row + 1]) for row, name in enumerate(names)}


def summarise(
    protocol: Metric,
    classes: Sequence[str],
    ap: NDArray[np.float64],
    by_iou: NDArray[np.float64],
    by_size: NDArray[np.float64],
) -> Scores:
    """Average per-class APs: `ap` is (classes,), the others (IoUs or sizes, classes)."""
    return Scores(
        protocol=protocol,
        map=mean_of_known(ap) or 0.0,
        map50=mean_of_known(by_iou[0]) or 0.0,
        per_class=figures(classes, ap),
        per_class50=figures(classes, by_iou[0]),
        by_size=figures(list(AREAS_PX), by_size),
        by_iou=figures([f"{iou:.2f}" for iou in IOU_THRESHOLDS], by_iou),
    )
