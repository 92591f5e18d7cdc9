"""DropBlock (Ghiasi et al. 2018): dropout of whole squares of a feature map."""

import torch
from torch import Tensor
from torch.nn import functional


def drop_blocks(features: Tensor, rate: float, size: int) -> Tensor:
    """Zero about `rate` of a (B, C, H, W) map in squares, and rescale what is left."""
    batch, channels, height, width = features.shape
    size = min(size, height, width)
    rows, columns = height - size + 1, width - size + 1
    chance = rate * height * width / (size**2 * rows * columns)
    corners = torch.rand(batch, rows, columns, channels, device=features.device) < chance
    padded = functional.pad(corners.permute(0, 3, 1, 2).float(), (size - 1,) * 4)
    kept = 1 - functional.max_pool2d(padded, size, stride=1)
    return features * (kept / kept.mean().clamp(min=1e-6)).to(features.dtype)
