"""Files in each stored format, which every later version must open. Never rewrite them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from detaug.augment import load
from detaug.detection.evaluation.scores import Scores
from detaug.detection.inference.predictor import Predictor

VERSIONS = sorted(Path(__file__).parent.glob("[0-9]*"))
pytestmark = pytest.mark.parametrize("folder", VERSIONS, ids=lambda path: path.name)


def test_the_checkpoint_detects_what_it_did(folder):
    predictor = Predictor.load(folder / "stopped" / "last.pt")
    found = predictor.detect(predictor.validation_split(folder / "data"))
    assert predictor.classes == ("circle", "square", "triangle")
    assert found.scores == pytest.approx(json.loads((folder / "scores.json").read_text()), rel=1e-4)


def test_the_stopped_run_resumes(detaug, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    result = detaug("train", copy / "stopped" / "config.yaml", "--resume", "--json")
    assert "2 steps of 2" in result.err
    then, now = json.loads((folder / "metrics.json").read_text()), json.loads(result.out)
    assert now["history"][:2] == then["history"][:2]
    assert Scores.from_json(then).per_class.keys() == now["per_class"].keys()


def test_the_policy_runs(folder):
    pipeline = load(folder / "policy.yaml", 32)
    first = pipeline.document["sub_policies"][0][0]
    assert (first["op"], first["probability"], first["magnitude"]) == ("rotate", 0.6, 10)
    assert pipeline(np.zeros((8, 8, 3), np.uint8), [[2, 2, 6, 6]], [1], 0).labels.tolist() == [1]
