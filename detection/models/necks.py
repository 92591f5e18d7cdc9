"""Mix a backbone's maps into a pyramid of one width: FPN, PAN or NAS-FPN."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from math import gcd
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation, FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from detaug.augment.errors import InputError
from detaug.detection.settings import ModelSettings

Levels = OrderedDict[str, Tensor]  # the finest first
Norm = Callable[[int], nn.Module]


def build_neck(settings: ModelSettings, inputs: Sequence[int], top: nn.Module | None) -> nn.Module:
    """`inputs` are the channels of the maps up to stride 32, and `top` adds levels above it."""
    # A backbone's fine maps can be ten times as strong as its coarse ones, and drown them.
    norm: Norm = partial(nn.GroupNorm, gcd(8, settings.channels))
    if settings.pyramid_norm == "batch":
        norm = nn.BatchNorm2d
    if settings.neck == "nas_fpn":  # its long chain of convolutions does not train without a norm
        last = 5 if top is None else 6 if isinstance(top, LastLevelMaxPool) else 7
        return NasFpn(inputs, settings.channels, norm, last, settings.neck_repeats)
    kind = Pan if settings.neck == "pan" else FeaturePyramidNetwork
    return kind(inputs, settings.channels, top, norm if settings.pyramid_norm else None)


class Pan(nn.Module):
    """An FPN, and then a path back up from its finest level (Liu et al. 2018)."""

    def __init__(
        self, inputs: Sequence[int], width: int, top: nn.Module | None, norm: Norm | None
    ) -> None:
        super().__init__()
        self.down, self.top = FeaturePyramidNetwork(inputs, width, None, norm), top
        block = partial(Conv2dNormActivation, width, width, norm_layer=norm)
        self.halve = nn.ModuleList(block(stride=2) for _ in inputs[1:])
        self.mix = nn.ModuleList(block() for _ in inputs[1:])

    def forward(self, maps: Levels) -> Levels:
        finest, *coarser = self.down(maps).values()
        levels, names = [finest], list(maps)
        for halve, mix, level in zip(self.halve, self.mix, coarser, strict=True):
            levels.append(mix(halve(levels[-1]) + level))
        if self.top is not None:
            levels, names = self.top(levels, levels, names)
        return OrderedDict(zip(names, levels, strict=True))


class Merge(NamedTuple):
    name: str  # ends in its level
    first: str
    second: str
    gated: bool = False  # the first's strongest responses decide how much of the second is added
    unread: str | None = None  # an input that nothing else reads joins the output of its level


# The cell that Ghiasi et al. 2019 found. Its inputs are in3 to in7, and its outputs out3 to out7.
_CELL = (
    Merge("pooled4", "in6", "in4", gated=True),
    Merge("summed4", "in4", "pooled4"),
    Merge("out3", "in3", "summed4"),
    Merge("out4", "summed4", "out3"),
    Merge("out5", "out4", "out3", gated=True, unread="in5"),
    Merge("out7", "out5", "summed4", gated=True, unread="in7"),
    Merge("out6", "out7", "out5", gated=True),
)


class NasFpn(nn.Module):
    """Stacked cells on levels 3 to 7. A level 2 is added as an FPN would add it."""

    def __init__(
        self, inputs: Sequence[int], width: int, norm: Norm, last: int, repeats: int
    ) -> None:
        super().__init__()
        if len(inputs) < 3:
            raise InputError("model.neck=nas_fpn needs level 3: set model.first_level to 2 or 3.")
        block = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=None)
        self.lateral = nn.ModuleList(block(channels, width, 1) for channels in inputs)
        self.finest = block(width, width) if len(inputs) > 3 else None
        # The last cell leaves out what the detector would not read.
        cells = [_CELL] * (repeats - 1) + [_CELL if last > 5 else _CELL[:-2]]
        self.cells = nn.ModuleList(
            nn.ModuleDict({merge.name: block(width, width) for merge in cell}) for cell in cells
        )
        self.last = last

    def forward(self, maps: Levels) -> Levels:
        *fine, p3, p4, p5 = (conv(x) for conv, x in zip(self.lateral, maps.values(), strict=True))
        levels = [p3, p4, p5, _pooled(p5, 1), _pooled(p5, 2)]
        for cell in self.cells:
            assert isinstance(cell, nn.ModuleDict)
            nodes = {f"in{level}": x for level, x in enumerate(levels, 3)}
            for merge in _CELL[: len(cell)]:
                nodes[merge.name] = cell[merge.name](_merged(merge, nodes).relu())
            levels = [nodes[name] for level in range(3, 8) if (name := f"out{level}") in nodes]
        levels = levels[: self.last - 2]
        if self.finest is not None:
            above = functional.interpolate(levels[0], scale_factor=2.0)
            levels.insert(0, self.finest(fine[0] + above))
        return OrderedDict((str(number), level) for number, level in enumerate(levels))


def _merged(merge: Merge, nodes: dict[str, Tensor]) -> Tensor:
    def at_level(name: str) -> Tensor:
        halvings = int(merge.name[-1]) - int(name[-1])
        if halvings < 0:
            return functional.interpolate(nodes[name], nodes[f"in{merge.name[-1]}"].shape[2:])
        return _pooled(nodes[name], halvings)

    first, second = at_level(merge.first), at_level(merge.second)
    if merge.gated:
        second = second * first.amax((2, 3), keepdim=True).sigmoid()
    return first + second + nodes[merge.unread] if merge.unread else first + second


def _pooled(level: Tensor, halvings: int) -> Tensor:
    return functional.max_pool2d(level, 2**halvings, ceil_mode=True) if halvings else level
