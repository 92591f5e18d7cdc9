"""Settings and a folder in, a trained detector and its scores out."""

import json
import logging
import shutil
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detaug.augment import load
from detaug.augment.errors import InputError
from detaug.detection.config import Config
from detaug.detection.data.checks.findings import counted
from detaug.detection.data.checks.survey import thin_boxes
from detaug.detection.data.images.probes import sharing_the_work
from detaug.detection.data.loader import BatchLoader
from detaug.detection.data.sampler import BatchSampler
from detaug.detection.data.samples import Samples
from detaug.detection.data.training_data import TrainingData
from detaug.detection.data.windows import decoded_sides, training_canvases, training_source
from detaug.detection.devices import Compute, choose_compute, explaining_memory
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.machine import usable_cores
from detaug.detection.outputs import write
from detaug.detection.training.folder import (
    METRICS,
    METRICS_FORMAT,
    earlier_work,
    locked,
    require_same_run,
    started,
)
from detaug.detection.training.history import History, TrainingLog
from detaug.detection.training.identity import run_identity
from detaug.detection.training.loop import Loop
from detaug.detection.training.ranks import Ranks
from detaug.detection.training.starting import (
    check_outlines,
    open_data,
    segments,
    starting_model,
    uses_outlines,
)
from detaug.detection.training.state import TrainState

log = logging.getLogger(__name__)

SHARED_MEMORY = Path("/dev/shm")
_QUICK_TO_DECODE_PX = 1024
LESS_MEMORY = (
    "Lower train.micro_batch_size (the images handled at once; the batch stays the same), "
    "or data.image_size."
)


