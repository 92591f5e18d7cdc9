import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from PIL import Image

from detaug.augment import policy_document
from detaug.augment.search_space import policy_at, switches
from detaug.detection.config import load_config
from detaug.detection.experiments.runner.task import Task
from detaug.detection.experiments.search.folds import Folds
from detaug.detection.experiments.search.result import SearchResult
from detaug.detection.training import run as training
from detaug.detection.training.state import TrainState

BUDGET, STEPS = 5, 8
PLUGIN = """
from detaug.augment import op

@op(magnitude=(0, 1))
def haze(scene, rng, amount: float):
    return None

@op()
def stamp(scene, rng, text: str):
    return None
"""


@pytest.fixture(scope="module")
def search(detaug, tiny):
    def run(out, *words):
        words = [f"train.max_steps={STEPS}", "--budget", BUDGET, *words]
        return detaug("search", "demo", *tiny, *words, "--out", out)

    return run


@pytest.fixture(scope="module")
def searched(search, tmp_path_factory):
    """A real search, with every training and every step that it took."""
    out = tmp_path_factory.mktemp("search") / "out"
    seen = SimpleNamespace(out=out, steps=[], trainings=[])
    learn, train = TrainState.learn, training.train

    def recorded(config, folder, data, **more):
        seen.trainings.append((config, set(data.train.paths), set(data.val.paths)))
        return train(config, folder, data=data, **more)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainState, "learn", lambda *given: seen.steps.append(1) or learn(*given))
        patch.setattr(training, "train", recorded)
        seen.result = search(out, "--json")
    assert seen.result.code == 0, seen.result.err
    seen.json = json.loads(seen.result.out)
    return seen


@pytest.fixture
def pretend(monkeypatch, trained):
    """Replace the trainings: `gain` is every finalist's, and ops from plug-ins pay."""
    metrics = json.loads((trained / "metrics.json").read_text())

    def plant(gain):
        def run(task, _):
            slot, ops = (
                int(task.label.partition("/")[0]),
                [s["op"] for s in task.job.config.augment["steps"]],
            )
            changed = task.job.config.augment["name"] != "baseline"
            score = 0.3 + (gain + slot / 1e5) * changed
            reward = {"reward": 0.1 * ("haze" in ops) + 0.001 * slot} if task.start else {}
            return metrics | {"map": score} | reward

        monkeypatch.setattr(Task, "run", run)

    return plant


def test_validation_images_are_neither_trained_nor_scored_on(searched, shapes):
    used = {path for _, train, scored in searched.trainings for path in train | scored}
    assert used == {str(path) for path in shapes.glob("train/*.jpg")}


def test_the_budget_covers_every_step(searched):
    assert (BUDGET - 2) * STEPS < len(searched.steps) <= BUDGET * STEPS
    assert searched.json["spent"] <= BUDGET
    assert "Expected time" in searched.result.err.splitlines()[0]


def test_confirmation_is_paired_on_fresh_seeds_and_images(searched):
    *exploring, baseline, finalist = searched.trainings
    assert all(not train & scored for _, train, scored in searched.trainings)
    assert (baseline[0].seed, *baseline[1:]) == (finalist[0].seed, *finalist[1:])
    assert (finalist[0].train.max_steps, finalist[0].start_from) == (STEPS, None)
    for config, _, scored in exploring:
        assert config.seed != finalist[0].seed
        assert not scored & finalist[2]
    assert baseline[0].augment == policy_at({}, "baseline")


def test_trials_keep_a_model_from_scratch_unfrozen(searched):
    config = searched.trainings[1][0]
    assert config.start_from
    assert (config.model.norm, config.model.frozen_stages) == ("batch", 0)


def test_the_policy_and_the_page_name_no_path(searched, shapes):
    assert policy_document(searched.out / "policy.yaml") == searched.json["policy"]
    assert searched.json["policy"]["provenance"]["images"] == 12
    for name in ("policy.yaml", "report.html", "search.json"):
        assert str(shapes.parent) not in (searched.out / name).read_text()
    page = (searched.out / "report.html").read_text()
    assert all(link.startswith("data:") for link in re.findall('(?:src|href)="([^"]*)', page))


