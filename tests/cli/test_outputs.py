"""One rule for every command: it replaces or deletes only what it wrote itself."""

import shutil
from pathlib import Path

import pytest
import typer

from detaug.cli.main import app
from tests.detection.data.builders import text

MINE = b"the user's own"


@pytest.fixture
def commands(tiny, trained, shapes, tmp_path):
    """Each command that writes, and what --out is within the folder `out`."""
    config = "train_config { data_augmentation_options { random_horizontal_flip {} } }"
    quick = ["demo", *tiny, "train.max_steps=2"]
    return {
        "train": (["train", *quick, "--resume"], ""),
        "compare": (["compare", *quick, "--augment", "none", "--augment", "v0", "--seeds", 1], ""),
        "transfer": (["transfer", *quick, "--seeds", 1], ""),
        "search": (["search", *quick, "train.max_steps=8", "--budget", 5], ""),
        "eval": (["eval", trained], ""),
        "predict": (["predict", trained, shapes / "val"], ""),
        "robustness": (
            ["robustness", trained, "--threshold", 0.001, "--iterations", 1, "--max-images", 3],
            "",
        ),
        "apply": (["apply", "v0", "--data", shapes], ""),
        "check": (["check", shapes], "page.html"),
        "export": (["export", trained], "model.onnx"),
        "preview": (["preview", "--data", shapes, "--audit-draws", 0, "--rows", 1], "photo.png"),
        "policy import": (
            ["policy", "import", text(tmp_path / "pipeline.config", config)],
            "p.yaml",
        ),
    }


def writing(command, name=""):
    for word, inner in getattr(command, "commands", {}).items():
        yield from writing(inner, f"{name} {word}".strip())
    if any("--out" in parameter.opts for parameter in command.params):
        yield name


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {
        path.relative_to(folder)
        for path in found
        if not path.name.startswith((".detaug", "events"))
    }


@pytest.mark.parametrize("name", list(writing(typer.main.get_command(app))))
def test_a_users_files_survive_under_any_name_that_the_command_uses(
    detaug, commands, tmp_path, monkeypatch, name
):
    (words, file), out, touched = commands[name], tmp_path / "out", set()
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda old, new: touched.add(new) or replace(old, new))
    first = detaug(*words, "--out", out / file)
    assert first.code == 0, first.err
    names = files(out) | {path.relative_to(out) for path in touched if path.is_relative_to(out)}
    assert names
    if name not in ("apply", "predict", "robustness"):  # which take only an empty folder
        assert detaug(*words, "--out", out / file).code == 0

    # Its files after the user has edited them; the user's own in their place; and only deep ones.
    deep = {path for path in names if len(path.parts) > 1} | {Path("work/notes.txt"), Path(".lock")}
    for fresh, mine in [(False, names), (True, names), (True, deep)]:
        if fresh:
            shutil.rmtree(out)
        for path in mine:
            text(out / path, MINE.decode())
        assert detaug(*words, "--out", out / file).code in (0, 2)
        assert [path for path in mine if (out / path).read_bytes() != MINE] == []


def test_one_command_does_not_replace_what_another_wrote(detaug, trained, shapes, tmp_path):
    assert (
        detaug("predict", trained, shapes / "val", "--threshold", 0.001, "--out", tmp_path).code
        == 0
    )
    truth = (tmp_path / "detections.json").read_bytes()
    data = "--data", tmp_path / "detections.json", "--images", shapes / "val"
    result = detaug("eval", trained, *data, "--out", tmp_path)
    assert (result.code, "will not be replaced" in result.err) == (2, True)
    assert (tmp_path / "detections.json").read_bytes() == truth


def test_each_comparison_keeps_its_report(detaug, commands, tmp_path):
    for name in ("compare", "transfer"):
        assert detaug(*commands[name][0], "--out", tmp_path / "out").code == 0
    pages = {path.name[:8]: path.read_bytes() for path in tmp_path.glob("out/reports/*.html")}
    assert pages.keys() == {"none-vs-", "baseline"}
    assert (tmp_path / "out/report.html").read_bytes() == pages["baseline"]


def test_the_default_preview_goes_beside_a_page_of_the_users(
    detaug, commands, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    text(tmp_path / "preview.html", "mine")
    assert "preview-2.html" in detaug(*commands["preview"][0]).err
    assert (tmp_path / "preview.html").read_text() == "mine"
