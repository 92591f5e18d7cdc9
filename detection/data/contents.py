"""Recognise image files by their bytes, wherever they lie."""

import hashlib
from pathlib import Path


def content_hash(path: str) -> bytes:
    """Hash the whole file; one that cannot be read is known by its name alone."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a third of the time)
            return hashlib.sha256(file.read()).digest()
    except (OSError, ValueError):
        return Path(path).name.encode(errors="replace")


def stamp(path: str) -> tuple[int, int] | None:
    """What changes when a file is written to."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
