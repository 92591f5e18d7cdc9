"""Settings and a folder in, a trained detector and its scores out."""

import json
import logging
import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from detaug.augment import load
from detaug.augment.errors import InputError
from detaug.detection.checkpoints import Checkpoint
from detaug.detection.config import Config
from detaug.detection.data.batches import Order, canvas_for
from detaug.detection.data.loader import Steps
from detaug.detection.data.samples import needed_long_side
from detaug.detection.data.survey import thin_boxes
from detaug.detection.data.training_data import TrainingData
from detaug.detection.devices import Compute, choose_compute, explaining_memory
from detaug.detection.outputs import write
from detaug.detection.training.folder import METRICS, earlier_work, locked, started
from detaug.detection.training.journal import Journal, Record
from detaug.detection.training.learner import Learner
from detaug.detection.training.loop import Loop
from detaug.detection.training.ranks import Ranks
from detaug.detection.training.starting import open_data, starting_model

log = logging.getLogger(__name__)

METRICS_FORMAT = 1
_LESS_MEMORY = (
    "Lower train.micro_batch_size (the images handled at once; the batch stays the same), "
    "or data.image_size."
)


def train(
    config: Config, out: str | Path, *, data: TrainingData | None = None, resume: bool = False
) -> dict[str, Any]:
    """Train into the folder `out`, and return what is written to its `metrics.json`."""
    folder, ranks = Path(out), Ranks.from_environment()
    compute = check_devices(config, ranks)
    with ranks.connected(compute.device, config.train.timeout_minutes), ExitStack() as stack:

        def claim() -> Checkpoint | None:
            stack.enter_context(locked(folder))
            return earlier_work(folder, config, resume)

        if not ranks.from_leader(folder.exists):  # so that bad data leaves no folder behind
            data = data or open_data(config)
        earlier = ranks.from_leader(claim)
        data = data or open_data(config, earlier)
        with explaining_memory(_LESS_MEMORY):
            loop = _prepare(config, data, folder, earlier, compute, ranks)
            stack.enter_context(closing(loop.journal))
            ranks.from_leader(lambda: stack.enter_context(started(folder, config)))
            scores = loop.run()
        record = loop.journal.record
        if record.skipped:
            log.warning(f"{len(record.skipped)} steps were skipped for a non-finite loss.")
        metrics = scores.to_json() | {
            "format": METRICS_FORMAT,
            "images_per_second": record.images_per_second,
            "data_wait_share": record.waiting_seconds / max(record.timed_seconds, 1e-9),
            "steps": loop.learner.total,
            "skipped_steps": len(record.skipped),
            "threshold": record.threshold,
            "precision": compute.precision,
            "history": record.history,
        }
        ranks.from_leader(lambda: write(folder / METRICS, json.dumps(metrics, indent=2), "train"))
    return metrics


def check_devices(config: Config, ranks: Ranks) -> Compute:
    """Choose this rank's device, or say why the run cannot use these ranks."""
    settings = config.train
    if settings.batch_size % ranks.count:
        raise InputError(
            f"train.batch_size={settings.batch_size} is the total over all devices, "
            f"and does not divide among {ranks.count}."
        )
    compute = choose_compute(settings.device, settings.precision, ranks.local_rank)
    if settings.compile == "graphs":
        accumulates = (settings.micro_batch_size or np.inf) < settings.batch_size // ranks.count
        if compute.device.type != "cuda" or accumulates:
            raise InputError(
                "train.compile=graphs needs a CUDA device and no gradient accumulation. "
                "Use train.compile=true."
            )
    return compute


def training_steps(config: Config, data: TrainingData, compute: Compute, ranks: Ranks) -> Steps:
    size, settings = config.data.image_size, config.train
    pipeline = load(config.augment, size, mirror_labels=data.mirrored)
    sizes = np.ones_like(data.train.sizes) if config.data.square else data.train.sizes
    order = Order(canvas_for(sizes, size), settings.batch_size, config.seed)
    return Steps(
        data.samples(needed_long_side(size, pipeline.max_zoom), training=True),
        pipeline,
        order,
        total=settings.max_steps or (settings.epochs or 1) * order.steps_per_epoch,
        share=ranks.share,
        micro_batch_size=settings.micro_batch_size,
        few_shapes=compute.device.type == "cuda" or bool(settings.compile),
    )


def default_workers(compute: Compute, ranks: Ranks) -> int:
    """None on a CPU, where loading is a small part of a step and every core is already busy."""
    spare = (os.cpu_count() or 1) // ranks.local_count - 1
    return min(12, max(1, spare)) if compute.device.type == "cuda" else 0


def _prepare(
    config: Config,
    data: TrainingData,
    folder: Path,
    earlier: Checkpoint | None,
    compute: Compute,
    ranks: Ranks,
) -> Loop:
    """Build everything that can fail on bad input, and only then write to the folder."""
    state = earlier.training if earlier else None
    if earlier and not state:
        raise InputError(f"cannot resume {folder}: its last.pt holds no optimiser state.")
    if state and (change := data.change_since(state["data"])):
        raise InputError(f"cannot resume {folder} with other data: {change}.")
    steps = training_steps(config, data, compute, ranks)
    zoom = max(1.0, np.mean(config.augment["scale"]))
    if thin := thin_boxes(data.train, config.data.image_size, config.augment["min_side_px"], zoom):
        log.warning(thin)
    architecture, model = (
        (earlier.architecture, earlier.detector()) if earlier else starting_model(config, data)
    )
    learner = Learner(model, config.train, steps.total, compute, ranks)
    if earlier and state:
        learner.restore(earlier.step, earlier.weights, state)
    log.info(
        f"{'Resuming' if earlier else 'Training'} {architecture.arch} ({architecture.backbone}) "
        f"with {config.augment['name']} into {folder}: {steps.total - learner.step} steps of "
        f"{config.train.batch_size} on {ranks.count} x {compute.device.type}, {compute.precision}."
    )
    record = Record(**state["record"]) if state else Record()
    journal = Journal(record, folder if ranks.leads else None, learner.step, steps.total)
    template = Checkpoint(
        config,
        architecture,
        data.train.classes,
        data.train.category_ids,
        {},
        0,
        0,
        data.train.decoding,
        data.seen,
    )
    workers = config.train.workers
    workers = default_workers(compute, ranks) if workers is None else workers
    return Loop(template, data, steps, learner, journal, folder, workers)
