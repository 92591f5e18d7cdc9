"""Multi-scale RoIAlign as one weighted table look-up.

It equals torchvision's `MultiScaleRoIAlign` with a sampling ratio of 2, but covers all levels in
one call, with fixed shapes and channels-last reads.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from detaug.detection.models.boxes import area
from detaug.detection.models.levels import by_cell

POOLED = 7  # bins on each side


def roi_align(
    features: Sequence[Tensor],
    first_level: int,
    boxes: Tensor,
    side: int = POOLED,
    images: Tensor | None = None,
) -> Tensor:
    """Pool (B, R, 4) boxes from the level that suits each: (B * R, side * side, C).

    `images` says which image each row of boxes is in, if not the one at its own position.
    """
    table = by_cell(features).float()
    cells, weights = roi_reads(features, first_level, boxes, side, images)
    pooled = functional.embedding_bag(
        cells, table.flatten(0, 1), per_sample_weights=weights, mode="sum"
    )
    return pooled.view(-1, side * side, table.shape[2])


def roi_reads(
    features: Sequence[Tensor],
    first_level: int,
    boxes: Tensor,
    side: int = POOLED,
    images: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """For every bin, the 16 cells of the batch that it reads and their weights."""
    # A 224-pixel box belongs to level 4, and each doubling moves it one up.
    suited = (4 + torch.log2(area(boxes).sqrt() / 224) + 1e-6).floor().nan_to_num()
    level = suited.clamp(first_level, first_level + len(features) - 1)
    rows = columns = start = torch.zeros_like(level, dtype=torch.int64)
    total = 0
    for number, feature in enumerate(features, first_level):
        here = level == number
        rows = rows + here * feature.shape[2]
        columns = columns + here * feature.shape[3]
        start = start + here * total
        total += feature.shape[2] * feature.shape[3]
    images = torch.arange(boxes.shape[0], device=boxes.device) if images is None else images
    start = start + images[:, None] * total

    x0, y0, x1, y1 = (boxes / 2 ** level[..., None]).flatten(0, 1).unbind(1)
    xs, x_weights = _axis(x0, x1, columns.flatten(), side)
    ys, y_weights = _axis(y0, y1, rows.flatten(), side)
    ys = ys * columns.view(-1, 1, 1) + start.view(-1, 1, 1)
    cells = ys[:, :, None, :, None] + xs[:, None, :, None, :]
    weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
    return cells.reshape(-1, 16), weights.reshape(-1, 16)


def _axis(low: Tensor, high: Tensor, length: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Two samples a bin, each between two cells: (R, side, 4) cells and weights."""
    steps = (torch.arange(2 * side, device=low.device) + 0.5) / (2 * side)
    points = (low[:, None] + steps * (high - low).clamp(min=1)[:, None]).nan_to_num()
    last = length[:, None] - 1
    inside = points <= length[:, None]
    points = torch.minimum(points.clamp(min=0), last)
    below = points.long()
    part = points - below
    cells = torch.stack([below, torch.minimum(below + 1, last)], -1)
    weights = torch.stack([1 - part, part], -1) * inside[..., None] / 2
    return cells.view(-1, side, 4), weights.view(-1, side, 4)
