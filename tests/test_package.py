"""What is shipped, and what it needs. import-linter holds the order of imports."""

import ast
import configparser
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["configs", "augment", "detection", "cli"]


def test_each_class_has_a_name_of_its_own():
    trees = (
        ast.parse(path.read_bytes()) for layer in LAYERS for path in (ROOT / layer).rglob("*.py")
    )
    names = Counter(
        node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_the_public_names_load_on_first_use():
    code = (
        "import sys, detaug.detection as d; assert 'torch' not in sys.modules; "
        "assert all(callable(getattr(d, name)) for name in d.__all__); print(*d.__all__)"
    )
    names = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120).split()
    assert {"train", "compare", "search", "evaluate", "Predictor", "read_dataset"} <= set(names)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "detaug.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=600)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "numpy", "cv2", "pydantic"}


def built_wheel(source, folder):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, source]
    subprocess.run(command, capture_output=True, check=True, timeout=600)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_whole_tree(tmp_path):
    source = tmp_path / "source"
    for layer in LAYERS:
        shutil.copytree(ROOT / layer, source / layer, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {
        f"detaug/{p.relative_to(source).as_posix()}" for p in source.rglob("*") if p.is_file()
    }
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    with zipfile.ZipFile(built_wheel(source, tmp_path)) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_the_demo_trains_when_installed_elsewhere(tmp_path, kind):
    """The last commit is installed; only its dependencies are borrowed from this environment."""
    target = f"git+{ROOT.as_uri()}"
    if kind == "wheel":
        subprocess.run(
            ["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True, timeout=600
        )
        target = built_wheel(tmp_path / "clone", tmp_path)
    venv.create(tmp_path / "env")
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", target],
        check=True,
        timeout=600,
    )
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    command = [python.with_name("detaug"), "train", "demo", "train.max_steps=60", "--json"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True, timeout=600)
    assert json.loads(result.stdout)["map50"] > 0.2
    assert (packages / "detaug" / "configs" / "recipes" / "demo.yaml").exists()


@pytest.mark.slow
def test_the_tests_pass_on_the_lowest_versions_that_are_allowed(tmp_path):
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    extras = [
        setup["options.extras_require"][name] for name in ("albumentations", "cluster", "onnx")
    ]
    wanted = "".join([setup["options"]["install_requires"], *extras]).split()
    assert all("=" in requirement for requirement in wanted)
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    lowest = [requirement.replace(">=", "==") for requirement in wanted]
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", *lowest]
    subprocess.run([*install, "-e", f"{ROOT}[dev]"], check=True, timeout=3600)
    tests = [python, "-m", "pytest", "-n", "2", "-p", "no:cacheprovider"]
    subprocess.run(
        tests, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, timeout=3600
    )
