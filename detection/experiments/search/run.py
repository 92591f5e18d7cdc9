"""Settings and a budget in, a confirmed policy out."""

import json
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from filelock import FileLock

from detaug.augment.errors import InputError, suggest
from detaug.augment.search_space import Point, summary, unsearchable_plugins
from detaug.detection.config import Config
from detaug.detection.experiments.search.auto import Auto
from detaug.detection.experiments.search.database import connected, storage_url
from detaug.detection.experiments.search.folds import Folds
from detaug.detection.experiments.search.identity import identify, require_same
from detaug.detection.experiments.search.method import Method
from detaug.detection.experiments.search.outcome import Outcome, history_of
from detaug.detection.experiments.search.plan import FULL_LENGTH_BUDGET, Plan, plan_search
from detaug.detection.experiments.search.ppo import PPO
from detaug.detection.experiments.search.random import Random
from detaug.detection.experiments.search.reward import view_count
from detaug.detection.experiments.search.runner import Result, Runner
from detaug.detection.experiments.search.store import Entry, Store
from detaug.detection.outputs import LOCK, delete, require_folder, write
from detaug.detection.training.ranks import Ranks

log = logging.getLogger(__name__)

METHODS: dict[str, Callable[[int, int], Method]] = {"auto": Auto, "ppo": PPO, "random": Random}
POLICY, REPORT, DATABASE, IDENTITY = "policy.yaml", "report.html", "search.db", "search.json"
POLL_SECONDS = 2.0


def search(
    config: Config,
    out: Path,
    method: str = "auto",
    budget: float = 10,
    storage: str | None = None,
    study: str = "detaug",
) -> Outcome:
    """Do whatever the search still lacks, beside any other process that shares its storage."""
    if method not in METHODS:
        raise InputError(f"unknown --method {method!r}. {suggest(method, METHODS)}")
    require_folder(out)
    if Ranks.from_environment().count > 1:
        raise InputError("run a search without torchrun: one process a device, with one --storage.")
    url = storage_url(storage, out / DATABASE)
    folds = Folds(config)
    plan = _plan(config, folds, budget)
    identity = identify(config, folds.split, method, float(budget))
    _check_folder(out, identity)
    if (out / DATABASE).exists() and not (out / IDENTITY).exists():
        raise InputError(f"{out} holds a {DATABASE} that is no search's. Choose another --out.")
    runner = Runner(config, folds, plan, out / "work")
    seconds = runner.seconds_per_step() * plan.unit
    _mention_what_is_left_out(config, method, plan)
    out.mkdir(parents=True, exist_ok=True)
    with connected(url) as database, Store.joined(database, study, runner.folder) as store:
        remedy = "Choose another --study." if storage else "Choose another --out."
        require_same(store.identity(identity), identity, f"the study {study!r}", remedy)
        with writing(out):
            _check_folder(out, identity)
            if not (out / IDENTITY).exists():
                write(out / IDENTITY, json.dumps(identity, indent=2), "search")
        chooser = METHODS[method](config.seed, plan.trials)
        entries = Worker(plan, chooser, runner, store, seconds).work()
    delete(runner.folder.glob("start-*.pt"), "search")
    importance = chooser.importance(history_of(entries, plan))
    return Outcome(method, config, folds, plan, entries, importance)


def writing(out: Path) -> FileLock:
    """Processes that share a folder take turns to write its files."""
    return FileLock(out / LOCK)


