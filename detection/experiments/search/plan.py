"""Divide a budget, counted in full trainings, among a search's trainings."""

from dataclasses import dataclass, replace

from detaug.augment.errors import InputError
from detaug.detection.trainers.interface import TIMED_STEPS

MAX_BUDGET = 10_000
FULL_LENGTH_BUDGET = 5  # below this, every training is shortened in proportion
TRIAL_SHARE = 0.25  # of the schedule
_FEWEST_TRIALS = 2
_MOST_SEEDS = 6
_BUDGET_FOR_A_SEED, _BUDGET_FOR_A_FINALIST, _MOST_FINALISTS = 5, 25, 3
_BUDGET_FOR_TWO_STARTS = 10
_FORWARD_SHARE = 1 / 3  # of the work of a training step


@dataclass(frozen=True, slots=True)
class Plan:
    """The first slots train the shared starts; then come trials, then confirmation by seed."""

    budget: float
    unit: float  # the work of one full training and its validations, in training steps
    full_steps: int  # of the recipe
    steps: int  # of the shared start and of each confirming run
    trial_steps: int
    trials: int  # they take the starts in turn, and the first on each is `baseline`
    finalists: int
    seeds: int
    scoring_steps: float  # one pass over the held-out images, in training steps
    validations: int  # in a confirming run
    views: int  # passes over the held-out images after a trial
    starts: int = 1  # each holds out another part of the images

    @property
    def trial_slots(self) -> range:
        return range(self.starts, self.starts + self.trials)

    @property
    def confirming_slots(self) -> range:
        first = self.trial_slots.stop
        return range(first, first + self.seeds * (1 + self.finalists))

    @property
    def slots(self) -> range:
        return range(self.confirming_slots.stop)

    def confirming(self, slot: int) -> tuple[int, int]:
        """A slot's round, each with its own seed, and its arm; arm 0 is `baseline`."""
        return divmod(slot - self.confirming_slots.start, 1 + self.finalists)

    def cost(self, slot: int) -> float:
        if slot in self.trial_slots:
            return (self.trial_steps + self.views * self.scoring_steps) / self.unit
        scorings = 1 if slot < self.starts else self.validations
        return (self.steps + self.scoring_steps * scorings) / self.unit

    @property
    def total(self) -> float:
        return sum(map(self.cost, self.slots)) + TIMED_STEPS / self.unit


def plan_search(
    budget: float,
    full_steps: int,
    held_out_batches: float,
    validations: int,
    views: int = 1,
    starts: int = 1,
) -> Plan:
    """Give about two fifths of a small budget to confirmation, and the rest to exploring."""
    if not 1 <= budget <= MAX_BUDGET:
        raise InputError(f"--budget is {budget:g}; give 1 to {MAX_BUDGET:,} full trainings.")
    scoring = held_out_batches * _FORWARD_SHARE
    unit, length = full_steps + validations * scoring, min(1, budget / FULL_LENGTH_BUDGET)
    steps, validations = (max(1, int(count * length)) for count in (full_steps, validations))
    trial_steps = max(1, int(steps * TRIAL_SHARE))
    finalists = min(_MOST_FINALISTS, 1 + int(budget // _BUDGET_FOR_A_FINALIST))
    seeds = max(1, min(_MOST_SEEDS, int(budget // _BUDGET_FOR_A_SEED)))
    plan = Plan(
        budget,
        unit,
        full_steps,
        steps,
        trial_steps,
        0,
        finalists,
        seeds,
        scoring,
        validations,
        views,
        starts if budget >= _BUDGET_FOR_TWO_STARTS else 1,
    )
    trials = int((budget - plan.total) * unit / (trial_steps + views * scoring))
    if trials < _FEWEST_TRIALS + finalists - 1:
        raise InputError(
            f"--budget {budget:g} with trainings of {full_steps:,} steps leaves none for trials. "
            "Raise --budget, or train.max_steps."
        )
    return replace(plan, trials=trials)
