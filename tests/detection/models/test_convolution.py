import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from detaug.detection.models.cpu.convolution import FUSED, Geometry, conv2d

with_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def plain(x, weight, bias, geometry):
    return functional.conv2d(x, weight, bias, *geometry)


def operands(size, kernel, geometry):
    torch.manual_seed(0)
    x = torch.randn(3, 6, *size).contiguous(memory_format=torch.channels_last)
    outputs = 6 if geometry.groups > 1 else 10
    return x, torch.randn(outputs, 6 // geometry.groups, *kernel), torch.randn(outputs)


def value_and_gradients(convolve, size, kernel, geometry):
    inputs = [tensor.requires_grad_() for tensor in operands(size, kernel, geometry)]
    y = convolve(*inputs, geometry)
    return y, *torch.autograd.grad(y, inputs, torch.randn(y.shape).to(y.dtype))


@pytest.mark.parametrize("size", [(7, 7), (8, 13)])
@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (1, 7), (1, 1)])
@pytest.mark.parametrize("stride", [(1, 1), (2, 2), (1, 3)])
@pytest.mark.parametrize("padding", [(0, 0), (2, 1)])
@pytest.mark.parametrize("groups", [1, 6])
def test_values_and_gradients_are_torchs(size, kernel, stride, padding, groups):
    case = (size, kernel, Geometry(stride, padding, groups=groups))
    ours, torchs = (value_and_gradients(convolve, *case) for convolve in (conv2d, plain))
    assert_close(ours, torchs, atol=1e-4, rtol=1e-4)


@with_onednn
@pytest.mark.parametrize(
    ("kernel", "geometry"), [((1, 1), Geometry()), ((5, 5), Geometry((2, 2), (2, 2), groups=6))]
)
def test_the_slow_gradients_are_avoided(kernel, geometry):
    y, *_ = value_and_gradients(conv2d, (8, 8), kernel, geometry)
    assert "ByForwardPasses" in y.grad_fn.name()


@pytest.mark.parametrize("learning", [False, True])
@pytest.mark.parametrize(("layer", "name"), FUSED.items())
def test_an_activation_in_the_same_pass_is_torchs(layer, name, learning):
    geometry = Geometry(padding=(1, 1))
    x, weight, bias = operands((9, 8), (3, 3), geometry)
    ours = conv2d(x, weight.requires_grad_(learning), bias, geometry, name)
    assert_close(ours, layer()(plain(x, weight, bias, geometry)), atol=1e-4, rtol=1e-4)
    assert ours.requires_grad == learning


def test_autocast_gives_bf16_values_and_fp32_gradients_within_rounding():
    case = ((8, 10), (5, 5), Geometry((2, 2), (2, 2), groups=6))
    exact = value_and_gradients(plain, *case)
    ours = value_and_gradients(torch.autocast("cpu", torch.bfloat16)(conv2d), *case)
    assert [tensor.dtype for tensor in ours] == [torch.bfloat16, *[torch.float32] * 3]
    for rounded, true in zip(ours, exact, strict=True):
        assert (rounded - true).norm() < 0.01 * true.norm()
