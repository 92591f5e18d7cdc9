"""Any object detector of the transformers library, with its own loss and post-processing."""

import json
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from inspect import signature
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only
from torchvision.ops import box_convert

from detaug.augment.errors import InputError
from detaug.augment.steps import MEAN_COLOUR
from detaug.detection.data.index import IGNORED
from detaug.detection.data.loader import Batch
from detaug.detection.models.boxes import clip
from detaug.detection.models.hub_parts import build_network, build_processor
from detaug.detection.models.interface import Detector, ImageDetections, detector
from detaug.detection.models.levels import tracing
from detaug.detection.settings import HUB_ARCH, HUB_PREFIX, ModelSettings, Section

# A backbone's stem and first stage, which DETR never trained, and which cost most to train.
_STEM = re.compile(r"backbone\.(\w+\.)?(conv1|layer1|embedder|encoder\.stages\.0)\.")


class HubSettings(Section):
    network: str | None = None
    """The model's configuration, as JSON. `--from hf:NAME` fills it in."""
    processor: str | None = None
    """Its image processor's, likewise."""


@detector(HUB_ARCH)
class HubDetector(Detector):
    Settings = HubSettings
    structure = ("network", "processor")
    recipe_changes: ClassVar[dict[str, Any]] = {
        "train.optimizer": "adamw",
        "train.lr": 5e-5,
        "train.backbone_lr_factor": 0.1,
        "train.weight_decay": 1e-4,
        "train.clip_norm": 0.1,
    }
    backbone_names = ("backbone.", "network.vit.")
    leaves_weights_unused = True  # such as the denoising queries', in a batch with no objects
    mean: Tensor
    std: Tensor

    def __init__(self, settings: ModelSettings, classes: int) -> None:
        super().__init__()
        self.settings, self.classes = settings.own, classes
        if not (self.settings.network and self.settings.processor):
            raise InputError(f"model.arch={HUB_ARCH} needs a model. Pass --from {HUB_PREFIX}NAME.")
        self.network = build_network(json.loads(self.settings.network), classes)
        self.processor = given = build_processor(json.loads(self.settings.processor))
        self.network.loss_function = partial(_in_fp32, self.network.loss_function)
        for layer in self.network.modules():
            if type(layer) is nn.Linear and layer.out_features == 4:
                layer.__class__ = _BoxLayer
        size = dict(given.size)
        self._shape = (size["height"], size["width"]) if size.get("height") else None
        takes_mask = "pixel_mask" in signature(self.network.forward).parameters
        self._masks_padding = takes_mask and not self._shape
        for name, weight in self.network.named_parameters():
            if _STEM.search(name):
                weight.requires_grad_(False)
        level = given.rescale_factor if given.do_rescale else 1
        colours = (given.image_mean, given.image_std) if given.do_normalize else (0, 1)
        for name, values in zip(("mean", "std"), colours, strict=True):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1) / level, False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        _, height, width, _ = batch.images.shape
        sizes, inputs = batch.boxes.new_tensor([[width, height]]), {}
        if self._masks_padding:  # its boxes are then shares of what the mask leaves
            sizes = _content_sizes(batch)
            ys, xs = (torch.arange(side, device=sizes.device) for side in (height, width))
            inputs["pixel_mask"] = (ys < sizes[:, 1:])[:, :, None] & (xs < sizes[:, :1])[:, None]
        boxes = box_convert(batch.boxes, "xyxy", "cxcywh") / sizes.repeat(1, 2)[:, None]
        targets = [
            {"class_labels": labels[labels >= 0], "boxes": own[labels >= 0]}
            for labels, own in zip(batch.labels, boxes, strict=True)
        ]
        pixels = self._pixels(_without_ignored(batch), max(height, width))
        return {"set": self.network(pixel_values=pixels, labels=targets, **inputs).loss}

    def detect(
        self, images: Tensor, sizes: Tensor, min_score: float, limit: int
    ) -> list[ImageDetections]:
        # An export's sides are symbols, but its longer one is always that of the example.
        long_side = max(
            s.node.hint if isinstance(s, torch.SymInt) else s for s in images.shape[1:3]
        )
        found = {}
        for rows, content in _by_size(images, sizes):
            outputs = self.network(pixel_values=self._pixels(content, long_side))
            outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
            results = self.processor.post_process_object_detection(
                outputs, threshold=min_score, target_sizes=sizes[rows].flip(1)
            )
            for row, own in zip(rows, results, strict=True):
                best = own["scores"].argsort(descending=True)[:limit]
                boxes = clip(own["boxes"][best], sizes[row])
                found[row] = ImageDetections(boxes, own["scores"][best], own["labels"][best])
        return [found[row] for row in range(len(found))]

    def class_rows(self) -> dict[str, Tensor]:
        """A layer that grows with one more class has a row for each, and then any others."""
        with torch.device("meta"):
            wider = build_network(json.loads(self.settings.network), self.classes + 1).state_dict()
        return {
            f"network.{name}": torch.arange(self.classes)[:, None]
            for name, value in self.network.state_dict().items()
            if value.shape != wider[name].shape
        }

    def _pixels(self, images: Tensor, long_side: int) -> Tensor:
        """Normalise as the model's processor does, and stretch to its shape if it has one."""
        pixels = images.permute(0, 3, 1, 2).float()
        if self._shape:
            body, step = getattr(self.network.config, "backbone_config", None), 32
            if windows := getattr(body, "num_windows_side", getattr(body, "num_windows", 0)):
                step = windows * getattr(body, "patch_size", 1)
            zoom = long_side / max(self._shape)
            shape = [math.ceil(side * zoom / step) * step for side in self._shape]
            pixels = functional.interpolate(pixels, shape, mode="bilinear")
        return (pixels - self.mean) / self.std


