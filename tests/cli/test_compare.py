import json
import shutil
from collections import Counter

import numpy as np
import pytest

from detaug.detection.config import load_config
from detaug.detection.data import index, training_data
from detaug.detection.reports import comparison_page
from detaug.detection.training import run
from detaug.detection.training.state import TrainState
from tests.detection.reports.pages import read_page

TWO = "--augment", "baseline", "--augment", "none"


def rows(result):
    assert result.code == 0, result.err
    return json.loads(result.out)["rows"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.glob("*/*") if path.name[0] != "."}


@pytest.fixture(scope="module")
def compared(detaug, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    return folder, rows(
        detaug("compare", "demo", *tiny, *TWO, "--seeds", 2, "--out", folder, "--json")
    )


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr(
        comparison_page, "write_comparison", lambda folder, _: folder / "reports" / "page"
    )


@pytest.fixture
def trainings(monkeypatch, trained):
    """Record the configs that would be trained, and give each run the same scores."""
    configs = []

    def pretend(config, folder, **_):
        configs.append(config)
        for name in ("last.pt", "metrics.json"):
            shutil.copy(trained / name, folder)
        return {}

    monkeypatch.setattr(run, "train", pretend)
    return configs


def test_rows_hold_each_seeds_final_score_and_the_paired_gain(compared, trained):
    baseline, none = compared[1]
    assert (baseline["augment"], none["augment"]) == ("baseline", "none")
    assert baseline["seeds"][0] == json.loads((trained / "metrics.json").read_text())["map"]
    assert len({*baseline["seeds"], *none["seeds"]}) == 4
    assert none["map"] == pytest.approx(np.mean(none["seeds"]))
    assert none["gain"] == pytest.approx(none["map"] - baseline["map"])
    assert none["gain_interval"][0] < none["gain"] < none["gain_interval"][1]
    assert (baseline["gain"], baseline["gain_interval"], baseline["verdict"]) == (0, None, None)


def test_the_page_opens_with_the_verdict(compared):
    folder, (_, none) = compared
    page = read_page(folder / "report.html")
    for part in none["verdict"], "on shapes", "retinanet, test_resnet", "6 steps of 4 images":
        assert part in page.text[:240].lower()
    for part in "An interval covers", "Per class", "By object size", "By IoU", "Learning curves":
        assert part in page.text
    assert (len(page.plots), len(page.photos)) == (2, 10)  # one gain and one validation: no dots
    assert "| none |" in (folder / "report.md").read_text(encoding="utf-8")


def test_finished_runs_are_kept_and_changed_ones_go_beside_them(
    detaug, tiny, compared, trainings, no_page, tmp_path
):
    folder = shutil.copytree(compared[0], tmp_path / "out")
    before = contents(folder)
    command = "compare", "demo", *tiny, *TWO, "--out", folder, "--json"
    incidental = (
        "train.workers=1",
        "train.micro_batch_size=2",
        "eval.batch_size=1",
        "model.ssd.positive_iou=0.3",
    )
    again = rows(detaug(*command, "--seeds", 2, *incidental))
    assert [row["seeds"] for row in again] == [row["seeds"] for row in compared[1]]
    assert trainings == []
    rows(detaug(*command, "--seeds", 3))
    assert [config.seed for config in trainings] == [2, 2]
    rows(detaug(*command, "--seeds", 1, "train.lr=0.5"))
    assert [config.train.lr for config in trainings[2:]] == [0.5, 0.5]
    assert before.items() <= contents(folder).items()


@pytest.mark.parametrize(
    ("changed", "retrained"),
    [("image", 2), ("labels", 2), ("policy", 1), ("start", 2), ("place", 0)],
)
def test_a_changed_file_trains_again(
    detaug, tiny, shapes, trained, trainings, no_page, tmp_path, changed, retrained
):
    data, start = (
        shutil.copytree(shapes, tmp_path / "data"),
        shutil.copytree(trained, tmp_path / "run"),
    )
    policy = tmp_path / "policy.yaml"
    policy.write_text("name: ../../<b>\nflip: 0.1")
    command = "transfer", "demo", *tiny, "--policy", policy, "--from", start, "--seeds", 1, "--json"
    rows(detaug(*command, "--data", data, "--out", tmp_path / "out"))
    assert len(list(tmp_path.glob("out/*/metrics.json"))) == 2
    if changed == "image":
        shutil.copy(data / "train/train_00001.jpg", data / "train/train_00002.jpg")
    elif changed == "labels":
        file = data / "val/annotations.json"
        file.write_text(file.read_text().replace('"category_id": 1', '"category_id": 2'))
    elif changed == "policy":
        policy.write_text("name: ../../<b>\nflip: 0.2")
    elif changed == "start":
        shutil.copy(start / "best.pt", start / "last.pt")
    else:
        data = data.rename(tmp_path / "moved")
    rows(detaug(*command, "--data", data, "--out", tmp_path / "out"))
    assert len(trainings) == 2 + retrained


def test_a_stopped_comparison_resumes_to_the_same_scores(
    detaug, tiny, compared, no_page, tmp_path, monkeypatch
):
    learn, steps = TrainState.learn, []

    def learn_until_stopped(learner, parts):
        steps.append(learner.step)
        if len(steps) == 14:
            raise KeyboardInterrupt
        return learn(learner, parts)

    monkeypatch.setattr(TrainState, "learn", learn_until_stopped)
    command = "compare", "demo", *tiny, "train.save_seconds=0", *TWO, "--seeds", 1, "--json"
    assert detaug(*command, "--out", tmp_path).code != 0
    resumed = rows(detaug(*command, "--out", tmp_path))
    assert steps[14:] == [0, 1, 2, 3, 3, 4, 5]  # trying the model out, then the rest
    assert [row["seeds"] for row in resumed] == [row["seeds"][:1] for row in compared[1]]
    assert resumed[1]["verdict"] is None


def test_data_is_read_and_decoded_once(detaug, tiny, no_page, tmp_path, monkeypatch):
    reads = Counter()

    def counting(read):
        return lambda path, *rest, **named: reads.update([path]) or read(path, *rest, **named)

    monkeypatch.setattr(index, "read_image", counting(index.read_image))
    monkeypatch.setattr(training_data, "read_dataset", counting(training_data.read_dataset))
    rows(
        detaug(
            "compare",
            "demo",
            *tiny,
            "train.max_steps=1",
            *TWO,
            "--seeds",
            2,
            "--out",
            tmp_path,
            "--json",
        )
    )
    assert (len(reads), set(reads.values())) == (1 + 12 + 5, {1})


def test_settings_and_train_sizes_make_a_grid(detaug, tiny, trainings, tmp_path):
    grid = "--vary", "model.dropblock=0,0.1", "--train-sizes", "8,4", "--seeds", 2
    result = rows(detaug("compare", "demo", *tiny, *TWO, *grid, "--out", tmp_path, "--json"))
    expected = [(n, p, name) for n in (4, 8) for p in (0, 0.1) for name in ("baseline", "none")]
    assert [
        (r["train_size"], r["varied"]["model.dropblock"], r["augment"]) for r in result
    ] == expected
    assert [row["verdict"] is None for row in result] == [True, False, False, False] * 2
    trained = Counter((c.data.train_size, c.model.dropblock, c.augment["name"]) for c in trainings)
    assert trained == dict.fromkeys(expected, 2)
    assert "Gain against training-set size" in read_page(tmp_path / "report.html").text


def test_transfer_sets_v0_against_baseline_by_class(
    detaug, tiny, trainings, no_page, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    offline = "model.backbone=test_resnet", "model.pretrained=false"
    result = detaug("transfer", *offline, *tiny)
    assert result.code == 0, result.err
    assert [config.augment["name"] for config in trainings] == [
        "baseline",
        "v0",
    ] * 10  # never decided
    assert trainings[0] == load_config("quick", [*offline, *tiny], augment="baseline")
    assert ["class", "baseline", "v0", "gain"] in [line.split() for line in result.out.splitlines()]
    assert len(list(tmp_path.glob("runs/transfer-shapes*/*"))) == 20


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--augment", "baseline"], "needs two ways to train"),
        ([*TWO, "--augment", "basline"], "Did you mean 'baseline'?"),
        ([*TWO, "--augment", "none"], "would train the same runs"),
        (["--augment", "baseline", "--augment", "{renamed}"], "would train the same runs"),
        (["--vary", "model.dropblok=0,0.1"], "Did you mean 'model.dropblock'?"),
        (["--vary", "model.dropblock=0,7"], "cannot be 7"),
        (["--vary", "model.backbone=test_resnet,resnet19"], "resnet19"),
        (["--vary", "train.lr"], "write KEY=A,B"),
        (["--vary", "seed=1,2"], "Use --seeds"),
        (["--vary", "eval.metric=coco,voc07"], "different protocols"),
        (["--vary", "data.val_split=val,train:held-out"], "different images"),
        (["--vary", "model.channels=8,16", "--from", "{run}"], "decides the architecture"),
        (["--vary", "train.epochs=" + ",".join(map(str, range(1, 300)))], "past the limit"),
        ([*TWO, "--train-sizes", "4,400"], "400"),
        ([*TWO, "--train-sizes", "4;8"], "write numbers of images"),
    ],
)
def test_everything_is_checked_before_any_training(
    detaug, tiny, trained, trainings, tmp_path, words, message
):
    (renamed := tmp_path / "renamed.yaml").write_text("name: mine\ndescription: The same.")
    words = [word.format(run=trained, renamed=renamed) for word in words]
    result = detaug("compare", "demo", *tiny, *words, "--out", tmp_path / "out")
    assert (result.code, result.out, trainings) == (2, "", [])
    assert message in result.err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_lost_detections_are_made_again_and_lost_weights_leave_only_the_seeds(
    detaug, tiny, compared, trainings, tmp_path
):
    folder = shutil.copytree(compared[0], tmp_path / "out")
    command = "compare", "demo", *tiny, *TWO, "--seeds", 2, "--out", folder
    (kept := next(folder.glob("none-seed0-*/detections.npz"))).write_text("")
    assert "damaged" in detaug(*command).err
    kept.unlink()
    assert rows(detaug(*command, "--json"))[1]["gain_interval"] == compared[1][1]["gain_interval"]
    for path in kept, kept.with_name("last.pt"):
        path.unlink()
    assert "on these images alone" in " ".join(detaug(*command).out.split())
    assert trainings == []


@pytest.mark.parametrize(("text", "message"), [("{", "damaged"), ('{"format": 99}', "newer")])
def test_unreadable_metrics_are_named(detaug, tiny, compared, tmp_path, text, message):
    folder = shutil.copytree(compared[0], tmp_path / "out")
    next(folder.glob("none-seed0-*/metrics.json")).write_text(text)
    result = detaug("compare", "demo", *tiny, *TWO, "--out", folder)
    assert result.code == 2
    assert message in result.err
