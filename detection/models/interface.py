"""What every detector takes and gives, and how one is registered."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import batched_nms, nms

from detaug.detection.data.loader import Batch
from detaug.detection.models.levels import tracing
from detaug.detection.settings import DETECTORS, ModelSettings, Section, TrainSettings


class ImageDetections(NamedTuple):
    """Best first."""

    boxes: Tensor  # (K, 4) float32
    scores: Tensor  # (K,)
    labels: Tensor  # (K,) int64


class Detector(nn.Module, ABC):
    """Built as `Detector(settings, classes)`. Layers may run in low precision, but not losses."""

    Settings: ClassVar[type[Section]] = Section  # its own, as `model.NAME.*`
    structure: ClassVar[tuple[str, ...]] = ()  # those of them that trained weights are tied to
    recipe_changes: ClassVar[dict[str, Any]] = {}  # to a recipe that is for another detector
    backbone_names: ClassVar[tuple[str, ...]] = ("backbone.body.",)  # within its weights' names
    leaves_weights_unused: ClassVar[bool] = False  # in some steps
    segments: ClassVar[bool] = False  # it learns from masks, and its detections have them
    recordable: ClassVar[bool] = False  # its step is tensor work alone, so a graph may replay it
    takes_any_size = False  # whether it detects as well in images larger than it was trained on
    nms_iou = 0.5

    @classmethod
    def fit(cls, settings: ModelSettings, objects: NDArray[np.float64]) -> ModelSettings:
        """Fill in what depends on the (m, 2) sizes of the objects. Checkpoints keep the result."""
        return settings

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the named losses, each a mean over the batch."""

    @abstractmethod
    def detect(
        self, images: Tensor, sizes: Tensor, min_score: float, limit: int
    ) -> list[ImageDetections]:
        """Detect in padded images, whose content has the (B, 2) widths and heights `sizes`."""

    def class_rows(self) -> dict[str, Tensor]:
        """For each class-specific parameter, a (classes, n) table of the rows that a class owns."""
        return {}

    def parameter_groups(self, settings: TrainSettings) -> list[dict[str, Any]]:
        """The optimiser's groups, each with its `weight_decay` and a `factor` of the rate."""
        kinds: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                in_backbone = any(part in name for part in self.backbone_names)
                factor = settings.backbone_lr_factor if in_backbone else 1.0
                decay = settings.weight_decay if parameter.ndim > 1 else 0.0
                kinds.setdefault((factor, decay), []).append(parameter)
        return [{"params": own, "factor": f, "weight_decay": d} for (f, d), own in kinds.items()]


def detector[Kind: type[Detector]](name: str) -> Callable[[Kind], Kind]:
    """Register a subclass of `Detector`, so that `model.arch` can name it."""

    def register(kind: Kind) -> Kind:
        DETECTORS.add(name, kind, kind.__module__)
        return kind

    return register


def suppress(found: ImageDetections, limit: int, iou: float) -> ImageDetections:
    """Non-maximum suppression within each class."""
    boxes, scores, labels = found
    if tracing():  # torchvision would branch on the number of boxes, so each class is moved apart
        keep = nms(
            boxes + labels[:, None] * (functional.pad(boxes, (0, 0, 0, 1)).max() + 1), scores, iou
        )[:limit]
    else:
        with torch.autocast(boxes.device.type, enabled=False):
            keep = batched_nms(boxes, scores, labels, iou)[:limit]
    return ImageDetections(*(values[keep] for values in found))
