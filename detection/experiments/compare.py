"""Train each arm on the same seeds, keeping the runs that are already there."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import combinations, groupby, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.detection.config import Config
from detaug.detection.data.dataset import concatenated
from detaug.detection.data.index import Split
from detaug.detection.data.splits import dealt
from detaug.detection.data.training_data import TrainingData
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.jackknife import MOST_GROUPS, scores_left_out
from detaug.detection.evaluation.scores import Scores
from detaug.detection.evaluation.scoring import score
from detaug.detection.evaluation.statistics import LOOKS
from detaug.detection.experiments.arms import Arm
from detaug.detection.experiments.comparison import Comparison, Row, Run, data_name, slug
from detaug.detection.experiments.cross_validation import open_folds
from detaug.detection.experiments.format_1 import OldRuns
from detaug.detection.experiments.runner.base import Runner, RunOptions, open_runner
from detaug.detection.experiments.runner.task import DETECTIONS, Metrics, Task, read_metrics
from detaug.detection.inference.checkpoints import LAST
from detaug.detection.outputs import require_folder
from detaug.detection.terminal import quietly
from detaug.detection.trainers.interface import OWN_TRAINER, Job
from detaug.detection.training.folder import METRICS
from detaug.detection.training.identity import checksum_of
from detaug.detection.training.starting import check_outlines, open_data, uses_outlines

log = logging.getLogger(__name__)


class Planned(NamedTuple):
    row: Row
    offset: int  # of its seed
    task: Task


def compare(
    arms: Sequence[Arm], seeds: int | None, folds: int, out: Path, options: RunOptions
) -> Comparison:
    """Train the runs that `out` lacks. Without `seeds`, add some while a row is undecided."""
    require_folder(out)
    with open_runner(options) as runner:
        rows, parts, planned = _plan(arms, seeds or max(LOOKS), folds, out, runner)
        comparison = Comparison(rows, _pooled(parts), folds, not seeds, options.trainer)
        groups = dealt([key for part in parts for key in part.val_sources], MOST_GROUPS)
        for count in [seeds] if seeds else LOOKS:
            if not (wanted := comparison.undecided() if rows[0].runs else rows):
                break
            if rows[0].runs:
                log.info(f"Not decided yet: going on to {count} seeds, of at most {max(LOOKS)}.")
            due = [p for p in planned if p.row in wanted and len(p.row.runs) <= p.offset < count]
            _train(due, out, runner)
            for (row, _), same in groupby(due, key=lambda p: (p.row, p.offset)):
                row.runs.append(_run([p.task for p in same], comparison.val, groups))
    return comparison


def _train(due: Sequence[Planned], out: Path, runner: Runner) -> None:
    new = [
        p for p in due if not ((p.task.folder / METRICS).exists() and read_metrics(p.task.folder))
    ]
    _try_out(new, runner)
    kept, waiting = len(due) - len(new), (p.task for p in new)
    log.info(f"{len(due)} runs in {out}: {kept} finished earlier, {len(new)} to train.")
    if not new:
        return
    uses = Counter(p.task.job.data for p in new)
    with closing(runner.run(lambda: next(waiting, None), len(new), len(new))) as ends:
        for number, (task, metrics) in enumerate(ends, kept + 1):
            mean = 100 * metrics.result()["map"]
            log.info(f"Run {number} of {len(due)}: {task.label}: mAP {mean:.1f}")
            uses[task.job.data] -= 1
            if not uses[task.job.data]:
                task.job.data.release()


def _keep_detections(task: Task, metrics: Metrics) -> Metrics:
    task.detections()
    return metrics


def _pooled(parts: Sequence[TrainingData]) -> Split:
    """The images that are scored, fold after fold."""
    if len(parts) == 1:
        return parts[0].val
    return replace(concatenated([part.val for part in parts]), name=parts[0].train.name)


def _run(tasks: Sequence[Task], val: Split, groups: NDArray[np.int64]) -> Run:
    """One seed's result, from the finished task of each fold."""
    config, folders = tasks[0].job.config, [task.folder for task in tasks]
    metrics = [read_metrics(folder) for folder in folders]
    history = [record for own in metrics for record in own["history"]]
    run = Run(config.seed, folders, Scores.from_json(metrics[0]), metrics[0]["steps"], history)
    if len(tasks) == 1 and not any((folders[0] / name).exists() for name in (DETECTIONS, LAST)):
        log.warning(f"{folders[0]} has lost its weights, so no interval can cover the images.")
        return run
    firsts = np.cumsum([0, *(len(task.job.data.val) for task in tasks[:-1])])
    each = zip(map(Task.detections, tasks), firsts, strict=True)
    found = Detections.joined([own.replace(images=own.images + first) for own, first in each])
    if len(tasks) > 1:
        run = replace(run, scores=score(val, found, config.eval.metric, config.eval.max_detections))
    if len(np.unique(groups[val.owners[~val.ignored]])) < 2:
        return run
    return replace(run, left_out=scores_left_out(val, found, config.eval.metric, groups))


