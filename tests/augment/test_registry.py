"""Users' operations: from files and entry points, and in worker processes."""

import multiprocessing
import sys

import numpy as np
import pytest

from detaug.augment import load, load_plugins, op, operations, plugins
from detaug.augment.errors import InputError
from detaug.augment.steps import Pixels

pytestmark = pytest.mark.usefixtures("own_registry")

PLUGIN = '''
from detaug.augment import op
from detaug.augment.steps import Pixels


@op(magnitude=(0, 30))
def darken(scene, rng, amount: int, floor: int = 0):
    """Subtract a random amount."""
    drop = int(rng.integers(amount)) + 1
    return Pixels(lambda image: (image - drop).clip(floor))
'''
POLICY = {"steps": [{"op": "darken", "magnitude": 10}]}


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "my_ops.py").write_text(PLUGIN)
    return tmp_path / "my_ops.py"


def test_a_plugin_loads_once_and_its_parameters_are_checked(plugin, photo):
    load_plugins([plugin, plugin])
    load_plugins([plugin.parent / "." / plugin.name])
    assert operations()["darken"].summary == "Subtract a random amount."
    assert (load(POLICY)(photo.image, [], []).image < photo.image).all()
    with pytest.raises(InputError, match="floor is 'low'"):
        load({"steps": [{"op": "darken", "amount": 3, "floor": "low"}]})


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_workers_give_the_same_samples_as_the_parent(plugin, photo, method):
    load_plugins([plugin])
    pipeline = load(POLICY, 64)
    jobs = [(photo.image, photo.boxes, photo.labels, (5, 0, index)) for index in range(6)]
    with multiprocessing.get_context(method).Pool(1) as pool:
        images = [s.image.tobytes() for s in pool.starmap_async(pipeline, jobs).get(60)]
    assert images == [pipeline(*job).image.tobytes() for job in jobs]
    assert len(set(images)) == 6


def test_an_installed_entry_point_is_found(plugin, monkeypatch):
    info = plugin.parent / "my_ops-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: my-ops\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[detaug.ops]\nmine = my_ops\n")
    monkeypatch.syspath_prepend(plugin.parent)
    plugins._load_entry_points.cache_clear()
    assert load(POLICY).document["steps"][0]["op"] == "darken"
    del sys.modules["my_ops"]


def test_a_policy_cannot_import_a_module_that_it_names(plugin, monkeypatch):
    monkeypatch.syspath_prepend(plugin.parent)
    for name in "darken", "my_ops", "my_ops.darken", "my_ops:darken", str(plugin):
        with pytest.raises(InputError, match=r"unknown op.*--plugin"):
            load({"steps": [name]})
    with pytest.raises(InputError, match="unknown setting 'plugins'"):
        load({"plugins": [str(plugin)]})
    assert "my_ops" not in sys.modules


def test_a_broken_plugin_is_named_and_can_be_loaded_once_mended(plugin):
    plugin.write_text(PLUGIN + "undefined\n")
    with pytest.raises(InputError, match=r"my_ops.py, line 11: NameError"):
        load_plugins([plugin])
    plugin.write_text(PLUGIN)
    load_plugins([plugin])
    assert "darken" in operations()


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(InputError, match="'rotate' exists already"):

        @op()
        def rotate(scene, rng): ...


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (np.zeros((2, 2, 3)), "'faulty' returned a ndarray; return steps"),
        (Pixels(lambda image: image / 2), "returned float64"),
        (Pixels(lambda image: image[1:]), r"must return uint8 \(72, 96, 3\)"),
        (Pixels(lambda image: image.fill(0)), "read-only"),
    ],
)
def test_a_faulty_op_is_stopped(apply, returned, message):
    @op()
    def faulty(scene, rng):
        return returned

    with pytest.raises(ValueError, match=message):
        apply("faulty")
