"""The focal loss of background, which is taken over every class of every anchor."""

from typing import Any

import torch
from torch import Tensor

from detaug.detection.models.cpu.sparse import shapes_may_vary

_PIECE = 2**16  # logits at a time, so that a CPU's cache holds all the intermediate values
_SURE = 80.0  # above this logit, 1 - p is too small for fp32


def background_loss(logits: Tensor, weights: Tensor, gamma: float) -> Tensor:
    """The sum of -p^gamma log(1 - p) over (..., classes) logits, with a weight for each row."""
    loss: Tensor = _Background.apply(logits.flatten(0, -2), weights.reshape(-1, 1), gamma)
    return loss


class _Background(torch.autograd.Function):
    """The gradient is made along with the value, from the same terms."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, weights: Tensor, gamma: float) -> Tensor:
        rows = _PIECE // logits.shape[1] if shapes_may_vary(logits) else len(logits)
        slopes, total = torch.empty_like(logits), logits.new_zeros(())
        for start in range(0, len(logits), max(rows, 1)):
            piece = slice(start, start + max(rows, 1))
            q = logits[piece].clamp(max=_SURE).neg_().sigmoid_()
            p, log_q = 1 - q, q.log()
            focus = p.pow(gamma).mul_(weights[piece])
            total -= (focus * log_q).sum()
            slopes[piece] = p.addcmul_(q, log_q, value=-gamma).mul_(focus)
        ctx.save_for_backward(slopes)
        return total

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * grads[0], None, None
