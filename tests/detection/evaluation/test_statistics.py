import numpy as np
import pytest
from scipy import stats

from detaug.detection.evaluation.statistics import LOOKS, UNCLEAR, Gain, Noise, paired_gain, spread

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


def gains_by_image(rng, effect, seeds=10, groups=40):
    """Each seed's gain on each group of images, part of which is common to all seeds."""
    common = rng.normal(0, 0.007, groups)
    own = rng.normal(0, 0.011, (seeds, groups))
    return effect + rng.normal(0, 0.009, (seeds, 1)) + (common + own) * np.sqrt(groups)


def gain_of(table, share=1.0, images=True):
    left_out = (table.sum(1, keepdims=True) - table) / (table.shape[1] - 1) if images else None
    return paired_gain(table.mean(1), np.zeros(len(table)), 1, left_out, share)


def share_decided(effect, looks, images=True):
    rng = np.random.default_rng(0)
    tables = (gains_by_image(rng, effect) for _ in range(TRIALS // 2))
    return np.mean(
        [
            any(gain_of(table[:n], share, images).verdict != UNCLEAR for n, share in looks.items())
            for table in tables
        ]
    )


@pytest.mark.parametrize("looks", [{3: 1}, {10: 1}, LOOKS], ids=["3", "10", "added"])
def test_the_luck_of_images_gives_a_verdict_at_most_one_time_in_twenty(looks):
    assert share_decided(0, looks) <= 0.06


def test_seeds_alone_or_unshared_looks_would_give_too_many():
    assert share_decided(0, {10: 1}, images=False) > 0.15
    assert share_decided(0, dict.fromkeys(range(3, 11), 1)) > 0.07


def test_adding_seeds_finds_a_gain_that_three_often_miss():
    assert share_decided(0.03, {3: 1}) < 0.7 < 0.8 < share_decided(0.03, LOOKS)


def test_the_variance_is_that_of_a_two_way_analysis():
    table = gains_by_image(np.random.default_rng(3), 0)
    seeds, groups = table.shape
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    interaction = (residuals**2).sum() / ((seeds - 1) * (groups - 1))
    noise = gain_of(table).noise
    assert noise.images == pytest.approx((table.mean(0).var(ddof=1) - interaction / seeds) / groups)
    assert noise.seed == pytest.approx(table.mean(1).var(ddof=1))


@pytest.mark.parametrize(
    ("noise", "needed"),
    [(Noise(0.02**2), (10, 1)), (Noise(0.005**2, 0.012**2, 40), (3, 4)), (Noise(1), None)],
)
def test_what_would_settle_a_gain_of_two_points(noise, needed):
    """Tables of Student's test give 10 pairs for one standard deviation at a power of 80%."""
    assert Gain(0.02, (-1, 1), noise).settled_by(3, 1) == needed
