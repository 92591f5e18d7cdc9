"""Image classifiers by name, cut down to the layers that give feature maps."""

import logging
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
import torchvision
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.models._utils import IntermediateLayerGetter

from detaug.augment.errors import InputError, suggest
from detaug.detection.models.transformer_bodies import (
    PLAIN_STRIDES,
    ChannelsFirst,
    PlainTransformer,
)
from detaug.detection.models.weights import (
    cached_or_reachable,
    classifier_file,
    downloading,
    torchvision_weights,
)

# timm warns about the classifier weights that a feature extractor has no use for.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)

_OFFLINE = "Without a network, set model.pretrained to a weights file or to false."
_TRIAL = (128, 160)  # not square, and no classifier's own size
# Families that timm lacks: for each stride, the layer that ends it and that layer's channels.
_OTHERS = {
    "alexnet": {4: ("1", 64), 8: ("4", 192), 16: ("11", 256), 32: ("12", 256)},
    "zfnet": {4: ("2", 96), 8: ("4", 256), 16: ("11", 256), 32: ("12", 256)},
    "googlenet": {
        4: ("conv3", 192),
        8: ("inception3b", 480),
        16: ("inception4e", 832),
        32: ("inception5b", 1024),
    },
}
# By timm's module: what frees a transformer from the one image size that it was built for.
_PLAIN = {"dynamic_img_size": True, "num_classes": 0, "features_only": False}
_WINDOWED: dict[str, int] = {"strict_img_size": False}
_ANY_SIZE = {"vision_transformer": _PLAIN, "deit": _PLAIN, "eva": _PLAIN}
_ANY_SIZE |= {"swin_transformer": _WINDOWED, "swin_transformer_v2": _WINDOWED}


