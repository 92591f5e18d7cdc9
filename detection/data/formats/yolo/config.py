"""Read what describes a YOLO data set: data.yaml, or Darknet's .data and names files."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detaug.augment.yaml_files import read_yaml
from detaug.detection.data.checks.findings import FileError, counted
from detaug.detection.data.names import class_name, plainness, role
from detaug.detection.data.tree import read_lines


@dataclass(frozen=True, slots=True)
class YoloConfig:
    file: Path
    names: dict[int, str]
    splits: dict[str, list[str]]  # folders or list files, as written
    base: str | None = ""  # the `path` that they are relative to; Darknet has none
    keypoints: bool = False  # rows go on after the box

    def places(self, entry: str) -> list[Path]:
        return places(entry, self.file if self.file.is_dir() else self.file.parent, self.base)


def is_config(path: Path) -> bool:
    """Tell a data.yaml or .data file, even a damaged one, from other settings."""
    with path.open("rb") as file:
        start = file.read(1_000_000)
    return bool(re.search(rb"(^|[\r\n{,])[^\w\r\n]{0,8}(names|nc)\W?\s*[:=]", start))


def is_names_file(path: Path) -> bool:
    name = path.name.lower()
    return name in ("classes.txt", "labels.txt", "names.txt") or name.endswith(
        (".names", ".labels")
    )


def read_names(path: Path) -> dict[int, str]:
    """Read one class a line; a blank line in the middle keeps its number."""
    return {number: class_name(line) for number, line in enumerate(read_lines(path)) if line}


def read_config(path: Path) -> YoloConfig:
    if darknet := path.suffix.lower() == ".data":
        pairs = (line.partition("=") for line in read_lines(path) if not line.startswith("#"))
        settings = {key.strip(): value.strip() for key, _, value in pairs}
    else:
        settings = read_yaml(path, as_text=True)
    if not isinstance(settings, dict) or not (settings.get("names") or settings.get("nc")):
        raise FileError(path, "not a YOLO data set's description: it has no `names`.")
    # Darknet runs from the folder above the one that holds its .data file.
    base = None if darknet else str(settings.get("path", ""))
    names = _names(path, settings.get("names") or [], base)
    count = settings.get("nc") or settings.get("classes")
    if names and isinstance(count, str) and count.isdecimal() and int(count) != len(names):
        raise FileError(path, f"it declares {counted(int(count), 'class')} but names {len(names)}.")
    splits = {}
    for key, value in settings.items():
        if plainness(key) and key != "eval":
            entries = value if isinstance(value, list) else [value]
            if entries := [str(e) for e in entries if e not in ("", "null", "~", "None")]:
                splits[key] = entries
    return YoloConfig(path, names, splits, base, "kpt_shape" in settings)


def _names(
    path: Path, written: str | list[Any] | dict[str, Any], base: str | None
) -> dict[int, str]:
    if isinstance(written, str):
        tried = places(written, path.parent, base)
        if found := next(filter(os.path.isfile, tried), None):
            return read_names(found)
        raise FileError(path, f"`names` is neither a list nor a file. {listing(tried)}")
    names = {}
    for number, name in written.items() if isinstance(written, dict) else enumerate(written):
        if not str(number).isdecimal() or not isinstance(name, str):
            raise FileError(path, f"`names` must map numbers to names; found {number}: {name}.")
        names[int(number)] = class_name(name) or str(number)
    return dict(sorted(names.items()))


def places(written: str, folder: Path, base: str | None) -> list[Path]:
    """List where a path may lead that was written for another working folder or computer.

    Its endings are tried inside `folder`, but none so short as to lose the split's name.
    """
    entry = Path(written.replace("\\", "/"))
    home = Path((base or "").replace("\\", "/"))
    parts = [part for part in entry.parts if part not in ("..", entry.anchor)]
    shortest = 2 if parts[1:] and role(parts[-2]) and not role(parts[-1]) else 1
    endings = [folder.joinpath(*parts[start:]) for start in range(len(parts) - shortest + 1)]
    ordered = [folder / home / entry, folder / entry, folder / home.name / entry, *endings]
    if entry.parts[:1] == ("..",):  # Roboflow writes ../train/images for a folder beside the file
        ordered = endings[:1] + ordered
    if base is None or home.name:
        ordered.append(folder.parent / home / entry)
    return list(dict.fromkeys(Path(os.path.normpath(path)) for path in ordered))


def listing(tried: Sequence[Path]) -> str:
    return f"Tried {', '.join(map(str, tried))}."
