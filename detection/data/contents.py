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