def test_a_stopped_search_resumes_to_the_same_result_elsewhere(
    searched, search, shapes, tmp_path, monkeypatch
):
    learn, steps = TrainState.learn, []

    def stopping(*given):
        steps.append(1)
        if len(steps) == 17:  # in the third trial
            raise KeyboardInterrupt
        return learn(*given)

    monkeypatch.setattr(TrainState, "learn", stopping)
    assert search(tmp_path / "out").code != 0
    moved = Path(shutil.copytree(shapes, tmp_path / shapes.name))
    for image in moved.glob("val/*.jpg"):
        image.write_bytes(b"no picture")
    resumed = search(tmp_path / "out", "--data", moved, "--json")
    assert "3 of " in resumed.err
    assert json.loads(resumed.out) | {"out": ""} == searched.json | {"out": ""}


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["train.lr=0.5"], "train.lr was 0.002 and is now 0.5"),
        (["--method", "ppo"], "--method was 'auto' and is now 'ppo'"),
        (["--budget", "6"], "--budget was 5.0 and is now 6.0"),
        (["data.train_size=10"], "the training split was '12 images"),
    ],
)
def test_resuming_with_a_change_names_it(searched, search, tmp_path, words, named):
    here = search(searched.out, *words)
    there = search(tmp_path, *words, "--storage", f"sqlite:///{searched.out}/search.db")
    for result in (here, there):
        assert result.code == 2
        assert named in result.err


def test_resuming_with_an_edited_box_is_refused(searched, search, shapes, tmp_path):
    path = shutil.copytree(shapes, tmp_path / "data") / "train/annotations.json"
    document = json.loads(path.read_text())
    document["annotations"][0]["bbox"][2] -= 1
    path.write_text(json.dumps(document))
    assert "checksum" in search(searched.out, "--data", tmp_path / "data").err


@pytest.mark.parametrize("method", ["ppo", "random"])
def test_a_finalist_that_loses_gives_baseline(search, pretend, tmp_path, method):
    pretend(gain=-0.01)
    assert "No finalist beat baseline" in search(tmp_path, "--method", method).out
    policy = policy_document(tmp_path / "policy.yaml")
    assert policy | {"description": "", "provenance": {}} == policy_at({}, "baseline")
    assert policy_document(tmp_path / "finalist-1.yaml")["sub_policies"]


@pytest.mark.parametrize(("gain", "kept"), [(0.05, True), (-0.05, False)])
def test_a_small_set_is_searched_on_two_folds_and_confirmed_on_the_others(
    search, pretend, tmp_path, monkeypatch, gain, kept
):
    pretend(gain)
    run, tasks = Task.run, []
    monkeypatch.setattr(Task, "run", lambda task, sink: tasks.append(task) or run(task, sink))
    result = json.loads(search(tmp_path, "--budget", 10, "--json").out)
    scored = {task.folder: frozenset(task.job.data.val.paths) for task in tasks}
    trials = [task for task in tasks if task.start]
    assert all(scored[task.start] == scored[task.folder] for task in trials)
    assert [t["fold"] for t in result["trials"]] == [n % 2 for n in range(len(trials))]
    assert [t["point"] for t in result["trials"][:2]] == [{}, {}]
    confirming = {scored[task.folder] for task in tasks if "confirmation" in task.label}
    parts = [*{scored[task.folder] for task in trials}, *confirming]
    assert (len(parts), sum(map(len, parts))) == (4, len(frozenset.union(*parts)))
    assert (result["found"], result["spent"] <= 10) == (kept, True)


def test_the_best_of_equal_finalists_is_not_credited_with_its_luck():
    rng, printed, raw = np.random.default_rng(0), [], []
    for maps in rng.normal(0.4, 0.02, (400, 4, 6)):
        rows = [SimpleNamespace(maps=own) for own in maps]
        result = SimpleNamespace(confirmation=SimpleNamespace(rows=rows))
        printed.append(SearchResult.gain_after_choosing.fget(result))
        raw.append((maps[1:] - maps[0]).mean(1).max())
    assert abs(np.mean(printed)) < 0.002 < 0.005 < np.mean(raw)


def test_a_fixed_camera_is_noticed(search, pretend, shapes, tmp_path):
    pretend(0.05)
    data = shutil.copytree(shapes, tmp_path / "data")
    for path in data.glob("train/*.jpg"):
        picture = Image.open(path)
        Image.blend(
            picture, Image.radial_gradient("L").resize(picture.size).convert("RGB"), 0.7
        ).save(path)
    assert "fixed camera" in search(tmp_path / "a", "--data", data).err
    assert "fixed camera" not in search(tmp_path / "b").err


def test_a_plugin_op_that_pays_is_found(search, detaug, pretend, tmp_path, own_registry):
    pretend(gain=0.05)
    (plugin := tmp_path / "ops.py").write_text(PLUGIN)
    words = (tmp_path / "out", "--plugin", plugin, "--budget", 10)
    result = search(*words)
    assert "is better than baseline: +5.0 mAP on 2 fresh seeds" in result.out
    assert "'stamp' is not searched" in result.err
    policy = yaml.safe_load((tmp_path / "out/policy.yaml").read_text())
    assert "haze" in [step["op"] for step in policy["steps"]]
    assert "haze" in policy["provenance"]["needs_plugin_ops"]
    assert detaug("policy", "show", tmp_path / "out/policy.yaml").code == 0
    plugin.write_text(PLUGIN + "# edited")
    assert "the plug-in op haze was" in search(*words).err


