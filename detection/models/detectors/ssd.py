"""SSD (Liu et al. 2016): one convolution on each of a backbone's maps, with no pyramid."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from detaug.augment.errors import InputError
from detaug.detection.data.loader import Batch
from detaug.detection.models.anchors import AnchorDetector, lay_out
from detaug.detection.models.backbones import Backbone
from detaug.detection.models.boxes import clip, decode, encode
from detaug.detection.models.interface import ImageDetections, detector
from detaug.detection.models.levels import by_cell
from detaug.detection.models.matching import match_by_iou
from detaug.detection.models.selection import best_by_level, by_image
from detaug.detection.settings import ModelSettings, Section


class SSDSettings(Section):
    positive_iou: Annotated[float, Field(gt=0, le=1)] = 0.5
    """An anchor at or above this overlap learns the object, as does each object's best anchor."""
    negatives_per_positive: PositiveInt = 3
    """How many of the hardest background anchors are learned for each matched one."""


@detector("ssd")
class SSD(AnchorDetector):
    Settings = SSDSettings
    settings: SSDSettings
    delta_scale: Tensor

    @staticmethod
    def standard_anchors(level: int) -> tuple[tuple[float, float], ...]:
        """The paper's six: five of one area, and a square halfway to the next level."""
        units = [(r**0.5, r**-0.5) for r in (1, 2, 1 / 2, 3, 1 / 3)] + [(2**0.5, 2**0.5)]
        return tuple((round(4 * 2**level * w, 1), round(4 * 2**level * h, 1)) for w, h in units)

    def __init__(self, settings: ModelSettings, classes: int) -> None:
        super().__init__(settings, classes)
        if settings.neck != "fpn":
            raise InputError("SSD reads the backbone's maps and has no neck. Leave out model.neck.")
        self.backbone = Backbone(settings)
        widths = list(self.backbone.channels)
        self.extra = nn.ModuleList()
        while len(widths) < len(self.shapes):
            self.extra.append(_halving(widths[-1], settings.channels))
            widths.append(2 * settings.channels)
        self.class_convs = _head(widths, len(self.shapes[0]) * (classes + 1))  # 0 is background
        self.box_convs = _head(widths, len(self.shapes[0]) * 4)
        self.register_buffer("delta_scale", torch.tensor([10.0, 10, 5, 5]), persistent=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        features = self.features(batch.images)
        anchors = lay_out(self.shapes, batch.images, features).boxes
        logits, deltas = self.outputs(features)
        threshold = self.settings.positive_iou
        matches = match_by_iou(anchors, batch, threshold, threshold, rescue=True)
        boxes, labels = matches.targets(batch, anchors)
        labels = (labels + 1) * matches.positive
        errors = -logits.log_softmax(2).gather(2, labels[..., None])[..., 0]
        goal = encode(boxes, anchors) * self.delta_scale
        box_errors = functional.smooth_l1_loss(deltas, goal, reduction="none").sum(2)

        # At least one, so that an image with no objects still teaches background.
        positives = matches.positive.sum(1).clamp(min=1)
        hardest = (errors * matches.negative).sort(1, descending=True).values
        ranks = torch.arange(hardest.shape[1], device=hardest.device)
        mined = ranks < self.settings.negatives_per_positive * positives[:, None]
        # Each image counts equally, so devices and micro-batches do not change the result.
        return {
            "class": ((errors * matches.positive + hardest * mined).sum(1) / positives).mean(),
            "box": ((box_errors * matches.positive).sum(1) / positives).mean(),
        }

    def features(self, images: Tensor) -> list[Tensor]:
        levels = [_normalised(level) for level in self.backbone(images)]
        for block in self.extra:
            levels.append(block(levels[-1]))
        return levels

    def outputs(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return (B, anchors, 1 + classes) logits and (B, anchors, 4) deltas."""
        logits, deltas = (
            by_cell([conv(level) for conv, level in zip(convs, features, strict=True)]).float()
            for convs in (self.class_convs, self.box_convs)
        )
        return logits.view(len(logits), -1, self.classes + 1), deltas.view(len(deltas), -1, 4)

    def detect(
        self, images: Tensor, sizes: Tensor, min_score: float, limit: int
    ) -> list[ImageDetections]:
        features = self.features(images)
        anchors = lay_out(self.shapes, images, features)
        logits, deltas = self.outputs(features)
        scores, rows, labels = best_by_level(logits.softmax(2)[..., 1:], anchors.counts, limit)
        passed = scores > min_score
        owners, rows = passed.nonzero()[:, 0], rows[passed]
        boxes = decode(deltas[owners, rows] / self.delta_scale, anchors.boxes[rows])
        found = ImageDetections(clip(boxes, sizes[owners]), scores[passed], labels[passed])
        return by_image(found, passed, limit, self.nms_iou)

    def class_rows(self) -> dict[str, Tensor]:
        rows = torch.arange(len(self.shapes[0]) * (self.classes + 1)).view(-1, self.classes + 1)
        return {f"class_convs.{name}": rows.T[1:] for name in self.class_convs.state_dict()}


def _normalised(level: Tensor) -> Tensor:
    """Give each cell unit power: the size of activations differs widely by stage and family."""
    power = level.float().square().mean(1, keepdim=True)
    return level * (power + 1e-6).rsqrt().to(level.dtype)


def _halving(inputs: int, width: int) -> nn.Sequential:
    squeeze, stride = nn.Conv2d(inputs, width, 1), nn.Conv2d(width, 2 * width, 3, 2, padding=1)
    for conv in (squeeze, stride):
        nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return nn.Sequential(squeeze, nn.ReLU(inplace=True), stride, nn.ReLU(inplace=True))


def _head(widths: Sequence[int], outputs: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Conv2d(width, outputs, 3, padding=1) for width in widths)
