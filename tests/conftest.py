import io
import json
import os
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from detaug.augment import plugins
from detaug.augment.registry import OPS
from detaug.cli.main import main
from detaug.detection.data.synthetic import make_shapes
from detaug.detection.settings import DETECTORS
from detaug.detection.trainers.interface import TRAINERS

# A shell's background job ignores Ctrl-C, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def ultralytics(tmp_path_factory):
    """The library, offline, with settings of its own that send nothing."""
    home = str(tmp_path_factory.mktemp("ultralytics"))
    os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=home, YOLO_AUTOINSTALL="false")
    opener, library = Image.open, pytest.importorskip("ultralytics")
    Image.open = opener
    library.settings.update(sync=False)
    return library


@pytest.fixture(scope="session")
def small_yolo(ultralytics, tmp_path_factory):
    """The description of a five-layer Ultralytics model."""
    body = [[-1, 1, "Conv", [16, 3, 2]] for _ in range(4)]
    layers = {"nc": 3, "backbone": body, "head": [[[2, 3], 1, "Detect", ["nc"]]]}
    (path := tmp_path_factory.mktemp("yolo") / "small.yaml").write_text(json.dumps(layers))
    return path


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets; tests that use it skip where it is absent."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("DETAUG_DATA", default))
    if not folder.is_dir():
        pytest.skip("set DETAUG_DATA to the folder of public data sets")
    return folder


@pytest.fixture(scope="session")
def detaug():
    """Run the command line in this process; the result has `code`, `out` and `err`."""

    def run(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
            patch.setattr(sys, "argv", ["detaug", *map(str, arguments)])
            with pytest.raises(SystemExit) as stop:
                main()
        return SimpleNamespace(code=stop.value.code, out=out.getvalue(), err=err.getvalue())

    return run


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A generated COCO data set of 12 training and 5 validation images."""
    return make_shapes(tmp_path_factory.mktemp("shapes"), train=12, val=5, size=96)


@pytest.fixture(scope="session")
def tiny(shapes):
    """Overrides that make the `demo` recipe train in about a second."""
    settings = {"data.path": shapes, "data.image_size": 64, "model.channels": 16}
    settings |= {"train.max_steps": 6, "train.batch_size": 4, "train.device": "cpu"}
    settings |= {"train.precision": "fp32", "eval.times": 1, "eval.min_score": 0.001}
    return [f"{key}={value}" for key, value in settings.items()]


@pytest.fixture(scope="session")
def trained(detaug, tiny, tmp_path_factory):
    """The folder of a finished tiny run. Do not change it."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    result = detaug("train", "demo", *tiny, "--out", folder)
    assert result.code == 0, result.err
    return folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def own_registry(monkeypatch):
    """Forget the operations, detectors and trainers that a test registers."""
    for registry in (OPS, DETECTORS, TRAINERS):
        registry.all()
        monkeypatch.setattr(registry, "entries", dict(registry.entries))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    plugins.plugin_files.clear()
