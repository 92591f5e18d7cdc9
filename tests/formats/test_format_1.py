"""Work stored in format 1 keeps its own hold-out, its own pixels and its finished runs."""

import json
import shutil
from pathlib import Path

import pytest

from detaug.detection.training.loop import Loop


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "1" / "experiments", tmp_path / "1"))
    return lambda name: json.loads(Path(name).read_text())


def test_a_run_on_deep_frames_repeats_its_score_and_resumes(detaug, stored):
    def score(run):
        (result,) = json.loads(detaug("eval", run, "--data", "clips", "--json").out)["results"]
        return result["images"], result["map"]

    (then,) = stored("clips-eval.json")["results"]
    assert score("clips-run") == (3, pytest.approx(then["map"], abs=1e-3))
    command = "train", "recipe.yaml", "--data", "clips", "--json"
    resumed = detaug(*command, "--out", "clips-run", "--resume")
    assert "12 steps of 2" in resumed.err
    now, whole = json.loads(resumed.out), stored("clips-finished.json")
    assert now["history"][13]["loss"] == pytest.approx(whole["history"][13]["loss"], rel=1e-3)
    assert score("clips-run") == (3, now["map"])
    assert "all:held-out (5 images" in detaug(*command, "--out", "new-run").err


def test_a_run_whose_data_has_changed_is_not_scored_on_a_guess(detaug, stored):
    shutil.copy("clips/clip1_frame_000.png", "clips/clip2_frame_000.png")
    result = detaug("eval", "clips-run", "--data", "clips")
    assert (result.code, "cannot be told from its training images" in result.err) == (2, True)


@pytest.fixture
def steps(monkeypatch):
    """The number of every step that a run takes; those that only try a model out are left out."""
    taken, report = [], Loop._report
    monkeypatch.setattr(
        Loop, "_report", lambda loop, *a: taken.append(loop.state.step) or report(loop, *a)
    )
    return taken


def test_a_comparison_keeps_its_finished_runs_and_resumes_the_stopped_one(detaug, stored, steps):
    command = (
        "compare",
        "recipe.yaml",
        "--data",
        "shapes",
        "--augment",
        "baseline",
        "--augment",
        "v0",
    )
    page = Path("comparison/report.html").read_bytes()
    result = detaug(*command, "--out", "comparison", "--json", "--seeds", 1)
    then = [row | {"settled_by": None} for row in stored("comparison.json")["rows"]]
    assert (json.loads(result.out)["rows"], steps) == (then, [])
    for _ in range(2):
        assert detaug(*command, "--out", "comparison", "--seeds", 2).code == 0
        assert steps == [*range(11, 25), *range(1, 25)]
    assert Path("comparison/report.html").read_bytes() == page
    detaug(*command, "--out", "comparison", "--seeds", 1, "train.lr=0.02")
    assert len(steps) == 14 + 3 * 24


def test_a_finished_search_gives_its_result(detaug, stored, steps):
    command = "search", "recipe.yaml", "--data", "shapes", "--budget", 5, "--out", "search"
    policy = Path("search/policy.yaml").read_bytes()
    now, then = json.loads(detaug(*command, "--json").out), stored("search.json")
    for result in (now, then):
        del result["policy"]["provenance"]["made_by"]
    # The effects are estimated afresh, with today's prior.
    assert {*now.pop("effects"), *now.pop("untested")} == set(then.pop("effects"))
    assert (now.pop("finalists"), now.pop("verification")) == (["finalist-1.yaml"], None)
    assert not any([now.pop("gain_after_choosing"), *(t.pop("fold") for t in now["trials"])])
    now, then = (
        json.loads(json.dumps(r), parse_float=lambda x: round(float(x), 12)) for r in (now, then)
    )
    assert (now, steps, Path("search/policy.yaml").read_bytes()) == (then, [], policy)
    assert "train.lr was 0.01 and is now 0.5" in detaug(*command, "train.lr=0.5").err


def test_a_stopped_search_keeps_its_trials(detaug, stored):
    command = "search", "recipe.yaml", "--data", "shapes", "--budget", 5, "--json"
    result = detaug(*command, "--out", "stopped-search")
    assert "2/8 trial" not in result.err and "4/8 trial" in result.err
    now, then = json.loads(result.out)["trials"], stored("search.json")["trials"]
    assert now[:2] == [trial | {"fold": 0} for trial in then[:2]] and len(now) == len(then)
