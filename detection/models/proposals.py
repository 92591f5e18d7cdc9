"""Faster R-CNN's first stage: the region proposal network."""

from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torchvision.models.detection.rpn import RPNHead
from torchvision.ops import nms

from detaug.detection.data.loader import Batch
from detaug.detection.models.anchors import Anchors
from detaug.detection.models.boxes import clip, decode, encode, extent, take
from detaug.detection.models.cpu.sparse import sampled_proposals
from detaug.detection.models.levels import by_cell
from detaug.detection.models.matching import Assignment, match_by_iou, sample

PROPOSAL_NMS_IOU = 0.7


class Candidates(NamedTuple):
    """Each level's best boxes, before suppression."""

    boxes: Tensor  # (B, K, 4)
    logits: Tensor  # (B, K); minus infinity for an empty box
    counts: list[int]  # how many of the K are from each level


class ProposalNetwork(nn.Module):
    def __init__(self, channels: int, per_cell: int, sampled: int) -> None:
        super().__init__()
        self.head = RPNHead(channels, per_cell)
        self.sampled = sampled

    def forward(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return (B, anchors) logits and (B, anchors, 4) deltas."""
        logits, deltas = (by_cell(levels).float().flatten(1) for levels in self.head(features))
        return logits, deltas.unflatten(1, (-1, 4))

    def learn(
        self, features: list[Tensor], anchors: Anchors, batch: Batch
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Return the same outputs, detached, and the losses."""
        matches = match_by_iou(anchors.boxes, batch, 0.7, 0.3, rescue=True)
        rows, matches = sample(matches, batch.seeds, self.sampled, self.sampled // 2)
        logits, deltas, own_logits, own_deltas = sampled_proposals(self, features, rows)
        starts = anchors.boxes[rows]
        errors = functional.binary_cross_entropy_with_logits(
            own_logits, matches.positive.float(), reduction="none"
        )
        goal = encode(matches.targets(batch, starts)[0], starts)
        class_loss, box_loss = sampled_losses(matches, errors, own_deltas, goal)
        losses = {"proposal_class": class_loss, "proposal_box": box_loss}
        return logits, deltas, losses


def sampled_losses(
    matches: Assignment, class_errors: Tensor, deltas: Tensor, goal: Tensor
) -> tuple[Tensor, Tensor]:
    """Class and box losses, as means over everything sampled on all ranks."""
    taught = matches.positive | matches.negative
    count = taught.sum().float()
    if distributed.is_available() and distributed.is_initialized():
        distributed.all_reduce(count)
        count = count / distributed.get_world_size()
    count = count.clamp(min=1e-3)
    box_errors = functional.smooth_l1_loss(deltas, goal, reduction="none", beta=1 / 9).sum(-1)
    return (class_errors * taught).sum() / count, (box_errors * matches.positive).sum() / count


def best_candidates(
    logits: Tensor, deltas: Tensor, anchors: Anchors, sizes: Tensor, count: int
) -> Candidates:
    levels, offset = [], 0
    for level in logits.split(anchors.counts, 1):
        levels.append(level.topk(min(count, level.shape[1])).indices + offset)
        offset += level.shape[1]
    rows = torch.cat(levels, 1)
    boxes = clip(decode(take(deltas, rows), anchors.boxes[rows]), sizes[:, None])
    logits = take(logits, rows).masked_fill(~(extent(boxes) >= 1e-3).all(-1), -torch.inf)
    return Candidates(boxes, logits, [level.shape[1] for level in levels])


def propose(candidates: Candidates, count: int) -> tuple[Tensor, Tensor]:
    """Suppress within each level: (B, count, 4) regions, best first, and which are real."""
    boxes, logits, counts = candidates
    kept = []
    for image in range(len(boxes)):
        levels = (values[image].split(counts) for values in (boxes, logits))
        for level_boxes, own in zip(*levels, strict=True):
            rows = nms(level_boxes, own, PROPOSAL_NMS_IOU)
            kept.append(torch.full_like(own, -torch.inf).scatter(0, rows, own[rows]))
    best = torch.cat(kept).view(len(boxes), -1).topk(min(count, logits.shape[1]))
    real = best.values > -torch.inf
    unit = (torch.arange(4, device=boxes.device) // 2).float()  # harmless filler: 0, 0, 1, 1
    return torch.where(real[..., None], take(boxes, best.indices), unit), real
