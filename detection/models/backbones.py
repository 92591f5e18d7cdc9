"""uint8 images in, a feature pyramid out."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from detaug.detection.models.bodies import create_body
from detaug.detection.models.dropblock import drop_blocks
from detaug.detection.models.freezing import freeze
from detaug.detection.models.necks import build_neck
from detaug.detection.settings import ModelSettings


class Backbone(nn.Module):
    """A classifier's feature maps, from the first pyramid level to stride 32."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.strides = [2**level for level in range(settings.first_level or 3, 6)]
        body = create_body(settings.backbone, settings.pretrained, self.strides)
        by_stride = {stride: index for index, stride in enumerate(body.strides)}
        self.used = [by_stride[stride] for stride in self.strides]
        self.channels = [body.channels[index] for index in self.used]
        self.dropblock = (settings.dropblock, settings.dropblock_size)
        self.body, self.margin = body.network, body.margin
        self.register_buffer("mean", 255 * torch.tensor(body.mean))
        self.register_buffer("std", 255 * torch.tensor(body.std))

        stages = settings.frozen_stages or 0
        early = [i for stride, i in by_stride.items() if stages and stride <= 2 ** (stages + 1)]
        freeze(self.body, max(early, default=None), self.used, settings.norm == "frozen")

    def forward(self, images: Tensor) -> list[Tensor]:
        # A CPU vectorises along whole rows; over three channels it takes ten times as long.
        mean, std = (values.repeat(images.shape[2]) for values in (self.mean, self.std))
        rows = (images.flatten(2).float() - mean).div_(std)
        # Permuting (B, H, W, 3) gives channels-last memory with no copy.
        pixels = rows.view(images.shape).permute(0, 3, 1, 2)
        outputs = self.body(functional.pad(pixels, (self.margin,) * 4) if self.margin else pixels)
        features = []
        for index, stride in zip(self.used, self.strides, strict=True):
            level = _centred(outputs[index], images.shape[1] // stride, images.shape[2] // stride)
            if self.training and self.dropblock[0]:
                level = drop_blocks(level, *self.dropblock)
            features.append(level)
        return features


class Pyramid(Backbone):
    """A backbone with a neck; `top` adds levels above stride 32."""

    def __init__(self, settings: ModelSettings, top: nn.Module) -> None:
        super().__init__(settings)
        self.fpn = build_neck(settings, self.channels, top if settings.extra_levels else None)

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = OrderedDict((str(i), level) for i, level in enumerate(super().forward(images)))
        return list(self.fpn(levels).values())


def _centred(level: Tensor, rows: int, columns: int) -> Tensor:
    """Crop or pad the maps of unpadded convolutions (Inception, AlexNet) to their grid."""
    # The same on every canvas, so an export may keep them as constants.
    tall, wide = int(rows - level.shape[2]), int(columns - level.shape[3])
    if tall == wide == 0:
        return level
    return functional.pad(level, (wide - wide // 2, wide // 2, tall - tall // 2, tall // 2))
