"""Convolution that steers a CPU around oneDNN's two slow depthwise gradients.

oneDNN has no depthwise kernel for the weight gradient of kernels wider than 3, nor for the input
gradient of a strided convolution in bf16. Its general ones take up to forty times as long.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from detaug.detection.models.cpu.sparse import shapes_may_vary

Pair = tuple[int, int]


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    stride: Pair,
    padding: Pair | str,
    dilation: Pair,
    groups: int,
) -> Tensor:
    """`functional.conv2d`, with the same values and gradients."""
    depthwise = groups == len(weight) == x.shape[1] > 1 and dilation == (1, 1)
    learning = torch.is_grad_enabled() and weight.requires_grad
    if not (shapes_may_vary(x) and learning and depthwise) or isinstance(padding, str):
        return functional.conv2d(x, weight, bias, stride, padding, dilation, groups)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    y: Tensor = _Depthwise.apply(x.to(dtype), weight.to(dtype), bias.to(dtype), stride, padding)
    return y


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, stride: Pair, padding: Pair
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = stride, padding
        return functional.conv2d(x, weight, bias, stride, padding, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (x, weight), (stride, padding) = grads, ctx.saved_tensors, ctx.geometry
        to_input = None
        if ctx.needs_input_grad[0]:
            dtype = x.dtype if stride == (1, 1) else torch.promote_types(x.dtype, torch.float32)
            layout = torch.empty_like(x, dtype=dtype)
            to_input = torch.ops.aten.convolution_backward(
                *(grad.to(dtype), layout, weight.to(dtype), None, stride, padding),
                *((1, 1), False, (0, 0), len(weight), (True, False, False)),
            )[0].to(x.dtype)
        if max(weight.shape[2:]) <= 3:
            to_weight = conv2d_weight(x, weight.shape, grad, stride, padding, groups=len(weight))
        else:
            to_weight = _correlate(x, grad, weight.shape, stride, padding)
        to_bias = grad.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        return to_input, to_weight, to_bias, None, None


def _correlate(x: Tensor, grad: Tensor, shape: torch.Size, stride: Pair, padding: Pair) -> Tensor:
    """The weight gradient as a forward pass: each plane of `grad` is a kernel for its input's."""
    planes = x.permute(2, 3, 0, 1).flatten(2)[None].permute(0, 3, 1, 2)  # still channels last
    kernels = grad.flatten(0, 1)[:, None]
    each = functional.conv2d(planes, kernels, None, 1, padding, stride, len(kernels))
    return each[0, :, : shape[2], : shape[3]].reshape(-1, *shape).sum(0)
