"""From scores for every anchor to the few boxes worth keeping."""

import torch
from torch import Tensor

from detaug.detection.models.interface import ImageDetections, suppress

CANDIDATES_PER_LEVEL = 1000


def best_by_level(
    values: Tensor, counts: tuple[int, ...], limit: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each level's highest (B, anchors, classes) values: (B, K) values, anchor rows and labels."""
    tops, places, offset = [], [], 0
    for level in values.split(counts, 1):
        level = level.flatten(1)
        top = level.topk(min(max(CANDIDATES_PER_LEVEL, 10 * limit // 3), level.shape[1]))
        tops.append(top.values)
        places.append(top.indices + offset)
        offset = offset + level.shape[1]
    place, classes = torch.cat(places, 1), values.shape[2]
    return torch.cat(tops, 1), place // classes, place % classes


def by_image(
    found: ImageDetections, passed: Tensor, limit: int, iou: float
) -> list[ImageDetections]:
    """Share out the rows that the (B, K) mask `passed` picked, and suppress within each image."""
    if len(passed) == 1:
        return [suppress(found, limit, iou)]
    counts = passed.sum(1).tolist()
    columns = (values.split(counts) for values in found)
    return [suppress(ImageDetections(*image), limit, iou) for image in zip(*columns, strict=True)]