@pytest.mark.parametrize("redraws", [False, True])
def test_copy_paste_is_offered_unless_a_plugin_would_lose_the_outlines(
    search, pretend, tmp_path, own_registry, redraws
):
    pretend(0.05)
    step = "Redraw(lambda image: (image, SetBoxes(scene.boxes)))" if redraws else "None"
    text = PLUGIN.replace("return None", f"return {step}", 1)
    (plugin := tmp_path / "ops.py").write_text(f"from detaug.augment.steps import *\n{text}")
    result = search(tmp_path / "out", "--plugin", plugin, "--json")
    assert result.code == 0, result.err
    found = json.loads(result.out)
    assert ("copy_paste" in [*found["effects"], *found["untested"]]) != redraws


def test_a_broken_plugin_op_is_found_before_any_training(search, tmp_path, own_registry):
    (plugin := tmp_path / "ops.py").write_text(
        PLUGIN.replace("return None", "return scene.boxes[2]", 1)
    )
    result = search(tmp_path / "out", "--plugin", plugin)
    assert (result.code, (tmp_path / "out").exists()) == (2, False)
    assert "op 'haze' failed on" in result.err


def test_a_switch_that_no_trial_used_has_no_effect_shown(searched):
    used = {name for trial in searched.json["trials"] for name in trial["point"]} - {"strength"}
    assert set(searched.json["effects"]) == used
    assert set(searched.json["untested"]) == set(switches()) - used != set()
    assert ", ".join(searched.json["untested"]) in (searched.out / "report.html").read_text()


def test_verifying_gives_a_verdict_on_the_validation_split_and_a_detector(
    searched, search, detaug, shapes, tmp_path
):
    shutil.copytree(searched.out, tmp_path, dirs_exist_ok=True)
    result = json.loads(search(tmp_path, "--verify", "--seeds", 2, "--json").out)
    verified = result["verification"]
    assert (verified["split"], verified["images"], result["trials"]) == (
        "val",
        5,
        searched.json["trials"],
    )
    baseline, best = verified["rows"]
    steps = load_config(Path(best["runs"][0], "config.yaml")).augment["steps"]
    assert best["verdict"] and steps == policy_document(tmp_path / "finalist-1.yaml")["steps"]
    ahead = best if best["gain"] > 0 else baseline
    (scored,) = json.loads(detaug("eval", tmp_path / "model.pt", "--json").out)["results"]
    assert scored["map"] == ahead["seeds"][0]
    assert "on val (5 images)" in (tmp_path / "report.html").read_text()
    assert "is in model.pt" in search(tmp_path, "--verify", "--seeds", 2).out


def test_a_users_policy_file_is_never_overwritten(searched, search, tmp_path):
    (tmp_path / "policy.yaml").write_text("flip: 0")
    assert "would overwrite" in search(tmp_path).err
    shutil.copytree(searched.out, tmp_path, dirs_exist_ok=True)
    (tmp_path / "policy.yaml").write_text("flip: 0")
    assert "differs from the search's result" in search(tmp_path).err
    assert (tmp_path / "policy.yaml").read_text() == "flip: 0"


def test_a_policy_that_diverges_loses_but_baseline_diverging_is_an_error(
    search, tmp_path, monkeypatch
):
    train = training.train

    def diverging(config, *given, **more):
        if config.augment["name"] != "baseline" or config.train.lr > 1:
            raise FloatingPointError("not finite")
        return train(config, *given, **more)

    monkeypatch.setattr(training, "train", diverging)
    assert "No finalist beat baseline" in search(tmp_path / "a").out
    assert search(tmp_path / "b", "train.lr=2").code == 1


def test_copies_of_a_photo_stay_in_one_part(tiny, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    images = sorted(data.glob("train/*.jpg"))
    for image, copy in zip(images[:6], images[6:], strict=True):
        shutil.copy(image, copy)
    parts = Folds(load_config("demo", [*tiny, f"data.path={data}"])).parts
    photos = [{Path(path).read_bytes() for path in part.paths} for part in parts]
    assert sum(map(len, photos)) == len(set.union(*photos))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--method", "randm"], "Did you mean 'random'?"),
        (["--budget", "0"], "--budget is 0"),
        (["data.train_size=2"], "too few different images"),
        (["model.backbone=nonsense"], "nonsense"),
    ],
)
def test_bad_input_writes_nothing(search, tmp_path, words, said):
    result = search(tmp_path / "out", *words)
    assert (result.code, (tmp_path / "out").exists()) == (2, False)
    assert said in result.err
