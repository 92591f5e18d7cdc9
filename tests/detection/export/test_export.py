import json
import shutil
import sys
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
import torch

from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.inference.passes import letterbox
from detaug.detection.inference.predictor import Predictor
from detaug.detection.models.build import build_detector, resolve
from detaug.detection.outputs import LEDGER, write
from detaug.detection.settings import ModelSettings

onnxruntime = pytest.importorskip("onnxruntime")
graph = pytest.importorskip("detaug.detection.export.graph")

slow = partial(pytest.param, marks=pytest.mark.slow)  # each export takes many seconds
CLASSES = ("circle", "square", "triangle", 'кошка, "tabby"')


@pytest.fixture
def checkpoint(trained, tmp_path):
    """Save a detector with random weights, whose scores differ from place to place."""

    def save(arch="ssd", data=None, **settings):
        source = Checkpoint.load(trained)
        small = {"backbone": "test_resnet", "pretrained": False, "norm": "frozen", "channels": 16}
        small |= {"retinanet": {"convs": 1}, "faster_rcnn": {"hidden": 32, "eval_proposals": 200}}
        architecture = resolve(ModelSettings(arch=arch, **small | settings), np.empty((0, 2)))
        torch.manual_seed(0)
        weights = build_detector(architecture, len(CLASSES), load_backbone=False).state_dict()
        for name, value in weights.items():
            if name.endswith(("cls_logits.weight", "classes.last.weight")):
                value.normal_(0, 0.1 if "cls" in name else 1)
        config = source.config.updated({"data.image_size": 150} | (data or {}))
        changes = {"config": config, "architecture": architecture, "weights": weights}
        changes |= {"classes": CLASSES, "category_ids": (1, 2, 3, 4), "threshold": 0.015}
        changes["scale"] = None
        replace(source, **changes).save(tmp_path / "detector.pt")
        return tmp_path / "detector.pt"

    return save


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize(
    ("arch", "settings"),
    [
        ("yolo", {"neck": "pan", "yolo": {"convs": 0}}),
        slow("retinanet", {}),
        slow("retinanet", {"neck": "nas_fpn", "neck_repeats": 1}),
        slow("faster_rcnn", {}),
        slow("ssd", {}),
        slow("ssd", {"backbone": "alexnet"}),  # its maps are cropped to their grid
        slow("ssd", {"backbone": "vit_tiny_patch16_224"}),
        slow("ssd", {"backbone": "swin_tiny_patch4_window7_224"}),
    ],
    ids=str,
)
def test_the_file_finds_what_predict_finds(detaug, checkpoint, tmp_path, arch, settings):
    path, out = checkpoint(arch, **settings), tmp_path / "new" / "model.onnx"
    result = detaug("export", path, "--out", out, "--max-detections", 30, "--json")
    assert result.code == 0, result.err
    assert json.loads(result.out)["check"]["matched"] >= 20

    session, predictor = onnxruntime.InferenceSession(out), Predictor.load(path)
    assert [(i.name, i.shape) for i in session.get_inputs()] == [("image", ["height", "width", 3])]
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (tuple(facts["classes"]), facts["threshold"]) == (CLASSES, 0.015)
    for image in (noise(90, 150), noise(150, 60).repeat(3, 0).repeat(3, 1)):
        [expected] = predictor.predict([image], limit=30)
        boxes, scores, labels = session.run(None, {"image": image})
        assert len(scores) > 20
        np.testing.assert_array_equal(labels, expected.labels)
        np.testing.assert_allclose(scores, expected.scores, atol=1e-4)
        np.testing.assert_allclose(boxes, expected.boxes, atol=0.02)
    for height, width in ((1, 1), (2, 900)):
        boxes = session.run(["boxes"], {"image": noise(height, width)})[0]
        assert ((boxes >= 0) & (boxes <= [width, height] * 2)).all()


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["retinanet", "faster_rcnn"])
def test_finding_nothing_is_checked_at_a_lower_threshold(detaug, checkpoint, tmp_path, arch):
    path = checkpoint(arch, {"data.path": tmp_path / "moved away"})
    result = detaug("export", path, "--out", tmp_path / "m.onnx", "--threshold", 1, "--json")
    assert "generated ones" in result.err
    assert json.loads(result.out)["check"]["matched"] >= 20
    outputs = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"image": noise(50, 70)})
    assert [values.shape for values in outputs] == [(0, 4), (0,), (0,)]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["retinanet", "faster_rcnn", "ssd"])
def test_a_run_folder_exports(detaug, tiny, tmp_path, arch):
    assert detaug("train", "demo", *tiny, f"model.arch={arch}", "--out", tmp_path).code == 0
    result = detaug("export", tmp_path, "--out", tmp_path / "model.onnx")
    assert result.code == 0, result.err
    assert "3 classes" in result.out


@pytest.mark.parametrize(("old", "new"), [((333, 500), (100, 150)), ((31, 47), (99, 150))])
def test_scaling_is_opencvs_to_a_grey_level(old, new):
    pixels = torch.from_numpy(noise(*old)).float()
    for before, after in zip(old, new, strict=True):
        pixels = graph._resampled(pixels, *torch.tensor([before, after, after])).transpose(0, 1)
    shape = np.array(new[::-1])
    assert (
        cv2.absdiff(pixels.round().byte().numpy(), letterbox(noise(*old), shape, shape)).max() < 2
    )


@pytest.mark.parametrize(
    "fault", ["swapped colours", slow("wrong padding"), slow("no NMS"), "crash"]
)
def test_a_wrong_model_is_not_written(detaug, checkpoint, tmp_path, monkeypatch, fault):
    trace, forward = graph.trace, graph.Letterbox.forward

    def without_nms(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr("detaug.detection.models.interface.Detector.nms_iou", 1.0)
            return trace(*arguments)

    faults = {
        "swapped colours": (graph.Letterbox, "forward", lambda s, i: forward(s, i.flip(2))),
        "wrong padding": (graph, "MEAN_COLOUR", (0, 0, 0)),
        "no NMS": (graph, "trace", without_nms),
        "crash": (graph.Letterbox, "forward", lambda _, image: 1 / 0),
    }
    monkeypatch.setattr(*faults[fault])
    write(out := tmp_path / "model.onnx", "the earlier model", "export")
    result = detaug("export", checkpoint(), "--out", out)
    assert result.code == 1
    assert ("could not be converted" if fault == "crash" else "agrees on only") in result.err
    assert out.read_text() == "the earlier model"
    assert sorted(path.name for path in tmp_path.iterdir() if path.name != LEDGER) == [
        "detector.pt",
        "model.onnx",
    ]


def test_the_missing_extra_is_named(detaug, trained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = detaug("export", trained, "--out", tmp_path / "model.onnx")
    assert (result.code, "pip install onnxruntime" in result.err) == (2, True)


def test_the_checkpoint_is_not_overwritten(detaug, trained, tmp_path):
    for name in ("last.pt", "misnamed.onnx"):
        path = shutil.copy(trained / "last.pt", tmp_path / name)
        assert detaug("export", path, "--out", path).code == 2
        assert path.read_bytes() == (trained / "last.pt").read_bytes()
