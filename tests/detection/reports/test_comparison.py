import pytest
from scipy import stats

from detaug.detection.evaluation.scores import Scores
from detaug.detection.experiments.arms import Arm
from detaug.detection.experiments.comparison import Comparison, Row, Run
from detaug.detection.reports.comparison import breakdown_tables, summary_table, verdicts
from tests.detection.evaluation.scenes import make_split

SPLIT = make_split([[]])
BASELINE, LIFTED = [0.30, 0.40, 0.35], [0.349, 0.451, 0.40]


def row(name, maps, size=None):
    scores = [Scores("voc07", value, value, {"cat": value, "dog": None}) for value in maps]
    runs = [Run(seed, [], one, 1, []) for seed, one in enumerate(scores)]
    return Row(Arm(name, {}, size, None), SPLIT, runs)


def test_the_verdict_names_clear_differences_first():
    rows = [row("baseline", BASELINE), row("noisy", [0.6, 0.3, 0.5])]
    rows += [row("harmful", [0.2, 0.301, 0.25]), row("helpful", LIFTED)]
    comparison = Comparison(rows, SPLIT)
    helpful, harmful, noisy = verdicts(comparison)
    assert helpful == "helpful is better than baseline: +5.0 mAP (95% interval +4.6 to +5.4)."
    assert harmful.startswith("harmful is worse than baseline: -10.0")
    assert noisy.startswith("No clear difference between noisy and baseline: +11.7")
    table = summary_table(comparison)
    assert table.rows[3] == ["helpful", "40.0 ± 5.1", "+5.0", "+4.6 to +5.4", "better"]
    assert "VOC07" in table.title
    assert "all 3 hold together" in table.note


def test_each_size_has_its_own_reference_and_all_share_the_five_percent():
    rows = [row("baseline", [0.1, 0.2, 0.1], 50), row("v0", BASELINE, 50)]
    rows += [row("baseline", BASELINE, 200), row("v0", LIFTED, 200)]
    *_, (_, gain) = Comparison(rows, SPLIT).gains()
    expected = stats.ttest_rel(LIFTED, BASELINE).confidence_interval(1 - 0.05 / 2)
    assert gain.interval == pytest.approx(expected)


def test_one_seed_has_a_gain_but_no_verdict():
    comparison = Comparison([row("baseline", [0.1]), row("v0", [0.9])], SPLIT)
    assert verdicts(comparison)[0].startswith("No verdict")
    assert summary_table(comparison).rows[1] == ["v0", "90.0", "+80.0", "", "no verdict"]


def test_runs_that_learned_nothing_are_called_out():
    comparison = Comparison([row("baseline", [0, 0.01]), row("v0", [0.01, 0])], SPLIT)
    assert "Train longer" in verdicts(comparison)[-1]


def test_a_class_without_objects_has_no_gain():
    comparison = Comparison([row("baseline", BASELINE), row("v0", LIFTED)], SPLIT)
    [table] = breakdown_tables(comparison, "per_class")
    assert table.rows == [["cat", "35.0", "40.0", "+5.0 (+4.8 to +5.2)"], ["dog", "n/a", "n/a", ""]]
