"""A detaug pipeline as a transform in an albumentations `Compose`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.augment.ops.external import import_albumentations
from detaug.augment.pipeline import Pipeline, load
from detaug.augment.sample import Image, Sample
from detaug.augment.scene import Others

_DualTransform: Any = import_albumentations().DualTransform


class AlbumentationsTransform(_DualTransform):  # type: ignore[misc]
    """Takes its randomness, box format and label fields from the `Compose` around it.

    The first label field is the class. A box from one of the `others` has -1 in any further one.
    """

    def __init__(
        self,
        pipeline: Pipeline | Mapping[str, Any],
        p: float = 1.0,
        *,
        others: Others | None = None,
        progress: Callable[[], float] | None = None,
    ) -> None:
        super().__init__(p=p)
        self.pipeline = pipeline if isinstance(pipeline, Pipeline) else load(**pipeline)
        self.pipeline.require_others(others)
        self.others, self.progress = others, progress

    def to_dict_private(self) -> dict[str, Any]:
        """As plain data, for `albumentations.to_dict`, by which Ultralytics saves its settings."""
        if self.others or self.progress:
            raise InputError(
                "others= and progress= cannot be saved. To train Ultralytics with this policy, "
                "use detaug.augment.for_ultralytics.policy_trainer."
            )
        own = self.pipeline
        pairs = list(map(list, own.mirror_labels))
        pipeline = {"policy": own.document, "size": own.size, "mirror_labels": pairs}
        return {"__class_fullname__": self.get_class_fullname(), "p": self.p, "pipeline": pipeline}

    def get_params_dependent_on_data(
        self, params: dict[str, Any], data: dict[str, Any]
    ) -> dict[str, Any]:
        moved = self._key2func.keys() - {"image", "bboxes", "masks"}
        if given := sorted(key for key in moved if data.get(key) is not None and len(data[key])):
            raise InputError(f"detaug moves an image, boxes and masks, but not {', '.join(given)}.")
        fields = self._label_fields()
        rows = np.asarray(data.get("bboxes", ()), np.float32)
        rows = rows if len(rows) else np.empty((0, 4 + max(1, len(fields))), np.float32)
        labels, encoder = np.zeros(len(rows), int), None
        if relabels := self.pipeline.mixing or self.pipeline.mirror_labels:
            # The Compose numbers labels by itself unless the first that it meets are integers.
            manager: Any = getattr(self.get_processor("bboxes"), "label_manager", None)
            for field in fields if manager and not manager.metadata.get("bboxes") else ():
                manager.process_field("bboxes", field, [0])  # it has met no label yet
            encoder = manager.get_encoder("bboxes", fields[0]) if manager and fields else None
            labels = rows[:, 4].astype(int) if rows.shape[1] > 4 else labels
            labels = np.asarray(encoder.inverse_transform(labels)) if encoder else labels

        size = np.tile(data["image"].shape[1::-1], 2)
        options: Any = {"others": self.others, "progress": self.progress() if self.progress else 0}
        seed = self.random_generator.integers(2**63)
        result, sources = self.pipeline.tracked(
            data["image"], rows[:, :4] * size, labels, seed, masks=data.get("masks"), **options
        )
        rows = np.vstack([rows, np.full(rows.shape[1], -1, np.float32)])[sources]
        rows[:, :4] = result.boxes / np.tile(result.size, 2)
        if relabels and len(rows) and rows.shape[1] > 4:
            classes = result.labels.tolist()
            rows[:, 4] = encoder.update(classes).transform(classes) if encoder else classes
        return {"result": result, "rows": rows}

    def apply(self, image: Image, result: Sample, **params: Any) -> Image:
        return result.image

    def apply_to_bboxes(self, bboxes: Any, rows: NDArray[Any], **params: Any) -> NDArray[Any]:
        return rows

    def apply_to_masks(self, masks: Any, result: Sample, **params: Any) -> NDArray[Any]:
        return np.asarray(result.masks, np.asarray(masks).dtype)

    def apply_to_keypoints(self, keypoints: NDArray[Any], **params: Any) -> NDArray[Any]:
        return keypoints  # there are none, or they would have been refused

    def _label_fields(self) -> list[str]:
        processor = self.get_processor("bboxes")
        return list(processor.params.label_fields or []) if processor else []