@dataclass
class Worker:
    plan: Plan
    method: Method
    runner: Runner
    store: Store
    seconds: float  # for one full training

    def work(self) -> dict[int, Entry]:
        """Take free slots until every one is finished, by this process or by another."""
        plan, entries, waiting = self.plan, self.store.entries(), False
        log.info(
            f"A budget of {plan.budget:g} trainings: 1 shared start, {plan.trials} trials of "
            f"{plan.trial_steps:,} steps, and {len(plan.confirming_slots)} confirming runs of "
            f"{plan.steps:,}. {len(_finished(entries))} of {len(plan.slots)} finished earlier. "
            f"Expected time in one process: {self._time_left(entries)}."
        )
        while len(_finished(entries)) < len(plan.slots):
            if job := self._next(entries):
                self._do(*job, entries)
            else:
                if not waiting:
                    log.info("Waiting for other processes' trainings.")
                time.sleep(POLL_SECONDS)
            waiting, entries = not job, self.store.entries()
        return entries

    def _next(self, entries: dict[int, Entry]) -> tuple[int, Point] | None:
        plan, finished = self.plan, _finished(entries)
        history, confirming = history_of(entries, plan), plan.confirming_slots
        if 0 not in entries:
            return 0, {}
        free = next((slot for slot in plan.trial_slots if slot not in entries), None)
        if free and 0 in finished:
            number = plan.trial_slots.index(free)
            if (point := self.method.propose(number, history) if number else {}) is not None:
                return free, point
        for slot in (slot for slot in confirming if slot not in entries):
            _, arm = plan.confirming(slot)
            if not arm:  # `baseline` needs no trial, so a process that would wait can start it
                return slot, {}
            if finished.issuperset(plan.trial_slots):
                # Once one process has named a finalist, rounding on another cannot change it.
                named = [
                    entries[s].point for s in confirming[arm :: 1 + plan.finalists] if s in entries
                ]
                return slot, (named or self.method.finalists(history, arm)[-1:])[0]
        return None

    def _do(self, slot: int, point: Point, entries: dict[int, Entry]) -> None:
        plan, runner, started = self.plan, self.runner, time.monotonic()

        def work() -> Result:
            if slot in plan.trial_slots:
                weights = (entries[0].result or {})["weights"]
                return runner.trial(slot, point, self.store, weights)
            return runner.confirm(slot, point) if slot else runner.start(self.store)

        if not (result := self.store.attempt(slot, point, work)):
            return
        runner.discard(slot)
        self.seconds += 0.3 * ((time.monotonic() - started) / plan.cost(slot) - self.seconds)
        kind = "trial" if slot in plan.trial_slots else "confirmation" if slot else "shared start"
        log.info(
            f"{slot + 1}/{len(plan.slots)} {kind} ({summary(point)}): held-out mAP "
            f"{100 * result['reward']:.1f}; {self._time_left(self.store.entries())} left."
        )

    def _time_left(self, entries: dict[int, Entry]) -> timedelta:
        left = set(self.plan.slots) - _finished(entries)
        return timedelta(seconds=round(self.seconds * sum(map(self.plan.cost, left))))


def _finished(entries: dict[int, Entry]) -> set[int]:
    return {slot for slot, entry in entries.items() if entry.result}


def _plan(config: Config, folds: Folds, budget: float) -> Plan:
    train = config.train
    steps = train.max_steps or (train.epochs or 1) * math.ceil(len(folds.split) / train.batch_size)
    held_out = max(map(len, folds.parts)) / train.batch_size
    return plan_search(budget, steps, held_out, config.eval.times, view_count(len(folds.parts[0])))


def _check_folder(out: Path, identity: dict[str, Any]) -> None:
    remedy = "Choose another --out."
    if (out / IDENTITY).exists():
        try:
            before = json.loads((out / IDENTITY).read_bytes())
        except ValueError:
            before = None
        require_same(before, identity, str(out), remedy)
    elif taken := [name for name in (POLICY, REPORT) if (out / name).exists()]:
        raise InputError(f"{out} holds a {taken[0]} that a search would overwrite. {remedy}")


def _mention_what_is_left_out(config: Config, method: str, plan: Plan) -> None:
    if config.augment["name"] != "baseline":
        log.info(f"A search starts from baseline; the recipe's {config.augment['name']} is unused.")
    if plan.steps < plan.full_steps:
        log.warning(
            f"Below --budget {FULL_LENGTH_BUDGET}, finalists are confirmed in {plan.steps:,} steps "
            f"instead of {plan.full_steps:,}, which favours weak augmentation."
        )
    for name in unsearchable_plugins() if method == "auto" else ():
        log.warning(f"The op {name!r} is not searched: give its parameters default values.")
