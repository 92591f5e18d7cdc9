"""Train each arm on the same seeds, keeping the runs that are already there."""

import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np

from detaug.augment.errors import InputError
from detaug.detection.config import Config
from detaug.detection.data.training_data import TrainingData
from detaug.detection.evaluation.scores import Scores
from detaug.detection.experiments.arms import Arm
from detaug.detection.experiments.comparison import Comparison, Row, Run, data_name, slug
from detaug.detection.experiments.format_1 import OldRuns
from detaug.detection.experiments.runner.base import Runner, RunOptions, open_runner
from detaug.detection.experiments.runner.task import Task, read_metrics
from detaug.detection.outputs import require_folder
from detaug.detection.terminal import quietly
from detaug.detection.trainers.interface import OWN_TRAINER, Job
from detaug.detection.training.folder import METRICS
from detaug.detection.training.identity import checksum_of
from detaug.detection.training.starting import open_data

log = logging.getLogger(__name__)


def compare(arms: Sequence[Arm], seeds: int, out: Path, options: RunOptions) -> Comparison:
    """Check every run, then train those that `out` does not hold yet."""
    require_folder(out)
    with open_runner(options) as runner:
        comparison, tasks = _plan(arms, seeds, out, runner)
        runs = [(row, task.job.config.seed, task.folder) for row, task in tasks]
        kept = [
            folder for _, _, folder in runs if (folder / METRICS).exists() and read_metrics(folder)
        ]
        tasks = [(row, task) for row, task in tasks if task.folder not in kept]
        _try_out(tasks, runner)
        log.info(f"{len(runs)} runs in {out}: {len(kept)} finished earlier, {len(tasks)} to train.")
        # Decoded images are freed with the last task that uses them.
        ends = runner.run(lambda: tasks.pop(0)[1] if tasks else None, len(tasks), len(tasks))
        with closing(ends):
            for number, (task, metrics) in enumerate(ends, len(kept) + 1):
                score = 100 * metrics.result()["map"]
                log.info(f"Run {number} of {len(runs)}: {task.label}: mAP {score:.1f}")
    for row, seed, folder in runs:
        kept_metrics = read_metrics(folder)
        scores, steps = Scores.from_json(kept_metrics), kept_metrics["steps"]
        row.runs.append(Run(seed, folder, scores, steps, kept_metrics["history"]))
    return comparison


def default_folder(command: str, config: Config) -> Path:
    """The same on every call, so that running a command again finds its runs."""
    return Path("runs") / slug(f"{command}-{data_name(config)}")


def _folder(out: Path, job: Job) -> Path:
    """Named by the job's identity, so that a changed job never meets it, and a renamed one does."""
    ending = f"-seed{job.config.seed}-{checksum_of(job.identity)}"
    return min(out.glob(f"*{ending}"), default=out / (slug(job.config.augment["name"]) + ending))


def _plan(
    arms: Sequence[Arm], seeds: int, out: Path, runner: Runner
) -> tuple[Comparison, list[tuple[Row, Task]]]:
    """Open each distinct choice of images once, and order its runs seed by seed."""
    groups: dict[str, list[int]] = {}
    configs, options = [runner.pinned(arm.config) for arm in arms], runner.options
    for number, config in enumerate(configs):
        images = config.data.model_dump_json(exclude={"image_size", "square"})
        groups.setdefault(f"{images}{config.start_from}", []).append(number)
    old = OldRuns(out) if options.trainer == OWN_TRAINER else None
    rows: dict[int, Row] = {}
    tasks, val = [], None
    for numbers in groups.values():
        data = _open([configs[number] for number in numbers], old)
        val = val or data.val
        if not (
            np.array_equal(data.val.paths, val.paths) and np.array_equal(data.val.boxes, val.boxes)
        ):
            raise InputError(
                f"{arms[numbers[0]].name!r} and {arms[0].name!r} would be scored on different "
                "images, so their scores do not compare. Set one data.val_split for all."
            )
        rows |= {number: Row(arms[number], data.train, []) for number in numbers}
        for offset, number in product(range(seeds), numbers):
            config = configs[number].updated({"seed": configs[number].seed + offset})
            job = Job(config, data, options.trainer, devices=options.devices)
            folder = (old and old.find(config, data)) or _folder(out, job)
            size = f", {len(data.train):,} images" * (len(groups) > 1)
            tasks.append(
                (rows[number], Task(job, folder, f"{arms[number].name}, seed {config.seed}{size}"))
            )
    assert val
    return Comparison([rows[number] for number in sorted(rows)], val), tasks


def _open(configs: Sequence[Config], old: OldRuns | None) -> TrainingData:
    """A comparison that was begun in format 1 keeps that format's hold-out and pixels."""
    data = open_data(configs[0])
    if old and old.may_hold(configs) and not old.find(configs[0], data):
        with suppress(InputError):
            with quietly():
                then = TrainingData.open(configs[0].data, format_1=True)
            if all(old.find(config, then) for config in configs):
                log.warning(
                    "These runs were made by the first version, which chose or read these images "
                    "differently, and they stay so. A new --out trains them by today's rules."
                )
                return then
    return data


def _try_out(tasks: Sequence[tuple[Row, Task]], runner: Runner) -> None:
    """Try each distinct model, so that a bad backbone does not wait behind hours of training."""
    distinct: dict[tuple[Any, ...], tuple[Row, Job]] = {}
    for row, task in tasks:
        config = task.job.config
        shape = config.data.image_size, config.train.batch_size, config.train.micro_batch_size
        distinct.setdefault(
            (config.model.model_dump_json(), config.start_from, shape), (row, task.job)
        )
    tried = [(key, row, runner.try_out(job).model) for key, (row, job) in distinct.items()]
    for (ours, row, model), (theirs, other, same) in combinations(tried, 2):
        if ours[1] and ours[1:] == theirs[1:] and model is not None and model == same:
            raise InputError(
                f"{row.arm.name!r} and {other.arm.name!r} would train the same model, "
                f"since {ours[1]} decides the architecture. Leave out --from, or that --vary."
            )
