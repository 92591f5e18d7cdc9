"""RetinaNet (Lin et al. 2017), with torchvision's layers and parameter names."""

from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from detaug.augment.parameters import Fraction
from detaug.detection.data.loader import Batch
from detaug.detection.models.anchors import AnchorDetector, Anchors, lay_out, three_ratios
from detaug.detection.models.backbones import Pyramid
from detaug.detection.models.boxes import clip, decode, encode, generalised_iou, iou
from detaug.detection.models.cpu.focal import background_loss
from detaug.detection.models.cpu.sparse import at_anchors, rows_of
from detaug.detection.models.interface import ImageDetections, detector
from detaug.detection.models.levels import RARE_LOGIT, branch, everywhere
from detaug.detection.models.matching import Assignment, match_adaptively, match_by_iou
from detaug.detection.models.selection import best_by_level, by_image
from detaug.detection.settings import ModelSettings, Section


class RetinaNetSettings(Section):
    convs: NonNegativeInt = 4
    """Convolutions in each of the class and box branches."""
    matching: Literal["iou", "adaptive"] = "iou"
    """Match anchors by fixed IoU thresholds, or by a threshold for each object (ATSS)."""
    positive_iou: Fraction = 0.5
    """With `iou` matching, an anchor at or above this overlap learns the object."""
    negative_iou: Fraction = 0.4
    """With `iou` matching, an anchor below this overlap learns background."""
    class_loss: Literal["focal", "quality"] = "focal"
    """Focal loss, or quality focal loss, whose target is the predicted box's IoU."""
    focal_alpha: Fraction = 0.25
    """The weight of objects against background in `focal` loss."""
    focal_gamma: Annotated[float, Field(ge=1)] = 2.0
    """How strongly easy anchors are discounted."""
    box_loss: Literal["l1", "huber", "giou"] = "l1"
    """`huber` is L1 that turns quadratic below 0.1."""
    box_weight: NonNegativeFloat = 1.0
    """The box loss's weight beside the class loss."""


@detector("retinanet")
class RetinaNet(AnchorDetector):
    Settings = RetinaNetSettings
    settings: RetinaNetSettings
    structure = ("convs",)

    @staticmethod
    def standard_anchors(level: int) -> tuple[tuple[float, float], ...]:
        return three_ratios([int(4 * 2**level * 2 ** (step / 3)) for step in range(3)])

    def __init__(self, settings: ModelSettings, classes: int) -> None:
        super().__init__(settings, classes)
        width, depth, per_cell = settings.channels, self.settings.convs, len(self.shapes[0])
        self.backbone = Pyramid(settings, LastLevelP6P7(width, width))
        prior = torch.full((per_cell * classes,), RARE_LOGIT)
        self.head = nn.ModuleDict(
            {
                "classification_head": branch(width, depth, "cls_logits", prior),
                "regression_head": branch(width, depth, "bbox_reg", torch.zeros(per_cell * 4)),
            }
        )
        self.class_convs, self.box_convs = (
            [layer for layer in own.modules() if isinstance(layer, nn.Conv2d)]
            for own in self.head.values()
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        features = self.backbone(batch.images)
        anchors = lay_out(self.shapes, batch.images, features)
        matches = self._match(anchors, batch)
        logits = self.logits(features)
        # Each image counts equally, however many objects it has.
        weight = 1 / (matches.positive.sum(1, keepdim=True).clamp(min=1) * len(logits))
        taught = (matches.positive | matches.negative) * weight
        class_loss = self._as_background(logits, taught)

        boxes, labels = matches.targets(batch, anchors.boxes)
        own_logits = logits.gather(2, labels[..., None])[..., 0]
        weight, starts = matches.positive * weight, anchors.boxes.expand_as(boxes)
        rows = rows_of(matches.positive)
        boxes, own_logits, weight, starts = (v[rows] for v in (boxes, own_logits, weight, starts))
        deltas = at_anchors(self.box_convs, features, rows)

        # Each positive's own class was counted as background above: swap that term.
        class_loss = class_loss - self._as_background(own_logits[..., None], weight)
        objects = (self._as_object(own_logits, deltas, starts, boxes) * weight).sum()
        box_loss = (self._box_loss(deltas, starts, boxes) * weight).sum()
        return {"class": class_loss + objects, "box": box_loss * self.settings.box_weight}

    def logits(self, features: list[Tensor]) -> Tensor:
        """(B, anchors, classes)"""
        return (
            everywhere(self.class_convs, features).float().view(len(features[0]), -1, self.classes)
        )

    def detect(
        self, images: Tensor, sizes: Tensor, min_score: float, limit: int
    ) -> list[ImageDetections]:
        features = self.backbone(images)
        anchors = lay_out(self.shapes, images, features)
        logits, rows, labels = best_by_level(self.logits(features), anchors.counts, limit)
        scores = logits.sigmoid()
        passed = scores > min_score
        owners, rows = passed.nonzero()[:, 0], rows[passed]
        deltas = at_anchors(self.box_convs, features, (owners, rows))
        boxes = clip(decode(deltas, anchors.boxes[rows]), sizes[owners])
        return by_image(
            ImageDetections(boxes, scores[passed], labels[passed]), passed, limit, self.nms_iou
        )

    def class_rows(self) -> dict[str, Tensor]:
        rows = torch.arange(len(self.shapes[0]) * self.classes).view(-1, self.classes).T
        return {f"head.classification_head.cls_logits.{part}": rows for part in ("weight", "bias")}

    def _match(self, anchors: Anchors, batch: Batch) -> Assignment:
        if self.settings.matching == "adaptive":
            return match_adaptively(anchors, batch)
        thresholds = self.settings.positive_iou, self.settings.negative_iou
        return match_by_iou(anchors.boxes, batch, *thresholds, rescue=True)

    def _as_background(self, logits: Tensor, weights: Tensor) -> Tensor:
        """The focal loss of logits whose target is 0, which needs no one-hot table."""
        share = 1 - self.settings.focal_alpha if self.settings.class_loss == "focal" else 1
        return background_loss(logits, weights, self.settings.focal_gamma) * share

    def _as_object(self, logits: Tensor, deltas: Tensor, anchors: Tensor, boxes: Tensor) -> Tensor:
        gamma = self.settings.focal_gamma
        if self.settings.class_loss == "focal":
            loss = (-logits).sigmoid().pow(gamma) * functional.softplus(-logits)
            return loss * self.settings.focal_alpha
        quality = iou(decode(deltas.detach(), anchors), boxes)
        entropy = functional.softplus(logits) - logits * quality
        return (logits.sigmoid() - quality).abs().pow(gamma) * entropy

    def _box_loss(self, deltas: Tensor, anchors: Tensor, boxes: Tensor) -> Tensor:
        if self.settings.box_loss == "giou":
            return 1 - generalised_iou(decode(deltas, anchors), boxes)
        beta = 0.1 if self.settings.box_loss == "huber" else 0.0
        errors = functional.smooth_l1_loss(
            deltas, encode(boxes, anchors), reduction="none", beta=beta
        )
        return errors.sum(-1)
