"""Export a detector, with everything before and after it, as one ONNX graph."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stderr
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from detaug.augment.steps import MEAN_COLOUR
from detaug.detection.data.images.bands import ORDINARY, Decoding
from detaug.detection.data.sampler import STRIDE
from detaug.detection.inference.predictor import just_below
from detaug.detection.models.interface import Detector, ImageDetections
from detaug.detection.terminal import quietly

OPSET = 18
_BETWEEN = ("padded", "content", "original")


class Letterbox(nn.Module):
    """Scale and pad one image as `Passes` does. Also gives its size after and before scaling."""

    def __init__(self, image_size: int, decoding: Decoding) -> None:
        super().__init__()
        self.image_size, self.decoding = image_size, decoding

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.decoding.bands or self.decoding.pixel_range:
            image = _to_rgb(image, self.decoding)
        size = torch.stack([torch.full((), side) for side in (image.shape[1], image.shape[0])])
        shape = (size.double() * self.image_size / size.max().double()).round().long().clamp(min=1)
        canvas = ((shape + STRIDE - 1) // STRIDE * STRIDE).clamp(min=2 * STRIDE)
        rows = _resampled(image.float(), size[1], shape[1], canvas[1]).transpose(0, 1)
        pixels = _resampled(rows, size[0], shape[0], canvas[0]).transpose(0, 1).round()
        ys, xs = (torch.arange(side) for side in pixels.shape[:2])
        inside = (ys[:, None, None] < shape[1]) & (xs[:, None] < shape[0])
        padded = torch.where(inside, pixels, torch.tensor(MEAN_COLOUR).float())
        return padded[None], shape.float()[None], size.float()[None]


class Detect(nn.Module):
    """Detect in a letterboxed image, and scale the boxes back."""

    def __init__(self, detector: Detector, limit: int) -> None:
        super().__init__()
        self.detector, self.limit = detector, limit

    def forward(
        self, padded: Tensor, content: Tensor, original: Tensor, threshold: Tensor
    ) -> tuple[Tensor, ...]:
        [found] = self.detector.detect(padded, content, threshold, self.limit)  # type: ignore[arg-type]
        boxes = torch.minimum(
            found.boxes * (original / content).repeat(1, 2), original.repeat(1, 2)
        )
        real = ((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])).nonzero()[:, 0]
        return tuple(column.index_select(0, real) for column in (boxes, *found[1:]))


def _to_rgb(image: Tensor, decoding: Decoding) -> Tensor:
    """`bands.to_rgb` in tensors, for any number of bands."""
    positions = torch.tensor(decoding.positions(max(decoding.bands or [3])))
    if not decoding.bands:
        positions = torch.minimum(positions, torch.full((), image.shape[2] - 1))
    image = image.index_select(2, positions)
    if not decoding.pixel_range:
        return image
    low, high = decoding.pixel_range
    levels = (image - low) * (255 / (high - low))
    return torch.where(levels.isnan(), 0, levels).clamp(0, 255).round()


def _resampled(image: Tensor, old: Tensor, new: Tensor, length: Tensor) -> Tensor:
    """Scale the first axis as `letterbox` does, and extend it to `length`.

    ONNX's Resize has no area filter, so each output is the mean over a window, read from running
    sums. A window one pixel wide gives linear interpolation.
    """
    step = old.double() / new.double()
    width = step.clamp(min=1)
    count = length.item()
    torch._check(count >= 2)
    centres = (torch.arange(count).double() + 0.5) * step
    starts = torch.minimum((centres - width / 2).clamp(min=0), old.double() - width)
    sums = image.cumsum(0)

    def sum_before(edges: Tensor) -> Tensor:
        last = torch.minimum(edges.long(), old - 1)
        beyond = ((last + 1).double() - edges).float()[:, None, None]
        return sums.index_select(0, last) - beyond * image.index_select(0, last)

    return (sum_before(starts + width) - sum_before(starts)) / width.float()


def _cubic_weights(old: int, new: Any) -> Tensor:
    """The (new, old) matrix of antialiased bicubic scaling, by which a ViT fits its positions."""
    step = old / torch.full((), new).float()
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
        if function is Tensor._is_all_true:  # in some libraries' assertions
            return args[0].all()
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
    deep = bool(decoding.pixel_range)
    image = torch.zeros(
        37, 53, max(decoding.bands or [3]), dtype=torch.float32 if deep else torch.uint8
    )
    sides: dict[int, Any] = {0: "height", 1: "width"} | (
        {2: "bands"} if deep or decoding.bands else {}
    )
    before = _exported(Letterbox(image_size, decoding), {"image": image}, sides, _BETWEEN)

    # The network's graph is much simpler if its sides are known to be multiples of the stride.
    # A level of one cell in the example would be taken for a constant.
    cells = max(8 if detector.takes_any_size else 2, -(-image_size // STRIDE))
    sides = {
        n: STRIDE * Dim(name, min=2, max=cells + 1) for n, name in enumerate(("rows", "columns"), 1)
    }
    canvas = torch.zeros(1, STRIDE * cells, STRIDE * cells, 3)
    inputs = dict(zip(_BETWEEN, (canvas, torch.ones(1, 2), torch.ones(1, 2)), strict=True))
    outputs = [*ImageDetections._fields, *["masks"] * detector.segments]
    inputs["threshold"] = torch.tensor(0.5)
    after = _exported(Detect(detector, limit), inputs, sides, outputs)
    for output in after.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "detections"

    before = onnx.compose.add_prefix(before, "letterbox.", rename_inputs=False)
    return onnx.compose.merge_models(before, after, [(f"letterbox.{n}", n) for n in _BETWEEN])


def _exported(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    sides: Mapping[int, Any],
    outputs: Sequence[str],
) -> onnx.ModelProto:
    """Only the first input has `sides` that vary."""
    with (
        warnings.catch_warnings(action="ignore"),
        quietly("torch.onnx"),
        quietly("onnxscript"),
        redirect_stderr(io.StringIO()),  # a failure prints the whole graph
        torch.no_grad(),
        _OnnxFriendly(),
    ):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            verbose=False,
            optimize=False,
            opset_version=OPSET,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=[sides, *[None] * (len(inputs) - 1)],
        )
    assert program
    model: onnx.ModelProto = program.model_proto
    del model.graph.value_info[:]  # its names for sizes would clash with the other graph's
    return model


def with_threshold(traced: onnx.ModelProto, threshold: float) -> onnx.ModelProto:
    """Return a copy whose threshold is a constant, which leaves the image as its only input."""
    model = onnx.ModelProto()
    model.CopyFrom(traced)
    name = model.graph.input.pop().name
    value = np.array(just_below(threshold), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model
