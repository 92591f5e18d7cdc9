from pathlib import Path

import pytest

from detaug.augment.errors import InputError
from detaug.augment.yaml_files import parse_yaml
from detaug.detection.config import RECIPES, load_config

CLEAN = "data:\n  path: café\n  image_size: 320\ntrain:\n  lr: 0.001\n  epochs: 3\n"


@pytest.mark.parametrize("name", [path.stem for path in RECIPES.glob("*.yaml")])
def test_a_recipe_survives_being_saved(name, tmp_path):
    config = load_config(name)
    (tmp_path / "config.yaml").write_text(config.to_yaml(), encoding="utf-8")
    assert load_config(tmp_path / "config.yaml") == config


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("0.001", "1e-3").encode(),
        CLEAN.replace("320", '"320"').replace("0.001", "'0.001'").encode(),
        CLEAN.replace("320", "320.0").encode() + b"eval:\n",
    ],
)
def test_a_file_as_people_save_it(tmp_path, content):
    (tmp_path / "clean.yaml").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "saved.yaml").write_bytes(content)
    config = load_config(tmp_path / "saved.yaml")
    assert config == load_config(tmp_path / "clean.yaml")
    assert (config.train.lr, config.data.path) == (0.001, tmp_path / "café")


def test_overrides():
    config = load_config("quick", ["train.epochs=2", "train.lr=1e-4", "data.val_split=2007_01"])
    assert (config.train.epochs, config.train.max_steps, config.train.lr) == (2, None, 1e-4)
    assert config.data.val_split == "2007_01"
    assert config.updated({"train.max_steps": 5}).train.epochs is None
    assert config.updated({"data.path": "here"}).data.path == Path.cwd() / "here"


def test_training_from_scratch_freezes_nothing_unless_asked():
    scratch = load_config("quick", ["model.pretrained=false"]).model
    assert (scratch.pretrained, scratch.frozen_stages) == (False, None)
    asked = load_config("quick", ["model.pretrained=false", "model.frozen_stages=1"]).model
    assert asked.frozen_stages == 1


def test_the_rate_follows_the_batch_unless_it_is_given():
    assert load_config("coco-retinanet", ["train.batch_size=16"]).train.lr == pytest.approx(0.02)
    assert load_config("coco-retinanet", ["train.batch_size=16", "train.lr=0.5"]).train.lr == 0.5
    adamw = load_config("demo").train
    larger = load_config("demo", [f"train.batch_size={4 * adamw.batch_size}"]).train
    assert larger.lr == pytest.approx(2 * adamw.lr)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["quik"], "Did you mean 'quick'?"),
        (["missing.yaml"], "'missing.yaml' does not exist"),
        (["quick"], "Pass --data"),
        (["demo", "train.epoch=3"], "Did you mean 'train.epochs'?"),
        (["demo", "batch_size=3"], "Did you mean 'train.batch_size'?"),
        (["demo", "model.arch=retinnet"], "Did you mean 'retinanet'?"),
        (["demo", "model.backbone=resnet81"], "Did you mean 'resnet"),
        (["demo", "model.pretrained=flase"], "flase"),
        (["demo", "train.lr=fast"], "train.lr cannot be 'fast'"),
        (["demo", "train.batch_size=0"], "greater than or equal to 1"),
        (["demo", "train.epochs=2", "train.max_steps=2"], "exactly one of"),
        (["demo", "train.compile=graphs"], "needs a CUDA device"),
        (["demo", "epochs"], "write KEY=VALUE"),
        (["demo", "data.val_split=vall"], "Did you mean 'val'?"),
        (["demo", "--augment", "baselin"], "Did you mean 'baseline'?"),
        (["demo", "--data", "nowhere"], "does not exist"),
        (["demo", "--from", "nothing.pt"], "does not exist"),
    ],
)
def test_a_mistake_gets_one_line(detaug, shapes, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    recipe, *rest = arguments
    data = [f"data.path={shapes}", "train.device=cpu"] if recipe == "demo" else []
    result = detaug("train", recipe, *data, *rest)
    assert result.code == 2
    assert message in result.err.splitlines()[-1]
    assert not list(tmp_path.rglob("config.yaml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 100_000, "nested deeper"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            "expands",
        ),
        ("&loop [*loop]", "expands"),
        ("!!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a:\n\tb: 1", "line 2"),
        ("train:\n  lr: 1\ntrain:\n  epochs: 2", "line 3.*'train' is given twice"),
    ],
    ids=range(6),
)
def test_yaml_is_plain_and_bounded(text, message):
    with pytest.raises(InputError, match=message):
        parse_yaml(text, "file.yaml")


@pytest.mark.parametrize(
    ("words", "warned"),
    [
        (["model.retinanet.convs=2"], True),
        (["model.anchors=standard"], True),
        (["model.yolo.convs=2", "model.channels=32"], False),
        (["model.retinanet.convs=2", "model.anchors=standard", "model.arch=retinanet"], False),
    ],
)
def test_a_setting_of_another_detector_gets_a_warning(detaug, words, warned):
    assert ("warning" in detaug("train", "quick", *words).err) == warned
