"""Decide, for a whole batch at once, which object each anchor or region should learn."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from detaug.detection.data.index import IGNORED
from detaug.detection.data.loader import Batch
from detaug.detection.models.anchors import Anchors
from detaug.detection.models.boxes import area, centre, extent, intersection, iou, take
from detaug.detection.models.cpu.sparse import may_hold_any

_OBJECTS_AT_ONCE = 32  # bounds the (batch, objects, anchors) tables in crowded images
_GPU_TABLE_SIZE = 2**23  # below this, launching a kernel costs more than running it
_NEAREST_CELLS = 9


class Assignment(NamedTuple):
    """Each is (B, N). A candidate that is neither positive nor negative teaches nothing."""

    objects: Tensor  # the row in the batch's boxes; meaningful where positive
    positive: Tensor
    negative: Tensor

    def targets(self, batch: Batch, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes and labels to learn; where not positive, the candidate itself and class 0."""
        boxes = torch.where(self.positive[..., None], take(batch.boxes, self.objects), candidates)
        return boxes, torch.where(self.positive, take(batch.labels, self.objects), 0)


def match_by_iou(
    candidates: Tensor, batch: Batch, positive_iou: float, negative_iou: float, *, rescue: bool
) -> Assignment:
    """Match (N, 4) or (B, N, 4) candidates. With `rescue`, an object's best ones always count."""
    best = _Best(candidates, batch)
    rescued = torch.zeros_like(best.hidden)
    for start, _, overlaps in best.chunks():
        best.update(start, overlaps)
        if rescue:
            highest = overlaps.amax(2, keepdim=True).clamp(min=1e-9)
            rescued |= (overlaps >= highest).any(1)
    positive = (best.overlap >= positive_iou) | rescued
    return Assignment(
        best.objects, positive, (best.overlap < negative_iou) & ~positive & ~best.hidden
    )


