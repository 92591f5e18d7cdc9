"""Multi-scale RoIAlign with fixed shapes, equal to torchvision's with a sampling ratio of 2.

A GPU runs torchvision's kernel. A CPU, where that is slow, makes one weighted table look-up.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

from detaug.detection.models.boxes import area
from detaug.detection.models.levels import by_cell

POOLED = 7  # bins on each side
_OUTSIDE = -1e4  # a box here reads nothing, and pools to zero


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
    # A 224-pixel box belongs to level 4, and each doubling moves it one up.
    suited = (4 + torch.log2(area(boxes).sqrt() / 224) + 1e-6).floor().nan_to_num()
    level = suited.clamp(first_level, first_level + len(features) - 1)
    images = torch.arange(boxes.shape[0], device=boxes.device) if images is None else images
    pool = _by_table if boxes.device.type == "cpu" else _by_kernel
    return pool(features, first_level, boxes, level, side, images)


def _by_kernel(
    features: Sequence[Tensor],
    first_level: int,
    boxes: Tensor,
    level: Tensor,
    side: int,
    images: Tensor,
) -> Tensor:
    """Every level is given every box, since picking out its own would wait for the device."""
    owners, pooled = images[:, None, None].expand(-1, boxes.shape[1], 1).float(), []
    for number, feature in enumerate(features, first_level):
        own = torch.where((level == number)[..., None], boxes.nan_to_num(), _OUTSIDE)
        rois = torch.cat([owners, own], 2).flatten(0, 1)
        pooled.append(ops.roi_align(feature.float(), rois, side, 2.0**-number, 2))
    total: Tensor = sum(pooled[1:], pooled[0])
    return total.flatten(2).mT


def _by_table(
    features: Sequence[Tensor],
    first_level: int,
    boxes: Tensor,
    level: Tensor,
    side: int,
    images: Tensor,
) -> Tensor:
    """Each bin is a weighted sum of 16 cells of the batch."""
    rows = columns = start = torch.zeros_like(level, dtype=torch.int64)
    total = 0
    for number, feature in enumerate(features, first_level):
        here = level == number
        rows, columns, start = (
            torch.where(here, torch.full_like(values, own), values)
            for values, own in zip((rows, columns, start), (*feature.shape[2:], total), strict=True)
        )
        total += feature.shape[2] * feature.shape[3]
    start = start + images[:, None] * torch.full_like(start, total)

    x0, y0, x1, y1 = (boxes / 2 ** level[..., None]).flatten(0, 1).unbind(1)
    xs, x_weights = _axis(x0, x1, columns.flatten(), side)
    ys, y_weights = _axis(y0, y1, rows.flatten(), side)
    ys = ys * columns.view(-1, 1, 1) + start.view(-1, 1, 1)
    cells = ys[:, :, None, :, None] + xs[:, None, :, None, :]
    weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
    table = by_cell(features).float().flatten(0, 1)
    pooled = functional.embedding_bag(
        cells.reshape(-1, 16), table, per_sample_weights=weights.reshape(-1, 16), mode="sum"
    )
    return pooled.view(-1, side * side, table.shape[1])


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
