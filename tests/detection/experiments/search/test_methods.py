import numpy as np
import pytest

from detaug.augment.search_space import TABLE, switches, table_at
from detaug.detection.experiments.search.auto import Auto
from detaug.detection.experiments.search.effects import Design, priors
from detaug.detection.experiments.search.method import Trial
from detaug.detection.experiments.search.ppo import PPO
from detaug.detection.experiments.search.random import Random

PLANTED = [
    {"op": "rotate", "probability": 0.6, "magnitude": 10},
    {"op": "color", "probability": 1.0, "magnitude": 6},
]
EFFECTS = {"quarter_turn": 0.03, "no_flip": 0.03, "shift": -0.03, "colour": -0.03}


def likeness(point):
    """The share of decisions that agree with five copies of the planted sub-policy."""
    pairs = (pair for steps in table_at(point) for pair in zip(steps, PLANTED, strict=True))
    return np.mean([ours[kind] == best[kind] for ours, best in pairs for kind in best])


def additive(point):
    """Each planted effect goes against the prior's sign."""
    return sum(effect for name, effect in EFFECTS.items() if point.get(name))


def explore(method, trials, reward, noise, seed=0):
    rng, history = np.random.default_rng(seed), {0: Trial({}, 0.0)}
    for number in range(1, trials):
        point = method.propose(number, history)
        history[number] = Trial(point, float(reward(point) + rng.normal(0, noise)))
    return history


@pytest.mark.parametrize("seed", [0, 1])
def test_ppo_clearly_beats_random_on_a_planted_policy(seed):
    found = {}
    for method in (PPO(seed, 300), Random(seed, 300)):
        history = explore(method, 300, likeness, 0.02, seed)
        found[type(method)] = likeness(method.finalists(history, 1)[0])
    assert found[PPO] > found[Random] + 0.12


def test_ppo_is_rebuilt_from_the_trials_alone():
    first = PPO(3, 20)
    history = explore(first, 13, likeness, 0.02)
    assert PPO(3, 20).propose(13, history) == first.propose(13, history)
    reversed_rewards = {n: Trial(trial.point, -trial.reward) for n, trial in history.items()}
    assert PPO(3, 20).propose(13, reversed_rewards) != first.propose(13, history)


def test_ppo_waits_for_a_whole_batch():
    history = explore(PPO(0, 20), 5, likeness, 0)
    history[2] = Trial(history[2].point, None)
    assert PPO(0, 20).propose(5, history) is None


def test_random_reaches_every_choice():
    points = [Random(0, 200).propose(number, {}) for number in range(200)]
    assert all({point[name] for point in points} == set(TABLE[name]) for name in TABLE)


def test_a_table_methods_importance_names_the_op_that_pays():
    def reward(point):
        return any(s["op"] == "rotate" and s["probability"] for r in table_at(point) for s in r)

    method = Random(0, 60)
    assert next(iter(method.importance(explore(method, 60, reward, 0.05)))) == "rotate"


def test_auto_tries_every_family_both_ways_in_a_default_budget():
    method = Auto(0, 19)
    design = [method.propose(number, {}) for number in range(1, 19)]
    for name in set(switches()) - {"ellipse_boxes", "off_late"}:
        assert 2 <= sum(name in point for point in design) <= 14, name


def test_auto_overrules_its_prior_and_beats_its_best_trial():
    method, ours, best_trial = Auto(0, 19), [], []
    for seed in range(10):
        history = explore(method, 19, additive, 0.015, seed)
        ours.append(additive(method.finalists(history, 1)[0]))
        best_trial.append(additive(max(history.values(), key=lambda trial: trial.reward).point))
    assert np.mean(ours) > max(0.045, np.mean(best_trial))


def test_auto_reports_planted_effects_within_their_intervals():
    method = Auto(0, 40)
    effects = method.importance(explore(method, 40, additive, 0.01))
    assert set(list(effects)[:2]) == {"quarter_turn", "no_flip"}
    for name, planted in EFFECTS.items():
        assert effects[name].mean == pytest.approx(planted, abs=0.012)
        assert effects[name].verdict == ("better" if planted > 0 else "worse")


def test_one_diverged_trial_does_not_decide_auto():
    method = Auto(0, 40)
    history = explore(method, 40, additive, 0.005)
    number = next(n for n, trial in history.items() if "quarter_turn" in trial.point)
    history[number] = Trial(history[number].point, -0.4)
    assert "quarter_turn" in method.finalists(history, 1)[0]


@pytest.mark.parametrize("reward", [lambda point: -len(point), lambda _: 0.0])
def test_autos_finalists_are_distinct_and_never_baseline(reward):
    method = Auto(0, 19)
    finalists = method.finalists(explore(method, 19, reward, 0), 3)
    assert all(finalists)
    assert len({tuple(sorted(point.items())) for point in finalists}) == 3


@pytest.mark.parametrize("trials", [8, 60])
def test_the_regression_equals_the_textbook_posterior(trials):
    method = Auto(0, trials)
    history = explore(method, trials, additive, 0.02)
    effects = method.effects(history)
    x = Design.of(method.switches, [t.point for t in history.values()]).features(trial=True)
    y = np.array([trial.reward for trial in history.values()])
    y = (y - np.median(y)) / effects.unit
    mean, covariance = priors(method.switches)
    precision = np.linalg.inv(covariance)
    posterior = np.linalg.inv(precision + x.T @ x / effects.noise**2)
    assert effects.covariance == pytest.approx(posterior, abs=1e-6)
    expected = posterior @ (precision @ mean + x.T @ y / effects.noise**2)
    assert effects.mean == pytest.approx(expected, abs=1e-6)
    if trials > 20:
        assert effects.noise * effects.unit == pytest.approx(0.02, rel=0.3)
