"""A user's detector and a user's trainer are one file each."""

import json
import subprocess

import pytest

from detaug.augment import load_plugins
from detaug.detection import Predictor, compare, evaluate, load_config, search
from tests.detection.data.builders import text
from tests.processes import DETAUG

# It has no anchors, no timm backbone and no NMS.
DETECTOR = """
import torch
from detaug.detection import Detector, ImageDetections, detector
from detaug.detection.settings import Section

@detector("one_box")
class OneBox(Detector):
    class Settings(Section):
        side: float = 10

    def __init__(self, settings, classes):
        super().__init__()
        self.box = torch.nn.Parameter(torch.tensor([0, 0, 1.0, 1]) * settings.own.side)

    def forward(self, batch):
        return {"box": (self.box - batch.boxes[:, 0]).abs().mean()}

    def detect(self, images, sizes, min_score, limit):
        found = ImageDetections(self.box[None], torch.ones(1), torch.zeros(1).long())
        return [found] * len(sizes)
"""
# It finds the share of the objects that its policy's `flip` says.
TRAINER = """
import numpy as np
from detaug.detection import trainer
from detaug.detection.evaluation.detections import Detections
from detaug.detection.trainers.interface import Cost

@trainer("oracle")
class Oracle:
    def __init__(self, model):
        self.score = float(model)

    def try_out(self, job):
        return Cost(0, 1.0)

    def prepare(self, job):
        pass

    def train(self, job, folder, start):
        assert start is None or (start / "share").exists()
        (folder / "share").write_text(str(2 * job.config.augment["flip"]))
        return {"steps": round(job.share * job.config.train.max_steps)}

    def detect(self, folder, split, read):
        scores = np.full(len(split.boxes), self.score)
        found = Detections(split.owners, split.boxes, scores, split.labels)
        return found[: int(float((folder / "share").read_text()) * len(found))]
"""


@pytest.mark.usefixtures("own_registry")
def test_a_detector_trains_with_its_own_settings_and_needs_its_file(detaug, tiny, tmp_path):
    plugin, run = text(tmp_path / "mine.py", DETECTOR), tmp_path / "run"
    words = "train", "demo", *tiny, "model.arch=one_box", "--plugin", plugin, "--out", run
    assert "model.one_box.side cannot be 'wide'" in detaug(*words, "model.one_box.side=wide").err
    assert detaug(*words, "model.one_box.side=30").code == 0
    assert Predictor.load(run).model.box.tolist() == pytest.approx([0, 0, 30, 30], abs=0.1)
    assert evaluate(run)[0].scores.map == json.loads((run / "metrics.json").read_text())["map"]
    without = subprocess.run([*DETAUG, "eval", run], capture_output=True, text=True, timeout=120)
    assert without.returncode == 2 and "unknown detector 'one_box'" in without.stderr
    plugin.write_text(DETECTOR + "# edited")
    assert (
        "the plug-in detector one_box was"
        in detaug(*words, "model.one_box.side=30", "--resume").err
    )


@pytest.mark.usefixtures("own_registry")
def test_a_trainers_detections_are_scored_by_detaug(tiny, tmp_path):
    load_plugins([text(tmp_path / "mine.py", TRAINER)])
    arms = {"augments": ["baseline", "none"], "seeds": 2, "out": tmp_path / "compared"}
    rows = compare("demo", tiny, **arms, trainer="oracle:0.9").rows
    assert [row.maps for row in rows] == [pytest.approx([1, 1]), [0, 0]]
    other = compare("demo", tiny, **arms, trainer="oracle:0.5").rows
    assert other[0].folders != rows[0].folders

    config = load_config("demo", [*tiny, "train.max_steps=400"])
    result = search(config, tmp_path / "searched", trainer="oracle:0.9")
    assert "no_flip" not in result.leader[0] and result.importance["no_flip"].mean < -0.3