class Body(NamedTuple):
    network: nn.Module  # normalised (B, 3, H, W) in, a list of feature maps out
    strides: list[int]
    channels: list[int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    margin: int = 0  # pixels to add on every side, where unpadded convolutions would lose cells


def create_body(name: str, pretrained: bool | Path, strides: Sequence[int]) -> Body:
    """Build a body with maps at `strides`. An unsuitable one is refused before any download."""
    create = _from_others
    if name not in _OTHERS:
        create, name = _from_timm, timm.models.get_deprecated_models().get(name) or name
        _check_timm_name(name, pretrained)
    with torch.random.fork_rng(devices=[], enabled=bool(pretrained)):
        body = create(name, False)
    margin = _try_out(name, body, strides)
    return (create(name, pretrained) if pretrained else body)._replace(margin=margin)


def _unsuitable(name: str, reason: str) -> InputError:
    return InputError(
        f"backbone {name!r} is unsuitable: {reason}. Choose another, such as resnet50."
    )


def _unpublished(name: str) -> InputError:
    return InputError(
        f"backbone {name!r} has no published weights. "
        "Set model.pretrained to a weights file or to false."
    )


def _any_size_options(name: str) -> dict[str, Any]:
    module = timm.models.model_entrypoint(name.split(".")[0]).__module__.rpartition(".")[2]
    return _ANY_SIZE.get(module, {})


def _check_timm_name(name: str, pretrained: bool | Path) -> None:
    family = name.split(".")[0]
    if not timm.is_model(family):
        if name in torchvision.models.list_models():
            stem = re.sub(r"_(?=v\d)", "", name)
            hint = suggest(next(iter(timm.list_models(f"{stem}_100")), stem), timm.list_models())
            raise InputError(f"{name!r} is torchvision's name, and backbones have timm's. {hint}")
        known = [*timm.list_models(), *_OTHERS]
        raise InputError(f"unknown backbone {name!r}. {suggest(name, known)}")
    if name != family and name not in (tags := timm.list_pretrained(f"{family}.*")):
        raise InputError(f"unknown backbone weights {name!r}. {suggest(name, tags or [family])}")
    inputs: Any = timm.get_pretrained_cfg(name)
    if inputs and inputs.fixed_input_size and not _any_size_options(name):
        _, height, width = inputs.input_size
        raise _unsuitable(name, f"it is built for {width} x {height} images only")
    if pretrained is True and not (inputs and inputs.has_weights):
        raise _unpublished(name)


def _try_out(name: str, body: Body, strides: Sequence[int]) -> int:
    """Check that the body gives what a detector needs, and return the margin that it wants."""
    if missing := [stride for stride in strides if stride not in body.strides]:
        found = ", ".join(map(str, sorted(set(body.strides))))
        raise _unsuitable(name, f"it has no feature map at stride {missing[0]}, only at {found}")
    try:
        with torch.no_grad():
            maps = body.network.eval()(torch.zeros(1, 3, *_TRIAL))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise _unsuitable(name, "it does not take images of every size") from error
    if [level.shape[1] for level in maps] != body.channels:
        raise _unsuitable(name, "its feature maps are not laid out channels first")
    last = dict(zip(body.strides, maps, strict=True))[32]
    return 16 * max(0, _TRIAL[0] // 32 - int(last.shape[2]))


def _from_timm(name: str, pretrained: bool | Path) -> Body:
    options, maps = _any_size_options(name), dict[str, Any](features_only=True)
    create: Any = partial(timm.create_model, name, **maps | options)
    if pretrained is True:
        with downloading(name, _OFFLINE):
            network = create(True, pretrained_cfg_overlay=cached_or_reachable(name))
    elif pretrained:
        state = {"state_dict": classifier_file(pretrained, name, timm.create_model(name))}
        network = create(True, pretrained_cfg_overlay=state)
    else:
        try:
            network = create()
        except (AssertionError, AttributeError, IndexError, RuntimeError, TypeError) as error:
            raise _unsuitable(name, "timm cannot take feature maps from it") from error
    info, colours = network.feature_info, [network.pretrained_cfg[key] for key in ("mean", "std")]
    if options is _PLAIN:
        return Body(PlainTransformer(network), PLAIN_STRIDES, [network.embed_dim] * 4, *colours)
    if getattr(network, "output_fmt", None) == "NHWC":
        network = ChannelsFirst(network)
    return Body(network, info.reduction(), info.channels(), *colours)


class _Taps(IntermediateLayerGetter):  # type: ignore[misc]
    def forward(self, x: Tensor) -> list[Tensor]:
        return list(super().forward(x).values())


def _zfnet() -> nn.Module:
    """Zeiler and Fergus 2014, padded to keep its grid, and with no local response norm."""

    def conv(inputs: int, outputs: int, side: int, stride: int = 1) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, side, stride, side // 2), nn.ReLU(inplace=True)]

    pool = partial(nn.MaxPool2d, 3, 2, 1)
    layers = [*conv(3, 96, 7, 2), pool(), *conv(96, 256, 5, 2), pool()]
    layers += [*conv(256, 384, 3), *conv(384, 384, 3), *conv(384, 256, 3), pool()]
    return nn.ModuleDict({"features": nn.Sequential(*layers)})


def _from_others(name: str, pretrained: bool | Path) -> Body:
    if name != "googlenet":
        if name == "zfnet" and pretrained is True:
            raise _unpublished(name)
        whole: Any = torchvision.models.AlexNet() if name == "alexnet" else _zfnet()
        for conv in whole.features:
            if isinstance(conv, nn.Conv2d):  # with no BatchNorm, the default start fades to nothing
                nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
        layers, mean, std = whole.features, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
    else:
        whole = torchvision.models.GoogLeNet(aux_logits=False, init_weights=False)
        layers, mean, std = whole, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
    if isinstance(pretrained, Path):
        whole.load_state_dict(classifier_file(pretrained, name, whole), strict=False)
    elif pretrained:
        whole.load_state_dict(torchvision_weights(name, _OFFLINE), strict=False)
    taps = _OTHERS[name]
    network = _Taps(layers, {layer: layer for layer, _ in taps.values()})
    return Body(network, list(taps), [channels for _, channels in taps.values()], mean, std)
