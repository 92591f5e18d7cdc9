"""Image classifiers by name, cut down to the layers that give feature maps."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

import timm
from torch import nn

from detaug.augment.errors import InputError, existing, suggest

# timm warns about the classifier weights that a feature extractor has no use for.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


class Body(NamedTuple):
    network: nn.Module  # normalised (B, 3, H, W) in, a list of feature maps out
    strides: list[int]
    channels: list[int]
    mean: tuple[float, ...]
    std: tuple[float, ...]


def create_body(name: str, pretrained: bool | Path) -> Body:
    if not timm.is_model(name) or ":" in name:
        raise InputError(f"unknown backbone {name!r}. {suggest(name, timm.list_models())}")
    if "." in name and name not in (tags := timm.list_pretrained(name.split(".")[0] + ".*")):
        raise InputError(f"unknown backbone weights {name!r}. {suggest(name, tags)}")
    options: dict[str, Any] = {}
    if isinstance(pretrained, Path):
        options["pretrained_cfg_overlay"] = {"file": str(existing(pretrained, "model.pretrained"))}
    try:
        network: Any = timm.create_model(name, bool(pretrained), features_only=True, **options)
    except Exception as error:
        raise InputError(
            f"backbone {name!r} could not be loaded: {str(error).splitlines()[0]} "
            "Without a network, set model.pretrained to a weights file or to false."
        ) from error
    info, inputs = network.feature_info, network.pretrained_cfg
    return Body(network, info.reduction(), info.channels(), inputs["mean"], inputs["std"])
