import json
import shutil
import subprocess
import sys

import pytest

from detaug.detection.data.load import read_dataset
from detaug.detection.data.scale import Scale
from detaug.detection.data.splits import choose_splits
from detaug.detection.data.training_data import summary
from tests.detection.data.builders import CAT, DOG, coco, picture, text, voc, yolo

SPECK = ("cat", (1, 1, 3, 3))


@pytest.fixture
def folder(tmp_path):
    images = {"a": [CAT, DOG], "b": [CAT], "c": [], "d": [CAT, DOG], "e": [CAT, DOG]}
    for stem, boxes in images.items():
        picture(tmp_path / f"JPEGImages/{stem}.jpg")
        voc(tmp_path / f"Annotations/{stem}.xml", boxes)
    for name, stems in {"train": "abc", "val": "d", "trainval": "abcd", "test": "e"}.items():
        text(tmp_path / f"ImageSets/Main/{name}.txt", "\n".join(stems))
    return tmp_path


@pytest.fixture
def findings(detaug):
    def findings(folder, *options, code=0):
        result = detaug("check", folder, "--json", *options)
        assert result.code == code
        return json.loads(result.out)["findings"]

    return findings


def test_clean_data(folder, detaug):
    report = json.loads(detaug("check", folder, "--json", "--image-size", 200).out)
    assert (report["format"], report["classes"], report["findings"]) == ("voc", ["cat", "dog"], [])
    assert report["splits"]["train"] == {
        "images": 3,
        "boxes": 3,
        "empty_images": 1,
        "ignored_boxes": 0,
        "most_boxes": 2,
        "side_px": [65.6, 80, 80],
        "per_class": {"cat": 2, "dog": 1},
    }
    assert "Nothing to repair" in detaug("check", folder).out


def test_every_unreadable_file_is_listed_with_its_cause(folder, findings):
    text(folder / "Annotations/b.xml", "<annotation><object>")
    text(folder / "JPEGImages/c.jpg", "<html>")
    (folder / "JPEGImages/e.jpg").unlink()
    errors = {f["file"][-5:]: f["message"] for f in findings(folder, code=2)}
    assert errors.keys() == {"b.xml", "c.jpg", "e.jpg"}
    assert "not valid XML" in errors["b.xml"]
    assert "not an image" in errors["c.jpg"]


@pytest.mark.parametrize("stem", ["d", "e"])
def test_copy_of_a_training_image_is_a_leak(stem, folder, findings):
    shutil.copy(folder / "JPEGImages/a.jpg", folder / f"JPEGImages/{stem}.jpg")
    (leak,) = findings(folder)
    assert (leak["kind"], leak["file"][-5:]) == ("leak", f"{stem}.jpg")
    assert "a.jpg" in leak["message"]


def test_image_listed_in_both_splits_is_a_leak(folder, findings):
    text(folder / "ImageSets/Main/val.txt", "d\nb")
    assert [(f["kind"], f["file"][-5:]) for f in findings(folder)] == [("leak", "b.jpg")]


@pytest.mark.parametrize(
    ("boxes", "kind", "words"),
    [
        ([CAT], "class-missing", "'val' has no objects of 1 class: 'dog'. 'dog' is in a.jpg"),
        ([CAT, DOG, ("Dog", DOG[1])], "class-case", "'Dog' (1 box) looks like 'dog' (3 boxes)"),
        ([CAT, DOG, SPECK], "objects-small", "1 of the 3 objects of 'val'"),
        ([CAT, DOG, DOG], "box-repeated", "'dog' box is written 2 times"),
    ],
)
def test_doubts(boxes, kind, words, folder, findings):
    voc(folder / "Annotations/d.xml", boxes)
    assert any(f["kind"] == kind and words in f["message"] for f in findings(folder))


def test_small_objects_depend_on_the_image_size(folder, findings):
    voc(folder / "Annotations/d.xml", [CAT, DOG, SPECK])
    assert findings(folder, "--image-size", 399)
    assert not findings(folder, "--image-size", 400)


def test_annotations_without_images_get_one_error(tmp_path, findings):
    file = coco(tmp_path / "set/boxes/x.json", {"a.jpg": [CAT], "b.jpg": [DOG]})
    assert [(f["kind"], f["count"]) for f in findings(file, code=2)] == [("no-images", 2)]


def test_turned_yolo_image_is_noted(tmp_path, findings):
    picture(tmp_path / "a.jpg", orientation=6)
    yolo(tmp_path / "a.txt", [CAT])
    assert "exif-assumed" in [finding["kind"] for finding in findings(tmp_path, code=2)]


def test_long_lists_are_cut_unless_asked_for(folder, detaug):
    voc(folder / "Annotations/a.xml", [CAT, DOG, *(("cat", (x, 1, x, 9)) for x in range(8))])
    assert detaug("check", folder).out.count("covers no pixels") == 5
    assert detaug("check", folder, "--all").out.count("covers no pixels") == 8


def test_names_stay_text(tmp_path, detaug):
    name = "[red]\x1b[2Jcat"
    picture(tmp_path / "\x1b[2J.jpg")
    coco(tmp_path / "x.json", {"\x1b[2J.jpg": [(name, CAT[1])] * 2}, {name: 1})
    out = detaug("check", tmp_path).out
    assert "[red]\\x1b[2Jcat" in out
    assert "\x1b" not in out


def test_summary_is_short_and_says_what_matters(folder):
    voc(folder / "Annotations/a.xml", [CAT, SPECK, *(("cat", (x, 1, x, 9)) for x in range(8))])
    dataset = read_dataset(folder)
    head, *rest = summary(dataset, *choose_splits(dataset), Scale(256))
    assert "train (3 images, 3 boxes)" in head
    assert head.endswith("Not used: test.")
    assert len(rest) == 4
    for words in ("7 more like it", "no objects of 1 class", "under 8 px"):
        assert any(words in line for line in rest)


def test_check_imports_no_torch(folder):
    command = [sys.executable, "-X", "importtime", "-m", "detaug.cli", "check", folder]
    imports = subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=120
    ).stderr
    assert "detaug.detection.data.checks.survey" in imports
    assert " torch" not in imports
