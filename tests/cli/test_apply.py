import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from detaug.detection import read_dataset
from detaug.detection.data.checks.sources import find_sources
from detaug.detection.data.checks.verify import prepared
from detaug.detection.experiments import apply as experiment
from tests.detection.data.builders import text

CLASSES = ["red", 'grün & "<b>"', "no"]


def painted(root, splits):
    """Each image is noise with one box, which is full in the channel of its class."""
    rng = np.random.default_rng(0)
    for split, names in splits.items():
        document = {"categories": [{"id": n + 5, "name": c} for n, c in enumerate(CLASSES)]}
        document |= {"images": [], "annotations": []}
        for number, name in enumerate(names):
            pixels = rng.integers(90, size=(8, 12, 3), dtype=np.uint8).repeat(10, 0).repeat(10, 1)
            x, y = rng.integers(5, 50, 2).tolist()
            pixels[y : y + 20, x : x + 30, number % 3] = 255
            (path := root / split / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path, quality=95)
            document["images"].append({"id": number, "file_name": name, "width": 120, "height": 80})
            ids = {"id": number, "image_id": number, "category_id": 5 + number % 3}
            document["annotations"].append(ids | {"bbox": [x, y, 30, 20]})
        text(root / split / "annotations.json", json.dumps(document))
    return root


def opened(path, name):
    dataset = read_dataset(path)
    return prepared(dataset, dataset.split(name), False)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    train = ["ant.jpg", "bee.jpg", "bee.png", "a/cow.jpg", "b/cow.jpg", "dog é.jpg"]
    splits = {"train": train, "valid": ["ant.jpg", "elk.jpg"], "test": ["fox.png"]}
    return painted(tmp_path_factory.mktemp("data"), splits)


@pytest.mark.parametrize("format_", ["coco", "voc", "yolo"])
def test_the_copy_reads_back_with_boxes_on_their_objects(detaug, data, tmp_path, format_):
    words = "--data", data, "--out", tmp_path, "--copies", 3, "--format", format_, "--json"
    result = detaug("apply", "paste", *words)
    assert result.code == 0, result.err
    copy, train = read_dataset(tmp_path), opened(tmp_path, "train")
    assert (copy.format, set(copy.splits), len(train)) == (format_, {"train", "val", "test"}, 18)
    assert json.loads(result.out)["splits"]["train"]["boxes"] == len(train.boxes) > 36
    for owner, box, label in zip(train.owners, train.boxes, train.labels, strict=True):
        x, y = box.reshape(2, 2).mean(0).astype(int)
        assert CLASSES[train.image(owner)[y, x].argmax()] == train.classes[label]
    assert list(Counter(find_sources(copy, train).keys).values()) == [3] * 6
    assert "dog é_aug3.jpg" in {Path(path).name for path in train.paths}
    for name in ("val", "test"):
        ours, theirs = opened(tmp_path, name), opened(data, name)
        assert ours.boxes == pytest.approx(theirs.boxes, abs=1e-3)
        assert all(np.array_equal(ours.image(n), theirs.image(n)) for n in range(len(theirs)))
    if format_ == "coco":
        assert len(COCO(tmp_path / "train/annotations.json").anns) == len(train.boxes)


def test_processes_change_nothing_but_a_seed_does(detaug, data, tmp_path, monkeypatch):
    monkeypatch.setattr(experiment, "_SECONDS_WORTH_PROCESSES", 0)
    for name, words in {"a": ("--jobs", 1), "b": ("--jobs", 2), "c": ("--seed", 1)}.items():
        detaug("apply", "mosaic", "--data", data, "--out", tmp_path / name, "--copies", 3, *words)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_off_for_last_is_a_share_of_the_files(detaug, data, tmp_path):
    policy = text(tmp_path / "p.yaml", "steps: [{op: paste, count: 8}]\noff_for_last: 0.25")
    detaug("apply", policy, "--data", data, "--out", tmp_path / "out", "--copies", 20, "--size", 60)
    train = opened(tmp_path / "out", "train")
    assert (np.diff(train.offsets) <= 1).mean() == pytest.approx(0.25, abs=0.04)
    assert (train.sizes == (60, 40)).all()


def test_scored_images_never_reach_the_training_copy(detaug, tmp_path):
    names = [f"{word}.jpg" for word in "abcdefghij"]
    data = painted(tmp_path / "data", {"train": names, "test": ["k.jpg"]})
    shutil.copy(data / "train/a.jpg", data / "test/k.jpg")
    result = detaug("apply", "v0", "--data", data, "--out", tmp_path / "out")
    stems = {
        name: {Path(path).name[0] for path in opened(tmp_path / "out", name).paths}
        for name in ("train", "val")
    }
    assert stems["train"] == set("bcdefghij") - stems["val"] and len(stems["val"]) == 2, result.err


def test_a_turned_photo_is_written_upright(detaug, tmp_path):
    data = painted(tmp_path / "data", {"train": ["a.jpg"], "val": ["b.jpg"]})
    upright = Image.open(data / "val/b.jpg").copy()
    (exif := Image.Exif())[0x0112] = 6
    upright.rotate(90, expand=True).save(data / "val/b.jpg", exif=exif, quality=95)
    assert detaug("apply", "none", "--data", data, "--out", tmp_path / "out").code == 0
    with Image.open(tmp_path / "out/val/b.jpg") as written:
        assert np.abs(np.asarray(written, float) - np.asarray(upright)).mean() < 4


def test_a_copy_inside_the_data_is_refused(detaug, data):
    result = detaug("apply", "v0", "--data", data, "--out", data / "more")
    assert (result.code, "inside the data" in result.err, (data / "more").exists()) == (
        2,
        True,
        False,
    )
