"""Faster R-CNN with FPN (Ren et al. 2015; Lin et al. 2017), with torchvision's parameter names."""

from typing import Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from detaug.detection.data.loader import Batch
from detaug.detection.models.anchors import AnchorDetector, lay_out, three_ratios
from detaug.detection.models.backbones import Pyramid
from detaug.detection.models.boxes import clip, decode, encode, extent, take
from detaug.detection.models.cpu.sparse import shapes_may_vary
from detaug.detection.models.interface import ImageDetections, detector, suppress
from detaug.detection.models.matching import Assignment, match_by_iou, sample
from detaug.detection.models.proposals import (
    Candidates,
    ProposalNetwork,
    best_candidates,
    propose,
    sampled_losses,
)
from detaug.detection.models.roi_align import POOLED, roi_align
from detaug.detection.settings import ModelSettings, Section


class FasterRCNNSettings(Section):
    train_proposals: PositiveInt = 2000
    """Proposals kept for each level before NMS, and for each image after it, in training."""
    eval_proposals: PositiveInt = 1000
    """The same when detecting."""
    sampled_anchors: PositiveInt = 256
    """Anchors an image that the proposal network learns from, at most half of them objects."""
    sampled_regions: PositiveInt = 512
    """Regions an image that the box head learns from, at most a quarter of them objects."""
    hidden: PositiveInt = 1024
    """Width of the box head's two layers."""


@detector("faster_rcnn")
class FasterRCNN(AnchorDetector):
    Settings = FasterRCNNSettings
    settings: FasterRCNNSettings
    structure: ClassVar[tuple[str, ...]] = ("hidden",)
    usual_levels = (2, 6)
    delta_scale: Tensor

    @staticmethod
    def standard_anchors(level: int) -> tuple[tuple[float, float], ...]:
        return three_ratios([8 * 2**level])

    def __init__(self, settings: ModelSettings, classes: int) -> None:
        super().__init__(settings, classes)
        self.first_level = settings.first_level or 2
        width, hidden = settings.channels, self.settings.hidden
        self.backbone = Pyramid(settings, LastLevelMaxPool())
        self.rpn = ProposalNetwork(width, len(self.shapes[0]), self.settings.sampled_anchors)
        self.roi_heads: Any = nn.ModuleDict(
            {
                "box_head": TwoMLPHead(width * POOLED**2, hidden),
                "box_predictor": FastRCNNPredictor(hidden, classes + 1),  # 0 is background
            }
        )
        self.register_buffer("delta_scale", torch.tensor([10.0, 10, 5, 5]), persistent=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        features = self.backbone(batch.images)
        anchors = lay_out(self.shapes, batch.images, features)
        logits, deltas, losses = self.rpn.learn(features, anchors, batch)
        _, height, width, _ = batch.images.shape
        sizes = torch.stack([logits.new_full((1,), side) for side in (width, height)], 1)
        candidates = best_candidates(logits, deltas, anchors, sizes, self.settings.train_proposals)
        regions, matches = self._sample_regions(candidates, batch)
        return losses | self.region_losses(features, regions, matches, batch)

    def region_losses(
        self, features: list[Tensor], regions: Tensor, matches: Assignment, batch: Batch
    ) -> dict[str, Tensor]:
        boxes, labels = matches.targets(batch, regions)
        labels = (labels + 1) * matches.positive
        logits, deltas = self.second_stage(features, regions)
        errors = functional.cross_entropy(logits.transpose(1, 2), labels, reduction="none")
        own_deltas = deltas.gather(2, labels[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]
        goal = encode(boxes, regions) * self.delta_scale
        class_loss, box_loss = sampled_losses(matches, errors, own_deltas, goal)
        return {"class": class_loss, "box": box_loss}

    def _sample_regions(self, candidates: Candidates, batch: Batch) -> tuple[Tensor, Assignment]:
        exact = shapes_may_vary(batch.boxes)
        proposals, real = propose(candidates, self.settings.train_proposals, exact)
        # The true boxes join the proposals, so that there are positives from the first step.
        objects = batch.labels >= 0
        truths = torch.where(objects[..., None], batch.boxes, proposals[:, :1])
        regions, real = torch.cat([proposals, truths], 1), torch.cat([real, objects], 1)
        matches = match_by_iou(regions, batch, 0.5, 0.5, rescue=False)
        matches = Assignment(matches.objects, matches.positive & real, matches.negative & real)
        count = self.settings.sampled_regions
        rows, matches = sample(matches, batch.seeds + 1, count, count // 4)
        return take(regions, rows), matches

    def second_stage(self, features: list[Tensor], regions: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, R, 1 + classes) logits and (B, R, 1 + classes, 4) deltas."""
        pooled = roi_align(features[: 6 - self.first_level], self.first_level, regions)
        head = self.roi_heads["box_head"]
        # The layer expects channels first; reordering its weights is cheaper than its input.
        weight = head.fc6.weight.unflatten(1, (-1, POOLED**2)).transpose(1, 2).flatten(1)
        hidden = functional.linear(pooled.flatten(1), weight, head.fc6.bias).relu_()
        logits, deltas = self.roi_heads["box_predictor"](head.fc7(hidden).relu_())
        shape = (regions.shape[0], -1, self.classes + 1)
        return logits.float().view(shape), deltas.float().view(*shape, 4)

    def detect(
        self, images: Tensor, sizes: Tensor, min_score: float, limit: int
    ) -> list[ImageDetections]:
        return self.detect_in(self.backbone(images), images, sizes, min_score, limit)

    def detect_in(
        self, features: list[Tensor], images: Tensor, sizes: Tensor, min_score: float, limit: int
    ) -> list[ImageDetections]:
        anchors = lay_out(self.shapes, images, features)
        count = max(self.settings.eval_proposals, limit)
        logits, deltas = self.rpn(features)
        regions, real = propose(best_candidates(logits, deltas, anchors, sizes, count), count)
        logits, deltas = self.second_stage(features, regions)
        scores = logits.softmax(-1)[..., 1:] * real[..., None]
        found = []
        for image, size in enumerate(sizes):
            rows, labels = (scores[image] > min_score).nonzero(as_tuple=True)
            own_deltas = deltas[image, rows, labels + 1] / self.delta_scale
            boxes = clip(decode(own_deltas, regions[image, rows]), size)
            # Not `all`, which exports wrongly for no boxes.
            keep = torch.minimum(*extent(boxes).unbind(-1)) >= 1e-2
            own_scores = scores[image, rows, labels]
            found.append(
                suppress(
                    ImageDetections(boxes[keep], own_scores[keep], labels[keep]),
                    limit,
                    self.nms_iou,
                )
            )
        return found

    def class_rows(self) -> dict[str, Tensor]:
        return {
            f"roi_heads.box_predictor.{layer}.{part}": torch.arange(
                width, width * (self.classes + 1)
            ).view(-1, width)
            for layer, width in (("cls_score", 1), ("bbox_pred", 4))
            for part in ("weight", "bias")
        }
