"""A detaug pipeline as a transform in an albumentations `Compose`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.augment.ops.external import import_albumentations
from detaug.augment.pipeline import Pipeline
from detaug.augment.sample import Image, Sample

_DualTransform: Any = import_albumentations().DualTransform


class AlbumentationsTransform(_DualTransform):  # type: ignore[misc]
    """Takes its randomness, box format and label fields from the `Compose` around it."""

    def __init__(self, pipeline: Pipeline, p: float = 1.0) -> None:
        super().__init__(p=p)
        self.pipeline = pipeline

    def get_params_dependent_on_data(
        self, params: dict[str, Any], data: dict[str, Any]
    ) -> dict[str, Sample]:
        moved = self._key2func.keys() - {"image", "bboxes"}
        if others := sorted(key for key in moved if data.get(key) is not None):
            raise InputError(f"detaug moves one image and its boxes, but not {', '.join(others)}.")
        height, width = data["image"].shape[:2]
        given = data.get("bboxes", ())
        boxes = given[:, :4] * (width, height, width, height) if len(given) else np.empty((0, 4))
        seed = self.random_generator.integers(2**63)
        return {"result": self.pipeline(data["image"], boxes, np.arange(len(boxes)), seed)}

    def apply(self, image: Image, result: Sample, **params: Any) -> Image:
        return result.image

    def apply_to_bboxes(self, bboxes: NDArray[Any], result: Sample, **params: Any) -> NDArray[Any]:
        if not len(bboxes):
            return bboxes
        # Boxes arrive normalised, with their labels in further columns.
        rows = bboxes[result.labels]
        rows[:, :4] = result.boxes / np.array(result.size * 2)
        return rows
