"""Freeze a backbone's early stages and its BatchNorm, whatever family it is from."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import FrozenBatchNorm2d

from detaug.detection.models.cpu.convolution import FUSED, Geometry, conv2d
from detaug.detection.models.levels import tracing


class FrozenNorm(FrozenBatchNorm2d):  # type: ignore[misc]
    """BatchNorm with fixed statistics, and the activation that timm may have put inside it."""

    def __init__(self, norm: nn.BatchNorm2d, folded: bool) -> None:
        super().__init__(norm.num_features, norm.eps)
        self.load_state_dict(norm.state_dict(), strict=False)
        self.act = getattr(norm, "act", nn.Identity())
        self.folded = folded
        self._kept: tuple[object, tuple[Tensor, Tensor]] | None = None
        # timm takes some families' feature maps from hooks.
        self._forward_hooks, self._forward_pre_hooks = norm._forward_hooks, norm._forward_pre_hooks

    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        """Kept while training: on a GPU, these would be a sixth of a small detector's kernels."""
        if tracing() or not torch.is_grad_enabled():
            return self._computed()
        stamp = [(values.data_ptr(), values._version) for values in self.buffers(recurse=False)]
        if not self._kept or self._kept[0] != stamp:
            self._kept = stamp, self._computed()
        return self._kept[1]

    def _computed(self) -> tuple[Tensor, Tensor]:
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return scale, self.bias - self.running_mean * scale

    def forward(self, x: Tensor) -> Any:
        if not self.folded:
            x = functional.batch_norm(
                x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        return self.act(x)


class FoldedConv(nn.Module):
    """A convolution that applies the following frozen norm to its kernel, not to its output.

    It takes over the norm's activation, if it can apply that in the same pass.
    """

    def __init__(self, conv: nn.Conv2d, norm: FrozenNorm) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias
        geometry: Any = conv.stride, conv.padding, conv.dilation, conv.groups
        self.geometry = Geometry(*geometry)
        self.activation = FUSED.get(type(norm.act), "none")
        if self.activation != "none":
            norm.act = nn.Identity()
        self.norms = (norm,)  # in a tuple, so that it keeps its one name in the state dict

    def forward(self, x: Tensor) -> Tensor:
        scale, shift = self.norms[0].scale_and_shift()
        if self.bias is not None:
            shift = shift + self.bias * scale
        weight = self.weight * scale.view(-1, 1, 1, 1)
        return conv2d(x, weight, shift, self.geometry, self.activation)


def freeze(body: nn.Module, early: int | None, used: Sequence[int], all_norms: bool) -> None:
    """Freeze what feeds the output `early`, what feeds no output in `used`, and BatchNorm.

    One trial pass shows the wiring: its autograd graph says what depends on what.
    """
    made: dict[Any, str] = {}  # autograd node -> the convolution that made it
    read: dict[str, Any] = {}  # norm -> the autograd nodes of its input and output
    hooks = []
    for name, module in body.named_modules():
        if type(module) is nn.Conv2d and module.padding_mode == "zeros":
            hooks.append(
                module.register_forward_hook(lambda _, x, y, n=name: made.update({y.grad_fn: n}))
            )
        elif isinstance(module, nn.BatchNorm2d):
            hooks.append(
                module.register_forward_hook(
                    lambda _, x, y, n=name: read.update({n: (x[0].grad_fn, y.grad_fn)})
                )
            )
    with torch.enable_grad():
        outputs = body.eval()(torch.zeros(1, 3, 128, 128))
    for hook in hooks:
        hook.remove()
    body.train()

    consumers = _consumers([outputs[index] for index in used])
    fixed = _consumers([] if early is None else [outputs[early]])
    trained = {id(node.variable) for node in consumers.keys() - fixed if hasattr(node, "variable")}
    for parameter in body.parameters():
        parameter.requires_grad_(id(parameter) in trained)

    readers = _consumers(outputs)
    for name, (source, result) in read.items():
        norm: Any = body.get_submodule(name)
        if all_norms or not any(parameter.requires_grad for parameter in norm.parameters()):
            only_reader = readers[source] == 1 and result in readers
            frozen = FrozenNorm(norm, folded=source in made and only_reader)
            body.set_submodule(name, frozen)
            if frozen.folded:
                conv: Any = body.get_submodule(made[source])
                body.set_submodule(made[source], FoldedConv(conv, frozen))


def _consumers(outputs: Sequence[Tensor]) -> Counter[Any]:
    """Count the readers of every autograd node behind `outputs`."""
    counts: Counter[Any] = Counter()
    waiting: list[Any] = [output.grad_fn for output in outputs]
    while waiting:
        if (node := waiting.pop()) is not None:
            counts[node] += 1
            if counts[node] == 1:
                waiting.extend(source for source, _ in node.next_functions)
    return counts
