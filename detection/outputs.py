"""Folders for results. Only a new or empty one is used, so nothing can be overwritten."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from detaug.augment.errors import InputError

log = logging.getLogger(__name__)

MARKER = ".detaug-results"  # tells later commands that the images in here are not photos


@contextmanager
def results_folder(out: Path | None, command: str) -> Iterator[Path]:
    """Claim `out`, or the first free of `runs/COMMAND`, `runs/COMMAND-2`...

    A folder that gets no file is given up again, so that a corrected command can have it.
    """
    if out is None:
        names = (command if number == 1 else f"{command}-{number}" for number in count(1))
        out = next(folder for name in names if _is_free(folder := Path("runs", name)))
    if any(part.is_file() for part in (out, *out.parents)):
        raise InputError(f"{out} is a file, or lies under one; --out needs a folder.")
    if not _is_free(out):
        raise InputError(f"{out} is not empty. Give --out a new folder: nothing is overwritten.")
    new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    (out / MARKER).touch(exist_ok=False)  # of two commands started together, one fails here
    try:
        yield out
        log.info(f"Wrote {', '.join(sorted(path.name for path in out.glob('[!.]*')))} in {out}.")
    finally:
        if list(out.iterdir()) == [out / MARKER]:
            (out / MARKER).unlink()
            if new:
                out.rmdir()


def _is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
