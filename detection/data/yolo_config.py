"""Read what describes a YOLO data set: data.yaml, or Darknet's .data and names files."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from detaug.augment.yaml_files import read_yaml
from detaug.detection.data.findings import FileError
from detaug.detection.data.names import class_name, plainness, role
from detaug.detection.data.tree import read_lines


@dataclass(frozen=True, slots=True)
class YoloConfig:
    file: Path
    names: dict[int, str]
    splits: dict[str, list[str]]  # folders or list files, as written
    base: str = ""  # the `path` that they are relative to
    keypoints: bool = False  # rows go on after the box


def is_config(path: Path) -> bool:
    """Tell a data.yaml or .data file, even a damaged one, from other settings."""
    with path.open("rb") as file:
        start = file.read(1_000_000)
    return bool(re.search(rb"(^|[{,])\W*names\W?\s*[:=]", start, re.MULTILINE))


def is_names_file(path: Path) -> bool:
    name = path.name.lower()
    return name in ("classes.txt", "labels.txt", "names.txt") or name.endswith(
        (".names", ".labels")
    )


def read_names(path: Path) -> dict[int, str]:
    """Read one class a line; a blank line in the middle keeps its number."""
    return {number: class_name(line) for number, line in enumerate(read_lines(path)) if line}


def read_config(path: Path) -> YoloConfig:
    if path.suffix.lower() == ".data":
        pairs = (line.partition("=") for line in read_lines(path) if not line.startswith("#"))
        settings = {key.strip(): value.strip() for key, _, value in pairs}
    else:
        settings = read_yaml(path, as_text=True)
    if not isinstance(settings, dict) or not settings.get("names"):
        raise FileError(path, "not a YOLO data set's description: it has no `names`.")
    names = _names(path, settings["names"])
    count = settings.get("nc") or settings.get("classes")
    if isinstance(count, str) and count.isdecimal() and int(count) != len(names):
        raise FileError(path, f"it declares {count} classes but names {len(names)}.")
    splits = {}
    for key, value in settings.items():
        if plainness(key) and not (key == "eval" and path.suffix == ".data"):
            entries = value if isinstance(value, list) else [value]
            if entries := [str(e) for e in entries if e not in ("", "null", "~", "None")]:
                splits[key] = entries
    return YoloConfig(path, names, splits, str(settings.get("path", "")), "kpt_shape" in settings)


def _names(path: Path, written: object) -> dict[int, str]:
    if isinstance(written, str):
        found, tried = locate(written, path.parent)
        if found is None or not found.is_file():
            raise FileError(path, f"`names` is neither a list nor a file. {_tried(tried)}")
        return read_names(found)
    pairs = written.items() if isinstance(written, dict) else enumerate(written)  # type: ignore[arg-type]
    names = {}
    for number, name in pairs:
        if not str(number).isdecimal() or not isinstance(name, str):
            raise FileError(path, f"`names` must map numbers to names; found {number}: {name}.")
        names[int(number)] = class_name(name) or str(number)
    return dict(sorted(names.items()))


def locate(written: str, folder: Path, base: str = "") -> tuple[Path | None, list[Path]]:
    """Find a path that was written for another working folder or computer; list those tried.

    Endings of the path are tried inside `folder`, but none so short as to lose the split's name.
    """
    entry = Path(written.replace("\\", "/"))
    home = folder / base.replace("\\", "/")
    parts = [part for part in entry.parts if part not in ("..", entry.anchor)]
    keep = max(
        (i for i, part in enumerate(parts) if i >= len(parts) - 2 and role(part)),
        default=len(parts) - 1,
    )
    endings = [folder.joinpath(*parts[start:]) for start in range(keep + 1)]
    literal = [home / entry, folder / entry, folder / Path(base).name / entry]
    # Roboflow writes ../train/images for a folder beside the file.
    ordered = [*endings[:1], *literal, *endings] if written.startswith("..") else literal + endings
    if base and not Path(base).is_absolute():
        ordered.append(folder.parent / base / entry)  # Ultralytics' datasets folder
    tried = list(dict.fromkeys(Path(os.path.normpath(path)) for path in ordered))
    return next((path for path in tried if os.path.exists(path)), None), tried  # noqa: PTH110


def _tried(paths: Sequence[Path]) -> str:
    return f"Tried {', '.join(map(str, paths))}."
