"""Run a trained detector over images, and give boxes in the images' own coordinates."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detaug.augment.errors import InputError
from detaug.augment.sample import MAX_SIDE
from detaug.detection.config import Config
from detaug.detection.data.checks.findings import FileError
from detaug.detection.data.checks.leaks import leaks, without
from detaug.detection.data.checks.seen import SeenImages
from detaug.detection.data.checks.verify import prepared
from detaug.detection.data.formats.raw import MAX_BOXES
from detaug.detection.data.images.bands import ORDINARY, Decoding
from detaug.detection.data.index import Split
from detaug.detection.data.load import Dataset
from detaug.detection.data.scale import Scale
from detaug.detection.data.splits import HELD_OUT_SUFFIX, align, choose_splits
from detaug.detection.data.training_data import open_dataset
from detaug.detection.devices import Compute, choose_compute, inference_precision
from detaug.detection.evaluation.detections import Detections, in_image_order
from detaug.detection.evaluation.scoring import USUAL_LIMIT, detection_limit
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.inference.inputs import (
    Loaded,
    Prediction,
    Source,
    each_image,
    in_groups,
    load_source,
)
from detaug.detection.inference.passes import Passes, Reader, Tile
from detaug.detection.inference.scored_images import scored_split, seen_by
from detaug.detection.models.interface import Detector
from detaug.detection.settings import DataSettings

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
    scale: Scale | None = None  # as learned
    tile: Tile = "auto"

    @classmethod
    def load(
        cls,
        path: str | Path,
        device: str | None = None,
        *,
        size: int | None = None,
        tile: Tile = "auto",
        nms_iou: float | None = None,
    ) -> Self:
        """Open a checkpoint, on a GPU if there is one and it was not trained with `cpu`.

        `size` is a long side to scale images to. `tile` is `auto`, `off`, or a tile's side in the
        file's pixels. `nms_iou` is the overlap above which the weaker of two boxes is dropped.
        """
        if tile not in ("auto", "off") and not (isinstance(tile, int) and tile >= 32):
            raise InputError(f"--tile is {tile!r}; give auto, off, or a side of 32 px or more.")
        if size is not None and (isinstance(tile, int) or not 32 <= size <= MAX_SIDE):
            raise InputError(f"give --size from 32 to {MAX_SIDE:,}, and no --tile in pixels.")
        if nms_iou is not None and not 0 < nms_iou <= 1:
            raise InputError(f"--nms-iou is {nms_iou:g}; give an overlap from 0 to 1, like 0.5.")
        checkpoint = Checkpoint.load(Path(path))
        train = checkpoint.config.train
        device = device or ("cpu" if train.device == "cpu" else "auto")
        compute = choose_compute(device, inference_precision(train.precision))
        model = checkpoint.detector().to(compute.device)
        classes, ids = checkpoint.classes, checkpoint.category_ids
        seen = cache(partial(seen_by, Path(path), replace(checkpoint, weights={})))
        about = checkpoint.threshold, compute, ids, checkpoint.decoding, seen
        if nms_iou:
            model.nms_iou = nms_iou
        predictor = cls(model, checkpoint.config, classes, *about, checkpoint.scale, tile)
        return predictor.at_size(size) if size else predictor

    def __call__(self, image: Source, threshold: float | None = None) -> Prediction:
        """Detect in a file, a PIL image, an RGB uint8 (H, W, 3) array, or deep pixels."""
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
            windows = in_groups(waiting, count, self._detail)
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

    def _detail(self, size: ArrayLike) -> int:
        return int(self.passes.detail(np.asarray(size)))

    def _loaded(self, image: Source) -> Loaded:
        return load_source(image, self._detail, self.decoding)

    def _predictions(
        self, images: Sequence[Loaded], threshold: float | None, limit: int | None = None
    ) -> list[Prediction]:
        threshold = self.checked_threshold(threshold)
        limit = limit or self.config.eval.max_detections
        sizes = np.array([image.size for image in images], np.int32)

        def detect(which: NDArray[np.int64], most: int) -> Detections:
            floor = just_below(threshold)
            found = self.passes.run(
                lambda index: images[which[index]].pixels, sizes[which], floor, most
            )
            return replace(found, images=which[found.images])

        # A high limit costs time, so only crowded images get it, and large ones at once.
        large = self.passes.detail(sizes) > self.passes.scale.long_side
        found = detect(np.flatnonzero(~large), limit or USUAL_LIMIT)
        full = np.flatnonzero(np.bincount(found.images) >= (np.inf if limit else USUAL_LIMIT))
        parts = [found[~np.isin(found.images, full)], detect(full, CROWDED_LIMIT)]
        found = in_image_order([*parts, detect(np.flatnonzero(large), limit or MAX_BOXES)])
        found = found[found.scores >= threshold]
        ends = np.searchsorted(found.images, np.arange(len(images) + 1))
        if self.model.segments and found.outlines is None:
            found = found.replace(outlines=np.empty(0, object))
        return [
            Prediction(
                i.path, i.size, own.boxes, own.scores, own.labels, self.classes, own.outlines
            )
            for i, own in zip(images, (found[a:b] for a, b in pairwise(ends)), strict=True)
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
        return settings, open_dataset(settings, self.decoding, self.model.segments)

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
        read = read or (lambda index: split.image(index, self._detail(split.sizes[index])))
        floor = self.config.eval.min_score
        return self.passes.run(read, split.sizes, floor, self.limit(split), advance, share)

    @cached_property
    def passes(self) -> Passes:
        scale = self.scale or Scale(self.config.data.image_size)
        return Passes(self.model, self.compute, scale, self.config.eval.batch_size, self.tile)

    def at_size(self, size: int) -> Self:
        """The same detector, with every image's long side scaled to `size`."""
        own = self.passes.scale
        return replace(self, scale=Scale(size, own.input_px, large_px=own.large_px))


def just_below(threshold: float) -> float:
    """A detector keeps what exceeds its `min_score`, but a threshold includes itself."""
    return threshold * (1 - 1e-6)
