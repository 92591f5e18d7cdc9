import numpy as np
import pytest

from detaug.augment.search_space import TABLE, switches, table_at
from detaug.detection.experiments.search.auto import Auto
from detaug.detection.experiments.search.design import Design
from detaug.detection.experiments.search.method import Trial
from detaug.detection.experiments.search.ppo import PPO
from detaug.detection.experiments.search.prior import KnownSet, Series, known_sets
from detaug.detection.experiments.search.random import Random
from detaug.detection.experiments.search.traits import Traits

PLANTED = [
    {"op": "rotate", "probability": 0.6, "magnitude": 10},
    {"op": "color", "probability": 1.0, "magnitude": 6},
]
EFFECTS = {"quarter_turn": 0.03, "no_flip": 0.03, "shift": -0.03, "colour": -0.03}


def likeness(point):
    """The share of decisions that agree with five copies of the planted sub-policy."""
    pairs = (pair for steps in table_at(point) for pair in zip(steps, PLANTED, strict=True))
    return np.mean([ours[kind] == best[kind] for ours, best in pairs for kind in best])


def additive(point, effects=EFFECTS):
    """Each planted effect goes against the prior's sign."""
    return sum(effect for name, effect in effects.items() if point.get(name))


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


def known_set(effects, seed, traits=None, noise=0.003):
    """Thirty random policies on a made-up data set."""
    rng = np.random.default_rng(seed)
    points = [{name: True for name in switches() if rng.random() < 0.3} for _ in range(30)]
    runs = [(p, 0.4 + additive(p, effects) + rng.normal(0, noise)) for p in [{}, *points]]
    return KnownSet([str(seed)], traits or Traits(), [Series(runs)])


def test_auto_starts_from_what_won_on_other_sets():
    effects = {"cutout": 0.03, "quality": 0.03, "paste": -0.03}
    before = Auto(0, 15).finalists({}, 1)[0]
    after = Auto(0, 15, known=[known_set(effects, n) for n in range(5)]).finalists({}, 1)[0]
    assert "paste" in before and effects.keys() & after == {"cutout", "quality"}


def test_auto_follows_the_sets_that_are_like_this_one():
    small, large = Traits(object_share=0.03), Traits(object_share=0.7)
    known = [known_set({"crop": 0.04, "mosaic": -0.04}, n, small) for n in range(4)]
    known += [known_set({"crop": -0.04, "mosaic": 0.04}, n, large) for n in range(4, 8)]
    chosen = [Auto(0, 15, 1, traits, known).finalists({}, 1)[0] for traits in (small, large)]
    assert [{"crop", "mosaic"} & set(point) for point in chosen] == [{"crop"}, {"mosaic"}]


def test_auto_learns_what_a_longer_schedule_changes():
    known = [known_set({"cutout": -0.02, "paste": 0.03}, n) for n in range(4)]
    for n, own in enumerate(known):
        longer = known_set({"cutout": 0.02, "paste": 0.03}, 9 + n).series[0]
        own.series.append(longer._replace(epochs=400))
    chosen = [Auto(0, 15, 1, Traits(epochs=e), known).finalists({}, 1)[0] for e in (100, 400)]
    assert ["cutout" in point for point in chosen] == [False, True]


def test_under_a_fixed_camera_auto_does_not_begin_by_moving_the_image():
    known = [known_set({"paste": 0.03, "shift": 0.02, "mosaic": 0.02}, n) for n in range(5)]
    usual, fixed = (
        set(Auto(0, 15, 1, Traits(fixed_camera=still), known).finalists({}, 1)[0])
        for still in (False, True)
    )
    assert {"paste", "shift", "mosaic"} <= usual
    assert {"paste", "shift", "mosaic"} & fixed == {"paste"}


def test_a_search_on_a_set_of_the_table_has_a_prior_that_never_saw_it():
    everything = known_sets()
    assert len(everything) == 7
    assert known_sets(everything[2].classes[::-1]) == everything[:2] + everything[3:]


