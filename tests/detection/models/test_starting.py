import hashlib
import os
import re
import subprocess
import sys
import threading
import types
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchvision.models import detection
from torchvision.models.detection._utils import overwrite_eps
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from detaug.augment.errors import InputError
from detaug.detection.config import load_config
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.training.starting import open_trained, starting_model

IMAGE = torch.randint(256, (1, 64, 96, 3), generator=torch.Generator().manual_seed(0)).byte()
OPTIONS = {"min_size": 64, "max_size": 96}


def start(source, classes, *overrides):
    data = SimpleNamespace(
        object_sizes=lambda _: np.empty((0, 2)), train=SimpleNamespace(classes=classes)
    )
    return starting_model(load_config("demo", overrides, start_from=source), data)[1].eval()


@torch.no_grad()
def detections(model, limit=20):
    return model.eval().detect(IMAGE, torch.tensor([[96.0, 64]]), 0.05, limit)[0]


@torch.no_grad()
def assert_same_detections(ours, theirs, first_label):
    [expected] = theirs.eval()([IMAGE[0].permute(2, 0, 1) / 255])
    found = detections(ours)
    assert len(found.scores) == 20
    assert_close(found.labels + first_label, expected["labels"][:20])
    assert_close(found.scores, expected["scores"][:20], atol=1e-4, rtol=0)
    assert_close(found.boxes, expected["boxes"][:20], atol=0.01, rtol=0)


def as_published(name):
    """torchvision's model as its COCO weights make it, and those weights under their old names."""
    torch.manual_seed(0)
    if name.startswith("retinanet"):
        top = {"returned_layers": [2, 3, 4], "extra_blocks": LastLevelP6P7(256, 256)}
        backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None, **top)
        model = detection.RetinaNet(backbone, 91, **OPTIONS)
    else:
        backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None)
        kind = detection.MaskRCNN if name.startswith("mask") else detection.FasterRCNN
        model = kind(backbone, 91, **OPTIONS)
    overwrite_eps(model, 0)
    state = model.state_dict()
    for key, value in state.items():
        if key.endswith("running_var"):  # small enough for eps to matter
            value.uniform_(1e-6, 1e-4)
            state[key.replace("running_var", "weight")].copy_(0.7 * value.sqrt())
        elif key.startswith(("head.classification_head", "roi_heads.box_predictor.cls")):
            value.normal_(0, 0.03 if key.startswith("head") else 1)
    old = {}
    for key, value in state.items():
        key = re.sub(r"(_blocks\.\d)\.0\.", r"\1.", key).replace("conv.0.0.", "conv.0.")
        key = re.sub(r"conv\.(\d)\.0\.", lambda match: f"conv.{2 * int(match[1])}.", key)
        key = re.sub(r"mask_head\.(\d)\.0\.", lambda m: f"mask_head.mask_fcn{int(m[1]) + 1}.", key)
        old[key.replace("rpn.head.conv.0.", "rpn.head.conv.")] = value
    model.load_state_dict(old)  # with no version attached, torchvision reads these as old names
    return model, old


@pytest.mark.parametrize(
    "name", [f"{kind}_resnet50_fpn" for kind in ("retinanet", "fasterrcnn", "maskrcnn")]
)
def test_published_weights_detect_the_same_and_carry_classes_over(monkeypatch, name):
    theirs, state = as_published(name)

    def download(url, **options):
        assert f"{name}_coco" in url
        assert options["weights_only"]
        return state

    monkeypatch.setattr("torch.hub.load_state_dict_from_url", download)
    source = open_trained(Path(f"torchvision:{name}"))
    assert_same_detections(source.model, theirs, first_label=int("rcnn" in name))

    monkeypatch.setattr("detaug.detection.training.starting.by_name", lambda _: source)
    weights = start(f"torchvision:{name}", ("Toothbrush", "N/A", "person")).state_dict()
    if name.startswith("retinanet"):
        key = "head.classification_head.cls_logits.bias"
        ours, published = weights[key].view(9, 3).T, state[key].view(9, 91).T
    else:
        key = "roi_heads.box_predictor.cls_score.weight"
        ours, published = weights[key][1:], state[key]
        assert_close(weights[key][0], published[0])
    assert_close(ours[[0, 2]], published[[90, 1]])
    assert not any(torch.equal(ours[1], row) for row in published)


