"""Cut a large image into overlapping tiles, and merge their detections across the seams."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision.ops import batched_nms

from detaug.augment.geometry import areas, intersections
from detaug.detection.data.checks.duplicates import components
from detaug.detection.evaluation.detections import Detections, spread

_EDGE_PX = 3  # a box that ends this near a seam was cut by it
_MOSTLY = 0.7
_SAME_STRIP = 0.6  # the IoU of two pieces of one object, where their tiles overlap


@dataclass(frozen=True)
class Grid:
    """Tiles of one shape, spread evenly over an image. All are in the network's pixels."""

    size: NDArray[np.int64]  # the image's width and height
    rects: NDArray[np.int64]  # (n, 4)
    cores: NDArray[np.float64]  # (n, 4): each reaches to the middle of its overlaps

    @classmethod
    def over(cls, size: NDArray[np.int64], most_px: int, overlap_px: int, least_px: int) -> Self:
        """As few tiles as `most_px` allows, each no larger than it then has to be."""
        spans, cores = [], []
        for length in size.tolist():
            count = max(1, -(-(length - overlap_px) // (most_px - overlap_px)))
            side = -(-(length + (count - 1) * overlap_px) // count)
            side = min(length, most_px, max(least_px, -(-side // 32) * 32))
            starts = np.rint(np.linspace(0, length - side, count)).astype(np.int64)
            middles = [-np.inf, *(starts[1:] + starts[:-1] + side) / 2, np.inf]
            spans.append(np.column_stack([starts, starts + side]))
            cores.append(np.column_stack([middles[:-1], middles[1:]]))
        rects, inner = (
            np.array([(x0, y0, x1, y1) for y0, y1 in down for x0, x1 in across])
            for across, down in (spans, cores)
        )
        return cls(size, rects, inner)

    def merged(self, found: Detections, whole: Detections | None, nms_iou: float) -> Detections:
        """`found.images` are tiles, with boxes in each tile's pixels. `whole` needs no tile.

        A tile answers for the objects centred in its core, which it sees whole unless they are
        larger than the overlap. The pieces of those are joined.
        """
        rects, cores = self.rects[found.images], self.cores[found.images]
        found = found.replace(boxes=found.boxes + np.tile(rects[:, :2], 2))
        seams = np.hstack([rects[:, :2] > 0, rects[:, 2:] < self.size])
        cut = np.asarray(((np.abs(found.boxes - rects) <= _EDGE_PX) & seams).any(1))
        centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
        # Two tiles may each place one object a little on the other's side.
        slack = np.where(
            cut[:, None], 0, _EDGE_PX + 0.1 * (found.boxes[:, 2:] - found.boxes[:, :2])
        )
        inside = (centres >= cores[:, :2] - slack) & (centres <= cores[:, 2:] + slack)
        own = inside[:, 0] & inside[:, 1]
        entire = found[own & ~cut]
        entire = Detections.joined([entire, whole]) if whole else entire
        pieces = self._joined(found[cut], own[cut])
        found = Detections.joined([entire, pieces[~_within(pieces, entire)]])
        columns = (torch.from_numpy(c) for c in (found.boxes, found.scores, found.labels))
        boxes, scores, labels = columns
        return found[batched_nms(boxes.float(), scores.float(), labels, nms_iou).numpy()]

    def _joined(self, pieces: Detections, own: NDArray[np.bool_]) -> Detections:
        """One box for the pieces that two tiles see alike, if any of them is a tile's own."""
        links = [np.empty((0, 2), np.int64)]
        rows = {tile: np.flatnonzero(pieces.images == tile) for tile in np.unique(pieces.images)}
        for tile, ours in rows.items():
            shared = intersections(self.rects[tile], self.rects)
            for other in np.flatnonzero(areas(shared) > 0):
                if other > tile and other in rows:
                    a, b = (
                        intersections(pieces.boxes[n], shared[other]) for n in (ours, rows[other])
                    )
                    both = areas(intersections(a[:, None], b))
                    alike = both / (areas(a)[:, None] + areas(b) - both).clip(1e-9)
                    alike *= pieces.labels[ours, None] == pieces.labels[rows[other]]
                    # Each piece joins its best partner only, or weak boxes would chain objects.
                    alike = (
                        (alike >= _SAME_STRIP)
                        * np.minimum.outer(pieces.scores[ours], pieces.scores[rows[other]])
                        * alike
                    )
                    best = (alike == alike.max(0)) & (alike == alike.max(1, keepdims=True))
                    here, there = np.nonzero(best & (alike > 0))
                    links.append(np.column_stack([ours[here], rows[other][there]]))
        leaders = np.array(components(len(pieces), np.concatenate(links)), np.int64)
        boxes, scores = pieces.boxes.copy(), pieces.scores.copy()
        np.minimum.at(boxes[:, :2], leaders, pieces.boxes[:, :2])
        np.maximum.at(boxes[:, 2:], leaders, pieces.boxes[:, 2:])
        np.maximum.at(scores, leaders, pieces.scores)
        masks = None if pieces.masks is None else np.zeros_like(pieces.masks)
        if masks is not None and pieces.masks is not None:
            for mask, box, leader in zip(pieces.masks, pieces.boxes, leaders, strict=True):
                piece = spread(mask, box, boxes[leader], mask.shape)
                masks[leader] = np.maximum(masks[leader], piece)
        return pieces.replace(boxes=boxes, scores=scores, masks=masks)[np.unique(leaders[own])]


def _within(pieces: Detections, entire: Detections) -> NDArray[np.bool_]:
    """Whether each piece lies mostly in a box of its class that is about as sure."""
    return np.array(
        [
            (areas(intersections(box, entire.boxes[rows])) >= _MOSTLY * areas(box)).any()
            for box, score, label in zip(pieces.boxes, pieces.scores, pieces.labels, strict=True)
            for rows in [(entire.labels == label) & (entire.scores >= _MOSTLY * score)]
        ],
        bool,
    )
