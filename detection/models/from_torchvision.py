"""torchvision's trained RetinaNet, Faster R-CNN and Mask R-CNN, as our detectors."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.models import detection, get_model_weights, list_models
from torchvision.models.detection import RetinaNet_ResNet50_FPN_Weights

from detaug.augment.errors import InputError, suggest
from detaug.detection.data.contents import content_hash
from detaug.detection.models.build import Trained, build_detector, resolve
from detaug.detection.models.weights import first_difference, torchvision_weights
from detaug.detection.settings import ModelSettings

_NAMES = ("retinanet_resnet50_fpn", "fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn")
_SUPPORTED = f"Use {' or '.join(_NAMES)}."
_COCO = RetinaNet_ResNet50_FPN_Weights.COCO_V1.meta["categories"]  # by category id, with gaps
_NORM_EPS = 1e-5
# For each detector, a bias with so many rows for each class or background.
_CLASS_BIAS: dict[str, tuple[str, int]] = {
    "retinanet": ("head.classification_head.cls_logits.bias", 9),
    "mask_rcnn": ("roi_heads.mask_predictor.mask_fcn_logits.bias", 1),
    "faster_rcnn": ("roi_heads.box_predictor.cls_score.bias", 1),
}


def by_name(name: str) -> Trained:
    """Fetch the COCO weights that torchvision publishes under `name`."""
    if name.removesuffix("_v2") in _NAMES and name not in _NAMES:
        raise InputError(
            f"torchvision:{name} has normalisation layers in its heads, which detaug's detectors "
            f"lack. {_SUPPORTED}"
        )
    if name not in _NAMES and name in list_models(detection):
        raise InputError(
            f"torchvision:{name} has layers that detaug's detectors lack. {_SUPPORTED}"
        )
    if name not in _NAMES and name in list_models():
        raise InputError(
            f"torchvision:{name} is not a detector. A backbone goes in model.backbone."
        )
    if name not in _NAMES:
        raise InputError(f"cannot start from torchvision:{name}. {suggest(name, _NAMES)}")
    remedy = "Without a network, give --from a copy of torchvision's .pth file."
    return from_state(torchvision_weights(name, remedy), f"torchvision:{name}", published=True)


def is_published(path: Path) -> bool:
    """Whether a file is a copy of torchvision's COCO weights, whose name ends in its checksum."""
    checksum = content_hash(str(path)).hex()[:8]
    return any(f"-{checksum}" in get_model_weights(name).COCO_V1.url for name in _NAMES)


def from_state(document: Mapping[str, Any], place: str, published: bool = False) -> Trained:
    """Convert a state dict, which may lie in a training script's checkpoint."""
    for key in ("model", "state_dict", "model_state_dict"):
        if isinstance(document.get(key), dict):
            document = document[key]
    state = _renamed(document)
    arch = next((arch for arch, (key, _) in _CLASS_BIAS.items() if key in state), None)
    if arch is None:
        raise InputError(
            f"{place}: not a detaug checkpoint, nor torchvision's {' or '.join(_NAMES)}. "
            "A backbone's weights belong in model.pretrained."
        )
    key, rows = _CLASS_BIAS[arch]
    slots = max(2, state[key].numel() // rows)
    names = [None if name in ("__background__", "N/A") else name for name in _COCO]
    # RetinaNet has an output for the background's slot; the others keep that one apart.
    classes = tuple(names if slots == len(names) else [None] * slots)[arch != "retinanet" :]

    architecture = resolve(ModelSettings(arch=arch, backbone="resnet50"), np.empty((0, 2)))
    model = build_detector(architecture, len(classes), load_backbone=False)
    state |= dict(model.get_submodule("backbone").named_buffers("backbone", recurse=False))
    if difference := first_difference(state, model.state_dict()):
        raise InputError(f"{place}: a variant that detaug lacks, as {difference}. {_SUPPORTED}")
    if published:
        _allow_for_eps(state)
    model.load_state_dict(state, strict=False)
    return Trained(architecture, classes, model)


def _renamed(document: Mapping[str, Any]) -> dict[str, Tensor]:
    """The published files date from before torchvision wrapped each convolution in a block."""
    state = {}
    for key, value in document.items():
        key = str(key).removeprefix("module.")
        key = re.sub(r"(_blocks\.\d)\.(weight|bias)$", r"\1.0.\2", key)
        key = re.sub(r"^(rpn\.head\.conv)\.(weight|bias)$", r"\1.0.0.\2", key)
        if old := re.fullmatch(r"(head\.\w+\.conv)\.(\d)\.(weight|bias)", key):
            key = f"{old[1]}.{int(old[2]) // 2}.0.{old[3]}"
        if old := re.fullmatch(r"(roi_heads\.mask_head)\.mask_fcn(\d)\.(weight|bias)", key):
            key = f"{old[1]}.{int(old[2]) - 1}.0.{old[3]}"
        if isinstance(value, Tensor):
            state[key] = value
    return state


def _allow_for_eps(state: dict[str, Tensor]) -> None:
    """The COCO weights' frozen norms add nothing to the variance: make ours give their result."""
    for key in [key for key in state if key.endswith("running_var")]:
        variance, weight = state[key].double(), key.replace("running_var", "weight")
        growth = torch.where(variance > 0, 1 + _NORM_EPS / variance, 1).sqrt()
        state[weight] = (state[weight] * growth).float()
