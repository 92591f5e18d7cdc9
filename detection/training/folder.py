"""A run's folder: never overwritten, never shared, resumed only with the same settings."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from detaug.augment.errors import InputError
from detaug.detection.checkpoints import BEST, LAST, Checkpoint
from detaug.detection.config import Config, load_config
from detaug.detection.outputs import (
    LOCK,
    adopt,
    delete,
    is_writable,
    require_folder,
    require_writable,
    write,
)

CONFIG, METRICS = "config.yaml", "metrics.json"
_MEMORY_KEYS = {"train.micro_batch_size", "eval.batch_size"}  # lowered to go on after running out

log = logging.getLogger(__name__)


def default_folder(source: str, resume: bool) -> Path:
    """`runs/NAME`, then `runs/NAME-2`...: the first unused one, or to resume, the latest."""
    if resume and Path(source).name == CONFIG:
        return Path(source).parent
    name = Path(source).stem
    latest = folder = Path("runs") / name
    number = 1
    while any(folder.glob("[!.]*")):  # a start that was refused leaves only a lock file
        number += 1
        latest, folder = folder, folder.with_name(f"{name}-{number}")
    return latest if resume else folder


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder. The system releases the lock however the process ends."""
    require_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK).acquire(timeout=1)
    except Timeout:
        raise InputError(f"{folder} is in use by another process. Choose another --out.") from None
    with held:
        yield


def earlier_work(folder: Path, config: Config, resume: bool) -> Checkpoint | None:
    """Return the checkpoint to go on from, if any, after making sure that this is the same run."""
    if not _holds_a_run(folder):
        return None
    if not resume:
        raise InputError(f"{folder} already holds a run. Pass --resume, or choose another --out.")
    checkpoint = Checkpoint.load(folder / LAST) if (folder / LAST).exists() else None
    if checkpoint is None and (folder / METRICS).exists():
        raise InputError(f"{folder} holds a finished run without its {LAST}. Choose another --out.")
    before = (checkpoint.config if checkpoint else load_config(folder / CONFIG)).essentials()
    changed = {
        key: _difference(key, before[key], value)
        for key, value in config.essentials().items()
        if before[key] != value
    }
    if changed.keys() - _MEMORY_KEYS:
        differences = "; ".join(changed.values())
        raise InputError(f"cannot resume {folder} with other settings: {differences}.")
    for difference in changed.values():
        log.warning(f"{difference}, so the result may differ slightly from an unbroken run's.")
    if checkpoint:
        _adopt_run(folder, checkpoint)
    require_writable([folder / name for name in (BEST, METRICS)], "train")
    return checkpoint


def _adopt_run(folder: Path, last: Checkpoint) -> None:
    """A run of format 1, or one copied without its ledger, shows by its content what is its own."""
    adopt(folder / LAST, "train")
    with suppress(InputError):
        if (
            not is_writable(folder / BEST, "train")
            and Checkpoint.load(folder / BEST).architecture == last.architecture
        ):
            adopt(folder / BEST, "train")
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((folder / METRICS).read_bytes())["steps"] == last.step:
            adopt(folder / METRICS, "train")


@contextmanager
def started(folder: Path, config: Config) -> Iterator[None]:
    """Write the settings. A run that fails before its first checkpoint frees the folder again."""
    fresh = not _holds_a_run(folder)
    if is_writable(folder / CONFIG, "train"):  # else it has the same settings, in the user's words
        write(folder / CONFIG, config.to_yaml(), "train")
    try:
        yield
    finally:
        if fresh and not (folder / LAST).exists() and not (folder / BEST).exists():
            delete([folder / CONFIG], "train")


def _holds_a_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in (CONFIG, LAST, BEST, METRICS))


def _difference(key: str, before: object, now: object) -> str:
    if isinstance(before, dict) and isinstance(now, dict):
        if before["name"] == now["name"]:
            return f"the policy {now['name']!r} has been edited"
        before, now = before["name"], now["name"]
    return f"{key} was {before!r} and is now {now!r}"
