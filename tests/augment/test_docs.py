"""The pages about augmentation are current, and their examples run."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from detaug.augment import load, policy_document, preset_names
from docs import make_operations

DOCS = Path(make_operations.__file__).parent
STALE = "run python docs/make_operations.py"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_operations_page_and_picture_are_current():
    assert (DOCS / "operations.md").read_text("utf-8") == make_operations.page(), STALE
    saved, fresh = np.array(Image.open(DOCS / "operations.jpg")), make_operations.picture()
    assert saved.shape == fresh.shape and np.abs(saved.astype(int) - fresh).mean() < 8, STALE


def test_every_preset_and_setting_is_documented():
    text = (DOCS / "augmentation.md").read_text("utf-8")
    names = {*preset_names(), *policy_document("none")} - {"v1", "v2"}
    assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", ["augmentation.md", "plugins.md"])
def test_the_policies_shown_run(page, photo):
    (example,) = examples(page, "yaml")
    assert load(yaml.safe_load(example), 64)(photo.image, [], [], 0).size == (64, 64)


@pytest.mark.usefixtures("own_registry")
def test_the_python_examples_run(apply, photo):
    exec("\n".join(examples("plugins.md", "python")), {"__name__": "example"})
    assert apply("defocus", magnitude=10, probability=1).image.std() < photo.image.std()
