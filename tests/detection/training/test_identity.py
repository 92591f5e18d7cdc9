"""A run is the same run until something that decides its result changes."""

import shutil

import pytest
import torch

from detaug.augment import load_plugins
from detaug.augment.errors import InputError
from detaug.detection.config import load_config
from detaug.detection.training.identity import checksum_of, config_identity
from detaug.detection.training.run import train
from tests.detection.data.builders import text
from tests.detection.training.test_survival import after_step

OP = """
from detaug.augment import op

@op()
def haze(scene, rng):
    {imports}
"""


def test_the_identity_of_a_stored_run_never_changes():
    """A failure here means that every comparison on users' disks would be trained again."""
    first = ["model.arch=retinanet", "model.pyramid_norm=true", "train.max_steps=4000"]
    identity = config_identity(load_config("quick", [*first, "train.precision=fp32"]))
    assert checksum_of(identity) == "251d06e1e3"


@pytest.mark.parametrize(
    ("setting", "same"),
    [
        *[
            (f"{key}=2", True)
            for key in ("train.micro_batch_size", "eval.batch_size", "train.workers")
        ],
        ("model.ssd.positive_iou=0.3", True),
        ("augment={name: other, description: The same.}", True),
        ("model.retinanet.focal_gamma=3", False),
        ("augment={flip: 0.4}", False),
        ("seed=1", False),
    ],
)
def test_only_what_changes_the_result_counts(setting, same):
    assert (
        config_identity(load_config("demo", [setting])) == config_identity(load_config("demo"))
    ) == same


def test_auto_precision_is_what_this_machine_makes_of_it(monkeypatch):
    def identity(precision, native):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
        return config_identity(
            load_config("demo", [f"train.precision={precision}", "train.device=cpu"])
        )

    assert identity("auto", True) == identity("bf16", False) != identity("auto", False)


@pytest.mark.usefixtures("own_registry")
@pytest.mark.parametrize("installed", [False, True])
def test_editing_a_plugins_helper_stops_a_resume(config, tmp_path, monkeypatch, installed):
    if installed:
        home = tmp_path / "site-packages"
        text(home / "hazes/__init__.py", OP.format(imports="from . import amounts"))
        helper = text(home / "hazes/amounts.py", "AMOUNT = 1")
        monkeypatch.syspath_prepend(home)
        __import__("hazes")
    else:
        helper = text(tmp_path / "haze_amounts.py", "AMOUNT = 1")
        load_plugins([text(tmp_path / "ops.py", OP.format(imports="import haze_amounts"))])
    using = config.updated({"augment": {"steps": ["haze"]}})
    before, plain = config_identity(using), config_identity(config)
    train(using, tmp_path / "run")
    assert config_identity(using) == before  # though the helper has been imported since
    helper.write_text("AMOUNT = 2")
    with pytest.raises(InputError, match="the plug-in op haze was"):
        train(using, tmp_path / "run", resume=True)
    assert config_identity(config) == plain


def test_images_that_change_under_an_uncached_run_give_no_result(
    config, shapes, tmp_path, monkeypatch
):
    data = shutil.copytree(shapes, tmp_path / "data")
    first, second = sorted(data.glob("val/*.jpg"))[:2]
    after_step(monkeypatch, 4, lambda: shutil.copy(first, second))
    with pytest.raises(InputError, match=f"{second.name} has changed since the run began"):
        train(config.updated({"data.path": data, "data.cache_mb": 0}), tmp_path / "run")
    assert not (tmp_path / "run/metrics.json").exists()
