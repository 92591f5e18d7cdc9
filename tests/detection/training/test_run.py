import json
import shutil
from functools import partial

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from detaug.detection.config import load_config
from detaug.detection.data import loader
from detaug.detection.data.synthetic import make_shapes
from detaug.detection.data.training_data import TrainingData
from detaug.detection.devices import Compute
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.inference.predictor import Predictor
from detaug.detection.training.run import train
from detaug.detection.training.starting import starting_model


@pytest.mark.parametrize("arch", ["retinanet", "faster_rcnn"])
def test_a_detector_learns_and_eval_repeats_its_score(detaug, config, tmp_path, arch):
    data = make_shapes(tmp_path / "data", train=96, val=16, size=96)
    changes = {"data.path": data, "data.image_size": 96, "model.arch": arch, "model.channels": 32}
    changes |= {"train.max_steps": 120, "train.batch_size": 8, "train.lr": 0.004}
    metrics = train(config.updated(changes), tmp_path / "run")
    assert metrics["map50"] > 0.3
    result = json.loads(detaug("eval", tmp_path / "run" / "last.pt", "--json").out)["results"][0]
    assert (result["map"], result["per_class"]) == (metrics["map"], metrics["per_class"])


def test_the_saved_config_trains_the_same_run(detaug, trained, tmp_path, same_weights):
    result = detaug("train", trained / "config.yaml", "--out", tmp_path, "--json")
    assert {"protocol", "map", "map50", "per_class"} <= json.loads(result.out).keys()
    assert json.loads(result.out)["images_per_second"] > 0
    same_weights(trained, tmp_path)


def test_another_seed_trains_other_weights(config, trained, tmp_path, same_weights):
    train(config.updated({"seed": 1}), tmp_path)
    with pytest.raises(AssertionError):
        same_weights(trained, tmp_path)


def test_one_seed_gives_every_augmentation_the_same_initial_weights(config):
    data = TrainingData.open(config.data)
    models = [starting_model(config.updated({"augment": name}), data)[1] for name in ("none", "v0")]
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)


def test_tensorboard_gets_figures_and_pictures(trained):
    tags = EventAccumulator(str(trained)).Reload().Tags()
    figures = {"loss/class", "loss/box", "train/learning_rate", "train/data_wait_share", "val/map"}
    assert figures <= set(tags["scalars"])
    assert {"augmented/0", "predicted/0"} <= set(tags["images"])


def test_the_evaluation_batch_size_does_not_move_detections(trained):
    predictor = Predictor.load(trained)
    split = predictor.validation_split()
    singly = Predictor.load(trained)
    object.__setattr__(singly, "config", singly.config.updated({"eval.batch_size": 1}))
    assert singly.detect(split).scores == pytest.approx(predictor.detect(split).scores, abs=1e-5)


def test_default_folders_are_numbered(detaug, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert detaug("train", "demo", *tiny, "model.backbone=mistyped").code == 2
    folders = [
        json.loads(detaug("train", "demo", *tiny, "--json", *extra).out)["out"]
        for extra in ([], [], ["--resume"])
    ]
    assert folders == ["runs/demo", "runs/demo-2", "runs/demo-2"]


def test_an_unreadable_image_stops_the_run_before_it_starts(detaug, tiny, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    broken = sorted(data.glob("train/*.jpg"))[3]
    broken.write_bytes(b"not a picture")
    command = ("train", "demo", *tiny, "--data", data, "--out", tmp_path / "run")
    result = detaug(*command)
    assert (result.code, broken.name in result.err) == (2, True)
    assert not (tmp_path / "run").exists()
    assert detaug(*command, "data.skip_unreadable=true").code == 0


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("arch", ["retinanet", "faster_rcnn", "ssd", "yolo"])
def test_mixed_precision_learns_on_cuda(tmp_path, arch, precision):
    changes = [f"model.arch={arch}", f"train.precision={precision}", "train.ema=0.99"]
    metrics = train(load_config("demo", changes), tmp_path)
    assert metrics["precision"] in ("bf16", "fp16")
    assert metrics["map50"] > 0.7
    assert Checkpoint.load(tmp_path).step == metrics["steps"]


def test_eval_repeats_the_score_of_a_run_in_a_precision_chosen_by_hand(detaug, config, tmp_path):
    metrics = train(config.updated({"train.precision": "fp16"}), tmp_path)
    assert json.loads(detaug("eval", tmp_path, "--json").out)["results"][0]["map"] == metrics["map"]


def test_looking_every_ten_steps_as_a_gpu_does_changes_no_record(config, tmp_path, monkeypatch):
    config = config.updated({"train.max_steps": 27, "eval.times": 2})

    def losses(name):
        history = train(config, tmp_path / name)["history"]
        log = EventAccumulator(str(next((tmp_path / name).rglob("events.*")))).Reload()
        tags = [tag for tag in log.Tags()["scalars"] if "loss" in tag]
        return history, {tag: [(e.step, e.value) for e in log.Scalars(tag)] for tag in tags}

    each = losses("each")
    monkeypatch.setattr(Compute, "steps_between_looks", 10)
    assert losses("ten") == each and any(each[1].values())


def test_spawned_loading_processes_give_the_same_weights(
    config, tmp_path, monkeypatch, same_weights
):
    config = config.updated({"augment": "paste"})
    train(config, tmp_path / "none")
    monkeypatch.setattr(loader, "_START_METHOD", "spawn")
    monkeypatch.setattr(loader, "DataLoader", partial(loader.DataLoader, timeout=120))
    train(config.updated({"train.workers": 1}), tmp_path / "spawned")
    same_weights(tmp_path / "none", tmp_path / "spawned")


@pytest.mark.gpu
def test_parallel_jobs_share_a_gpu(detaug, tiny, tmp_path):
    rows = "--augment", "baseline", "--augment", "paste", "--seeds", 2, "--jobs", 2
    result = detaug("compare", "demo", *tiny, "train.device=cuda", *rows, "--out", tmp_path)
    assert result.code == 0 and "Training 2 at once, on " in result.err
    assert len(list(tmp_path.rglob("metrics.json"))) == 4