def match_adaptively(anchors: Anchors, batch: Batch) -> Assignment:
    """ATSS: among the anchors near an object, take those that overlap it unusually well."""
    best = _Best(anchors.boxes, batch)
    step = anchors.per_cell
    x, y = centre(anchors.boxes[::step]).unbind(-1)
    shape = torch.arange(step, device=x.device)
    for start, boxes, overlaps in best.chunks():
        middle = centre(boxes)
        distances = (x - middle[..., :1]).square() + (y - middle[..., 1:]).square()
        cells, offset = [], 0
        for level in distances.split([count // step for count in anchors.counts], 2):
            nearest = level.topk(min(_NEAREST_CELLS, level.shape[2]), largest=False)
            cells.append(nearest.indices + offset)
            offset += level.shape[2]
        near = (torch.cat(cells, 2)[..., None] * step + shape).flatten(2)
        values = overlaps.gather(2, near)
        points = centre(anchors.boxes[near])
        inside = ((points > boxes[..., None, :2]) & (points < boxes[..., None, 2:])).all(-1)
        good = inside & (values >= values.mean(2, True) + values.std(2, keepdim=True))
        good |= values >= values.amax(2, keepdim=True)  # a tiny object may contain no centre
        best.update(start, torch.zeros_like(overlaps).scatter_(2, near, values * good))
    positive = best.overlap > 0
    return Assignment(best.objects, positive, ~positive & ~best.hidden)


def match_aligned(
    cells: Tensor, predicted: Tensor, scores: Tensor, batch: Batch, count: int
) -> tuple[Assignment, Tensor]:
    """TOOD: of the cells in an object, take those that already both classify and locate it best.

    `cells` are (N, 3) centres and strides. Also returns each cell's (B, N) target score: its
    alignment, scaled so that an object's best cell has the object's best IoU.
    """
    best, (x, y, strides) = _Best(predicted, batch), cells.unbind(-1)
    by_class = scores.transpose(1, 2)
    for start, boxes, overlaps in best.chunks():
        # An object thinner than a cell may hold no centre, so it is widened to one.
        middle, reach = centre(boxes), torch.maximum(extent(boxes), strides[0]) / 2
        inside = (x - middle[..., :1]).abs() <= reach[..., :1]
        inside &= (y - middle[..., 1:]).abs() <= reach[..., 1:]
        overlaps = overlaps * inside
        labels = batch.labels[:, start : start + boxes.shape[1]].clamp(min=0)
        aligned = _alignment(take(by_class, labels), overlaps)
        top = aligned.topk(min(count, len(cells)), sorted=False).indices
        best.update(start, torch.zeros_like(overlaps).scatter_(2, top, overlaps.gather(2, top)))
    positive = best.overlap > 0
    labels = take(batch.labels, best.objects).clamp(min=0)
    aligned = _alignment(scores.gather(2, labels[..., None])[..., 0], best.overlap)

    def objects_highest(values: Tensor) -> Tensor:
        highest = values.new_zeros(batch.labels.shape)
        return highest.scatter_reduce(1, best.objects, values, "amax").gather(1, best.objects)

    quality = aligned / objects_highest(aligned).clamp(min=1e-36) * objects_highest(best.overlap)
    return Assignment(best.objects, positive, ~positive & ~best.hidden), quality


def _alignment(scores: Tensor, overlaps: Tensor) -> Tensor:
    """The score times IoU to the sixth, as products: a CPU's `pow` is slow."""
    cubes = overlaps * overlaps * overlaps
    return scores * cubes * cubes


class _Best:
    """Each candidate's best object so far, and whether it lies mostly in an ignored region."""

    def __init__(self, candidates: Tensor, batch: Batch) -> None:
        self.candidates = candidates.unsqueeze(-3)
        self.batch = batch
        self.overlap = batch.boxes.new_zeros(len(batch.boxes), candidates.shape[-2])
        self.objects = torch.zeros_like(self.overlap, dtype=torch.int64)
        self.hidden = torch.zeros_like(self.overlap, dtype=torch.bool)

    def chunks(self) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yield a first row, some objects' (B, G, 4) boxes and their (B, G, N) overlaps."""
        fitting = 0 if self.overlap.is_cpu else _GPU_TABLE_SIZE // self.overlap.numel()
        count = max(_OBJECTS_AT_ONCE, fitting)
        for start in range(0, self.batch.labels.shape[1], count):
            boxes = self.batch.boxes[:, start : start + count]
            labels = self.batch.labels[:, start : start + count, None]
            ignored = labels == IGNORED
            if may_hold_any(ignored):
                covered = intersection(boxes[:, :, None], self.candidates)
                self.hidden |= ((covered >= area(self.candidates) / 2) & ignored).any(1)
            # An empty box overlaps nothing.
            yield start, boxes, iou((boxes * (labels >= 0))[:, :, None], self.candidates)

    def update(self, start: int, overlaps: Tensor) -> None:
        overlap, objects = overlaps.max(1)
        self.objects = torch.where(overlap > self.overlap, objects + start, self.objects)
        self.overlap = torch.maximum(overlap, self.overlap)


def sample(
    matches: Assignment, seeds: Tensor, count: int, positives: int
) -> tuple[Tensor, Assignment]:
    """Draw up to `positives` positive candidates an image and fill up to `count` with negatives.

    Returns the (B, count) rows drawn and their matches.
    """
    total = matches.positive.shape[1]
    keys = _random_keys(seeds, total)
    drawn = torch.where(matches.positive, keys, -1).topk(min(positives, total), sorted=False)
    chosen = torch.zeros_like(matches.positive).scatter_(1, drawn.indices, drawn.values >= 0)
    priority = torch.where(chosen, keys + 2**32, torch.where(matches.negative, keys, -1))
    rows = priority.topk(min(count, total)).indices
    kept = (matches.objects, chosen, matches.negative)
    return rows, Assignment(*(values.gather(1, rows) for values in kept))


def _random_keys(seeds: Tensor, count: int) -> Tensor:
    """Hash (seed, position) to distinct 32-bit keys, whatever device or batch an image is in."""
    keys = torch.arange(count, device=seeds.device) * 0x61C88647 + seeds[:, None]
    for _ in range(2):
        keys = keys & 0xFFFFFFFF
        keys = (keys ^ (keys >> 16)) * 0x45D9F3B
    return keys & 0xFFFFFFFF
