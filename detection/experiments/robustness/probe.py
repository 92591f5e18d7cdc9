"""Show a detector changed copies of one image, and see how its objects fare."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from detaug.augment.execute import execute
from detaug.augment.sample import Image, Sample, size_of
from detaug.augment.steps import Warp
from detaug.detection.data.sampler import fitted
from detaug.detection.data.samples import network_labels
from detaug.detection.evaluation.detections import Detections
from detaug.detection.experiments.robustness.manifold import NO_CHANGE, Change, in_pixels
from detaug.detection.experiments.robustness.objects import MIN_IOU, fits, in_frame
from detaug.detection.inference.passes import letterbox
from detaug.detection.inference.predictor import Predictor, just_below


@dataclass(frozen=True, slots=True)
class Sighting:
    """What the detector made of one changed image."""

    change: Change
    found: Detections
    scores: NDArray[np.float64]  # each object's best: 0 if lost, infinite if out of the frame

    @property
    def lost(self) -> NDArray[np.bool_]:
        return np.asarray(self.scores == 0)

    @property
    def weakest(self) -> float:
        return float(self.scores.min(initial=np.inf))


class Probe:
    """Follows the labelled objects that the detector finds in the unchanged image."""

    def __init__(self, predictor: Predictor, sample: Sample, threshold: float, limit: int) -> None:
        self._predictor, self._threshold, self._limit = predictor, threshold, limit
        shape = fitted(sample.size, predictor.passes.scale.long_side)
        self.image = letterbox(sample.image, shape, shape)
        self.boxes = np.asarray(sample.boxes * np.tile(shape / sample.size, 2), np.float64)
        self.labels = network_labels(sample)  # an ignored region's matches no detection
        (first,) = self.look([NO_CHANGE])
        followed = np.isfinite(first.scores) & ~first.lost
        self.boxes, self.labels = self.boxes[followed], self.labels[followed]
        self.unchanged = Sighting(NO_CHANGE, first.found, first.scores[followed])

    def changed(self, change: Change) -> Image:
        """Warp with the augmentation engine, so that a saved policy gives these very pixels."""
        size = size_of(self.image)
        return execute(self.image, [Warp(in_pixels(change, size), size)])

    def look(self, changes: Sequence[Change]) -> list[Sighting]:
        """Detect as `predict` would in each changed image."""
        sizes = np.tile(np.array(size_of(self.image), np.int32), (len(changes), 1))
        floor = just_below(self._threshold)
        run = self._predictor.passes.run
        found = run(lambda n: self.changed(changes[n]), sizes, floor, self._limit)
        return [self._judged(change, found[found.images == n]) for n, change in enumerate(changes)]

    def _judged(self, change: Change, found: Detections) -> Sighting:
        size = size_of(self.image)
        moved = in_pixels(change, size)
        matches = fits(self.boxes, moved, found.boxes) >= MIN_IOU
        matches &= self.labels[:, None] == found.labels
        best = (matches * found.scores).max(1, initial=0)
        return Sighting(change, found, np.where(in_frame(self.boxes, moved, size), best, np.inf))
