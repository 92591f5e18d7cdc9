"""Convolution that steers a CPU around oneDNN's slow kernels.

Its forward kernels are the good ones: its gradients of depthwise and 1 x 1 convolutions take two
to forty times as long. So those gradients are computed here as forward passes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from detaug.detection.models.cpu.sparse import shapes_may_vary

Pair = tuple[int, int]

# The activations that oneDNN can apply as it writes a convolution's output, under its names.
FUSED = {nn.ReLU: "relu", nn.Hardswish: "hardswish", nn.SiLU: "swish"}
_APART: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda y: y,
    "relu": torch.relu_,
    "hardswish": functional.hardswish,  # in place, autograd would copy the input first
    "swish": functional.silu,
}


class Geometry(NamedTuple):
    stride: Pair = (1, 1)
    padding: Any = (0, 0)  # a pair, or a word such as "same"
    dilation: Pair = (1, 1)
    groups: int = 1


def conv2d(
    x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry, activation: str = "none"
) -> Tensor:
    """`functional.conv2d` and an activation, with the same values and gradients."""
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    learning = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
    ours = _suits_onednn(x, dtype) and not isinstance(geometry.padding, str)
    if ours and not learning:
        return _forward(x.to(dtype), weight.to(dtype), bias.to(dtype), geometry, activation)
    if ours and _has_slow_gradients(weight, geometry):
        y = _ByForwardPasses.apply(x.to(dtype), weight.to(dtype), bias.to(dtype), geometry)
    else:
        y = functional.conv2d(x, weight, bias, *geometry)
    return _APART[activation](y)


def _suits_onednn(x: Tensor, dtype: torch.dtype) -> bool:
    if not (shapes_may_vary(x) and torch.backends.mkldnn.is_available()):
        return False
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _has_slow_gradients(weight: Tensor, geometry: Geometry) -> bool:
    if weight.shape[2:] == (1, 1):
        return geometry == Geometry()
    depthwise = geometry.groups == len(weight) > 1 and weight.shape[1] == 1
    inside = all(p < side for p, side in zip(geometry.padding, weight.shape[2:], strict=True))
    return depthwise and inside and geometry.dilation == (1, 1)


def _forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, activation: str = "none"
) -> Tensor:
    stride, padding, dilation, groups = geometry
    x = x.contiguous(memory_format=torch.channels_last)
    y: Tensor = torch.ops.mkldnn._convolution_pointwise(
        x, weight, bias, padding, stride, dilation, groups, activation, [], ""
    )
    return y


class _ByForwardPasses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        return _forward(x, weight, bias, geometry)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (x, weight), geometry = grads, ctx.saved_tensors, ctx.geometry
        wanted = ctx.needs_input_grad
        return (
            _to_input(grad, weight, x.shape, geometry) if wanted[0] else None,
            _to_weight(grad, x, weight.shape, geometry) if wanted[1] else None,
            grad.sum((0, 2, 3)) if wanted[2] else None,
            None,
        )


def _to_input(grad: Tensor, weight: Tensor, shape: torch.Size, geometry: Geometry) -> Tensor:
    """Convolve the gradient, spread out by the stride, with the kernel turned round."""
    if geometry.groups == 1:
        return _forward(grad, weight.transpose(0, 1), None, geometry)
    (down, across), sides = (
        geometry.stride,
        list(zip(weight.shape[2:], geometry.padding, strict=True)),
    )
    if geometry.stride != (1, 1):
        rows, columns = (n + 2 * p - k + 1 for n, (k, p) in zip(shape[2:], sides, strict=True))
        spread = grad.new_zeros(len(grad), rows, columns, shape[1]).permute(0, 3, 1, 2)
        spread[:, :, ::down, ::across] = grad
        grad = spread
    back = geometry._replace(stride=(1, 1), padding=[k - 1 - p for k, p in sides])
    return _forward(grad, weight.flip(2, 3), None, back)


def _to_weight(grad: Tensor, x: Tensor, shape: torch.Size, geometry: Geometry) -> Tensor:
    if max(shape[2:]) <= 3:
        found: Tensor = conv2d_weight(x, shape, grad, *geometry)
        return found
    # Each plane of `grad` is a kernel for the same plane of the input.
    planes = x.permute(2, 3, 0, 1).flatten(2)[None].permute(0, 3, 1, 2)  # still channels last
    kernels = grad.flatten(0, 1)[:, None]
    each = functional.conv2d(
        planes, kernels, None, 1, geometry.padding, geometry.stride, len(kernels)
    )
    return each[0, :, : shape[2], : shape[3]].reshape(-1, *shape).sum(0)
