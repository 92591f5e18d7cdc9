"""The manual is current: its commands run, at a tiny size, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from detaug.detection import Predictor, config
from detaug.detection.data.synthetic import make_shapes
from docs import make_settings
from tests.detection.data import builders

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TINY = {
    "model.backbone": "test_resnet",
    "model.pretrained": False,
    "model.channels": 8,
    "model.faster_rcnn.hidden": 8,
    "model.faster_rcnn.train_proposals": 20,
    "model.faster_rcnn.sampled_regions": 8,
    "data.image_size": 64,
    "train.max_steps": 2,
    "train.batch_size": 2,
    "train.device": "cpu",
    "train.precision": "fp32",
    "eval.times": 1,
    "eval.min_score": 0.001,
}
SHRINK = {
    r"train\.(epochs|max_steps)=\d+": "train.max_steps=2",
    r"data\.(image_size)=\d+": "data.image_size=64",
    r"data\.train_size=\d+": "data.train_size=16",
    r"--train-sizes \S+": "--train-sizes 4,8",
    r" --(devices|seeds|max-images) \d+": "",  # test_ranks.py starts processes
    r"^detaug (compare|transfer|.*--verify).*": r"\g<0> --seeds 1",
    r"^detaug robustness .*": r"\g<0> --max-images 8 --iterations 1 --threshold 0.001",
    r"^detaug preview .*": r"\g<0> --audit-draws 20 --rows 1",
    r"^detaug search .*": r"\g<0> train.max_steps=40 --budget 2",
}
# These need a download, a published weights file or a database server.
OUT_OF_REACH = re.compile(r"torchvision:|hf:|ultralytics:|\.pth\b|postgresql")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    text = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    lines = (re.sub(r"\s+#.*", "", line) for line in text.splitlines())
    return [line for line in lines if line.startswith("detaug ") and not OUT_OF_REACH.search(line)]


@pytest.fixture
def newcomer(trained, tmp_path, monkeypatch):
    """A working folder with everything that the manual names, and recipes cut down to size."""
    data = make_shapes(tmp_path / "DATA", train=24, val=4, size=64)
    shutil.copytree(data / "val", data / "test")
    for name in ("COCO", "CARDS"):
        (tmp_path / name).symlink_to(data)
    (tmp_path / "IMAGES").symlink_to(data / "val")
    shutil.copy(data / "val" / "annotations.json", tmp_path / "ANNOTATIONS.json")
    for year, split in [("2007", "trainval"), ("2007", "test"), ("2012", "trainval")]:
        folder, name = tmp_path / "VOCDEVKIT" / f"VOC{year}", year + split
        builders.picture(folder / "JPEGImages" / f"{name}.jpg")
        builders.voc(folder / "Annotations" / f"{name}.xml", [builders.CAT])
        builders.text(folder / "ImageSets" / "Main" / f"{split}.txt", name)
    builders.save(tmp_path / "results.json", [])
    builders.text(
        tmp_path / "pipeline.config",
        "train_config { data_augmentation_options { random_horizontal_flip {} } }",
    )
    shutil.copy(trained / "last.pt", tmp_path / "CHECKPOINT")
    for name in ("quick", "demo"):
        shutil.copytree(trained, tmp_path / "runs" / name)
    for recipe in config.RECIPES.glob("*.yaml"):
        small = config.load_config(recipe).updated(TINY)
        if small.data.path:
            small = small.updated({"data.path": data})
        builders.text(tmp_path / "recipes" / recipe.name, small.to_yaml())
    monkeypatch.setattr(config, "RECIPES", tmp_path / "recipes")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("newcomer")
@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda page: page.name)
def test_the_commands_run(detaug, page):
    for line in commands(page):
        for pattern, smaller in SHRINK.items():
            line = re.sub(pattern, smaller, line)
        command, _, redirect = line.partition(" > ")
        result = detaug(*shlex.split(command)[1:])
        assert result.code == 0, f"{line}\n{result.err}"
        if redirect:
            Path(redirect).write_text(result.out, "utf-8")


@pytest.mark.usefixtures("newcomer")
def test_training_from_python_runs():
    (example,) = blocks(ROOT / "docs" / "training.md", "python")
    exec(example.replace("=100", "=2"), {})
    assert Path("runs/from-python/metrics.json").exists()


@pytest.mark.usefixtures("own_registry")
def test_the_plug_in_detector_trains(detaug, tiny, tmp_path):
    (example,) = [b for b in blocks(ROOT / "docs" / "plugins.md", "python") if "@detector" in b]
    plugin = "--plugin", builders.text(tmp_path / "my_detector.py", example)
    words = (
        "model.arch=fcos",
        "train.max_steps=2",
        "train.precision=bf16",
        "--out",
        tmp_path / "run",
    )
    result = detaug("train", "demo", *tiny, *words, *plugin)
    assert result.code == 0, result.err
    assert len(Predictor.load(tmp_path / "run")(np.zeros((40, 64, 3), np.uint8), 0).scores)


def test_the_examples_for_other_trainers_run(
    detaug, shapes, ultralytics, small_yolo, tmp_path, monkeypatch
):
    hub = pytest.importorskip("transformers")
    detaug("apply", "none", "--data", shapes, "--format", "yolo", "--out", tmp_path)
    monkeypatch.chdir(tmp_path)
    text = "\n".join(blocks(ROOT / "docs" / "other-trainers.md", "python"))
    text = text.replace("yolo11n.pt", str(small_yolo)).replace("=320", "=64")
    text = text.replace("epochs=100", f"epochs=1, imgsz=64, plots=False, project={str(tmp_path)!r}")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    names = {
        "dataset": [(np.zeros((48, 64, 3), np.uint8), [[2, 2, 20, 20]], [0])] * 2,
        "processor": hub.YolosImageProcessor(do_resize=False),
        "detector": hub.YolosForObjectDetection(hub.YolosConfig(**sizes)),
        "arguments": hub.TrainingArguments(tmp_path, save_strategy="no", use_cpu=True),
    }
    exec(text, names)
    assert names["model"].trainer.last.exists() and len(names["target"]["boxes"]) > 1


def test_the_settings_page_is_current():
    assert make_settings.PAGE.read_text("utf-8") == make_settings.page(), "run make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
