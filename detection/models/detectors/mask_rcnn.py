"""Mask R-CNN (He et al. 2017), with torchvision's parameter names."""

from typing import NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional
from torchvision import ops
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor

from detaug.detection.data.loader import Batch
from detaug.detection.models.cpu.sparse import shapes_may_vary
from detaug.detection.models.detectors.faster_rcnn import FasterRCNN, FasterRCNNSettings
from detaug.detection.models.interface import detector
from detaug.detection.models.matching import Assignment
from detaug.detection.models.roi_align import roi_align
from detaug.detection.settings import ModelSettings

MASK_PX = 28


class MaskRCNNSettings(FasterRCNNSettings):
    convs: PositiveInt = 4
    """Convolutions in the mask head."""


class MaskedDetections(NamedTuple):
    boxes: Tensor
    scores: Tensor
    labels: Tensor
    masks: Tensor  # (K, 28, 28) probabilities, spread over each box


@detector("mask_rcnn")
class MaskRCNN(FasterRCNN):
    Settings = MaskRCNNSettings
    settings: MaskRCNNSettings
    structure = ("hidden", "convs")
    segments = True

    def __init__(self, settings: ModelSettings, classes: int) -> None:
        super().__init__(settings, classes)
        width = settings.channels
        self.roi_heads["mask_head"] = MaskRCNNHeads(width, [width] * self.settings.convs, 1)
        self.roi_heads["mask_predictor"] = MaskRCNNPredictor(width, width, classes + 1)

    def region_losses(
        self, features: list[Tensor], regions: Tensor, matches: Assignment, batch: Batch
    ) -> dict[str, Tensor]:
        losses = super().region_losses(features, regions, matches, batch)
        return losses | {"mask": self._mask_loss(features, regions, matches, batch)}

    def _mask_loss(
        self, features: list[Tensor], regions: Tensor, matches: Assignment, batch: Batch
    ) -> Tensor:
        """Only the regions of objects with outlines count. Objects' regions come first."""
        assert batch.masks is not None and batch.outlined is not None
        taught = matches.positive & batch.outlined.gather(1, matches.objects)
        taught = taught[:, : max(1, self.settings.sampled_regions // 4)]
        if shapes_may_vary(taught):
            (images, rows), counts = taught.nonzero(as_tuple=True), taught.sum(1).tolist()
        else:
            every, width = torch.arange(taught.numel(), device=taught.device), taught.shape[1]
            images, rows, counts = every // width, every % width, [width] * len(taught)
        boxes, objects = regions[images, rows], matches.objects[images, rows]
        labels = batch.labels[images, objects].clamp(min=0)
        logits = self._mask_logits(features, boxes, images, labels)
        goals = map(_targets, batch.masks, boxes.split(counts), objects.split(counts))
        errors = functional.binary_cross_entropy_with_logits(
            logits, torch.cat(list(goals)), reduction="none"
        )
        return (errors.mean((1, 2)) * taught[images, rows]).sum() / taught.sum().clamp(min=1)

    def _mask_logits(
        self, features: list[Tensor], boxes: Tensor, images: Tensor, labels: Tensor
    ) -> Tensor:
        """(K, 28, 28), for each box's own class alone."""
        side, last = MASK_PX // 2, self.roi_heads["mask_predictor"]
        width = last.conv5_mask.in_channels
        levels = features[: 6 - self.first_level]
        pooled = roi_align(levels, self.first_level, boxes[:, None], side, images)
        hidden = self.roi_heads["mask_head"](pooled.view(-1, side, side, width).permute(0, 3, 1, 2))
        # Upsampling by 2 x 2 kernels that do not overlap is a linear layer with four outputs.
        kernel = last.conv5_mask.weight.permute(2, 3, 1, 0).flatten(0, 2)
        cells = functional.linear(
            hidden.permute(0, 2, 3, 1), kernel, last.conv5_mask.bias.repeat(4)
        )
        own = last.mask_fcn_logits.weight.flatten(1)[labels + 1]
        logits = cells.relu().view(-1, MASK_PX**2, width) @ own[:, :, None]
        logits = logits.view(-1, side, side, 2, 2).transpose(2, 3).reshape(-1, MASK_PX, MASK_PX)
        bias: Tensor = last.mask_fcn_logits.bias[labels + 1]
        return logits.float() + bias[:, None, None]  # type: ignore[no-any-return]

    def detect(  # type: ignore[override]
        self, images: Tensor, sizes: Tensor, min_score: float, limit: int
    ) -> list[MaskedDetections]:
        features, masked = self.backbone(images), []
        for image, found in enumerate(self.detect_in(features, images, sizes, min_score, limit)):
            # One box more, since ONNX cannot reshape a tensor with no elements.
            boxes = torch.cat([found.boxes, found.boxes.new_ones(1, 4)])
            labels = torch.cat([found.labels, found.labels.new_zeros(1)])
            own = [level[image : image + 1] for level in features]
            logits = self._mask_logits(own, boxes, torch.zeros_like(labels), labels)
            masked.append(MaskedDetections(*found, logits[:-1].sigmoid()))
        return masked

    def class_rows(self) -> dict[str, Tensor]:
        rows = torch.arange(1, self.classes + 1)[:, None]
        names = (f"roi_heads.mask_predictor.mask_fcn_logits.{part}" for part in ("weight", "bias"))
        return super().class_rows() | dict.fromkeys(names, rows)


def _targets(planes: Tensor, boxes: Tensor, objects: Tensor) -> Tensor:
    """Each box's view of its object's mask, from one image's planes of eight objects each."""
    used, places = objects, torch.arange(len(objects), device=objects.device)
    if shapes_may_vary(objects):
        used, places = objects.unique(return_inverse=True)
    masks = (planes[used // 8] >> (used % 8).byte()[:, None, None]) & 1
    rois = torch.cat([places[:, None].float(), boxes], 1)
    goals: Tensor = ops.roi_align(masks[:, None].float(), rois, MASK_PX)
    return goals[:, 0]