class _BoxLayer(nn.Linear):
    """A coordinate is a share of the image, and in bf16 would be wrong by a pixel or two."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float())


def _in_fp32(loss: Callable[..., Any], logits: Tensor, *given: Any, **named: Any) -> Any:
    if not logits.isfinite().all():  # matching would raise, where the loop skips such a step
        return logits.sum(), {}, None
    logits, given, named = tree_map_only(
        Tensor, lambda x: x.float() if x.is_floating_point() else x, (logits, given, named)
    )
    with torch.autocast(logits.device.type, enabled=False):
        return loss(logits, *given, **named)


def _by_size(images: Tensor, sizes: Tensor) -> Iterator[tuple[list[int], Tensor]]:
    """The rows of each size with their padding cut off, which attention would otherwise see."""
    if tracing():
        for axis, side in zip((2, 1), sizes[0].long().tolist(), strict=True):
            torch._check(side > 64)  # the networks ask if there is one cell, to no effect here
            images = images.index_select(axis, torch.arange(side))
        yield [0], images
        return
    listed = sizes.long().tolist()
    for width, height in dict.fromkeys(map(tuple, listed)):
        rows = [row for row, size in enumerate(listed) if size == [width, height]]
        yield rows, images[rows, :height, :width]


def _content_sizes(batch: Batch) -> Tensor:
    """Each image's (B, 2) width and height without the padding below it and to its right."""
    content = (batch.images != batch.images.new_tensor(MEAN_COLOUR)).any(3)
    lines = content.any(1), content.any(2)
    ends = [line.shape[1] - line.flip(1).byte().argmax(1) for line in lines]
    return torch.maximum(torch.stack(ends, 1), batch.boxes[..., 2:].amax(1).ceil())


def _without_ignored(batch: Batch) -> Tensor:
    """These losses know no ignored regions, so the parts that hold no object are painted over."""
    if not (batch.labels == IGNORED).any():
        return batch.images
    ys, xs = (torch.arange(n, device=batch.boxes.device) + 0.5 for n in batch.images.shape[1:3])
    x0, y0, x1, y1 = batch.boxes[..., None].unbind(2)
    rows, columns = ((ys > y0) & (ys < y1)).float(), ((xs > x0) & (xs < x1)).float()
    ignored, objects = (
        (rows * kind[..., None]).mT @ columns > 0
        for kind in (batch.labels == IGNORED, batch.labels >= 0)
    )
    paint = batch.images.new_tensor(MEAN_COLOUR)
    return torch.where((ignored & ~objects)[..., None], paint, batch.images)
