"""RetinaNet (Lin et al. 2017), with torchvision's layers and parameter names."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from detaug.detection.models.anchors import Anchors, lay_out
from detaug.detection.models.backbones import Pyramid
from detaug.detection.models.boxes import clip, decode, encode, generalised_iou, iou
from detaug.detection.models.interface import Batch, Detector, Found
from detaug.detection.models.matching import Matches, match_adaptively, match_by_iou
from detaug.detection.models.selection import best_by_level, by_image
from detaug.detection.models.sparse import at_anchors, everywhere, shapes_may_vary
from detaug.detection.settings import AnchorShapes, ModelSettings

_PRIOR = 0.01  # the initial score of every class, so that background does not swamp the start


class RetinaNet(Detector):
    def __init__(self, settings: ModelSettings, shapes: AnchorShapes, classes: int) -> None:
        super().__init__()
        self.settings, self.shapes, self.classes = settings.retinanet, shapes, classes
        width, depth, per_cell = settings.channels, settings.retinanet.convs, len(shapes[0])
        self.backbone = Pyramid(settings, LastLevelP6P7(width, width))
        prior = math.log(_PRIOR / (1 - _PRIOR))
        self.head = nn.ModuleDict(
            {
                "classification_head": _branch(
                    width, depth, "cls_logits", per_cell * classes, prior
                ),
                "regression_head": _branch(width, depth, "bbox_reg", per_cell * 4, 0),
            }
        )
        self.class_convs, self.box_convs = (
            [layer for layer in branch.modules() if isinstance(layer, nn.Conv2d)]
            for branch in self.head.values()
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        features = self.backbone(batch.images)
        anchors = lay_out(self.shapes, batch.images, features)
        matches = self._match(anchors, batch)
        logits = self.logits(features)
        # Each image counts equally, however many objects it has.
        weight = 1 / (matches.positive.sum(1, keepdim=True).clamp(min=1) * len(logits))
        taught = (matches.positive | matches.negative) * weight
        class_loss = (self._as_background(logits).sum(2) * taught).sum()

        boxes, labels = matches.targets(batch, anchors.boxes)
        own_logits = logits.gather(2, labels[..., None])[..., 0]
        weight, starts = matches.positive * weight, anchors.boxes.expand_as(boxes)
        if shapes_may_vary(logits):
            rows = matches.positive.nonzero(as_tuple=True)
            boxes, own_logits, weight, starts = (
                v[rows] for v in (boxes, own_logits, weight, starts)
            )
            deltas = at_anchors(self.box_convs, features, *rows).float()
        else:
            deltas = self.deltas(features)

        # Each positive's own class was counted as background above: swap that term.
        swap = self._as_object(own_logits, deltas, starts, boxes) - self._as_background(own_logits)
        box_loss = (self._box_loss(deltas, starts, boxes) * weight).sum()
        return {
            "class": class_loss + (swap * weight).sum(),
            "box": box_loss * self.settings.box_weight,
        }

    def logits(self, features: list[Tensor]) -> Tensor:
        """(B, anchors, classes)"""
        return (
            everywhere(self.class_convs, features).float().view(len(features[0]), -1, self.classes)
        )

    def deltas(self, features: list[Tensor]) -> Tensor:
        """(B, anchors, 4)"""
        return everywhere(self.box_convs, features).float().view(len(features[0]), -1, 4)

    def detect(self, images: Tensor, sizes: Tensor, min_score: float, limit: int) -> list[Found]:
        features = self.backbone(images)
        anchors = lay_out(self.shapes, images, features)
        logits, rows, labels = best_by_level(self.logits(features), anchors, limit)
        scores = logits.sigmoid()
        passed = scores > min_score
        owners, rows = passed.nonzero()[:, 0], rows[passed]
        if shapes_may_vary(logits):
            deltas = at_anchors(self.box_convs, features, owners, rows).float()
        else:
            deltas = self.deltas(features)[owners, rows]
        boxes = clip(decode(deltas, anchors.boxes[rows]), sizes[owners])
        return by_image(Found(boxes, scores[passed], labels[passed]), passed, limit)

    def class_rows(self) -> dict[str, Tensor]:
        rows = torch.arange(len(self.shapes[0]) * self.classes).view(-1, self.classes).T
        return {f"head.classification_head.cls_logits.{part}": rows for part in ("weight", "bias")}

    def _match(self, anchors: Anchors, batch: Batch) -> Matches:
        if self.settings.matching == "adaptive":
            return match_adaptively(anchors, batch)
        thresholds = self.settings.positive_iou, self.settings.negative_iou
        return match_by_iou(anchors.boxes, batch, *thresholds, rescue=True)

    def _as_background(self, logits: Tensor) -> Tensor:
        """The focal loss of logits whose target is 0, which needs no one-hot table."""
        loss = logits.sigmoid().pow(self.settings.focal_gamma) * functional.softplus(logits)
        return (
            loss * (1 - self.settings.focal_alpha) if self.settings.class_loss == "focal" else loss
        )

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


def _branch(width: int, depth: int, name: str, outputs: int, bias: float) -> nn.ModuleDict:
    tower = [Conv2dNormActivation(width, width, norm_layer=None) for _ in range(depth)]
    for block in tower:
        nn.init.kaiming_normal_(block[0].weight, nonlinearity="relu")
        nn.init.zeros_(block[0].bias)
    last = nn.Conv2d(width, outputs, 3, padding=1)
    nn.init.normal_(last.weight, std=0.01 / max(1, depth))
    last.bias = nn.Parameter(torch.full((outputs,), float(bias)))
    return nn.ModuleDict({"conv": nn.Sequential(*tower), name: last})
