"""Every file that detaug writes goes through here: it replaces or deletes only what it wrote.

Each folder has a hidden ledger of the files written there, by command and checksum. A file is
detaug's own while its content is in the ledger, so one that a user has edited is the user's.
"""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from detaug.augment.errors import InputError

log = logging.getLogger(__name__)

LEDGER = ".detaug-files"
LOCK = ".detaug-lock"
RUN_LOCK = ".detaug-queue"  # held by whoever works on a job, while others wait
RESULTS_MARKER = ".detaug-results"  # tells later commands that nothing in here is data


def write(path: Path, content: bytes | memoryview | str, command: str) -> None:
    """Create `path`, or replace what `command` wrote there, in one step. Text is UTF-8."""
    require_writable([path], command)
    data = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.detaug-partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        # Recorded first, so that after a crash either version is known.
        _record(path, command, hashlib.sha256(data).hexdigest())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def is_writable(path: Path, command: str) -> bool:
    """Whether nothing is there, or only what `command` itself wrote."""
    if not os.path.lexists(path):
        return True
    ledger = path.with_name(LEDGER)
    if path.is_symlink() or not (path.is_file() and ledger.exists()):
        return False
    return _entry(path, command, _checksum(path)) in ledger.read_bytes()


def require_writable(paths: Iterable[Path], command: str) -> None:
    """Refuse before any work is done, naming the first file that is in the way."""
    for path in paths:
        require_folder(path.parent)
        if not is_writable(path, command):
            raise InputError(
                f"{path} exists, and is not as `detaug {command}` wrote it, so it will not be "
                "replaced. Choose another --out, or move it."
            )


def require_folder(folder: Path) -> None:
    if any(part.is_file() for part in (folder, *folder.parents)):
        raise InputError(f"{folder} is a file, or lies under one; --out needs a folder.")


def first_writable(path: Path, command: str) -> Path:
    """`path`, or else the first of `NAME-2.EXT`, `NAME-3.EXT`... that is not the user's."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    if is_writable(path, command):
        return path
    return next(other for other in numbered if is_writable(other, command))


def adopt(path: Path, command: str) -> None:
    """Record a file that `command` is known to have written, though no ledger says so."""
    if not is_writable(path, command):
        _record(path, command, _checksum(path))


def delete(paths: Iterable[Path], command: str) -> None:
    """Delete those of the files that `command` wrote, and each folder that this leaves empty."""
    own = [path for path in paths if path.is_file() and is_writable(path, command)]
    for path in own:
        path.unlink(missing_ok=True)
    for folder in {path.parent for path in own}:
        if {entry.name for entry in folder.iterdir()} <= {LEDGER, LOCK, RUN_LOCK}:
            for name in (LEDGER, LOCK, RUN_LOCK):
                (folder / name).unlink(missing_ok=True)
            with suppress(OSError):  # another process has just written there
                folder.rmdir()


@contextmanager
def results_folder(out: Path | None, command: str) -> Iterator[Path]:
    """Claim `out` or the first free of `runs/COMMAND`, `runs/COMMAND-2`..., if it is empty.

    A folder that gets no file is given up again, so that a corrected command can have it.
    """
    if out is None:
        names = (command if number == 1 else f"{command}-{number}" for number in count(1))
        out = next(folder for name in names if _is_free(folder := Path("runs", name)))
    require_folder(out)
    if not _is_free(out):
        raise InputError(f"{out} is not empty. Give --out a new folder: nothing is overwritten.")
    new, marker = not out.exists(), out / RESULTS_MARKER
    out.mkdir(parents=True, exist_ok=True)
    marker.touch(exist_ok=False)  # of two commands started together, one fails here
    try:
        yield out
        log.info(f"Wrote {', '.join(sorted(path.name for path in out.glob('[!.]*')))} in {out}.")
    finally:
        if list(out.iterdir()) == [marker]:
            marker.unlink()
            if new:
                out.rmdir()


def _is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _entry(path: Path, command: str, checksum: str) -> bytes:
    return json.dumps([command, path.name, checksum[:32]]).encode() + b"\n"


def _record(path: Path, command: str, checksum: str) -> None:
    with path.with_name(LEDGER).open("ab") as ledger:  # appending is safe among processes
        ledger.write(_entry(path, command, checksum))
        ledger.flush()
        os.fsync(ledger.fileno())
