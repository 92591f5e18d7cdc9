"""Our own loop, as one trainer among others."""

from pathlib import Path
from typing import Any

from detaug.augment.errors import InputError
from detaug.detection.data.index import Split
from detaug.detection.devices import explaining_memory
from detaug.detection.evaluation.detections import Detections
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.inference.passes import Reader
from detaug.detection.inference.predictor import Predictor
from detaug.detection.trainers.interface import OWN_TRAINER, Cost, Job, trainer
from detaug.detection.trainers.timing import measured
from detaug.detection.training import run
from detaug.detection.training.ranks import Ranks
from detaug.detection.training.starting import starting_model
from detaug.detection.training.state import TrainState


@trainer(OWN_TRAINER)
class OwnLoop:
    def __init__(self, model: str) -> None:
        if model:
            raise InputError(
                f"--trainer {OWN_TRAINER} takes its model from the recipe, not {model!r}."
            )

    def try_out(self, job: Job) -> Cost:
        """Take a few real steps, on one device's share of a batch."""
        config, ranks = job.config.updated({"train.compile": False}), Ranks(count=job.devices)
        run.check_devices(job.config, Ranks(count=job.devices, local_rank=job.devices - 1))
        compute = run.check_devices(config, ranks)
        architecture, model = starting_model(config, job.data)
        loader = run.batch_loader(config, job.data, compute, ranks)
        with explaining_memory(run.LESS_MEMORY):
            state = TrainState(model, config, loader.total, compute, Ranks())
            parts = next(loader.batches(0, 0, compute.device))
            memory, seconds = measured(lambda: state.learn(parts[:1]).values.tolist(), model)
        return Cost(memory, len(parts) * seconds, architecture)

    def prepare(self, job: Job) -> None:
        run.decoded_images(job.config, job.data)
        job.data.validation_samples(job.config.data)

    def train(self, job: Job, folder: Path, start: Path | None) -> dict[str, Any]:
        config = job.config
        if job.share != 1:
            steps = round(job.share * config.train.steps(len(job.data.train)))
            config = config.updated({"train.max_steps": max(1, steps)})
        if start:  # the resolved architecture keeps a model that was trained from scratch unfrozen
            changes = {"start_from": start.resolve(), "model": Checkpoint.load(start).architecture}
            config = config.model_copy(update=changes)
        return run.train(config, folder, data=job.data, resume=True, devices=job.devices)

    def detect(self, folder: Path, split: Split, read: Reader) -> Detections:
        return Predictor.load(folder).detect(split, read=read)
