import numpy as np
import pytest
from scipy import stats

from detaug.detection.evaluation.statistics import paired_gain, spread

TRIALS = 4000
NOISES = {
    "normal": lambda rng, shape: rng.normal(0, 0.01, shape),
    "rare bad runs": lambda rng, shape: -rng.lognormal(-5, 1, shape),
    "unequal spreads": lambda rng, shape: rng.normal(
        0, 0.01 * 2 ** np.arange(shape[1])[:, None], shape
    ),
}


def share_with_a_verdict(noise, augmentations, seeds, comparisons, effect=0):
    """Simulate whole comparisons, in which a lucky seed lifts all its runs."""
    rng = np.random.default_rng(0)
    scores = rng.normal(0.4, 0.02, (TRIALS, 1, seeds))
    scores = scores + NOISES[noise](rng, (TRIALS, augmentations, seeds))
    return np.mean(
        [
            any(
                paired_gain(other + effect, first, comparisons).verdict in ("better", "worse")
                for other in others
            )
            for first, *others in scores
        ]
    )


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("augmentations", "seeds"), [(2, 2), (2, 3), (5, 3), (3, 5)])
def test_equal_augmentations_get_a_verdict_at_most_one_time_in_twenty(noise, augmentations, seeds):
    simulation_error = 2 * np.sqrt(0.05 * 0.95 / TRIALS)
    share = share_with_a_verdict(noise, augmentations, seeds, augmentations - 1)
    assert share <= 0.05 + simulation_error


def test_many_comparisons_need_the_wider_interval():
    assert share_with_a_verdict("normal", 5, 3, comparisons=1) > 0.12


def test_a_real_gain_is_found():
    assert share_with_a_verdict("normal", 2, 3, comparisons=1, effect=0.06) > 0.9


@pytest.mark.parametrize(("comparisons", "level"), [(1, 0.95), (5, 0.99)])
def test_the_interval_equals_scipys_paired_test(comparisons, level):
    ours, theirs = [0.41, 0.52, 0.47], [0.40, 0.49, 0.45]
    gain = paired_gain(ours, theirs, comparisons)
    assert gain.mean == pytest.approx(0.02)
    assert gain.interval == pytest.approx(stats.ttest_rel(ours, theirs).confidence_interval(level))


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ([0.31, 0.611, 0.509], "better"),
        ([0.29, 0.589, 0.491], "worse"),
        ([0.35, 0.59, 0.52], "no clear difference"),
        ([0.3, 0.6, 0.5], "no clear difference"),
    ],
)
def test_verdicts(scores, verdict):
    assert paired_gain(scores, [0.3, 0.6, 0.5]).verdict == verdict


def test_one_seed_gives_no_verdict():
    gain = paired_gain([0.9], [0.1])
    assert (gain.mean, gain.interval, gain.verdict) == (pytest.approx(0.8), None, None)
    assert spread([0.9]) is None
