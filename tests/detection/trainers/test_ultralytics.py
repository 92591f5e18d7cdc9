import json
import shutil

import numpy as np
import pytest
import torch

from detaug.augment import Pipeline, load
from detaug.augment.for_ultralytics import policy_trainer
from detaug.detection import load_config
from detaug.detection.evaluation.scoring import score
from detaug.detection.trainers.interface import Job, find_trainer, trainer_identity
from detaug.detection.trainers.ultralytics import SCRATCH, WEIGHTS
from detaug.detection.training.starting import open_data

QUIET = {"imgsz": 64, "batch": 4, "val": False, "plots": False, "device": "cpu", "verbose": False}


@pytest.fixture
def draws(monkeypatch):
    """The policy and the progress of every image that detaug augments."""
    seen, run = [], Pipeline.choose

    def choose(pipeline, *given, **named):
        seen.append((pipeline.name, named.get("progress")))
        return run(pipeline, *given, **named)

    monkeypatch.setattr(Pipeline, "choose", choose)
    return seen


@pytest.fixture(scope="module")
def yolo_data(detaug, shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("yolo") / "data"
    options = "--format", "yolo", "--no-outlines", "--out", out
    assert detaug("apply", "none", "--data", shapes, *options).code == 0
    return str(out / "data.yaml")


def test_its_batches_hold_the_policys_images_and_progress(
    ultralytics, small_yolo, yolo_data, tmp_path, draws
):
    model, seen = ultralytics.YOLO(small_yolo), {}

    def look(trainer):
        ours = trainer.train_loader.dataset
        ours.theirs.augment = False
        ours.theirs.transforms = ours.theirs.build_transforms(trainer.args)
        pipeline, ours.pipeline = ours.pipeline, load("none", 64)
        seen.update(ours=ours[3], theirs=ours.theirs[3])
        ours.pipeline = pipeline

    model.add_callback("on_train_end", look)
    model.train(policy_trainer("paste"), data=yolo_data, epochs=4, project=tmp_path, **QUIET)
    progress = [share for name, share in draws if name == "paste"]
    assert progress[:48] == np.repeat([0.125, 0.375, 0.625, 0.875], 12).tolist()
    # Their letterbox centres an image, and ours pads below and to the right.
    assert torch.equal(seen["ours"]["cls"], seen["theirs"]["cls"])
    sides = (seen[side]["bboxes"][:, 2:] for side in ("ours", "theirs"))
    torch.testing.assert_close(*sides, atol=0.02, rtol=0)
    for side in seen.values():
        x, y = (64 * side["bboxes"][-1, :2]).long()
        side["colour"] = side["img"][:, y, x].float()
    torch.testing.assert_close(seen["ours"]["colour"], seen["theirs"]["colour"], atol=25, rtol=0)


def test_the_albumentations_adapter_survives_its_saved_settings(
    ultralytics, small_yolo, yolo_data, tmp_path, draws
):
    adapter = pytest.importorskip("detaug.augment.for_albumentations").AlbumentationsTransform
    more = {"augmentations": [adapter(load("v0"))], "project": tmp_path}
    ultralytics.YOLO(small_yolo).train(data=yolo_data, epochs=1, **more, **QUIET)
    assert [name for name, _ in draws][:12] == ["v0"] * 12


def test_its_own_augmentation_is_an_arm(detaug, small_yolo, tiny, tmp_path, draws):
    arms = "--augment", "ultralytics", "--augment", "paste", "--seeds", 1
    words = "--trainer", f"ultralytics:{small_yolo}", "--out", tmp_path, "--json"
    result = detaug("compare", "demo", *tiny, *arms, *words)
    assert result.code == 0, result.err
    for row in json.loads(result.out)["rows"]:
        assert (tmp_path / row["runs"][0] / WEIGHTS).exists()
    assert {name for name, share in draws if share} == {"paste"}
    assert not list(tmp_path.glob(f"*/{SCRATCH}"))
    assert "small.yaml" in (tmp_path / "report.html").read_text()


def test_a_stopped_run_goes_on_and_its_boxes_are_in_the_images_pixels(
    small_yolo, tiny, tmp_path, draws, monkeypatch
):
    words = ["train.max_steps=150", "data.train_split=val", "data.val_split=val", "augment=none"]
    config = load_config("demo", [*tiny, *words, "train.batch_size=5"])
    job, trainer = Job(config, open_data(config)), find_trainer(f"ultralytics:{small_yolo}")
    monkeypatch.setattr("ultralytics.cfg.DEFAULT_CFG.nbs", 5)  # a step for every batch

    def stop(pipeline, *given, progress, **named):
        if progress > 0.1:
            raise KeyboardInterrupt
        return pipeline.choose(*given, progress=progress, **named).finish()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Pipeline, "run", stop)
        trainer.train(job, tmp_path, None)
    assert trainer.train(job, tmp_path, None) == {"steps": 150}
    assert len(draws) < 5 * 155
    images = job.data.samples(64, training=False)
    assert (
        score(job.data.val, trainer.detect(tmp_path, job.data.val, images.image), "coco").map50
        > 0.3
    )


def test_a_models_identity_is_its_content(small_yolo, tmp_path):
    copy = shutil.copy(small_yolo, tmp_path / "other.yaml")
    assert trainer_identity(f"ultralytics:{copy}") == trainer_identity(f"ultralytics:{small_yolo}")
    copy.write_text(copy.read_text().replace("16", "32"))
    assert trainer_identity(f"ultralytics:{copy}") != trainer_identity(f"ultralytics:{small_yolo}")


@pytest.mark.parametrize(
    ("model", "said"),
    [("", "name Ultralytics' model"), ("mine.pt", "could not open"), ("yolo11n-cls.yaml", "boxes")],
)
@pytest.mark.usefixtures("ultralytics")
def test_a_model_that_cannot_be_trained_is_refused(detaug, tiny, tmp_path, model, said):
    result = detaug(
        "transfer", "demo", *tiny, "--trainer", f"ultralytics:{model}", "--out", tmp_path
    )
    assert (result.code, said in result.err) == (2, True), result.err
