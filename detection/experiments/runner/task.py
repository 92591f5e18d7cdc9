"""A job with its folder: what a worker is sent, and what it does with it."""

import io
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock

from detaug.augment.errors import InputError
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.scores import Scores
from detaug.detection.evaluation.scoring import score
from detaug.detection.outputs import RUN_LOCK, write
from detaug.detection.progress import Sink, reporting_to
from detaug.detection.terminal import quietly
from detaug.detection.trainers.interface import OWN_TRAINER, Job, find_trainer
from detaug.detection.training.folder import METRICS, METRICS_FORMAT

Metrics = dict[str, Any]
DETECTIONS = "detections.npz"


@dataclass(frozen=True)
class Task:
    job: Job
    folder: Path
    label: str
    work: float = 1.0  # in full trainings
    start: Path | None = None  # the folder of the job before
    measure: Callable[["Task", Metrics], Metrics] | None = None  # more to do with the detector

    def run(self, sink: Sink | None) -> Metrics:
        """Train and score, unless that has been done."""
        job, trainer = self.job, find_trainer(self.job.trainer)
        self.folder.mkdir(parents=True, exist_ok=True)
        # A worker of a command that was killed may still be at it: wait, and take its result.
        with (
            FileLock(self.folder / RUN_LOCK),
            reporting_to(sink),
            quietly("detaug", logging.WARNING),
        ):
            if not (self.folder / METRICS).exists():
                facts: Metrics = {"history": []} | trainer.train(job, self.folder, self.start)
            if not (self.folder / METRICS).exists():  # our own loop scores as it goes
                rules = job.config.eval.metric, job.config.eval.max_detections
                scores = score(job.data.val, self.detections(), *rules)
                metrics = facts | scores.to_json() | {"format": METRICS_FORMAT}
                write(self.folder / METRICS, json.dumps(metrics, indent=2), "train")
            metrics = read_metrics(self.folder)
            return self.measure(self, metrics) if self.measure else metrics

    def detections(self) -> Detections:
        """What the trained detector finds in the validation images. The folder keeps it."""
        path, data = self.folder / DETECTIONS, self.job.data
        if not path.exists():
            images = data.validation_samples(self.job.config.data)
            found = find_trainer(self.job.trainer).detect(self.folder, data.val, images.image)
            data.require_unchanged(cached_too=self.job.trainer != OWN_TRAINER)
            np.savez_compressed(content := io.BytesIO(), format=1, **found.to_arrays())
            write(path, content.getvalue(), "train")
        try:
            with np.load(path) as kept:
                return Detections.from_arrays(kept)
        except (ValueError, KeyError, EOFError, BadZipFile):
            raise InputError(f"{path}: damaged. Delete it, and it will be made again.") from None


def read_metrics(folder: Path) -> Metrics:
    path = folder / METRICS
    try:
        metrics: Metrics = json.loads(path.read_bytes())
        if metrics["format"] <= METRICS_FORMAT:
            Scores.from_json(metrics), metrics["steps"], metrics["history"]
            return metrics
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: damaged. Delete it, and the run will be scored again.") from None
    raise InputError(f"{path}: format {metrics['format']} is newer than this detaug. Upgrade it.")
