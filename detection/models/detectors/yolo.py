"""An anchor-free head as in recent YOLOs.

Cells are assigned by task alignment (Feng et al. 2021), and each side of a box is a distribution
over distances (Li et al. 2020). All levels share the head, as in both papers.
"""

from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from detaug.detection.data.loader import Batch
from detaug.detection.models.backbones import Pyramid
from detaug.detection.models.boxes import clip, generalised_iou
from detaug.detection.models.cpu.sparse import at_cells, rows_of, shapes_may_vary
from detaug.detection.models.interface import Detector, ImageDetections, detector
from detaug.detection.models.levels import RARE_LOGIT, branch, everywhere
from detaug.detection.models.matching import match_aligned
from detaug.detection.models.selection import best_by_level, by_image
from detaug.detection.settings import ModelSettings, Section

_FIRST_FALL = 0.4  # of the logits from bin to bin, at the start: boxes about four cells wide


class YoloSettings(Section):
    convs: NonNegativeInt = 2
    """Convolutions in each of the class and box branches."""
    bins: Annotated[int, Field(ge=2, le=128)] = 16
    """The distances, in cells, that each side of a box chooses among."""
    cells_per_object: PositiveInt = 13
    """How many of its best aligned cells learn an object."""
    box_weight: NonNegativeFloat = 2.5
    """The GIoU loss's weight beside the class loss."""
    distribution_weight: NonNegativeFloat = 0.5
    """The distribution focal loss's weight beside the class loss."""


@detector("yolo")
class Yolo(Detector):
    Settings = YoloSettings
    structure = ("convs", "bins")
    recordable = True
    takes_any_size = True

    @classmethod
    def fit(cls, settings: ModelSettings, objects: NDArray[np.float64]) -> ModelSettings:
        return settings.model_copy(update={"first_level": settings.first_level or 3})

    def __init__(self, settings: ModelSettings, classes: int) -> None:
        super().__init__()
        self.settings: YoloSettings = settings.own
        self.classes, width, bins = classes, settings.channels, self.settings.bins
        self.backbone = Pyramid(settings, LastLevelP6P7(width, width))
        starts = {
            "classes": torch.full((classes,), RARE_LOGIT),
            "sides": -_FIRST_FALL * torch.arange(bins).repeat(4),
        }
        self.head = nn.ModuleDict(
            {key: branch(width, self.settings.convs, "last", bias) for key, bias in starts.items()}
        )
        self.class_convs, self.side_convs = (
            [layer for layer in own.modules() if isinstance(layer, nn.Conv2d)]
            for own in self.head.values()
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        features, sparse = self.backbone(batch.images), shapes_may_vary(batch.images)
        logits, (cells, _) = everywhere(self.class_convs, features).float(), self.cells(features)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not sparse):
            sides = self._by_side(everywhere(self.side_convs, features))
        with torch.no_grad():
            predicted, top = boxes_at(cells, sides), self.settings.cells_per_object
            matches, quality = match_aligned(cells, predicted, logits.sigmoid(), batch, top)
        boxes, labels = matches.targets(batch, predicted)
        # Each image counts equally, however many objects it has.
        weight = 1 / (quality.sum(1, keepdim=True).clamp(min=1) * len(logits))
        # Cross-entropy against a target that is `quality` for a cell's class, and else 0.
        entropy = functional.softplus(logits).sum(2) * (matches.positive | matches.negative)
        entropy = entropy - logits.gather(2, labels[..., None])[..., 0] * quality

        rows = rows_of(matches.positive)
        columns = boxes, sides, cells.expand(len(logits), -1, -1), quality * weight
        boxes, sides, cells, share = (column[rows] for column in columns)
        if sparse:  # only these cells have a gradient
            sides = self._by_side(at_cells(self.side_convs, features, *rows))
        overlap = generalised_iou(boxes_at(cells, sides), boxes)
        spread = distribution_focal_loss(sides, _distances(cells, boxes)).mean(-1)
        return {
            "class": (entropy * weight).sum(),
            "box": ((1 - overlap) * share).sum() * self.settings.box_weight,
            "distribution": (spread * share).sum() * self.settings.distribution_weight,
        }

    def cells(self, features: list[Tensor]) -> tuple[Tensor, tuple[int, ...]]:
        """Each cell's centre and stride, as (N, 3), and how many cells each level has."""
        grids = []
        for number, level in enumerate(features):
            stride = self.backbone.strides[0] * 2**number
            ys, xs = (torch.arange(side, device=level.device) + 0.5 for side in level.shape[2:])
            y, x = torch.meshgrid(ys, xs, indexing="ij")
            grids.append(torch.stack([x, y, torch.ones_like(x)], -1).flatten(0, 1) * stride)
        return torch.cat(grids), tuple(grid.shape[0] for grid in grids)

    def _by_side(self, values: Tensor) -> Tensor:
        return values.float().view(*values.shape[:-1], 4, self.settings.bins)

    def detect(
        self, images: Tensor, sizes: Tensor, min_score: float, limit: int
    ) -> list[ImageDetections]:
        features = self.backbone(images)
        logits, (cells, counts) = (
            everywhere(self.class_convs, features).float(),
            self.cells(features),
        )
        logits, rows, labels = best_by_level(logits, counts, limit)
        scores = logits.sigmoid()
        passed = scores > min_score
        owners, rows = passed.nonzero()[:, 0], rows[passed]
        sides = (
            at_cells(self.side_convs, features, owners, rows)
            if shapes_may_vary(images)
            else everywhere(self.side_convs, features)[owners, rows]
        )
        boxes = clip(boxes_at(cells[rows], self._by_side(sides)), sizes[owners])
        return by_image(
            ImageDetections(boxes, scores[passed], labels[passed]), passed, limit, self.nms_iou
        )

    def class_rows(self) -> dict[str, Tensor]:
        rows = torch.arange(self.classes)[:, None]
        return {f"head.classes.last.{part}": rows for part in ("weight", "bias")}


def boxes_at(cells: Tensor, sides: Tensor) -> Tensor:
    """Each side lies at its distribution's mean distance from the cell's centre."""
    steps = torch.arange(sides.shape[-1], device=sides.device)
    distances = (sides.softmax(-1) * steps).sum(-1) * cells[..., 2:]
    return torch.cat([cells[..., :2] - distances[..., :2], cells[..., :2] + distances[..., 2:]], -1)


def distribution_focal_loss(sides: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy against the two bins around each distance, weighted by their nearness."""
    steps = torch.arange(sides.shape[-1], device=sides.device)
    nearness = 1 - (distances.clamp(0, sides.shape[-1] - 1)[..., None] - steps).abs()
    return -(sides.log_softmax(-1) * nearness.clamp(min=0)).sum(-1)


def _distances(cells: Tensor, boxes: Tensor) -> Tensor:
    centres = cells[..., :2]
    return torch.cat([centres - boxes[..., :2], boxes[..., 2:] - centres], -1) / cells[..., 2:]