def default_folder(command: str, config: Config) -> Path:
    """The same on every call, so that running a command again finds its runs."""
    return Path("runs") / slug(f"{command}-{data_name(config)}")


def _folder(out: Path, job: Job) -> Path:
    """Named by the job's identity, so that a changed job never meets it, and a renamed one does."""
    ending = f"-seed{job.config.seed}-{checksum_of(job.identity)}"
    return min(out.glob(f"*{ending}"), default=out / (slug(job.config.augment["name"]) + ending))


def _plan(
    arms: Sequence[Arm], seeds: int, folds: int, out: Path, runner: Runner
) -> tuple[list[Row], list[TrainingData], list[Planned]]:
    """Open each distinct choice of images once, and order its runs seed by seed."""
    groups: dict[str, list[int]] = {}
    configs, options = [runner.pinned(arm.config) for arm in arms], runner.options
    for number, config in enumerate(configs):
        images = config.data.model_dump_json(
            exclude={"image_size", "square", "window", "window_scale"}
        )
        groups.setdefault(f"{images}{config.start_from}", []).append(number)
    old = OldRuns(out) if options.trainer == OWN_TRAINER else None
    rows: dict[int, Row] = {}
    planned, first = [], list[TrainingData]()
    for numbers in groups.values():
        own = [configs[number] for number in numbers]
        outlines = any(map(uses_outlines, own))
        parts = open_folds(own[0], folds, outlines) if folds > 1 else [_open(own, old, outlines)]
        for config, data in product(own, parts):
            check_outlines(config, data)
        first = first or parts
        ours, theirs = _pooled(parts), _pooled(first)
        if not (
            np.array_equal(ours.paths, theirs.paths) and np.array_equal(ours.boxes, theirs.boxes)
        ):
            raise InputError(
                f"{arms[numbers[0]].name!r} and {arms[0].name!r} would be scored on different "
                "images, so their scores do not compare. Set one data.val_split for all."
            )
        rows |= {number: Row(arms[number], parts[0].train, []) for number in numbers}
        for offset, number, (fold, data) in product(range(seeds), numbers, enumerate(parts, 1)):
            config = configs[number].updated({"seed": configs[number].seed + offset})
            job = Job(config, data, options.trainer, devices=options.devices)
            folder = (old and old.find(config, data)) or _folder(out, job)
            label = f"{arms[number].name}, seed {config.seed}" + f", fold {fold}" * (folds > 1)
            label += f", {len(data.train):,} images" * (len(groups) > 1)
            task = Task(job, folder, label, measure=_keep_detections)
            planned.append(Planned(rows[number], offset, task))
    owners: dict[str, Row] = {}
    for row, _, task in planned:
        other = owners.setdefault(checksum_of(task.job.identity), row)
        if other is not row and other.arm.train_size == row.arm.train_size:
            raise InputError(
                f"{other.arm.name!r} and {row.arm.name!r} would train the same runs on this data."
            )
    return [rows[number] for number in sorted(rows)], first, planned


def _open(configs: Sequence[Config], old: OldRuns | None, outlines: bool) -> TrainingData:
    """A comparison that was begun in format 1 keeps that format's hold-out and pixels."""
    data = open_data(configs[0], outlines=outlines)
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


def _try_out(planned: Sequence[Planned], runner: Runner) -> None:
    """Try each distinct model, so that a bad backbone does not wait behind hours of training."""
    distinct: dict[tuple[Any, ...], tuple[Row, Job]] = {}
    for row, _, task in planned:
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
