"""Settings become a detector."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from detaug.detection.models.anchors import anchor_shapes
from detaug.detection.models.faster_rcnn import FasterRCNN
from detaug.detection.models.interface import Detector
from detaug.detection.models.retinanet import RetinaNet
from detaug.detection.models.ssd import SSD, default_boxes
from detaug.detection.settings import AnchorShapes, ModelSettings

DETECTORS: dict[str, Callable[[ModelSettings, AnchorShapes, int], Detector]] = {
    "retinanet": RetinaNet,
    "faster_rcnn": FasterRCNN,
    "ssd": SSD,
}


def resolve(settings: ModelSettings, objects: NDArray[np.float64]) -> ModelSettings:
    """Fill in whatever depends on the data or on starting weights; checkpoints store the result.

    `objects` holds the training objects' widths and heights as the network will see them.
    """
    if settings.arch == "ssd" and settings.anchors == "standard":
        settings = settings.model_copy(update={"anchors": default_boxes(settings.levels)})
    trained = bool(settings.pretrained)
    stages = settings.frozen_stages
    return settings.model_copy(
        update={
            "anchors": anchor_shapes(settings, objects),
            "first_level": settings.levels[0],
            "frozen_stages": int(trained) if stages is None else stages,
            "norm": settings.norm or ("frozen" if trained else "batch"),
        }
    )


def build_detector(architecture: ModelSettings, classes: int, *, load_backbone: bool) -> Detector:
    """Build from resolved settings. Without `load_backbone`, nothing is read or downloaded."""
    if not load_backbone:
        architecture = architecture.model_copy(update={"pretrained": False})
    assert not isinstance(architecture.anchors, str), "resolve the settings first"
    detector = DETECTORS[architecture.arch](architecture, architecture.anchors, classes)
    return detector.to(memory_format=torch.channels_last)
