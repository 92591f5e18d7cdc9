import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from detaug.detection.models.cpu.depthwise import conv2d


def value_and_gradients(convolve, dtype, size, kernel, stride, padding):
    torch.manual_seed(0)
    x = torch.randn(3, 6, *size, dtype=dtype).contiguous(memory_format=torch.channels_last)
    weight, bias = torch.randn(6, 1, *kernel, dtype=dtype), torch.randn(6, dtype=dtype)
    inputs = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    y = convolve(*inputs, stride, padding, (1, 1), 6)
    return y, *torch.autograd.grad(y, inputs, torch.randn(y.shape).to(y.dtype))


@pytest.mark.parametrize("size", [(7, 7), (8, 13)])
@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (1, 7)])
@pytest.mark.parametrize("stride", [(1, 1), (2, 2), (1, 3)])
@pytest.mark.parametrize("padding", [(0, 0), (2, 1)])
def test_values_and_gradients_are_torchs(size, kernel, stride, padding):
    case = (torch.float64, size, kernel, stride, padding)
    ours = value_and_gradients(conv2d, *case)
    assert "Depthwise" in ours[0].grad_fn.name()
    assert_close(ours, value_and_gradients(functional.conv2d, *case))


def test_autocast_gives_bf16_values_and_fp32_gradients_within_rounding():
    case = (torch.float32, (8, 10), (5, 5), (2, 2), (2, 2))
    exact = value_and_gradients(functional.conv2d, *case)
    ours = value_and_gradients(torch.autocast("cpu", torch.bfloat16)(conv2d), *case)
    assert [tensor.dtype for tensor in ours] == [torch.bfloat16, *[torch.float32] * 3]
    for rounded, true in zip(ours, exact, strict=True):
        assert (rounded - true).norm() < 0.01 * true.norm()
