"""Box arithmetic on xyxy tensors, broadcast over any leading dimensions."""

import math

import torch
from torch import Tensor

_MAX_LOG_GROWTH = math.log(1000 / 16)


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def centre(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def extent(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def intersection(a: Tensor, b: Tensor) -> Tensor:
    # One coordinate at a time, contiguous: a broadcast pair table then vectorises.
    ax0, ay0, ax1, ay1 = a.movedim(-1, 0).contiguous()
    bx0, by0, bx1, by1 = b.movedim(-1, 0).contiguous()
    width = (torch.minimum(ax1, bx1) - torch.maximum(ax0, bx0)).clamp_(min=0)
    height = (torch.minimum(ay1, by1) - torch.maximum(ay0, by0)).clamp_(min=0)
    return width * height


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clamp_(min=1e-9)


def generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less the empty share of the hull. torchvision's indexes by a mask, so a GPU waits."""
    shared = intersection(a, b)
    union = area(a) + area(b) - shared
    hull = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    return shared / union + union / (hull[..., 0] * hull[..., 1]) - 1


def encode(boxes: Tensor, anchors: Tensor) -> Tensor:
    """Return the centre shifts and log size ratios that turn `anchors` into `boxes`."""
    size = extent(anchors)
    return torch.cat([(centre(boxes) - centre(anchors)) / size, (extent(boxes) / size).log()], -1)


def decode(deltas: Tensor, anchors: Tensor) -> Tensor:
    size = extent(anchors)
    middle = centre(anchors) + deltas[..., :2] * size
    half = deltas[..., 2:].clamp(max=_MAX_LOG_GROWTH).exp() * size / 2
    return torch.cat([middle - half, middle + half], -1)


def clip(boxes: Tensor, size: Tensor) -> Tensor:
    """Cut boxes to an image of the (..., 2) width and height `size`."""
    return torch.minimum(boxes.clamp(min=0), torch.cat([size, size], -1))


def take(values: Tensor, index: Tensor) -> Tensor:
    """Pick the rows `index` (B, K) from each image's `values` (B, N, ...)."""
    return values[torch.arange(len(index), device=index.device)[:, None], index]
