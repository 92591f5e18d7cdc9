"""From scores for every anchor to the few boxes worth keeping.

Sizes are read from `shape`, never through `len` or `tolist`, and nothing is written in place:
a trace of these functions, as in an ONNX export, then holds for images of other shapes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import nms

from detaug.detection.models.anchors import Anchors, lay_out
from detaug.detection.models.boxes import take
from detaug.detection.models.interface import Found, suppress
from detaug.detection.models.proposals import PROPOSAL_NMS_IOU, Candidates
from detaug.detection.settings import AnchorShapes

CANDIDATES_PER_LEVEL = 1000


def traceable_anchors(shapes: AnchorShapes, images: Tensor, features: Sequence[Tensor]) -> Anchors:
    anchors = lay_out(shapes, images, features)
    counts = tuple(level.shape[2] * level.shape[3] * anchors.per_cell for level in features)
    return anchors._replace(counts=counts)


def best_by_level(values: Tensor, anchors: Anchors, limit: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each level's highest (B, anchors, classes) values: (B, K) values, anchor rows and labels."""
    tops, places, offset = [], [], 0
    for level in values.split(anchors.counts, 1):
        level = level.flatten(1)
        top = level.topk(min(max(CANDIDATES_PER_LEVEL, 10 * limit // 3), level.shape[1]))
        tops.append(top.values)
        places.append(top.indices + offset)
        offset = offset + level.shape[1]
    place, classes = torch.cat(places, 1), values.shape[2]
    return torch.cat(tops, 1), place // classes, place % classes


def by_image(found: Found, passed: Tensor, limit: int) -> list[Found]:
    """Share out the rows that the (B, K) mask `passed` picked, and suppress within each image."""
    counts = passed.sum(1).cpu().unbind()
    columns = (values.split(counts) for values in found)
    return [suppress(Found(*image), limit) for image in zip(*columns, strict=True)]


def best_regions(candidates: Candidates, count: int) -> tuple[Tensor, Tensor]:
    """Suppress within each level: (B, count, 4) regions, best first, and which are real."""
    boxes, logits, counts = candidates
    kept = []
    for image in range(len(boxes)):
        levels = (values[image].split(counts) for values in (boxes, logits))
        for level_boxes, own in zip(*levels, strict=True):
            rows = nms(level_boxes, own, PROPOSAL_NMS_IOU)
            kept.append(torch.full_like(own, -torch.inf).scatter(0, rows, own[rows]))
    best = torch.cat(kept).view(len(boxes), -1).topk(min(count, logits.shape[1]))
    real = best.values > -torch.inf
    unit = (torch.arange(4, device=boxes.device) // 2).float()  # harmless filler: 0, 0, 1, 1
    return torch.where(real[..., None], take(boxes, best.indices), unit), real
