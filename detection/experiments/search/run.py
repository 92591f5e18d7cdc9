"""Settings and a budget in, a confirmed policy out."""

import json
import logging
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from detaug.augment.errors import InputError, suggest
from detaug.augment.search_space import SINCE_FORMAT_2, WITH_OUTLINES, Point, unsearchable_plugins
from detaug.detection.config import Config
from detaug.detection.data.checks.findings import counted
from detaug.detection.experiments.runner.base import Runner, RunOptions, open_runner
from detaug.detection.experiments.runner.task import Task
from detaug.detection.experiments.search.auto import Auto
from detaug.detection.experiments.search.database import connected, storage_url
from detaug.detection.experiments.search.dry_run import plugins_carry_outlines, try_plugins
from detaug.detection.experiments.search.folds import Folds
from detaug.detection.experiments.search.identity import identify, require_same
from detaug.detection.experiments.search.jobs import SearchJobs
from detaug.detection.experiments.search.method import Method
from detaug.detection.experiments.search.plan import FULL_LENGTH_BUDGET, Plan, plan_search
from detaug.detection.experiments.search.ppo import PPO
from detaug.detection.experiments.search.prior import known_sets
from detaug.detection.experiments.search.random import Random
from detaug.detection.experiments.search.result import SearchResult, history_of
from detaug.detection.experiments.search.reward import view_count
from detaug.detection.experiments.search.store import Slot, Store
from detaug.detection.experiments.search.traits import Traits
from detaug.detection.outputs import delete, require_folder, write
from detaug.detection.trainers.interface import OWN_TRAINER
from detaug.detection.training.folder import METRICS, locked
from detaug.detection.training.starting import uses_outlines

log = logging.getLogger(__name__)

METHODS: dict[str, Callable[[int, int], Method]] = {"auto": Auto, "ppo": PPO, "random": Random}
POLICY, REPORT, DATABASE, IDENTITY = "policy.yaml", "report.html", "search.db", "search.json"


def search(
    config: Config,
    out: Path,
    options: RunOptions,
    method: str = "auto",
    budget: float = 10,
    storage: str | None = None,
    study: str = "detaug",
) -> SearchResult:
    """Do whatever the search in `out` still lacks."""
    if method not in METHODS:
        raise InputError(f"unknown --method {method!r}. {suggest(method, METHODS)}")
    require_folder(out)
    url, before = storage_url(storage, out / DATABASE), _earlier_identity(out)
    with open_runner(options) as runner:
        config = runner.pinned(config)
        format_1 = bool(before) and before.get("format") == 1
        offered = method == "auto" and options.trainer == OWN_TRAINER and not format_1
        folds = Folds(config, format_1, offered or uses_outlines(config))
        plan = _plan(config, folds, budget, method == "auto" and not format_1)
        identity = identify(config, folds, method, budget, options.trainer)
        require_same(before or identity, identity, str(out), "Choose another --out.")
        chooser = (
            _auto(config, folds, plan, offered, format_1)
            if method == "auto"
            else METHODS[method](config.seed, plan.trials)
        )
        jobs = SearchJobs(config, folds, plan, out / "work", options)
        seconds = runner.try_out(jobs.starts[0].job).seconds_per_step * plan.unit
        _mention_what_is_left_out(config, method, plan)
        with locked(out):
            if not (out / IDENTITY).exists():
                write(out / IDENTITY, json.dumps(identity, indent=2), "search")
            with connected(url) as database:
                store, remedy = (
                    Store(database, study),
                    "Choose another " + ("--study." if storage else "--out."),
                )
                require_same(store.identity(identity), identity, f"the study {study!r}", remedy)
                slots = Schedule(jobs, chooser, store).work(runner, seconds)
    history = history_of(slots, plan)
    effects = chooser.importance(history)
    result = SearchResult(method, config, folds, plan, slots, effects, options.trainer)
    if not isinstance(chooser, Auto):
        return result
    # A search of format 1 has already handed over its policy, by confirmation alone.
    allowance = 0 if format_1 else chooser.allowance(history, result.leader[0], plan.seeds)
    return replace(result, untested=chooser.untested(history), allowance=allowance)


def _auto(config: Config, folds: Folds, plan: Plan, outlines: bool, format_1: bool) -> Auto:
    split, size = folds.split, config.data.image_size
    try_plugins(split if uses_outlines(config) else split.with_columns(outlines=None), size)
    outlined = outlines and split.has_outlines and plugins_carry_outlines(split, size)
    without = SINCE_FORMAT_2 * format_1 + WITH_OUTLINES * (not outlined)
    if (traits := Traits.of(folds.data(0), config)).fixed_camera:
        log.info(
            "The images look alike, as from a fixed camera, so moving them is less likely to help."
        )
    return Auto(config.seed, plan.trials, plan.starts, traits, known_sets(split.classes), without)