@pytest.mark.parametrize("seed", range(3))
def test_auto_drops_a_harmful_family_within_two_rounds(seed):
    method = Auto(seed, 25, known=[known_set({"rotate": 0.03, "hsv": 0.02}, n) for n in range(3)])
    history = explore(method, 25, lambda point: -0.15 * ("rotate" in point), 0.01, seed)
    used = ["rotate" in trial.point for trial in history.values()]
    assert any(used[: 1 + method.round]) and not any(used[1 + 2 * method.round :])
    assert "rotate" not in method.finalists(history, 1)[0]


def test_a_round_waits_for_the_last_and_ignores_its_own_rewards():
    method = Auto(0, 17)
    history, second = explore(method, 8, additive, 0.01), 1 + method.round
    earlier = {n: history[n] for n in range(second)}
    assert Auto(0, 17).propose(7, earlier) == history[7].point
    assert Auto(0, 17).propose(7, earlier | {2: Trial(history[2].point, None)}) is None


def test_a_folds_level_is_no_effect():
    method = Auto(0, 20, folds=2)
    history = explore(Auto(0, 20), 20, additive, 0.01)
    raised = {n: Trial(t.point, t.reward + 0.3 * (n % 2)) for n, t in history.items()}
    assert method.effects(raised).mean == pytest.approx(method.effects(history).mean)


def test_auto_overrules_its_prior_and_matches_its_best_trial():
    ours, best_trial = [], []
    for seed in range(6):
        history = explore(method := Auto(seed, 19), 19, additive, 0.015, seed)
        ours.append(additive(method.finalists(history, 1)[0]))
        best_trial.append(additive(max(history.values(), key=lambda trial: trial.reward).point))
    assert np.mean(ours) >= max(0.045, np.mean(best_trial))


def test_auto_reports_planted_effects_within_their_intervals():
    method, rng = Auto(0, 40), np.random.default_rng(0)
    runs = [run for seed in (0, 1) for run in known_set(EFFECTS, seed).series[0].runs]
    history = {n: Trial(p, score + rng.normal(0, 0.005)) for n, (p, score) in enumerate(runs)}
    effects = method.importance(history)
    assert set(list(effects)[:2]) == {"quarter_turn", "no_flip"}
    for name, planted in EFFECTS.items():
        assert effects[name].interval[0] < planted < effects[name].interval[1]
        assert effects[name].verdict == ("better" if planted > 0 else "worse")
    number = next(n for n, trial in history.items() if "quarter_turn" in trial.point)
    history[number] = Trial(history[number].point, 0.0)  # it diverged
    assert method.importance(history)["quarter_turn"].mean > 0


@pytest.mark.parametrize("reward", [lambda point: -len(point), lambda _: 0.0])
def test_autos_finalists_are_distinct_and_never_baseline(reward):
    method = Auto(0, 19)
    finalists = method.finalists(explore(method, 19, reward, 0), 3)
    assert all(finalists)
    assert len({tuple(sorted(point.items())) for point in finalists}) == 3


@pytest.mark.parametrize("trials", [8, 60])
def test_the_regression_equals_the_textbook_posterior(trials):
    method = Auto(0, trials)
    history = explore(method, trials, lambda point: additive(point) / 3, 0.02)
    x = Design.of(method.switches, [t.point for t in history.values()]).rewards(0)
    y = np.array([trial.reward for trial in history.values()])
    effects, before = method.prior.given(x, y - np.median(y)), method.prior
    y = (y - np.median(y)) / effects.unit
    precision = np.linalg.inv(before.covariance)
    posterior = np.linalg.inv(precision + x.T @ x / effects.noise**2)
    assert effects.covariance == pytest.approx(posterior, abs=1e-5)
    expected = posterior @ (precision @ before.mean + x.T @ y / effects.noise**2)
    assert effects.mean == pytest.approx(expected, abs=1e-5)
    if trials > 20:
        assert effects.noise * effects.unit == pytest.approx(0.02, rel=0.3)
