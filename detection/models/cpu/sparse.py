"""Run a convolutional head at a few cells only, with the result it would give on all of them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from detaug.detection.models.boxes import take
from detaug.detection.models.levels import by_cell, everywhere, tracing

Rows = tuple[Any, ...]

# Gathered convolutions cost more for each cell, so they pay only below this share of the cells.
_BREAK_EVEN = 0.6


def shapes_may_vary(tensor: Tensor) -> bool:
    """Whether work may depend on values: free on a CPU, but a GPU would wait for the host."""
    return tensor.device.type == "cpu" and not tracing()


def may_hold_any(mask: Tensor) -> bool:
    """False only where that can be seen for free."""
    return not shapes_may_vary(mask) or bool(mask.any())


def rows_of(mask: Tensor) -> Rows:
    """An index that takes in every marked entry of a (B, N) mask: just those, or else all."""
    return mask.nonzero(as_tuple=True) if shapes_may_vary(mask) else (slice(None), slice(None))


def at_anchors(convs: Sequence[nn.Conv2d], features: Sequence[Tensor], rows: Rows) -> Tensor:
    """Return the fp32 box deltas that `everywhere` gives for some anchors of some images."""
    if not shapes_may_vary(features[0]):
        return everywhere(convs, features).float().view(len(features[0]), -1, 4)[rows]
    images, anchors = rows
    per_cell = convs[-1].out_channels // 4
    values = at_cells(convs, features, images, anchors // per_cell)
    return values.view(len(values), per_cell, 4)[
        torch.arange(len(anchors)), anchors % per_cell
    ].float()


def sampled_proposals(network: Any, features: Sequence[Tensor], rows: Tensor) -> tuple[Tensor, ...]:
    """A proposal network's logits and deltas everywhere, detached, then at the (B, K) `rows`."""
    if not shapes_may_vary(rows):
        logits, deltas = network(features)
        return logits.detach(), deltas.detach(), take(logits, rows), take(deltas, rows)
    with torch.no_grad():  # only the sampled anchors have a gradient
        dense = network(features)
    head, per_cell = network.head, network.head.cls_logits.out_channels
    images = torch.arange(len(rows)).repeat_interleave(rows.shape[1])
    hidden = at_cells([head.conv[0][0]], features, images, rows.flatten() // per_cell)
    hidden = hidden.relu()[:, :, None, None]
    pick = torch.arange(len(hidden)), rows.flatten() % per_cell
    logits = head.cls_logits(hidden).view(-1, per_cell)[pick]
    deltas = head.bbox_pred(hidden).view(-1, per_cell, 4)[pick]
    return *dense, logits.float().view(rows.shape), deltas.float().view(*rows.shape, 4)


def at_cells(
    convs: Sequence[nn.Conv2d], features: Sequence[Tensor], images: Tensor, cells: Tensor
) -> Tensor:
    """Return `everywhere(convs, features)[images, cells]`, computing only what that needs."""
    neighbours = _neighbours(len(features[0]), tuple(level.shape[2:] for level in features))
    outside = len(neighbours)
    wanted, repeats = (images * (outside // len(features[0])) + cells).unique(return_inverse=True)

    # From the last layer back: the cells it must read are those the layer before must compute.
    reads: list[Tensor | None] = []
    work = 0
    for conv in reversed(convs):
        work += len(wanted) * conv.weight.numel()
        if conv.kernel_size == (1, 1):
            reads.append(None)
            continue
        around = neighbours[wanted]
        needed = torch.zeros(outside + 1, dtype=torch.bool).index_fill_(0, around.flatten(), True)
        needed[outside] = True
        reads.append((needed.cumsum(0) - 1)[around])
        wanted = needed[:outside].nonzero()[:, 0]
    if work > _BREAK_EVEN * outside * sum(conv.weight.numel() for conv in convs):
        dense = everywhere(convs, features)
        return dense.flatten(0, 1).index_select(0, images * dense.shape[1] + cells)

    rows = by_cell(features).flatten(0, 1).index_select(0, wanted)
    for conv, read in zip(convs, reversed(reads), strict=True):
        if read is not None:
            padded = functional.pad(rows, (0, 0, 0, 1))  # the last row is the zero padding
            rows = padded.index_select(0, read.flatten()).view(len(read), 9 * rows.shape[1])
        rows = functional.linear(rows, conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias)
        if conv is not convs[-1]:
            rows = rows.relu_()
    return rows.index_select(0, repeats)


@lru_cache(maxsize=32)
def _neighbours(batch_size: int, grids: tuple[torch.Size, ...]) -> Tensor:
    """For each cell of the batch, its 3 x 3 neighbourhood; the cell count stands for outside."""
    counts = [grid.numel() for grid in grids]
    total = batch_size * sum(counts)
    tables = []
    for cells, grid in zip(
        torch.arange(total).view(batch_size, -1).split(counts, 1), grids, strict=True
    ):
        padded = functional.pad(cells.unflatten(1, grid), (1, 1, 1, 1), value=total)
        tables.append(padded.unfold(1, 3, 1).unfold(2, 3, 1).reshape(batch_size, -1, 9))
    return torch.cat(tables, 1).flatten(0, 1)
