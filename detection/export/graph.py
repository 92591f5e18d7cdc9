"""Trace a detector, with everything before and after it, into an ONNX graph."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from detaug.augment.steps import MEAN_COLOUR
from detaug.detection.data.images.bands import ORDINARY, Decoding
from detaug.detection.data.sampler import STRIDE
from detaug.detection.inference.predictor import just_below
from detaug.detection.models.interface import Detector, ImageDetections

OPSET = 17


class WholeImage(nn.Module):
    """`Passes.run` for one image, in tensors: scale, pad, detect and scale back."""

    def __init__(self, detector: Detector, image_size: int, limit: int, decoding: Decoding) -> None:
        super().__init__()
        self.decoding = decoding
        self.detector, self.image_size, self.limit = detector, image_size, limit

    def forward(self, image: Tensor, threshold: Tensor) -> tuple[Tensor, ...]:
        if self.decoding.bands or self.decoding.pixel_range:
            image = _to_rgb(image, self.decoding)
        size = torch._shape_as_tensor(image)[:2].flip(0)
        shape = (size.double() * self.image_size / size.max().double()).round().long().clamp(min=1)
        canvas = ((shape + STRIDE - 1) // STRIDE * STRIDE).clamp(min=2 * STRIDE)
        rows = _resampled(image.float(), size[1], shape[1]).transpose(0, 1)
        pixels = _resampled(rows, size[0], shape[0]).transpose(0, 1).round()
        fill = torch.tensor(MEAN_COLOUR).float()
        right, bottom = (canvas - shape).unbind()
        padded = functional.pad(pixels - fill, (0, 0, 0, right, 0, bottom)) + fill  # type: ignore[arg-type]

        content, original = shape.float()[None], size.float().repeat(2)
        [found] = self.detector.detect(padded[None], content, threshold, self.limit)  # type: ignore[arg-type]
        boxes = torch.minimum(found.boxes * (original / content.repeat(1, 2)), original)
        real = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        return tuple(column[real] for column in (boxes, *found[1:]))


def _to_rgb(image: Tensor, decoding: Decoding) -> Tensor:
    """`bands.to_rgb` in tensors, for any number of bands."""
    positions = torch.tensor(decoding.positions(max(decoding.bands or [3])))
    if not decoding.bands:
        positions = torch.minimum(positions, torch._shape_as_tensor(image)[2] - 1)
    image = image.index_select(2, positions)
    if not decoding.pixel_range:
        return image
    low, high = decoding.pixel_range
    levels = (image - low) * (255 / (high - low))
    return torch.where(levels.isnan(), 0, levels).clamp(0, 255).round()


def _resampled(image: Tensor, old: Tensor, new: Tensor) -> Tensor:
    """Scale the first axis as `letterbox` does; ONNX's Resize has no area filter.

    Each output is the mean over a window, read from running sums. A window one pixel wide gives
    linear interpolation.
    """
    step = old.double() / new.double()
    width = step.clamp(min=1)
    centres = (torch.arange(new).double() + 0.5) * step  # type: ignore[call-overload]
    starts = torch.minimum((centres - width / 2).clamp(min=0), old.double() - width)
    sums = image.cumsum(0)

    def sum_before(edges: Tensor) -> Tensor:
        last = torch.minimum(edges.long(), old - 1)
        beyond = ((last + 1).double() - edges).float()[:, None, None]
        return sums.index_select(0, last) - beyond * image.index_select(0, last)

    return (sum_before(starts + width) - sum_before(starts)) / width.float()


def _cubic_weights(old: int, new: Any) -> Tensor:
    """The (new, old) matrix of antialiased bicubic scaling, by which a ViT fits its positions."""
    step = old / torch.as_tensor(new).float()
    centres = (torch.arange(new).float() + 0.5) * step
    x = ((torch.arange(old) + 0.5 - centres[:, None]) / step.clamp(min=1)).abs()
    near, far = (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
    weights = torch.where(x < 1, near, far * (x < 2))
    return weights / weights.sum(1, keepdim=True)


class _OnnxFriendly(TorchFunctionMode):
    """While tracing, stand in for operations that would export wrongly or slowly."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is Tensor.topk:
            # A trace keeps one side of Python's `min`, and a narrower image has fewer values.
            values, count = args
            length = torch._shape_as_tensor(values)[-1]
            return function(values, torch.minimum(length, torch.as_tensor(count)), **kwargs)
        if function is functional.embedding_bag:  # would become a loop over the bags
            cells, table = args
            reads = zip(cells.unbind(1), kwargs["per_sample_weights"].unbind(1), strict=True)
            return sum(table.index_select(0, cell) * weight[:, None] for cell, weight in reads)
        if (
            function is functional.interpolate
            and kwargs["antialias"]
            and kwargs["mode"] == "bicubic"
        ):
            rows, columns = map(_cubic_weights, map(int, args[0].shape[2:]), kwargs["size"])
            return rows @ args[0] @ columns.T
        return function(*args, **kwargs)


def trace(
    detector: Detector, image_size: int, limit: int, decoding: Decoding = ORDINARY
) -> onnx.ModelProto:
    """Return a graph with the inputs `image` and `threshold`."""
    module, buffer = WholeImage(detector, image_size, limit, decoding).eval(), io.BytesIO()
    # A square fills the largest canvas, so no count that is capped by a size comes out too low.
    shape = image_size, image_size, max(decoding.bands or [3])
    image = torch.zeros(shape, dtype=torch.float32 if decoding.pixel_range else torch.uint8)
    example = image, torch.tensor(0.5)
    bands = {2: "bands"} if decoding.bands or decoding.pixel_range else {}
    outputs = [*ImageDetections._fields, *["masks"] * detector.segments]
    axes = {name: {0: "detections"} for name in outputs}
    # The tracing exporter follows sizes computed from the input, in a second or two.
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _OnnxFriendly():
        torch.onnx.export(
            module,
            example,
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=["image", "threshold"],
            output_names=list(axes),
            dynamic_axes={"image": {0: "height", 1: "width", **bands}, **axes},
        )
    return onnx.load_from_string(buffer.getvalue())


def with_threshold(traced: onnx.ModelProto, threshold: float) -> onnx.ModelProto:
    """Return a copy whose threshold is a constant, which leaves the image as its only input."""
    model = onnx.ModelProto()
    model.CopyFrom(traced)
    name = model.graph.input.pop().name
    value = np.array(just_below(threshold), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model
