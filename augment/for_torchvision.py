"""A detaug pipeline as a transform in a torchvision v2 `Compose`.

It builds its results from the classes of its inputs, so that this package needs no torch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.augment.geometry import areas
from detaug.augment.pipeline import Pipeline
from detaug.augment.scene import Others

# Each box format is a linear map of the corners, per axis.
_FROM_CORNERS = {
    "XYXY": np.eye(4),
    "XYWH": np.kron([[1, -1], [0, 1]], np.eye(2)),
    "CXCYWH": np.kron([[0.5, -1], [0.5, 1]], np.eye(2)),
}
_PER_BOX = ("labels", "area", "iscrowd", "difficult")


@dataclass(frozen=True)
class TorchvisionTransform:
    """Maps `(image, target)` to the same, drawing from torch's generator as v2 transforms do.

    The image is a uint8 (3, H, W) tensor. The target holds `boxes`, a `BoundingBoxes`, and may
    hold `masks`, one a box. Its `per_box` entries lose the rows of dropped boxes, and the rest
    passes through. A box from one of the `others` has its label and its area there, and 0 in any
    further entry.
    """

    pipeline: Pipeline
    per_box: tuple[str, ...] = _PER_BOX
    others: Others | None = None
    progress: Callable[[], float] | None = None

    def __post_init__(self) -> None:
        self.pipeline.require_others(self.others)

    def __call__(self, image: Any, target: Any = None) -> tuple[Any, dict[str, Any]]:
        if target is None and isinstance(image, tuple | list):
            image, target = image
        boxes = _checked_boxes(image, target)
        matrix = _FROM_CORNERS[boxes.format.name]
        corners = boxes.double().numpy() @ np.linalg.inv(matrix)
        seed = image.new_empty(16).random_().tolist()
        pixels = image.permute(1, 2, 0).numpy()
        relabels = "labels" in target and (self.pipeline.mixing or self.pipeline.mirror_labels)
        labels = target["labels"] if relabels else np.zeros(len(corners), int)
        options: Any = {"others": self.others, "progress": self.progress() if self.progress else 0}
        result, rows = self.pipeline.tracked(
            pixels, corners, labels, seed, masks=target.get("masks"), **options
        )

        changed = {key: _taken(target[key], rows) for key in self.per_box if key in target}
        if relabels:
            changed["labels"] = target["labels"].new_tensor(result.labels)
        if "area" in changed and (added := rows < 0).any():
            changed["area"][added] = changed["area"].new_tensor(areas(result.boxes[added]))
        if (masks := target.get("masks")) is not None:
            changed["masks"] = masks.new_tensor(result.masks).as_subclass(type(masks))
        changed["boxes"] = type(boxes)(
            (result.boxes @ matrix).astype(np.float32),
            format=boxes.format,
            canvas_size=result.image.shape[:2],
        )
        planes = image.new_tensor(result.image).permute(2, 0, 1).contiguous()
        return planes.as_subclass(type(image)), {**target, **changed}


def _taken(column: Any, rows: NDArray[np.int64]) -> Any:
    if (own := rows >= 0).all():
        return column[rows]
    taken = column.new_zeros((len(rows), *column.shape[1:]))
    taken[own] = column[rows[own]]
    return taken


def _checked_boxes(image: Any, target: Any) -> Any:
    if str(getattr(image, "dtype", "")) != "torch.uint8" or image.ndim != 3 or len(image) != 3:
        raise InputError(
            "the image must be a uint8 (3, H, W) tensor. Put this transform after v2.ToImage() "
            "and before v2.ToDtype()."
        )
    boxes = target.get("boxes") if isinstance(target, Mapping) else None
    if getattr(getattr(boxes, "format", None), "name", None) not in _FROM_CORNERS:
        raise InputError("target['boxes'] must be a BoundingBoxes in XYXY, XYWH or CXCYWH.")
    for key, value in target.items():
        if type(value).__name__ in ("Mask", "KeyPoints") and key != "masks":
            raise InputError(f"detaug moves an image, boxes and masks, but not target[{key!r}].")
    return boxes
