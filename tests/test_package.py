"""The layout: what is shipped, and which way imports run."""

import ast
import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["configs", "augment", "detection", "cli"]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_imports_run_one_way(layer):
    above = tuple(f"detaug.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :])
    for path in (ROOT / layer).rglob("*.py"):
        assert not [name for name in imported(path) if name.startswith(above)], path


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "detaug.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "numpy", "cv2", "pydantic"}


def built_wheel(source, folder):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, source]
    subprocess.run(command, capture_output=True, check=True)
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
        subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
        target = built_wheel(tmp_path / "clone", tmp_path)
    venv.create(tmp_path / "env")
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", target],
        check=True,
    )
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    command = [python.with_name("detaug"), "train", "demo", "train.max_steps=60", "--json"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(result.stdout)["map50"] > 0.2
    assert (packages / "detaug" / "configs" / "recipes" / "demo.yaml").exists()