def test_only_the_published_file_has_norms_without_eps(tmp_path, monkeypatch):
    theirs, state = as_published("retinanet_resnet50_fpn")
    torch.save(state, path := tmp_path / "model.pth")
    with monkeypatch.context() as patch:
        weights = detection.RetinaNet_ResNet50_FPN_Weights.COCO_V1.value
        checksum = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
        patch.setattr(weights, "url", f"retinanet_resnet50_fpn_coco-{checksum}.pth")
        assert_same_detections(open_trained(path).model, theirs, first_label=0)
    overwrite_eps(theirs, 1e-5)  # as torchvision loads any other file
    assert_same_detections(open_trained(path).model, theirs, first_label=0)


def test_other_libraries_files_and_names_are_called_what_they_are(
    detaug, tiny, tmp_path, monkeypatch
):
    module = types.ModuleType("ultralytics.nn.tasks")
    module.DetectionModel = type("DetectionModel", (), {"__module__": module.__name__})
    for name in ("ultralytics", module.__name__):
        monkeypatch.setitem(sys.modules, name, module)
    torch.save({"model": module.DetectionModel()}, tmp_path / "yolo.pt")
    causes = {
        f"start_from={tmp_path / 'yolo.pt'}": "an Ultralytics checkpoint",
        "start_from=torchvision:fasterrcnn_mobilenet_v3_large_fpn": "has layers that",
        "start_from=torchvision:mobilenet_v3_large": "not a detector",
        "model.backbone=mobilenet_v3_large": "timm's. Did you mean 'mobilenetv3_large_100'",
    }
    for setting, cause in causes.items():
        result = detaug("train", "demo", *tiny, setting, "--out", tmp_path / "run")
        assert (result.code, cause in result.err) == (2, True), result.err


def test_a_hub_that_is_down_is_asked_once(tiny, tmp_path):
    asked = []

    class Down(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(503)

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Down) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1"}
        hub |= {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0"}
        command = [
            sys.executable,
            "-m",
            "detaug.cli",
            "train",
            "quick",
            *tiny,
            "--out",
            tmp_path / "run",
        ]
        result = subprocess.run(
            command, env=os.environ | hub, capture_output=True, text=True, timeout=120
        )
        server.shutdown()
    assert (result.returncode, len([path for path in asked if "mobilenet" in path])) == (2, 1)
    assert "could not fetch the weights" in result.stderr.splitlines()[-1]


def test_a_training_scripts_file_with_other_classes_loads(tmp_path):
    torch.manual_seed(0)
    theirs = detection.fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=4, **OPTIONS)
    for key, value in theirs.state_dict().items():
        if key.endswith("running_var"):
            value.uniform_(1.5, 2.5)
    state = {f"module.{key}": value for key, value in theirs.state_dict().items()}
    torch.save({"model": state, "epoch": 3}, tmp_path / "model.pth")
    source = open_trained(tmp_path / "model.pth")
    assert source.classes == (None, None, None)
    assert_same_detections(source.model, theirs, first_label=1)


def test_ssd_carries_classes_over_by_name(small_detector, trained, tmp_path):
    architecture, source = small_detector("ssd")
    config, names = Checkpoint.load(trained).config, ("cat", "dog", "owl")
    weights = source.state_dict()
    Checkpoint(config, architecture, names, (1, 2, 3), weights, 1, 0.5).save(tmp_path / "ssd.pt")
    expected = detections(source)
    found = detections(start(tmp_path / "ssd.pt", ("owl", "Cat", "dog")))
    assert_close(found, expected._replace(labels=(expected.labels + 1) % 3))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("retinanet_resnet50_fpn_v2", "normalisation layers in its heads"),
        ("faster_rcnn_resnet50_fpn", "Did you mean 'fasterrcnn_resnet50_fpn'"),
        ("retinanet_resnet50_fpn", "could not fetch .* give --from a copy"),
    ],
)
def test_a_name_that_cannot_be_had_is_explained(detaug, tiny, tmp_path, monkeypatch, name, reason):
    def offline(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr("torch.hub.load_state_dict_from_url", offline)
    result = detaug("train", "demo", *tiny, "--from", f"torchvision:{name}", "--out", tmp_path)
    assert result.code == 2
    assert re.search(reason, result.err)


def test_other_files_are_refused_and_run_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    files = {
        "belong in model.pretrained": {"conv1.weight": torch.zeros(1)},
        "a variant .* lacks": {"head.classification_head.cls_logits.bias": torch.zeros(18)},
        "tensors and plain data": {"model": Touch()},
    }
    for reason, document in files.items():
        torch.save(document, tmp_path / "file.pth")
        with pytest.raises(InputError, match=reason):
            open_trained(tmp_path / "file.pth")
    assert not (tmp_path / "ran").exists()
