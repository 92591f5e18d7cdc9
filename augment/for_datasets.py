"""Give any indexable data set a policy, with its other samples, seeds and progress."""

import os
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_int64
from multiprocessing import RawArray
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image as Picture

from detaug.augment.errors import InputError
from detaug.augment.pipeline import Pipeline
from detaug.augment.pool import Pool
from detaug.augment.sample import Sample, checked_sample

Item = tuple[Any, ...]  # an image, its xyxy pixel boxes, their labels, and perhaps their masks


class AugmentedDataset:
    """A map-style data set for PyTorch's `DataLoader` or a Hugging Face `Trainer`.

    `read(item)` gives an item's image, boxes, labels and perhaps masks, and `finish(sample)` makes
    what is returned. `epochs` is the length of training, which `off_for_last` needs. `labels` holds
    each item's labels, and spares a policy that draws by class from reading every item at first.
    """

    def __init__(
        self,
        dataset: Any,
        pipeline: Pipeline,
        *,
        epochs: float | None = None,
        seed: int = 0,
        read: Callable[[Any], Item] | None = None,
        finish: Callable[[Sample], Any] | None = None,
        labels: Sequence[ArrayLike] | None = None,
    ) -> None:
        if pipeline.document["off_for_last"] and not (epochs and epochs > 0):
            raise InputError(
                f"the policy {pipeline.name!r} is off for the last part of training: pass epochs=."
            )
        self.dataset, self.pipeline, self.epochs, self.seed = dataset, pipeline, epochs, seed
        self.read, self.finish = read or _usual, finish or _as_pair
        if labels is None and any(pipeline.mixing.values()):
            labels = [self._sample(index).labels for index in range(len(self))]
        self._others = Pool(self._sample, [()] * len(self) if labels is None else labels)
        # In memory that loading processes share: each item's next epoch, then whether it was told.
        self._counts = RawArray(c_int64, len(self) + 1)
        self._sample(0)  # so that a wrong convention is refused here, and not in a worker

    def __len__(self) -> int:
        return len(self.dataset)

    def set_epoch(self, epoch: int) -> None:
        """Needed only when training resumes: otherwise an item's epoch is how often it was read."""
        counts = np.asarray(self._counts)
        counts[:-1], counts[-1] = epoch, True

    def __getitem__(self, index: int) -> Any:
        index, counts = range(len(self))[index], np.asarray(self._counts)
        seed = [self.seed, epoch := int(counts[index]), index]
        if (ranks := int(os.environ.get("WORLD_SIZE", 1))) > 1 and not counts[-1]:
            # This process reads only its share of each epoch.
            seed, epoch = [*seed, int(os.environ["RANK"])], int(counts[:-1][:1024].mean() * ranks)
        counts[index] += 1
        progress = (epoch + 0.5) / self.epochs if self.epochs else 0.0
        rng = np.random.default_rng(seed)
        result = self.pipeline.run(self._sample(index), rng, others=self._others, progress=progress)
        return self.finish(Sample.of(result.image, result.instances[~result.ignored]))

    def _sample(self, index: int) -> Sample:
        image, boxes, labels, *masks = self.read(self.dataset[index])
        if isinstance(image, Picture.Image):
            image = np.asarray(image.convert("RGB"))
        elif hasattr(image, "permute"):  # a tensor has its channels first
            image = image.permute(1, 2, 0).numpy()
        try:
            return checked_sample(image, boxes, labels, None, *masks)
        except InputError as error:
            raise InputError(f"item {index}: {error}") from None

    def __getstate__(self) -> dict[str, Any]:
        """Only a process that is being started can share the counts. Any other copy has its own."""
        return vars(self) | ({} if get_spawning_popen() else {"_counts": list(self._counts)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(counts := state["_counts"], list):
            self._counts = RawArray(c_int64, counts)


class ForTransformers:
    """A `finish` that makes a transformers detector's inputs. Its `collate` batches them."""

    def __init__(self, processor: Any) -> None:
        self.processor = processor

    def __call__(self, sample: Sample) -> dict[str, Any]:
        boxes = np.hstack([sample.boxes[:, :2], sample.boxes[:, 2:] - sample.boxes[:, :2]])
        objects = [
            {"bbox": box, "category_id": label, "area": box[2] * box[3]}
            for box, label in zip(boxes.tolist(), sample.labels.tolist(), strict=True)
        ]
        return {"pixel_values": sample.image, "labels": {"image_id": 0, "annotations": objects}}

    def collate(self, items: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        images, objects = ([item[key] for item in items] for key in ("pixel_values", "labels"))
        return dict(self.processor(images=images, annotations=objects, return_tensors="pt"))


def _usual(item: Any) -> Item:
    """A `Sample`, a triple, or an image and a mapping of `boxes` and `labels`."""
    match item:
        case Sample():
            objects = item.instances[~item.ignored]
            return item.image, objects.boxes, objects.labels, objects.outlines
        case (image, {"boxes": boxes, "labels": labels, **rest}):
            if (layout := getattr(getattr(boxes, "format", None), "name", "XYXY")) != "XYXY":
                raise InputError(f"the boxes are {layout}. Convert them to XYXY.")
            return image, boxes, labels, rest.get("masks")
        case (_, _, _) | (_, _, _, _):
            return tuple(item)
    raise InputError(
        f"an item is a {type(item).__name__}. Pass read=, a function from an item to its image, "
        "its boxes as x0, y0, x1, y1 in pixels, and its labels."
    )


def _as_pair(sample: Sample) -> tuple[Any, dict[str, Any]]:
    masks = {} if sample.outlines is None else {"masks": sample.masks}
    return sample.image, {"boxes": sample.boxes, "labels": sample.labels, **masks}
