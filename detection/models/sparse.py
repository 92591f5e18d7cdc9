"""Run a convolutional head at a few cells only, with the result it would give on all of them."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

# Gathered convolutions cost more for each cell, so they pay only below this share of the cells.
_BREAK_EVEN = 0.6


def shapes_may_vary(tensor: Tensor) -> bool:
    """Whether work may depend on values: free on a CPU, but a GPU would wait for the host."""
    return tensor.device.type == "cpu" and not tracing()


def tracing() -> bool:
    """Whether a graph is being recorded, for `torch.compile` or an export."""
    return torch.compiler.is_compiling() or bool(torch.jit.is_tracing())  # type: ignore[attr-defined,no-untyped-call]


def by_cell(levels: Sequence[Tensor]) -> Tensor:
    """Join (B, C, H, W) maps into (B, cells, C), ordered by level, row and column."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1)


def everywhere(convs: Sequence[nn.Conv2d], features: Sequence[Tensor]) -> Tensor:
    """Apply convolutions, with ReLU between them, to every level: (B, cells, C)."""
    outputs = []
    for level in features:
        for conv in convs[:-1]:
            level = conv(level).relu_()
        outputs.append(convs[-1](level))
    return by_cell(outputs)


def at_anchors(
    convs: Sequence[nn.Conv2d], features: Sequence[Tensor], images: Tensor, anchors: Tensor
) -> Tensor:
    """Return the (K, 4) box deltas that `everywhere` would give for some anchors of some images."""
    per_cell = convs[-1].out_channels // 4
    values = at_cells(convs, features, images, anchors // per_cell)
    return values.view(values.shape[0], per_cell, 4)[torch.arange(len(anchors)), anchors % per_cell]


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
