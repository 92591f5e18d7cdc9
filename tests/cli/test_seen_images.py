"""A detector's training images never reach its score, and deep images are as good as ordinary."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import tifffile
import torch
from PIL import Image

from detaug.detection.config import load_config
from detaug.detection.data.synthetic import make_shapes
from detaug.detection.devices import choose_compute
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.inference.predictor import Predictor
from detaug.detection.training.ranks import Ranks
from detaug.detection.training.run import batch_loader
from detaug.detection.training.starting import open_data
from tests.detection.data.builders import labelled, scene, stems, text


@pytest.fixture(scope="module")
def held_out(detaug, tiny, tmp_path_factory):
    """A run on 20 images without a split; the data, the run, and the stems that it held out."""
    folder = tmp_path_factory.mktemp("held-out")
    for number in range(20):
        labelled(folder / f"data/images/photo{number}.jpg", scene(number))
    text(folder / "data/data.yaml", "train: images\nnames: [thing]")
    result = detaug("train", "demo", *tiny, "--data", folder / "data", "--out", folder / "run")
    assert result.code == 0, result.err
    return folder / "data", folder / "run", stems(Predictor.load(folder / "run").validation_split())


@pytest.mark.parametrize("change", ["copied", "yaml", "saved again", "sorted into folders"])
def test_a_copy_of_the_data_is_scored_on_the_same_fifth(detaug, held_out, tmp_path, change):
    data, run, held = held_out
    copy = shutil.copytree(data, tmp_path / "copy")
    for number, path in enumerate(sorted(copy.glob("images/*.*"))):
        if change == "saved again" and path.suffix == ".jpg":
            Image.open(path).resize((120, 90)).save(path, quality=70)
        elif change == "sorted into folders":
            (path.parent / "ab"[number // 2 % 2]).mkdir(exist_ok=True)
            path.rename(path.parent / "ab"[number // 2 % 2] / path.name)
    given = data / "data.yaml" if change == "yaml" else copy
    assert stems(Predictor.load(run).validation_split(given)) == held and len(held) == 4
    assert "not the 16 that the detector was trained on" in detaug("eval", run, "--data", given).err


def test_training_images_in_other_data_are_left_out_unless_a_training_split_is_named(
    detaug, held_out, tmp_path
):
    _, run, held = held_out
    trained = [number for number in range(20) if f"photo{number}" not in held]
    for number in (*trained[:2], 50, 51, 52):
        labelled(tmp_path / f"val/other{number}.png", scene(number))
    text(tmp_path / "classes.txt", "thing")
    result = detaug("eval", run, "--data", tmp_path, "--json")
    assert (
        json.loads(result.out)["results"][0]["images"],
        "Not scoring 2 images" in result.err,
    ) == (3, True)
    result = detaug("eval", run, "--split", "train", "--json")
    assert (json.loads(result.out)["results"][0]["images"], "trained on 16 of" in result.err) == (
        20,
        True,
    )
    for number in (50, 51, 52):
        (tmp_path / f"val/other{number}.png").unlink()
    assert "trained on every image" in detaug("eval", run, "--data", tmp_path).err


def test_images_keep_their_side_as_data_grows_through_a_chain_of_runs(
    detaug, tiny, held_out, tmp_path
):
    data, run, held = held_out
    grown = shutil.copytree(data, tmp_path / "data")
    for number in range(100, 110):  # enough to rename every image
        labelled(grown / f"images/more/photo{number}.jpg", scene(number))
    scored = stems(Predictor.load(run).validation_split(grown))
    assert held < scored and all(len(stem) == 8 for stem in scored - held)
    command = "train", "demo", *tiny, "--data", grown, "data.train_size=2"
    assert detaug(*command, "--from", run, "--out", tmp_path / "second").code == 0
    assert stems(Predictor.load(tmp_path / "second").validation_split()) == scored
    assert len(Checkpoint.load(tmp_path / "second").seen.trained) >= 16
    assert detaug(*command, "--from", run, "--out", tmp_path / "second", "--resume").code == 0


@pytest.mark.parametrize(("setting", "swaps"), [("auto", True), ("[]", False)])
def test_training_swaps_mirrored_classes(tiny, tmp_path, setting, swaps):
    for number in range(6):
        labelled(tmp_path / f"{number}.jpg", scene(number), [(0, 0.05, 0.2, 0.3, 0.7)])
    text(tmp_path / "classes.txt", "turn_left\nturn_right")
    config = load_config("demo", [*tiny, f"data.path={tmp_path}", f"data.mirror_classes={setting}"])
    steps = batch_loader(config, open_data(config), choose_compute("cpu"), Ranks())
    batches = [parts[0] for parts in steps.batches(0, 0, torch.device("cpu"))]
    flipped = torch.cat([batch.boxes[:, 0, 0] > 20 for batch in batches])
    labels = torch.cat([batch.labels[:, 0] for batch in batches])
    assert flipped.any() and labels.tolist() == (flipped * swaps).int().tolist()


def test_a_deep_multi_band_set_trains_predicts_and_exports_as_its_8_bit_twin(
    detaug, tiny, tmp_path
):
    plain = make_shapes(tmp_path / "plain", train=12, val=5, size=64)
    deep = shutil.copytree(plain, tmp_path / "deep")
    for path in plain.glob("*/*.jpg"):
        pixels = np.array(Image.open(path))
        pixels[:3, :3], pixels[-3:, :3] = 0, 255
        Image.fromarray(pixels).save(path, "PNG")
        bands = np.dstack([pixels[..., :1] * 0, pixels[..., ::-1]]).astype(np.int16) * 3 - 900
        tifffile.imwrite(
            deep / path.relative_to(plain), bands, photometric="minisblack", planarconfig="contig"
        )
    runs = {}
    for name, words in {"plain": [], "deep": ["data.bands=[4,3,2]"]}.items():
        result = detaug(
            "train",
            "demo",
            *tiny,
            *words,
            "--data",
            tmp_path / name,
            "--out",
            tmp_path / f"{name}-run",
            "--json",
        )
        runs[name] = json.loads(result.out)["history"]
    assert "-900 becomes black and -135 white" in result.err and "bands 4, 3, 2" in result.err
    assert runs["deep"] == runs["plain"]

    run, file = tmp_path / "deep-run", deep / "val/val_00001.jpg"
    assert (
        json.loads(detaug("eval", run, "--json").out)["results"][0]["map"]
        == runs["plain"][-1]["map"]
    )
    expected = Predictor.load(tmp_path / "plain-run")(plain / "val" / file.name, 0.005).scores
    raster = tifffile.imread(file)
    for source in (file, raster):
        assert np.array_equal(Predictor.load(run)(source, 0.005).scores, expected)
    assert detaug("export", run, "--threshold", 0.005, "--out", tmp_path / "m.onnx").code == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (scores,) = session.run(["scores"], {"image": raster.astype(np.float32)})
    assert len(expected) > 10 and scores[:10] == pytest.approx(expected[:10], rel=1e-3)
