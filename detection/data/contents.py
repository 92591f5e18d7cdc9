"""Recognise image files by their bytes, wherever they lie."""

import hashlib
import os
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detaug.detection.data.index import Split

_SAMPLE_BYTES = 4096


def file_size(path: str) -> int:
    try:
        return os.stat(path).st_size  # noqa: PTH116
    except (OSError, ValueError):
        return -1


def content_hash(path: str) -> bytes:
    """Hash the whole file; one that cannot be read is known by its name alone."""
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except (OSError, ValueError):
        return Path(path).name.encode(errors="replace")


def twins(split: Split, other: Split) -> NDArray[np.int64]:
    """For each image, return the position in `other` of the same file or a copy, or -1."""
    keys = identities([*split.paths.tolist(), *other.paths.tolist()])
    positions = {key: position for position, key in enumerate(keys[len(split) :])}
    return np.array([positions.get(key, -1) for key in keys[: len(split)]], np.int64)


def identities(paths: list[str]) -> list[str]:
    """Map each path to the first with the same bytes, reading as little as tells files apart."""
    keys: dict[str, object] = {path: file_size(path) for path in paths}
    unsure = [path for path, size in keys.items() if size not in (-1, 0)]
    keys |= {path: path for path, size in keys.items() if size in (-1, 0)}
    for closer_look in (_middle, content_hash):
        counts = Counter(keys[path] for path in unsure)
        unsure = [path for path in unsure if counts[keys[path]] > 1]
        keys |= {path: (keys[path], closer_look(path)) for path in unsure}
    first: dict[object, str] = {}
    return [first.setdefault(keys[path], path) for path in paths]


def _middle(path: str) -> int:
    try:
        with Path(path).open("rb") as file:
            file.seek(file_size(path) // 2)
            return hash(file.read(_SAMPLE_BYTES))
    except OSError:
        return hash(path)