def train(
    config: Config,
    out: str | Path,
    *,
    data: TrainingData | None = None,
    resume: bool = False,
    devices: int = 1,
) -> dict[str, Any]:
    """Train into the folder `out`, and return what is written to its `metrics.json`."""
    folder, ranks = Path(out), Ranks.from_environment()
    if devices > 1 and ranks.count == 1:
        from detaug.detection.training.launch import launch

        check_devices(config, Ranks(count=devices, local_rank=devices - 1))
        return launch(devices, partial(train, config, folder, data=data, resume=resume))
    compute = check_devices(config, ranks)
    compute.make_current()
    with ranks.connected(compute.device, config.train.timeout_minutes), ExitStack() as stack:

        def claim() -> Checkpoint | None:
            stack.enter_context(locked(folder))
            return earlier_work(folder, config, resume)

        with sharing_the_work(ranks.divide):
            if not ranks.from_leader(folder.exists):  # so that bad data leaves no folder behind
                data = data or open_data(config)
            earlier = ranks.from_leader(claim)
            data = data or open_data(config, earlier)
        with explaining_memory(LESS_MEMORY):
            loop = _prepare(config, data, folder, earlier, compute, ranks)
            stack.enter_context(closing(loop.log))
            stack.enter_context(closing(loop.state))
            ranks.from_leader(lambda: stack.enter_context(started(folder, config)))
            scores = loop.run()
        record = loop.log.history
        if record.skipped:
            log.warning(f"Skipped {counted(len(record.skipped), 'step')} for a non-finite loss.")
        metrics = scores.to_json() | {
            "format": METRICS_FORMAT,
            "images_per_second": record.images_per_second,
            "data_wait_share": record.waiting_seconds / max(record.timed_seconds, 1e-9),
            "steps": loop.state.total,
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
    if compute.device.type == "mps" and ranks.count > 1:
        raise InputError("Apple's GPU is one device. Use one, or train.device=cpu.")
    if settings.compile == "graphs":
        accumulates = (settings.micro_batch_size or np.inf) < settings.batch_size // ranks.count
        if compute.device.type != "cuda" or accumulates:
            raise InputError(
                "train.compile=graphs needs a CUDA device and no gradient accumulation. "
                "Use train.compile=true."
            )
    return compute


def decoded_images(config: Config, data: TrainingData) -> Samples:
    """Images that windows are cut from are decoded once, even if they must wait on disk."""
    scale = data.scale(config.data)
    sides = decoded_sides(data.train.sizes, scale, load(config.augment).max_zoom)
    large = bool(scale.window and data.train.sizes.max() > _QUICK_TO_DECODE_PX)
    return data.samples(sides, training=True, spill=large)


def batch_loader(
    config: Config,
    data: TrainingData,
    compute: Compute,
    ranks: Ranks,
    earlier: Checkpoint | None = None,
) -> BatchLoader:
    check_outlines(config, data, earlier)
    scale, square, settings = data.scale(config.data), config.data.square, config.train
    canvases = training_canvases(data.train.sizes, scale, square)
    samples = decoded_images(config, data)
    if data.train.outlines is not None and not uses_outlines(config, earlier):
        samples = samples.boxes_only()
    return BatchLoader(
        training_source(samples, scale, square),
        load(config.augment, scale.input_px, mirror_labels=data.mirrored),
        BatchSampler(canvases, settings.batch_size, config.seed),
        total=settings.steps(len(data.train)),
        share=ranks.share,
        micro_batch_size=settings.micro_batch_size,
        few_shapes=compute.device.type == "cuda" or bool(settings.compile),
        masks=segments(config, earlier),
    )


def worker_count(config: Config, compute: Compute, ranks: Ranks) -> int:
    """By default none on a CPU, where loading is a small part of a step and every core is busy."""
    spare, chosen = usable_cores() // ranks.local_count - 1, config.train.workers
    usual = min(12, max(1, spare)) if compute.device.type == "cuda" else 0
    workers = usual if chosen is None else chosen
    if workers and SHARED_MEMORY.is_dir():
        # Each worker keeps two batches ready there, and is building a third.
        each = 3 * config.train.batch_size * 3 * config.data.image_size**2
        room = shutil.disk_usage(SHARED_MEMORY).free // each
        if room < workers:
            shortage = (
                f"{SHARED_MEMORY} has room for the batches of {room} loading processes, not "
                f"{workers}. In Docker, pass --shm-size={workers * each // 2**30 + 1}g."
            )
            if chosen:
                raise InputError(f"{shortage} Or lower train.workers.")
            log.warning(shortage)
            return room
    return workers


def _prepare(
    config: Config,
    data: TrainingData,
    folder: Path,
    earlier: Checkpoint | None,
    compute: Compute,
    ranks: Ranks,
) -> Loop:
    """Build everything that can fail on bad input, and only then write to the folder."""
    identity, workers = run_identity(config, data), worker_count(config, compute, ranks)
    if earlier:
        require_same_run(folder, earlier, config, identity)
    saved = earlier.training if earlier else None
    loader = batch_loader(config, data, compute, ranks, earlier)
    zoom, scale = max(1.0, np.mean(config.augment["scale"])), data.scale(config.data)
    sides = scale.long_sides(data.train.sizes)
    if thin := thin_boxes(
        data.train, scale.long_side, config.augment["min_side_px"], zoom * sides / scale.long_side
    ):
        log.warning(thin)
    architecture, model = (
        (earlier.architecture, earlier.detector()) if earlier else starting_model(config, data)
    )
    state = TrainState(model, config, loader.total, compute, ranks)
    if earlier and saved:
        state.restore(earlier.step, earlier.weights, saved)
    log.info(
        f"{'Resuming' if earlier else 'Training'} {architecture.arch} ({architecture.backbone}) "
        f"with {config.augment['name']} into {folder}: {loader.total - state.step} steps of "
        f"{config.train.batch_size} on {ranks.count} x {compute.device.type}, {compute.precision}."
    )
    history = History(**saved["record"]) if saved else History()
    training_log = TrainingLog(history, folder if ranks.leads else None, state.step, loader.total)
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
        scale,
    )
    return Loop(template, identity, data, loader, state, training_log, folder, workers)
