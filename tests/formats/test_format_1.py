"""Work stored in format 1 keeps its own hold-out, its own pixels and its finished runs."""

import json
import shutil
from pathlib import Path

import pytest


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
