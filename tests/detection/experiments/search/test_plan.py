import pytest

from detaug.augment.errors import InputError
from detaug.detection.experiments.search.plan import plan_search


@pytest.mark.parametrize("budget", [1, 2.5, 5, 10, 24, 25, 100, 10_000])
@pytest.mark.parametrize("steps", [200, 3000])
def test_the_budget_is_used_but_not_passed(budget, steps):
    plan = plan_search(budget, steps, held_out_batches=6, validations=3, views=2)
    runs, scoring = plan.seeds * (1 + plan.finalists), 6 / 3
    work = (1 + runs) * plan.steps + plan.trials * plan.trial_steps
    work += scoring * (1 + runs * plan.validations + 2 * plan.trials)
    assert budget - 0.3 < work / (steps + 3 * scoring) <= plan.total <= budget


def test_the_default_budget_confirms_at_full_length_on_two_seeds():
    plan = plan_search(10, 3000, 6, 3)
    assert (plan.steps, plan.seeds, plan.trials, plan.trial_steps) == (3000, 2, 19, 750)
    assert [plan.confirming(s) for s in plan.confirming_slots] == [(0, 0), (0, 1), (1, 0), (1, 1)]


@pytest.mark.parametrize(("budget", "steps"), [(0, 99), (float("nan"), 99), (1e9, 99), (1, 3)])
def test_an_unusable_budget_is_refused(budget, steps):
    with pytest.raises(InputError, match="--budget"):
        plan_search(budget, steps, 1, 1)
