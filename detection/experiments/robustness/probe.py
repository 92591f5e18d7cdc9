"""Show a detector changed copies of one image, and see how its objects fare."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from detaug.augment.execute import execute
from detaug.augment.sample import Image, Sample, size_of
from detaug.augment.steps import Warp
from detaug.detection.data.batches import canvas_for, fitted
from detaug.detection.experiments.robustness.manifold import NO_CHANGE, Change, in_pixels
from detaug.detection.experiments.robustness.objects import MIN_IOU, fits, in_frame
from detaug.detection.inference import Predictor, just_below, letterbox
from detaug.detection.models.interface import Found


@dataclass(frozen=True, slots=True)
class Sighting:
    """What the detector made of one changed image."""

    change: Change
    found: Found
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
        long_side = predictor.config.data.image_size
        self._shape, self._canvas = (f(sample.size, long_side) for f in (fitted, canvas_for))
        self.image = letterbox(sample.image, self._shape, self._shape)
        self.boxes = sample.boxes * np.tile(self._shape / sample.size, 2)
        self.labels = sample.labels  # an ignored region's matches no detection
        (first,) = self.look([NO_CHANGE])
        followed = np.isfinite(first.scores) & ~first.lost
        self.boxes, self.labels = self.boxes[followed], self.labels[followed]
        self.unchanged = Sighting(NO_CHANGE, first.found, first.scores[followed])

    def changed(self, change: Change) -> Image:
        """Warp with the augmentation engine, so that a saved policy gives these very pixels."""
        size = size_of(self.image)
        return execute(self.image, [Warp(in_pixels(change, size), size)])

    @torch.no_grad()
    def look(self, changes: Sequence[Change]) -> list[Sighting]:
        step, sightings = self._predictor.config.eval.batch_size, []
        for start in range(0, len(changes), step):
            batch = changes[start : start + step]
            for change, found in zip(batch, self._detect(self._pixels(batch)), strict=True):
                scores = self._scores(change, found).double().cpu().numpy()
                sightings.append(Sighting(change, found, scores))
        return sightings

    @torch.enable_grad()  # type: ignore[no-untyped-call,untyped-decorator]
    def gradient(self, change: Change) -> Change:
        """How the weakest object's score grows with each of the change's six numbers."""
        pixels = self._pixels([change]).float().requires_grad_()
        weakest = self._scores(change, self._detect(pixels)[0]).min()
        if not weakest.requires_grad:
            return NO_CHANGE
        width, height = size_of(self.image)
        by_pixel = torch.autograd.grad(weakest, pixels)[0][0, :height, :width].cpu().numpy()
        nudges = np.eye(6) / max(width, height)  # about a pixel
        moves = (
            np.subtract(
                self.changed(change + nudge), self.changed(change - nudge), dtype=np.float32
            )
            for nudge in nudges
        )
        return np.array([np.vdot(by_pixel, move) for move in moves]) / (2 * nudges.max())

    def _pixels(self, changes: Sequence[Change]) -> Tensor:
        images = [letterbox(self.changed(change), self._shape, self._canvas) for change in changes]
        return torch.from_numpy(np.stack(images)).to(self._predictor.compute.device)

    def _detect(self, pixels: Tensor) -> list[Found]:
        sizes = torch.from_numpy(self._shape).float().to(pixels.device).expand(len(pixels), 2)
        floor = just_below(self._threshold)
        with self._predictor.compute.autocast():
            return self._predictor.model.detect(pixels, sizes, floor, self._limit)

    def _scores(self, change: Change, found: Found) -> Tensor:
        size = size_of(self.image)
        moved = in_pixels(change, size)
        overlaps = fits(self.boxes, moved, found.boxes.detach().double().cpu().numpy())
        matches = (overlaps >= MIN_IOU) & (self.labels[:, None] == found.labels.cpu().numpy())
        candidates = found.scores.new_tensor(matches) * found.scores
        best = torch.nn.functional.pad(candidates, (0, 1)).amax(1)
        gone = torch.from_numpy(~in_frame(self.boxes, moved, size)).to(best.device)
        return best.masked_fill(gone, torch.inf)
