import json
import re
import shutil

import cv2
import numpy as np
import pytest

from detaug.augment import policy_document
from detaug.detection.inference.predictor import Predictor
from tests.detection.blobs import Blobs, blob_predictor, with_white


@pytest.fixture
def run(detaug, tmp_path, monkeypatch):
    """Run on YOLO squares, with a detector that loses any whose side falls under 20 px."""
    sides = {"train": [21, 22, 23], "val": [10, 24, 26, 60]}
    for split, lengths in sides.items():
        for kind in ("images", "labels"):
            (tmp_path / "data" / kind / split).mkdir(parents=True)
        for side in lengths:
            at = 20 + 20 * (split == "train")  # or they would be copies of one another
            image = with_white((96, 96), (at, at, at + side, at + side))
            cv2.imwrite(tmp_path / f"data/images/{split}/<b>{side}.png", image)
            row = np.array([at + side / 2] * 2 + [side] * 2) / 96
            (tmp_path / f"data/labels/{split}/<b>{side}.txt").write_text(
                "0 {} {} {} {}".format(*row)
            )
    (tmp_path / "data/data.yaml").write_text("train: images/train\nval: images/val\nnames: [blob]")
    predictor = blob_predictor(Blobs(lambda white: white.sum() / (white.sum() + 400)))
    monkeypatch.setattr(Predictor, "load", lambda path: predictor)
    monkeypatch.chdir(tmp_path)
    quick = ("--iterations", 4, "--max-distance", 1.5)
    return lambda *words: detaug(
        "robustness", "x.pt", "--data", "data", "--out", "out", *quick, *words
    )


def test_the_score_and_its_report(run, tmp_path):
    result = run("--json", "--size", 0.05, "--size", 2, "--trials", 12)
    document = json.loads(result.out)
    near, far, never = (image["distance"] for image in document["per_image"])
    assert near < far and never is None
    assert document["invariance"] == pytest.approx((near + far + 1.5) / 3)
    counts = "images", "images_scored", "images_never_fooled", "objects", "objects_found"
    assert [document[key] for key in counts] == [4, 3, 1, 4, 3]
    small, large = document["random"]
    assert (small["lost"], small["in_frame"]) == (0, 36) and large["miss_rate"] > 0
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert re.findall('src="(.{10})', page) == ["data:image"] * 5
    assert "&lt;b&gt;24.png" in page and "<b>" not in page
    assert run().code == 2


def test_policies_come_from_training_images_that_are_not_scored(run, tmp_path):
    for kind, suffix in (("images", "png"), ("labels", "txt")):
        shutil.copy(f"data/{kind}/val/<b>24.{suffix}", f"data/{kind}/train/copy.{suffix}")
    assert run("--save-policy").code == 0
    found, random = (policy_document(f"out/{name}.yaml") for name in ("manifool", "random-affine"))
    assert (found["provenance"]["split"], found["provenance"]["images_searched"]) == ("train", 3)
    ours, theirs = (np.array(policy["steps"][0]["matrices"]) for policy in (found, random))
    areas = np.linalg.det(ours[..., :2]) * np.square([21, 22, 23])
    assert areas == pytest.approx(400, abs=20)
    assert theirs.shape == ours.shape and not np.allclose(theirs, ours, atol=0.01)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--split", "train", "--save-policy"], "being scored"),
        (["--threshold", 0.99], "none to lose"),
        (["--size", "nan"], "give a distance"),
        (["--size", 30], "give a distance"),
    ],
)
def test_refusals_leave_nothing(run, tmp_path, words, message):
    result = run(*words)
    assert result.code == 2 and message in result.err
    assert not (tmp_path / "out").exists()
