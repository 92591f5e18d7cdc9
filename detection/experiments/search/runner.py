"""The one trial runner, which every method uses."""

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from detaug.augment.search_space import Point, policy_at
from detaug.detection.checkpoints import Checkpoint
from detaug.detection.config import Config
from detaug.detection.evaluation.scoring import score
from detaug.detection.experiments.compare import run_name
from detaug.detection.experiments.search.folds import Folds
from detaug.detection.experiments.search.plan import TIMED_STEPS, Plan
from detaug.detection.experiments.search.reward import SHIFTS_PX, shifted_map
from detaug.detection.experiments.search.store import Store
from detaug.detection.inference import Predictor, joined
from detaug.detection.outputs import delete, write
from detaug.detection.training.learner import Learner
from detaug.detection.training.ranks import Ranks
from detaug.detection.training.run import check_devices, train, training_steps
from detaug.detection.training.starting import starting_model

log = logging.getLogger(__name__)

Result = dict[str, Any]

# A user's next `compare` starts at the recipe's seed, and so meets none of the search's.
_FIRST_SEED = 1000


@dataclass(frozen=True)
class Runner:
    config: Config
    folds: Folds
    plan: Plan
    folder: Path

    def start(self, store: Store) -> Result:
        """Train `baseline` to the end. Every trial goes on from these weights."""
        config = self._config({}, self.plan.steps, self.seed(0), validations=1)
        metrics, folder = self._train(config, 0, part=0)
        replace(Checkpoint.load(folder), training=None).save(folder / "start.pt")
        key = store.share((folder / "start.pt").read_bytes())
        return {"reward": metrics["map"], "weights": key}

    def trial(self, slot: int, point: Point, store: Store, weights: str) -> Result:
        """Train a little further with a policy, on the seed of every other trial.

        The start has already fitted the training images, so a policy is judged by whether it
        helps the detector to generalise, not by how much it slows the first steps.
        """
        start = self.folder / f"start-{weights[:12]}.pt"
        if not start.exists():
            write(start, store.fetch(weights), "search")
        config = self._config(point, self.plan.trial_steps, self.seed(1), validations=1)
        # The resolved architecture keeps a model that was trained from scratch unfrozen.
        changes = {"start_from": start.resolve(), "model": Checkpoint.load(start).architecture}
        try:
            metrics, folder = self._train(config.model_copy(update=changes), slot, part=0)
        except FloatingPointError as error:
            _excuse(point, error)
            return {"reward": 0.0}
        predictor, data = Predictor.load(folder), self.folds.data(0)
        others = [shifted_map(predictor, data, shift) for shift in SHIFTS_PX[1 : self.plan.views]]
        return {"reward": fmean([metrics["map"], *others])}

    def confirm(self, slot: int, point: Point) -> Result:
        """Train from the beginning on a fresh seed, and score on images that gave no reward."""
        round_, _ = self.plan.confirming(slot)
        part = self.folds.confirming(round_)
        config = self._config(point, self.plan.steps, self.seed(2 + round_), self.plan.validations)
        try:
            metrics, _ = self._train(config, slot, part)
        except FloatingPointError as error:
            _excuse(point, error)
            nothing = score(self.folds.parts[part], joined([]), config.eval.metric)
            metrics = nothing.to_json() | {"history": []}
        return metrics | {"reward": metrics["map"], "seed": config.seed}

    def seed(self, number: int) -> int:
        return (self.config.seed + _FIRST_SEED + number) % 2**32

    def scratch(self, slot: int) -> Path:
        return self.folder / f"training-{slot + 1}"

    def discard(self, slot: int) -> None:
        delete(self.scratch(slot).glob("*/*"), "train")

    def seconds_per_step(self) -> float:
        """Time a few real steps, which also shows a bad model setting before anything is stored."""
        config, data, ranks = self._config({}, self.plan.steps, 0, 1), self.folds.data(0), Ranks()
        config = config.updated({"train.compile": False})
        compute = check_devices(config, ranks)
        steps = training_steps(config, data, compute, ranks)
        learner = Learner(
            starting_model(config, data)[1], config.train, steps.total, compute, ranks
        )
        batch = next(steps.batches(0, 0, compute.device))
        times = []
        for _ in range(TIMED_STEPS):
            learner.learn(batch).values.tolist()  # reading the losses waits for the device
            times.append(time.perf_counter())
        return float(np.median(np.diff(times)))

    def _config(self, point: Point, steps: int, seed: int, validations: int) -> Config:
        policy = policy_at(point, "candidate" if point else "baseline")
        changes = {"train.max_steps": steps, "eval.times": validations}
        return self.config.updated({"augment": policy, "seed": seed} | changes)

    def _train(self, config: Config, slot: int, part: int) -> tuple[Result, Path]:
        """A training that was killed goes on from its own last checkpoint."""
        data = self.folds.data(part)
        folder = self.scratch(slot) / run_name(config, data)
        chatter = logging.getLogger("detaug.detection.training")
        level = chatter.level
        chatter.setLevel(logging.WARNING)
        try:
            return train(config, folder, data=data, resume=True), folder
        finally:
            chatter.setLevel(level)


def _excuse(point: Point, error: FloatingPointError) -> None:
    """A policy that wrecks training has lost; `baseline` doing so is a fault of the recipe."""
    if not point:
        raise error
    log.warning("This policy made training diverge, and is scored as the worst.")
