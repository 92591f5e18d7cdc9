"""Masks from the files to the scores, and out again."""

import io
import json
from contextlib import redirect_stdout

import numpy as np
import onnxruntime
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detaug.augment.outlines import to_masks
from detaug.detection import Predictor, read_dataset
from detaug.detection.data.synthetic import make_shapes

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return make_shapes(tmp_path_factory.mktemp("outlined"), train=60, val=12, size=96)


@pytest.fixture(scope="module")
def run(detaug, tiny, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks") / "run"
    settings = [f"data.path={data}", "model.arch=mask_rcnn", "train.max_steps=150"]
    settings += ["model.channels=24", "model.first_level=3", "eval.min_score=0.05"]
    result = detaug("train", "demo", *tiny, *settings, "--augment", "copy-paste", "--out", folder)
    assert result.code == 0, result.err
    return folder


def official(data, results):
    with redirect_stdout(io.StringIO()):
        truth = COCO(data / "val" / "annotations.json")
        evaluator = COCOeval(truth, truth.loadRes(results), "segm")
        evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    return pytest.approx(evaluator.stats[:2].tolist(), abs=1e-9)


def scores(detaug, *arguments):
    result = detaug("eval", *arguments, "--json")
    assert result.code == 0, result.err
    return json.loads(result.out)["results"][0]


def test_masks_are_learned_and_scored_as_pycocotools_does(detaug, run, data, tmp_path):
    metrics, own = (
        json.loads((run / "metrics.json").read_text()),
        scores(detaug, run, "--out", tmp_path),
    )
    assert own["mask_map50"] > 0.15 and own["mask_map"] == metrics["mask_map"]
    (path,) = tmp_path.glob("*.json")
    results = json.loads(path.read_text())
    assert [own["mask_map"], own["mask_map50"]] == official(data, json.loads(path.read_text()))

    path.write_text(json.dumps([{k: v for k, v in r.items() if k != "bbox"} for r in results]))
    for flags in (), ("--official",):
        again = scores(detaug, "--detections", path, "--data", data, "--metric", "mask", *flags)
        assert again["map"] == pytest.approx(own["mask_map"], abs=1e-9)


def test_predict_and_the_export_give_masks(detaug, run, data, tmp_path):
    images, low = data / "val", ("--threshold", "0.1")
    found = list(Predictor.load(run).predict(images, 0.1))
    masks = np.concatenate([one.masks for one in found])
    fill = masks.sum((1, 2)) / np.concatenate(
        [np.prod(f.boxes[:, 2:] - f.boxes[:, :2], 1) for f in found]
    )
    assert 0.4 < np.median(fill) < 1

    assert detaug("predict", run, images, *low, "--out", tmp_path / "coco").code == 0
    written = COCO(tmp_path / "coco" / "detections.json")
    assert np.array_equal([written.annToMask(one) for one in written.anns.values()], masks)

    result = detaug("export", run, *low, "--out", tmp_path / "model.onnx")
    assert result.code == 0, result.err
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for pixels in read_dataset(data).split("val").image(0), np.zeros((64, 90, 3), np.uint8):
        boxes, soft = session.run(["boxes", "masks"], {"image": pixels})
        assert soft.shape == (len(boxes), 28, 28)


def test_a_tiled_image_keeps_its_masks_in_their_boxes(run, data):
    split = read_dataset(data).split("val")
    photo = np.vstack([np.hstack([split.image(4 * y + x) for x in range(4)]) for y in range(3)])
    found = Predictor.load(run, tile=96)(photo, 0.2)
    shown = [row for row, outline in enumerate(found.outlines) if outline]
    bounds = np.array([outline.bounds for outline in found.outlines[shown]])
    assert len(shown) > 10 and ((bounds - found.boxes[shown]) * (1, 1, -1, -1) > -1).all()
    assert np.median(np.abs(bounds - found.boxes[shown])) < 3


@pytest.mark.parametrize("format_", ["coco", "yolo"])
def test_apply_writes_outlines_that_lie_on_the_shapes(detaug, shapes, tmp_path, format_):
    out = tmp_path / "out"
    options = "copy-paste", "--format", format_, "--out", out
    result = detaug("apply", "--data", shapes, *options)
    assert result.code == 0, result.err
    split = read_dataset(out, outlines=True).split("train")
    assert len(split.boxes) > len(read_dataset(shapes).split("train").boxes)
    for image in range(len(split)):
        claimed = to_masks(split.outlines[split.rows(image)], split.sizes[image].tolist()).any(0)
        bright = split.image(image).max(2) > 165
        assert (claimed & bright).sum() >= 0.85 * (claimed | bright).sum()


def test_compare_judges_by_masks(detaug, tiny, data, run, tmp_path):
    settings = *tiny, f"data.path={data}", "eval.metric=mask", "eval.min_score=0.05"
    arms = "--augment", "baseline", "--augment", "copy-paste", "--seeds", 2, "--jobs", 1
    result = detaug("compare", "demo", *settings, "--from", run, *arms, "--out", tmp_path)
    assert result.code == 0, result.err
    assert "COCO mask AP" in result.out
    each = [json.loads(path.read_text()) for path in tmp_path.glob("*/metrics.json")]
    assert len(each) == 4 and all(0 < own["map"] == own["mask_map"] for own in each)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model.arch=mask_rcnn"], "learning masks needs outlines"),
        (["--augment", "copy-paste"], "the policy 'copy-paste' needs outlines"),
        (["eval.metric=mask"], "set model.arch=mask_rcnn"),
    ],
)
def test_what_needs_outlines_says_so_before_training(detaug, tiny, tmp_path, arguments, message):
    for path in make_shapes(tmp_path / "data", 6, 3, 64).glob("*/annotations.json"):
        path.write_text(path.read_text().replace("segmentation", "other"))
    out = tmp_path / "run"
    result = detaug(
        "train", "demo", *tiny, f"data.path={tmp_path / 'data'}", *arguments, "--out", out
    )
    assert result.code and message in " ".join(result.err.split())
    assert not (out / "config.yaml").exists()
