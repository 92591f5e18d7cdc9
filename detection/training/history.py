"""What a run remembers about itself, and writes to TensorBoard."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from detaug.detection.data.loader import Batch
from detaug.detection.data.samples import Samples
from detaug.detection.drawing import draw_boxes
from detaug.detection.evaluation.detections import Detections
from detaug.detection.training.events import EventFile
from detaug.detection.training.state import StepResult

_CURVE_POINTS = 100
_PICTURES = 4
_UNTIMED_STEPS = 5  # they pay for allocation, kernel selection and starting the workers


@dataclass
class History:
    """Plain data that is saved in `last.pt`, so that a resumed run reports the whole run."""

    history: list[dict[str, float]] = field(default_factory=list)
    recent_losses: list[float] = field(default_factory=list)  # since the last point of history
    skipped: list[int] = field(default_factory=list)
    best_map: float = -1.0
    threshold: float = 0.5
    timed_images: int = 0
    timed_seconds: float = 0.0
    waiting_seconds: float = 0.0

    @property
    def images_per_second(self) -> float:
        return self.timed_images / max(self.timed_seconds, 1e-9)


class TrainingLog:
    """Only the leading rank has a `folder`, and so a TensorBoard file."""

    def __init__(self, history: History, folder: Path | None, step: int, total: int) -> None:
        self.history, self.total = history, total
        self.loss = self._waiting = 0.0
        self.timed_from = step + min(_UNTIMED_STEPS, (total - step) // 2)
        self._since = time.perf_counter()
        self.board = EventFile(folder, step + 1) if folder else None

    def timed[T](self, batches: Iterable[T]) -> Iterator[T]:
        """Pass batches on, adding up the time spent waiting for them."""
        asked = time.perf_counter()
        for batch in batches:
            self._waiting += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def restart_clock(self) -> None:
        self._since, self._waiting = time.perf_counter(), 0.0

    def steps(self, outcomes: Sequence[StepResult], batch_size: int) -> None:
        """Read some steps' figures, with one wait for the device."""
        rows = torch.stack([outcome.values for outcome in outcomes]).tolist()
        record = self.history
        for outcome, (*losses, skipped) in zip(outcomes, rows, strict=True):
            if skipped:
                record.skipped.append(outcome.step)
            else:
                self.loss = sum(losses)
                record.recent_losses.append(self.loss)
            due = outcome.step % max(1, self.total // _CURVE_POINTS) == 0
            if due and record.recent_losses:
                mean = float(np.mean(record.recent_losses))
                record.history.append({"step": outcome.step, "loss": mean})
                record.recent_losses = []
            if not skipped and (due or outcome.step % 10 == 0):
                figures = {f"loss/{n}": v for n, v in zip(outcome.names, losses, strict=True)}
                figures |= {"loss/total": self.loss, "train/learning_rate": outcome.rate}
                self._scalars(outcome.step, figures)
        if outcomes[-1].step > self.timed_from:
            self._timing(outcomes[-1].step, len(outcomes) * batch_size)

    def _timing(self, step: int, images: int) -> None:
        seconds, waiting = time.perf_counter() - self._since, self._waiting
        self.history.timed_images += images
        self.history.timed_seconds += seconds
        self.history.waiting_seconds += waiting
        speed, share = images / seconds, waiting / seconds
        self._scalars(step, {"train/images_per_second": speed, "train/data_wait_share": share})

    def validation(self, step: int, mean_ap: float, ap50: float) -> None:
        history = self.history.history
        if not history or history[-1]["step"] != step:
            history.append({"step": step})
        history[-1] |= {"map": mean_ap, "map50": ap50}
        self._scalars(step, {"val/map": mean_ap, "val/map50": ap50})

    def augmented(self, step: int, batch: Batch, classes: Sequence[str]) -> None:
        images, boxes, labels = (values[:_PICTURES].cpu().numpy() for values in batch[:3])
        for i, image in enumerate(images):
            real = labels[i] >= 0
            drawn = draw_boxes(image, boxes[i][real], classes, labels[i][real])
            self._picture(f"augmented/{i}", drawn, step)

    def predicted(self, step: int, samples: Samples, found: Detections) -> None:
        for i in range(min(_PICTURES, len(samples))):
            image, rows = samples.image(i), (found.images == i)
            rows &= found.scores >= self.history.threshold
            boxes = found.boxes[rows] * image.shape[1] / samples.split.sizes[i, 0]
            drawn = draw_boxes(image, boxes, samples.split.classes, found.labels[rows])
            self._picture(f"predicted/{i}", drawn, step)

    def close(self) -> None:
        if self.board:
            self.board.close()

    def _scalars(self, step: int, figures: dict[str, float]) -> None:
        if self.board:
            self.board.scalars(step, figures)

    def _picture(self, name: str, image: NDArray[np.uint8], step: int) -> None:
        if self.board:
            self.board.image(step, name, image)
