"""Settings become a detector."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from detaug.detection.models.interface import Detector
from detaug.detection.settings import DETECTORS, ModelSettings


class Trained(NamedTuple):
    architecture: ModelSettings
    classes: tuple[str | None, ...]  # None for an output whose class is unknown or unused
    model: Detector


def resolve(settings: ModelSettings, objects: NDArray[np.float64]) -> ModelSettings:
    """Fill in whatever depends on the data or on starting weights; checkpoints store the result.

    `objects` holds the training objects' widths and heights as the network will see them.
    """
    trained, stages = bool(settings.pretrained), settings.frozen_stages
    filled = {
        "frozen_stages": int(trained) if stages is None else stages,
        "norm": settings.norm or ("frozen" if trained else "batch"),
    }
    kind: type[Detector] = DETECTORS[settings.arch]
    return kind.fit(settings.model_copy(update=filled), objects)


def build_detector(architecture: ModelSettings, classes: int, *, load_backbone: bool) -> Detector:
    """Build from resolved settings. Without `load_backbone`, nothing is read or downloaded."""
    if not load_backbone:
        architecture = architecture.model_copy(update={"pretrained": False})
    detector: Detector = DETECTORS[architecture.arch](architecture, classes)
    return detector.to(memory_format=torch.channels_last)
