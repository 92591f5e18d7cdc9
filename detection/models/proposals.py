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
_ROUNDS = 16  # an even number errs towards keeping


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


def propose(candidates: Candidates, count: int, exact: bool = True) -> tuple[Tensor, Tensor]:
    """Suppress within each level: (B, count, 4) regions, best first, and which are real."""
    boxes, logits, counts = candidates
    levels = zip(boxes.split(counts, 1), logits.split(counts, 1), strict=True)
    kept = [(_suppressed if exact else _suppressed_in_rounds)(*level) for level in levels]
    best = torch.cat(kept, 1).topk(min(count, logits.shape[1]))
    real = best.values > -torch.inf
    unit = (torch.arange(4, device=boxes.device) // 2).float()  # harmless filler: 0, 0, 1, 1
    return torch.where(real[..., None], take(boxes, best.indices), unit), real


def _suppressed(boxes: Tensor, logits: Tensor) -> Tensor:
    """One level's (B, K) logits, with minus infinity for each box that NMS drops."""
    kept = []
    for own_boxes, own in zip(boxes.unbind(), logits.unbind(), strict=True):
        rows = nms(own_boxes, own, PROPOSAL_NMS_IOU)
        kept.append(torch.full_like(own, -torch.inf).scatter(0, rows, own[rows]))
    return torch.stack(kept)


def _suppressed_in_rounds(boxes: Tensor, logits: Tensor) -> Tensor:
    """The same with fixed shapes, for boxes that come best first (Cluster-NMS, Zheng et al. 2020).

    It keeps all that NMS keeps, and more only at the end of a chain longer than the rounds.
    """
    x0, y0, x1, y1 = boxes[:, :, None].unbind(-1)
    shared = torch.minimum(x1, x1.mT).sub_(torch.maximum(x0, x0.mT)).clamp_(min=0)
    shared *= torch.minimum(y1, y1.mT).sub_(torch.maximum(y0, y0.mT)).clamp_(min=0)
    needed = (x1 - x0) * (y1 - y0) * (PROPOSAL_NMS_IOU / (1 + PROPOSAL_NMS_IOU))
    beaten_by = (shared > needed + needed.mT).tril_(-1)
    kept = logits > -torch.inf
    for _ in range(_ROUNDS):
        kept = ~(beaten_by & kept[:, None]).any(2)
    return logits.masked_fill(~kept, -torch.inf)
