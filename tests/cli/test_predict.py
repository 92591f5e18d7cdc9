import csv
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from detaug.detection.inference.predictor import Predictor

FEW = ("--threshold", 0, "--max-detections", 3)


@pytest.fixture
def photos(shapes, tmp_path):
    """Copy one image to each of the given names, and return their folder."""

    def make(*names):
        for name in names:
            (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(shapes / "val" / "val_00001.jpg", tmp_path / "photos" / name)
        return tmp_path / "photos"

    return make


def written(folder):
    return json.loads((folder / "detections.json").read_bytes())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_json_csv_and_python_agree(detaug, trained, shapes, tmp_path):
    result = detaug("predict", trained, shapes / "val", "--out", tmp_path, *FEW, "--json")
    assert json.loads(result.out)["detections"] == 15
    coco = COCO(tmp_path / "detections.json")
    with (tmp_path / "detections.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    predictor = Predictor.load(trained)
    for image in coco.imgs.values():
        found = predictor(shapes / "val" / image["file_name"], threshold=0)
        annotations = coco.imgToAnns[image["id"]]
        own = [row for row in rows if row["image"] == image["file_name"]]
        boxes = np.array([annotation["bbox"] for annotation in annotations])
        boxes[:, 2:] += boxes[:, :2]
        assert boxes == pytest.approx(found.boxes[:3], abs=0.02)
        corners = [[float(row[key]) for key in ("x0", "y0", "x1", "y1")] for row in own]
        assert np.array(corners) == pytest.approx(boxes)
        names = [coco.cats[annotation["category_id"]]["name"] for annotation in annotations]
        assert names == [row["class"] for row in own] == found.names[:3]
        drawn = np.asarray(Image.open(tmp_path / "drawn" / image["file_name"]), int)
        assert np.abs(drawn - Image.open(shapes / "val" / image["file_name"])).max() > 80


def test_the_default_threshold_is_the_checkpoints(detaug, trained, shapes, tmp_path):
    result = detaug("predict", trained, shapes / "val", "--out", tmp_path, "--no-draw", "--json")
    assert json.loads(result.out)["threshold"] == Predictor.load(trained).threshold
    assert not (tmp_path / "drawn").exists()


def test_every_name_gets_its_own_picture(detaug, trained, photos, tmp_path):
    names = ["a/x.jpg", "b/x.jpg", "x.png", "x.png.jpg", "y" * 251 + ".png", "=1+1.JPG"]
    names += ['é [red], "q"\n.jpg', os.fsdecode(b"caf\xe9.jpg")]
    folder, out = photos(*names), tmp_path / "out"
    result = detaug("predict", trained, folder, folder / "a/../b/x.jpg", "--out", out, *FEW)
    assert result.code == 0, result.err
    assert sorted(image["file_name"] for image in written(out)["images"]) == sorted(names)
    assert [Image.open(path).size for path in out.rglob("*.[jJ][pP][gG]")] == [(96, 96)] * 8
    with (out / "detections.csv").open(encoding="utf-8", newline="") as file:
        cells = {row["image"] for row in csv.DictReader(file)}
    assert len(cells) == 8 and "'=1+1.JPG" in cells


def test_an_unreadable_image_is_skipped_and_named(detaug, trained, photos, tmp_path):
    folder = photos("a.jpg", "b.jpg", "c.jpg")
    (folder / "b.jpg").write_bytes((folder / "b.jpg").read_bytes()[:900])
    result = detaug("predict", trained, folder, "--out", tmp_path / "out", *FEW)
    assert result.code == 0 and "b.jpg" in result.err
    document = written(tmp_path / "out")
    assert [image["file_name"] for image in document["images"]] == ["a.jpg", "c.jpg"]
    assert [entry["file"] for entry in document["info"]["skipped"]] == [str(folder / "b.jpg")]

    result = detaug("predict", trained, folder / "b.jpg", "--out", tmp_path / "none")
    assert result.code == 2 and "no image could be read" in result.err
    assert not (tmp_path / "none").exists()


def test_out_never_overwrites(detaug, trained, photos, tmp_path):
    folder = photos("a.jpg")
    assert detaug("predict", trained, folder, "--out", tmp_path / "earlier").code == 0
    before = contents(tmp_path)
    for out in (folder, folder / "a.jpg", folder / "a.jpg" / "x", tmp_path, tmp_path / "earlier"):
        assert detaug("predict", trained, folder, "--out", out).code == 2
    assert contents(tmp_path) == before


def test_earlier_results_are_not_taken_for_photos(detaug, trained, photos, monkeypatch):
    monkeypatch.chdir(photos("a.jpg"))
    runs = [json.loads(detaug("predict", trained, ".", "--json").out) for _ in range(2)]
    assert [(run["out"], run["images"]) for run in runs] == [
        ("runs/predict", 1),
        ("runs/predict-2", 1),
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [(["photoz"], "Did you mean"), (["photos", "--threshold", "50"], "from 0 to 1")],
)
def test_bad_input_writes_nothing(detaug, trained, photos, monkeypatch, words, message):
    monkeypatch.chdir(home := photos("a.jpg").parent)
    result = detaug("predict", trained, *words, "--out", "out")
    assert result.code == 2 and message in result.err
    assert not (home / "out").exists()
