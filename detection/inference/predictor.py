"""Run a trained detector over images, and give boxes in the images' own coordinates."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.augment.steps import MEAN_COLOUR
from detaug.detection.config import Config
from detaug.detection.data.checks.findings import FileError
from detaug.detection.data.checks.leaks import leaks, without
from detaug.detection.data.checks.seen import SeenImages
from detaug.detection.data.checks.verify import prepared
from detaug.detection.data.images.bands import ORDINARY, Decoding
from detaug.detection.data.index import Split
from detaug.detection.data.load import Dataset
from detaug.detection.data.sampler import canvas_for, fitted, same_canvas
from detaug.detection.data.splits import HELD_OUT_SUFFIX, align, choose_splits
from detaug.detection.data.training_data import open_dataset
from detaug.detection.devices import Compute, choose_compute, explaining_memory, inference_precision
from detaug.detection.evaluation.detections import Detections, in_image_order
from detaug.detection.evaluation.scoring import USUAL_LIMIT, detection_limit
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.inference.inputs import Loaded, Prediction, Source, each_image, load_source
from detaug.detection.inference.scored_images import scored_split, seen_by
from detaug.detection.models.interface import Detector
from detaug.detection.settings import DataSettings

Reader = Callable[[int], NDArray[np.uint8]]  # an image by position, at any scale

CROWDED_LIMIT = 1000  # detections an image
_BATCHES_AHEAD = 8  # decoded at a time, so that images of one shape can find each other


@dataclass(frozen=True)
class Predictor:
    model: Detector
    config: Config
    classes: tuple[str, ...]
    threshold: float
    compute: Compute
    category_ids: tuple[int, ...] = ()  # each class's id in the training data
    decoding: Decoding = ORDINARY
    # From the data at hand to the images that it was trained and validated on.
    seen: Callable[[DataSettings], SeenImages | None] = lambda _: None

    @classmethod
    def load(cls, path: str | Path, device: str | None = None) -> Self:
        """Open a checkpoint, on a GPU if there is one and it was not trained with `cpu`."""
        checkpoint = Checkpoint.load(Path(path))
        train = checkpoint.config.train
        device = device or ("cpu" if train.device == "cpu" else "auto")
        compute = choose_compute(device, inference_precision(train.precision))
        model = checkpoint.detector().to(compute.device)
        classes, ids = checkpoint.classes, checkpoint.category_ids
        seen = cache(partial(seen_by, Path(path), replace(checkpoint, weights={})))
        about = checkpoint.threshold, compute, ids, checkpoint.decoding, seen
        return cls(model, checkpoint.config, classes, *about)

    def __call__(self, image: Source, threshold: float | None = None) -> Prediction:
        """Detect in one image: a file, an RGB uint8 (H, W, 3) array, or deep pixels."""
        return self._predictions([self._loaded(image)], threshold)[0]

    def predict(
        self,
        images: Source | Iterable[Source],
        threshold: float | None = None,
        limit: int | None = None,
        skip: Callable[[FileError], None] | None = None,
    ) -> Iterator[Prediction]:
        """Detect in files, folders and arrays, in order, holding only a few batches at a time.

        An unreadable file raises, or is handed to `skip` and left out.
        """
        waiting, count = each_image(images), _BATCHES_AHEAD * self.config.eval.batch_size

        def attempt(image: Source) -> Loaded | FileError:
            try:
                return self._loaded(image)
            except FileError as error:
                if skip is None:
                    raise
                return error

        with ThreadPoolExecutor() as pool:
            windows = iter(lambda: list(islice(waiting, count)), [])
            loading = (pool.map(attempt, window) for window in chain(windows, [[]]))
            for window, _ in pairwise(loading):
                usable = []
                for loaded in window:
                    if isinstance(loaded, Loaded):
                        usable.append(loaded)
                    elif skip:
                        skip(loaded)
                yield from self._predictions(usable, threshold, limit) if usable else ()

    def checked_threshold(self, threshold: float | None) -> float:
        """The given score, or else the one with the best F1 at validation."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"the threshold is {threshold:g}; give a score from 0 to 1, like 0.5.")
        return self.threshold if threshold is None else threshold

    def _loaded(self, image: Source) -> Loaded:
        return load_source(image, self.config.data.image_size, self.decoding)

    def _predictions(
        self, images: Sequence[Loaded], threshold: float | None, limit: int | None = None
    ) -> list[Prediction]:
        threshold = self.checked_threshold(threshold)
        limit = limit or self.config.eval.max_detections
        sizes = np.array([image.size for image in images], np.int32)

        def detect(which: NDArray[np.int64], most: int) -> Detections:
            floor = just_below(threshold)
            found = self.run(lambda index: images[which[index]].pixels, sizes[which], floor, most)
            return replace(found, images=which[found.images])

        found = detect(np.arange(len(images)), limit or USUAL_LIMIT)
        full = np.flatnonzero(np.bincount(found.images) >= USUAL_LIMIT)
        if len(full) and not limit:  # a high limit costs time, so only crowded images get it
            others = found[~np.isin(found.images, full)]
            found = in_image_order([others, detect(full, CROWDED_LIMIT)])
        found = found[found.scores >= threshold]
        ends = np.searchsorted(found.images, np.arange(1, len(images)))
        columns = (np.split(column, ends) for column in (found.boxes, found.scores, found.labels))
        return [
            Prediction(image.path, image.size, boxes, scores, labels, self.classes)
            for image, boxes, scores, labels in zip(images, *columns, strict=True)
        ]

    def validation_split(
        self, data: Path | None = None, images: Path | None = None, name: str | None = None
    ) -> Split:
        """A split with this detector's classes: by default the one it was validated on.

        Images that it was trained on are left out, unless a training split is named.
        """
        settings, dataset = self._dataset(data, images)
        split = scored_split(dataset, self.config.data, self.seen(settings), name)
        return align(prepared(dataset, split, settings.skip_unreadable), self.classes)

    def training_split(self, data: Path | None, images: Path | None, scored: Split) -> Split:
        """The same data's training images, less those that `scored` holds, copies included."""
        own, dataset = self._dataset(data, images)
        same = own.path == self.config.data.path
        choice = (own.train_split, own.val_split, own.train_size) if same else (None, None, None)
        split = choose_splits(dataset, *choice, self.seen(own))[0]
        split = without(split, leaks(dataset, split, scored)[:, 0])
        if not len(split):
            raise InputError(
                f"every training image is also in {scored.name!r}, which is being scored. "
                f"Score other images, as with --split {split.name}{HELD_OUT_SUFFIX}."
            )
        return align(prepared(dataset, split, own.skip_unreadable), self.classes)

    def _dataset(self, data: Path | None, images: Path | None) -> tuple[DataSettings, Dataset]:
        """Open a data set, by default the detector's own, as its training data was opened."""
        own = self.config.data
        path = own.path if data is None or data.resolve() == own.path else data
        images = images or (own.images if path == own.path else None)
        settings = own.model_copy(update={"path": path, "images": images})
        return settings, open_dataset(settings, self.decoding)

    def limit(self, split: Split) -> int:
        return detection_limit(split, self.config.eval.max_detections)

    def detect(
        self,
        split: Split,
        advance: Callable[[int], None] | None = None,
        read: Reader | None = None,
        share: slice = slice(None),
    ) -> Detections:
        """Detect as validation does: down to a low score, so that AP can be computed."""
        read = read or partial(split.image, long_side=self.config.data.image_size)
        floor = self.config.eval.min_score
        return self.run(read, split.sizes, floor, self.limit(split), advance, share)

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
                columns = [torch.cat(column).cpu() for column in zip(*found, strict=True)]
                boxes, scores = (column.float().numpy() for column in columns[:2])
                labels = columns[2].numpy()
                original = np.tile(sizes[owners], 2)
                boxes = np.minimum(boxes * (original / np.tile(shapes[owners], 2)), original)
                real = (boxes[:, 2:] > boxes[:, :2]).all(1)  # not wholly in the padding
                parts.append(Detections(*(c[real] for c in (owners, boxes, scores, labels))))
                if advance:
                    advance(len(batch))
        return in_image_order(parts)


def just_below(threshold: float) -> float:
    """A detector keeps what exceeds its `min_score`, but a threshold includes itself."""
    return threshold * (1 - 1e-6)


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
