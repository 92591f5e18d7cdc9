"""Write files so that a crash or a full disk leaves the previous version whole."""

import os
from pathlib import Path


def write_atomic(path: Path, content: bytes | memoryview | str) -> None:
    """Replace `path` in one step; text is written as UTF-8."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
