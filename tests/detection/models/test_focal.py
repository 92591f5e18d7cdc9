import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import sigmoid_focal_loss

from detaug.detection.models.cpu.focal import background_loss


@pytest.mark.parametrize("gamma", [1.0, 2.0, 2.5])
@pytest.mark.parametrize("shape", [(2, 1500, 80), (5, 1), (0, 1)])
def test_value_and_gradient_are_torchvisions(shape, gamma):
    torch.manual_seed(0)
    logits, weights = (4 * torch.randn(shape) - 3).requires_grad_(), torch.rand(shape[:-1])
    each = sigmoid_focal_loss(logits, torch.zeros(shape), alpha=-1, gamma=gamma)
    ours, theirs = background_loss(logits, weights, gamma), (each.sum(-1) * weights).sum()
    assert_close(ours, theirs, rtol=1e-5, atol=1e-6)
    assert_close(torch.autograd.grad(3 * ours, logits), torch.autograd.grad(3 * theirs, logits))


def test_extreme_logits_keep_a_finite_loss_and_their_gradient():
    logits = torch.tensor([[-500.0], [500.0]], requires_grad=True)
    loss = background_loss(logits, torch.ones(2), 2.0)
    assert loss.isfinite()
    assert_close(torch.autograd.grad(loss, logits)[0], torch.tensor([[0.0], [1.0]]))
