"""Train each arm on the same seeds, keeping the runs that are already there."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from detaug.augment.errors import InputError
from detaug.augment.policies import all_steps
from detaug.augment.registry import origin
from detaug.detection.checkpoints import LAST
from detaug.detection.config import Config
from detaug.detection.data.contents import content_hash
from detaug.detection.data.training_data import TrainingData
from detaug.detection.evaluation.scores import Scores
from detaug.detection.experiments.arms import Arm
from detaug.detection.experiments.comparison import Comparison, Row, Run, data_name, slug
from detaug.detection.outputs import require_folder
from detaug.detection.training.folder import METRICS
from detaug.detection.training.ranks import Ranks
from detaug.detection.training.run import METRICS_FORMAT, check_devices, train
from detaug.detection.training.starting import open_data, starting_model

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Job:
    row: Row
    config: Config
    folder: Path
    data: TrainingData


def compare(arms: Sequence[Arm], seeds: int, out: Path) -> Comparison:
    """Check every run, then train those that `out` does not hold yet."""
    require_folder(out)
    if Ranks.from_environment().count > 1:
        raise InputError("a comparison trains on one device at a time. Run it without torchrun.")
    comparison, jobs = _plan(arms, seeds, out)
    kept = {job.folder: _read_run(job) for job in jobs if (job.folder / METRICS).exists()}
    _check_models([job for job in jobs if job.folder not in kept])
    total = len(jobs)
    log.info(f"{total} runs in {out}: {len(kept)} finished earlier, {total - len(kept)} to train.")
    while jobs:
        job = jobs.pop(0)  # decoded images are freed with the last job that uses them
        if job.folder not in kept:
            name = f"{job.row.arm.name}, seed {job.config.seed}, {len(job.data.train):,} images"
            log.info(f"Run {total - len(jobs)} of {total}: {name}")
            train(job.config, job.folder, data=job.data, resume=True)
        job.row.runs.append(kept.get(job.folder) or _read_run(job))
    return comparison


def default_folder(command: str, config: Config) -> Path:
    """The same on every call, so that running a command again finds its runs."""
    return Path("runs") / slug(f"{command}-{data_name(config)}")


def run_name(config: Config, data: TrainingData) -> str:
    """Name a run by everything that decides its result, so that a changed one never meets it."""
    plugins = [origin(step["op"]) for step in all_steps(config.augment)]
    start = config.start_from
    start = start / LAST if start and start.is_dir() else start
    files = [path for path in (start, config.model.pretrained, *plugins) if isinstance(path, Path)]
    contents = [content_hash(str(path)).hex() for path in dict.fromkeys(files)]
    identity = json.dumps([config.essentials(), data.fingerprint, contents], sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()[:10]
    return f"{slug(config.augment['name'])}-seed{config.seed}-{digest}"


def _plan(arms: Sequence[Arm], seeds: int, out: Path) -> tuple[Comparison, list[_Job]]:
    """Open each distinct choice of images once, and order its runs seed by seed."""
    opened: dict[str, tuple[TrainingData, list[Row]]] = {}
    rows = []
    for arm in arms:
        check_devices(arm.config, Ranks())
        images = arm.config.data.model_dump_json(exclude={"image_size", "square"})
        images += str(arm.config.start_from)
        if images not in opened:
            opened[images] = open_data(arm.config), []
        data, users = opened[images]
        rows.append(Row(arm, data.train, []))
        users.append(rows[-1])
    val, jobs = next(iter(opened.values()))[0].val, []
    for data, users in opened.values():
        if not (
            np.array_equal(data.val.paths, val.paths) and np.array_equal(data.val.boxes, val.boxes)
        ):
            raise InputError(
                f"{users[0].arm.name!r} and {arms[0].name!r} would be scored on different images, "
                "so their scores do not compare. Set one data.val_split for all."
            )
        for offset in range(seeds):
            for row in users:
                config = row.arm.config.updated({"seed": row.arm.config.seed + offset})
                jobs.append(_Job(row, config, out / run_name(config, data), data))
    return Comparison(rows, val), jobs


def _check_models(jobs: Sequence[_Job]) -> None:
    """Build each distinct model, so that a bad backbone does not wait behind hours of training."""
    distinct = {(job.config.model, job.config.start_from): job for job in jobs}
    built = [(job, starting_model(job.config, job.data)[0]) for job in distinct.values()]
    for (job, ours), (other, theirs) in combinations(built, 2):
        start = job.config.start_from
        if start and start == other.config.start_from and ours == theirs:
            raise InputError(
                f"{job.row.arm.name!r} and {other.row.arm.name!r} would train the same model, "
                f"since {start} decides the architecture. Leave out --from, or that --vary."
            )


def _read_run(job: _Job) -> Run:
    path = job.folder / METRICS
    try:
        metrics = json.loads(path.read_bytes())
        if metrics["format"] <= METRICS_FORMAT:
            scores = Scores.from_json(metrics)
            return Run(job.config.seed, job.folder, scores, metrics["steps"], metrics["history"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: damaged. Delete it, and the run will be scored again.") from None
    raise InputError(f"{path}: format {metrics['format']} is newer than this detaug. Upgrade it.")
