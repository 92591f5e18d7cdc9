"""What every detector takes and gives."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import batched_nms

from detaug.detection.models.backbones import Backbone

PADDING = -2  # the label of an unused row
NMS_IOU = 0.5


class Batch(NamedTuple):
    images: Tensor  # (B, H, W, 3) uint8, RGB
    boxes: Tensor  # (B, G, 4) float32, xyxy pixel edges; G is at least 1
    labels: Tensor  # (B, G) int64: a class from 0, IGNORED or PADDING
    seeds: Tensor  # (B,) int64 under 2^31: each image's own randomness


class Found(NamedTuple):
    """One image's detections, best first."""

    boxes: Tensor  # (K, 4) float32
    scores: Tensor  # (K,)
    labels: Tensor  # (K,) int64


class Detector(nn.Module, ABC):
    """Layers may run in low precision; anchors, matching, boxes and losses are always fp32."""

    backbone: Backbone

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the named losses, each a mean over the batch."""

    @abstractmethod
    def detect(self, images: Tensor, sizes: Tensor, min_score: float, limit: int) -> list[Found]:
        """Detect in padded images, whose content has the (B, 2) widths and heights `sizes`."""

    @abstractmethod
    def class_rows(self) -> dict[str, Tensor]:
        """For each class-specific parameter, a (classes, n) table of the rows that a class owns."""


def suppress(found: Found, limit: int) -> Found:
    """Non-maximum suppression within each class."""
    with torch.autocast(found.boxes.device.type, enabled=False):
        keep = batched_nms(*found, NMS_IOU)[:limit]
    return Found(*(values[keep] for values in found))
