"""Work on all the levels of a feature pyramid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation

# Every class starts at a score of 0.01, so that background does not swamp the first steps.
RARE_LOGIT = math.log(0.01 / 0.99)


def tracing() -> bool:
    """Whether a graph is being recorded, for `torch.compile` or an export."""
    return torch.compiler.is_compiling()


def by_cell(levels: Sequence[Tensor]) -> Tensor:
    """Join (B, C, H, W) maps into (B, cells, C), ordered by level, row and column."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1)


def branch(width: int, depth: int, name: str, bias: Tensor) -> nn.ModuleDict:
    """A tower of convolutions, and a last one called `name` whose outputs start near `bias`."""
    tower = [Conv2dNormActivation(width, width, norm_layer=None) for _ in range(depth)]
    for block in tower:
        nn.init.kaiming_normal_(block[0].weight, nonlinearity="relu")
        nn.init.zeros_(block[0].bias)
    last = nn.Conv2d(width, len(bias), 3, padding=1)
    nn.init.normal_(last.weight, std=0.01 / max(1, depth))
    last.bias = nn.Parameter(bias)
    return nn.ModuleDict({"conv": nn.Sequential(*tower), name: last})


def everywhere(convs: Sequence[nn.Conv2d], features: Sequence[Tensor]) -> Tensor:
    """Apply convolutions, with ReLU between them, to every level: (B, cells, C)."""
    outputs = []
    for level in features:
        for conv in convs[:-1]:
            level = conv(level).relu_()
        outputs.append(convs[-1](level))
    return by_cell(outputs)
