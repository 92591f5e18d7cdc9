import csv
import json
import shutil
import subprocess
import sys

import pytest

from tests.detection.reports.pages import read_page

HOSTILE = ["=cmd|<script>alert(1)</script>", "[red]$\\frac{$ \x1b[2J", "_고양이"]


def results(result):
    assert result.code == 0, result.err
    return json.loads(result.out)["results"]


@pytest.fixture
def labelled(shapes, tmp_path):
    """A copy of the validation split with awkward class names, and all but one box as results."""
    folder = shutil.copytree(shapes / "val", tmp_path / "data")
    document = json.loads((folder / "annotations.json").read_text())
    for category, name in zip(document["categories"], HOSTILE, strict=True):
        category["name"] = name
    (folder / "annotations.json").write_text(json.dumps(document))
    found = [annotation | {"score": 0.9} for annotation in document["annotations"][1:]]
    (tmp_path / "found.json").write_text(json.dumps(found))
    return "--detections", tmp_path / "found.json", "--data", folder


@pytest.mark.parametrize("flags", [[], ["--official"]])
def test_the_published_coco_figures_are_reproduced(detaug, real_data, flags):
    folder = real_data / "eval_coco"
    found = folder / "cocoapi" / "instances_val2014_fakebbox100_results.json"
    truth = folder / "faster_coco_eval" / "instances_val2014_100.json"
    [scores] = results(detaug("eval", "--detections", found, "--data", truth, "--json", *flags))
    precisions = [0.504581, 0.696973, 0.572982, 0.585626, 0.519400, 0.501398]
    recalls = [0.386813, 0.593680, 0.595353, 0.639811, 0.566421, 0.564291]
    assert list(scores["coco"].values()) == pytest.approx(precisions + recalls, abs=1e-6)


def test_a_checkpoint_and_its_written_detections_repeat_the_score_of_training(
    detaug, trained, shapes, tmp_path
):
    expected = json.loads((trained / "metrics.json").read_text())
    assert expected["map"] > 0
    [direct] = results(detaug("eval", trained / "last.pt", "--json", "--out", tmp_path))
    file = tmp_path / "detections.json"
    [reread] = results(detaug("eval", "--detections", file, "--data", shapes, "--json"))
    for scores in direct, reread:
        assert (scores["protocol"], scores["split"]) == ("coco", "val")
        assert scores["coco"] == pytest.approx(expected["coco"])
        assert scores["per_class"] == pytest.approx(expected["per_class"])


def test_classes_are_aligned_by_name_and_results_keep_the_datas_ids(
    detaug, trained, shapes, tmp_path
):
    folder = shutil.copytree(shapes / "val", tmp_path / "data")
    document = json.loads((folder / "annotations.json").read_text())
    for category in document["categories"]:
        category["id"] = 100 - 7 * category["id"]
    for annotation in document["annotations"]:
        annotation |= {"id": 0, "category_id": 100 - 7 * annotation["category_id"]}
    (folder / "annotations.json").write_text(json.dumps(document))
    [scores] = results(detaug("eval", trained, "--data", folder, "--json", "--out", tmp_path))
    expected = json.loads((trained / "metrics.json").read_text())
    assert scores["per_class"] == pytest.approx(expected["per_class"])
    written = json.loads((tmp_path / "detections.json").read_text())
    assert {row["category_id"] for row in written} <= {93, 86, 79}


def test_each_checkpoint_has_a_column_under_the_named_protocol(detaug, trained):
    files = trained / "last.pt", trained / "best.pt"
    shown = detaug("eval", *files, "--metric", "voc07", "--split", "train").out
    assert "VOC07 AP (IoU 0.50, 11 points) on train (12 images)" in shown
    assert "class AP of last.pt AP of best.pt" in " ".join(shown.split())
    assert "COCO" not in shown


def test_the_written_files_explain_the_score_and_keep_names_as_text(detaug, labelled, tmp_path):
    result = detaug("eval", *labelled, "--out", tmp_path / "out")
    assert "\x1b[2J" not in result.out
    assert "[red]" in result.out
    page = read_page(tmp_path / "out" / "report.html")
    assert HOSTILE[0] in page.text
    assert "val_00001.jpg: found" in page.text
    assert "missed 1, wrong class 0, false alarm 0" in page.text
    assert len(page.photos) == 1 + 3 and "Missed: the 1 largest of 1" in page.text
    assert "its precision is 100.0% and its recall" in page.text
    assert HOSTILE[2] in page.plots[0]
    assert "(missed)" in page.plots[1]
    assert "<script>" not in (tmp_path / "out" / "scores.md").read_text(encoding="utf-8")
    with (tmp_path / "out" / "scores.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert f"'{HOSTILE[0]}" in {row["class"] for row in rows}
    [scores] = results(detaug("eval", *labelled, "--json"))
    assert float(rows[0]["value"]) == pytest.approx(scores["map"], abs=1e-6)


def test_results_are_scored_and_explained_without_images_or_torch(labelled, tmp_path):
    for image in (tmp_path / "data").glob("*.jpg"):
        image.unlink()
    program = "import sys; sys.modules['torch'] = None; from detaug.cli.main import main; main()"
    command = [sys.executable, "-c", program, "eval", *labelled, "--out", tmp_path / "out"]
    subprocess.run(command, check=True, timeout=120, capture_output=True)
    assert "could not be read" in read_page(tmp_path / "out" / "report.html").text


def test_an_input_is_never_replaced(detaug, trained, shapes, tmp_path):
    file = tmp_path / "detections.json"
    file.write_text("[]")
    result = detaug("eval", trained, "--detections", file, "--data", shapes, "--out", tmp_path)
    assert (result.code, file.read_text()) == (2, "[]")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "nothing to score"),
        (["{run}/lst.pt"], "last.pt'?"),
        (["{run}/metrics.json"], "with --detections"),
        (["--detections", "{run}/metrics.json"], "needs --data"),
        (["{run}", "--metric", "voc07", "--official"], "cannot score voc07"),
        (["{run}", "--split", "trian"], "Did you mean 'train'?"),
        (["{run}", "--out", "{run}/last.pt"], "needs a folder"),
    ],
)
def test_bad_requests_get_one_line(detaug, trained, words, message):
    result = detaug("eval", *(word.format(run=trained) for word in words))
    assert (result.code, result.out) == (2, "")
    assert message in result.err.splitlines()[-1]


def test_predicts_own_numbering_is_matched_by_file_name(detaug, trained, shapes, tmp_path):
    images = sorted((shapes / "val").glob("*.jpg"), reverse=True)
    options = ("--threshold", 0.001, "--max-detections", 100, "--no-draw", "--out", tmp_path / "p")
    assert detaug("predict", trained, *images, *options).code == 0
    scored = ("eval", "--detections", tmp_path / "p" / "detections.json", "--data", shapes)
    expected = json.loads((trained / "metrics.json").read_text())["map50"]
    assert expected > 0
    result = json.loads(detaug(*scored, "--json").out)["results"][0]
    assert result["map50"] == pytest.approx(expected, rel=0.02)
    refused = detaug(*scored, "--split", "train")
    assert (refused.code, "is not one image of split 'train'" in refused.err) == (2, True)
