"""Run a trained detector over images, and give boxes in the images' own coordinates."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from detaug.detection.checkpoints import Checkpoint
from detaug.detection.config import Config
from detaug.detection.data.batches import canvas_for, fitted, same_canvas
from detaug.detection.data.index import Split
from detaug.detection.data.load import read_dataset
from detaug.detection.data.samples import Samples
from detaug.detection.data.splits import align, choose_splits, evaluation_split
from detaug.detection.data.verify import readable
from detaug.detection.devices import Compute, choose_compute, explaining_memory
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.scoring import detection_limit
from detaug.detection.models.interface import Detector
from detaug.detection.training.data import open_dataset

MEAN_COLOUR = (124, 116, 104)
Reader = Callable[[int], NDArray[np.uint8]]  # an image by position, at any scale


@dataclass(frozen=True)
class Predictor:
    model: Detector
    config: Config
    classes: tuple[str, ...]
    threshold: float
    compute: Compute

    @classmethod
    def load(cls, path: str | Path, device: str | None = None) -> Self:
        """Open a checkpoint, on a GPU if there is one and it was not trained with `cpu`."""
        checkpoint = Checkpoint.load(Path(path))
        train = checkpoint.config.train
        compute = choose_compute(
            device or ("cpu" if train.device == "cpu" else "auto"),
            "fp32" if train.precision == "fp32" else "auto",
        )
        model = checkpoint.detector().to(compute.device)
        return cls(model, checkpoint.config, checkpoint.classes, checkpoint.threshold, compute)

    def validation_split(
        self, data: Path | None = None, images: Path | None = None, name: str | None = None
    ) -> Split:
        """A split with this detector's classes: by default the one it was validated on."""
        own = self.config.data
        if data is None or (data.resolve() == own.path):
            dataset = open_dataset(own.model_copy(update={"images": images or own.images}))
            if name:
                split = evaluation_split(dataset, name)
            else:
                split = choose_splits(dataset, own.train_split, own.val_split)[1]
        else:
            split = evaluation_split(read_dataset(data, images, voc_origin=own.voc_origin), name)
        return align(readable(split, own.skip_unreadable), self.classes)

    def detect(self, split: Split, advance: Callable[[int], None] | None = None) -> Detections:
        """Detect as validation does: down to a low score, so that AP can be computed."""
        samples = Samples(split, self.config.data.image_size)
        limit = self.config.eval.max_detections or detection_limit(split)
        return self.run(samples.image, split.sizes, self.config.eval.min_score, limit, advance)

    @torch.no_grad()
    def run(
        self,
        read: Reader,
        sizes: NDArray[np.int32],
        min_score: float,
        limit: int,
        advance: Callable[[int], None] | None = None,
        share: slice = slice(None),
    ) -> Detections:
        """Detect in the images whose original (n, 2) `sizes` are given, or a `share` of them."""
        shapes = fitted(sizes, self.config.data.image_size)
        canvases = canvas_for(sizes, self.config.data.image_size)
        batches = list(same_canvas(canvases, self.config.eval.batch_size))[share]
        parts = []

        def prepare(index: int) -> NDArray[np.uint8]:
            return letterbox(read(index), shapes[index], canvases[index])

        with ThreadPoolExecutor() as pool, explaining_memory("Lower eval.batch_size."):
            # pairwise looks one batch ahead, which is decoded while this one runs.
            loading = (pool.map(prepare, batch) for batch in [*batches, np.empty(0, np.int64)])
            for batch, (images, _) in zip(batches, pairwise(loading), strict=True):
                pixels = torch.from_numpy(np.stack(list(images))).to(self.compute.device)
                content = torch.from_numpy(shapes[batch]).float().to(self.compute.device)
                with self.compute.autocast():
                    found = self.model.detect(pixels, content, min_score, limit)
                owners = np.repeat(batch, [len(image.scores) for image in found])
                boxes, scores, labels = (
                    torch.cat(c).cpu().numpy() for c in zip(*found, strict=True)
                )
                original = np.tile(sizes[owners], 2)
                boxes = np.minimum(boxes * (original / np.tile(shapes[owners], 2)), original)
                real = (boxes[:, 2:] > boxes[:, :2]).all(1)  # not wholly in the padding
                parts.append(Detections(*(c[real] for c in (owners, boxes, scores, labels))))
                if advance:
                    advance(len(batch))
        return joined(parts)


def letterbox(
    image: NDArray[np.uint8], shape: NDArray[np.int64], canvas: NDArray[np.int64]
) -> NDArray[np.uint8]:
    """Scale to the width and height `shape`, and pad the bottom and right up to `canvas`."""
    method = cv2.INTER_AREA if image.shape[1] > shape[0] else cv2.INTER_LINEAR
    resized = cv2.resize(image, shape.tolist(), interpolation=method)
    right, bottom = (canvas - shape).tolist()
    padded = cv2.copyMakeBorder(
        resized, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=MEAN_COLOUR
    )
    return np.asarray(padded, np.uint8)


def joined(parts: Sequence[Detections]) -> Detections:
    """Join detections in image order, however they were batched or shared out."""
    images = np.concatenate([np.empty(0, np.int64), *(part.images for part in parts)])
    order = np.argsort(images, kind="stable")
    return Detections(
        images[order],
        np.concatenate([np.empty((0, 4)), *(part.boxes for part in parts)])[order],
        np.concatenate([np.empty(0), *(part.scores for part in parts)])[order],
        np.concatenate([np.empty(0, np.int64), *(part.labels for part in parts)])[order],
    )