@dataclass
class Schedule:
    """Hands out the slots in an order that leaves the result the same however many run at once."""

    jobs: SearchJobs
    method: Method
    store: Store
    slots: dict[int, Slot] = field(default_factory=dict)
    _numbers: dict[Path, int] = field(default_factory=dict)  # each running slot, by its folder

    def work(self, runner: Runner, seconds: float) -> dict[int, Slot]:
        """Finish every slot. One full training takes so many `seconds`."""
        plan, starts = self.jobs.plan, [task.folder for task in self.jobs.starts]
        self.slots = slots = self.store.finished()
        for slot, start in enumerate(starts):
            if not (start / METRICS).exists() and not slots.keys() >= set(plan.trial_slots):
                slots.pop(slot, None)  # the trials need its weights, which are not here
        left = [slot for slot in plan.slots if slot not in slots]
        work = sum(map(plan.cost, left))
        log.info(
            f"A budget of {plan.budget:g} trainings: {counted(plan.starts, 'shared start')}, "
            f"{plan.trials} trials of {plan.trial_steps:,} steps, and "
            f"{len(plan.confirming_slots)} confirming runs of {plan.steps:,}. "
            f"{len(slots)} of {len(plan.slots)} finished earlier. "
            f"Expected time, one run at a time: {timedelta(seconds=round(seconds * work))}."
        )
        with closing(runner.run(self._next_task, len(left), work)) as ends:
            for task, metrics in ends:
                slot = self._numbers.pop(task.folder)
                point = slots[slot].point
                result = self.jobs.result(slot, point, task, metrics)
                self.store.record(slot, point, result)
                slots[slot] = Slot(point, json.loads(json.dumps(result)))
                log.info(f"{task.label}: held-out mAP {100 * result['reward']:.1f}")
                delete(task.folder.glob("*") if slot >= plan.starts else (), "train")
        delete([path for start in starts for path in start.glob("*")], "train")
        return slots

    def _next_task(self) -> Task | None:
        if not (chosen := self._next()):
            return None
        slot, point = chosen
        task = self.jobs.task(slot, point)
        self.slots[slot], self._numbers[task.folder] = Slot(point, None), slot
        return task

    def _next(self) -> tuple[int, Point] | None:
        plan, slots = self.jobs.plan, self.slots
        finished = {number for number, slot in slots.items() if slot.result}
        history, confirming = history_of(slots, plan), plan.confirming_slots
        if (start := next((s for s in range(plan.starts) if s not in slots), None)) is not None:
            return start, {}
        free = next((slot for slot in plan.trial_slots if slot not in slots), None)
        if free and free % plan.starts in finished:
            number = plan.trial_slots.index(free)
            point = {} if number < plan.starts else self.method.propose(number, history)
            if point is not None:
                return free, point
        for slot in (slot for slot in confirming if slot not in slots):
            _, arm = plan.confirming(slot)
            if not arm:  # `baseline` needs no trial, so a worker that would wait can start it
                return slot, {}
            if finished.issuperset(plan.trial_slots):
                # Once a finalist is named, rounding on another machine cannot change it.
                named = [
                    slots[s].point for s in confirming[arm :: 1 + plan.finalists] if s in slots
                ]
                return slot, (named or self.method.finalists(history, arm)[-1:])[0]
        return None


def _plan(config: Config, folds: Folds, budget: float, across_folds: bool) -> Plan:
    steps, views = config.train.steps(len(folds.split)), view_count(len(folds.parts[0]))
    held_out = max(map(len, folds.parts)) / config.train.batch_size
    starts = folds.wanted_for_trials if across_folds else 1
    return plan_search(budget, steps, held_out, config.eval.times, views, starts)


def _earlier_identity(out: Path) -> Any:
    """That of the search in `out`, if there is one. Other files by a search's names are refused."""
    if (out / IDENTITY).exists():
        with suppress(ValueError):
            if isinstance(identity := json.loads((out / IDENTITY).read_bytes()), dict) and identity:
                return identity
    if taken := [name for name in (IDENTITY, POLICY, REPORT, DATABASE) if (out / name).exists()]:
        raise InputError(
            f"{out} holds a {taken[0]} that a search would overwrite. Choose another --out."
        )
    return None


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
