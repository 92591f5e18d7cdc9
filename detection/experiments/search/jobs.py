"""The job behind each slot of a search, and what its scores are worth. Every method uses these."""

import logging
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from detaug.augment.search_space import Point, policy_at, summary
from detaug.detection.config import Config
from detaug.detection.evaluation.detections import in_image_order
from detaug.detection.evaluation.scoring import score
from detaug.detection.experiments.runner.base import RunOptions
from detaug.detection.experiments.runner.task import Metrics, Task
from detaug.detection.experiments.search.folds import Folds
from detaug.detection.experiments.search.plan import Plan
from detaug.detection.experiments.search.reward import with_reward
from detaug.detection.trainers.interface import Job
from detaug.detection.training.identity import checksum_of

log = logging.getLogger(__name__)

# A user's next `compare` starts at the recipe's seed, and so meets none of the search's.
_FIRST_SEED = 1000


@dataclass(frozen=True)
class SearchJobs:
    """A start trains `baseline` to the end, and trials go on from it on one shared seed.

    That start has fitted the training images, so a policy is judged by whether it helps the
    detector to generalise, not by how much it slows the first steps. A confirmation trains from
    the beginning on a fresh seed, and is scored on images that gave no reward.
    """

    config: Config
    folds: Folds
    plan: Plan
    folder: Path
    options: RunOptions

    @cached_property
    def starts(self) -> list[Task]:
        return [self.task(slot, {}) for slot in range(self.plan.starts)]

    def task(self, slot: int, point: Point) -> Task:
        plan, trial = self.plan, slot in self.plan.trial_slots
        seed, part, validations = int(trial), slot % plan.starts, 1
        if confirms := slot in plan.confirming_slots:
            round_, _ = plan.confirming(slot)
            part = self.folds.confirming(round_, plan.starts)
            seed, validations = 2 + round_, plan.validations
        changes = {
            "augment": policy_at(point, "candidate" if point else "baseline"),
            "seed": (self.config.seed + _FIRST_SEED + seed) % 2**32,
            "train.max_steps": plan.full_steps,
            "eval.times": validations,
        }
        job = Job(
            self.config.updated(changes),
            self.folds.data(part),
            self.options.trainer,
            share=(plan.trial_steps if trial else plan.steps) / plan.full_steps,
            after=checksum_of(self.starts[part].job.identity) if trial else None,
            devices=self.options.devices,
        )
        kind = "trial" if trial else "confirmation" if confirms else "shared start"
        label = f"{slot + 1}/{len(plan.slots)} {kind} ({summary(point)})"
        # Two slots may hold one job, and each deletes its folder when it is done.
        folder = self.folder / f"slot{slot + 1}-{checksum_of(job.identity)}"
        if not trial:
            return Task(job, folder, label, plan.cost(slot))
        measure = partial(with_reward, plan.views)
        return Task(job, folder, label, plan.cost(slot), self.starts[part].folder, measure)

    def result(self, slot: int, point: Point, task: Task, metrics: Future[Metrics]) -> Metrics:
        """A policy that wrecks training has lost; `baseline` doing so is a fault of the recipe."""
        config = task.job.config
        try:
            scores = metrics.result()
        except FloatingPointError:
            if not point:
                raise
            log.warning("This policy made training diverge, and is scored as the worst.")
            nothing = score(task.job.data.val, in_image_order([]), config.eval.metric)
            scores = nothing.to_json() | {"history": []}
        reward = {"reward": scores.get("reward", scores["map"])}
        return (
            scores | reward | {"seed": config.seed}
            if slot in self.plan.confirming_slots
            else reward
        )
