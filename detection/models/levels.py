"""Work on all the levels of a feature pyramid."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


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
