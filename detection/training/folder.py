"""A run's folder: never overwritten, never shared, resumed only with the same settings."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from detaug.augment.errors import InputError
from detaug.detection.config import Config, load_config
from detaug.detection.inference.checkpoints import BEST, LAST, Checkpoint
from detaug.detection.outputs import (
    LOCK,
    adopt,
    delete,
    is_writable,
    require_folder,
    require_writable,
    write,
)
from detaug.detection.training.identity import (
    FILE_KEYS,
    MEMORY_KEYS,
    Identity,
    config_identity,
    differences,
)

CONFIG, METRICS = "config.yaml", "metrics.json"
METRICS_FORMAT = 1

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
    """Return the checkpoint to go on from, if there is one."""
    if not _holds_a_run(folder):
        return None
    if not resume:
        raise InputError(f"{folder} already holds a run. Pass --resume, or choose another --out.")
    checkpoint = Checkpoint.load(folder / LAST) if (folder / LAST).exists() else None
    if checkpoint is None and (folder / METRICS).exists():
        raise InputError(f"{folder} holds a finished run without its {LAST}. Choose another --out.")
    if not checkpoint:
        before = load_config(folder / CONFIG)
        _require_same(folder, before, config_identity(before), config, config_identity(config))
    else:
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


def require_same_run(folder: Path, earlier: Checkpoint, config: Config, identity: Identity) -> None:
    if not (state := earlier.training):
        raise InputError(f"cannot resume {folder}: its {LAST} holds no optimiser state.")
    before = state.get("identity")
    if before is None:  # format 1, which left the precision of `auto` open
        before = config_identity(earlier.config) | state["data"]
        if earlier.config.train.precision == "auto":
            before["train.precision"] = identity["train.precision"]
    then, now = earlier.config.flat(), config.flat()
    # The weights that it started from are not needed again, and may have moved on.
    before |= {key: identity.get(key) for key in FILE_KEYS if then[key] == now[key]}
    _require_same(folder, earlier.config, before, config, identity)
    for key in (key for key in MEMORY_KEYS if then[key] != now[key]):
        log.warning(f"{key} has changed, so the result may differ slightly from an unbroken run's.")


def _require_same(
    folder: Path, then: Config, before: Identity, now: Config, identity: Identity
) -> None:
    if "augment" in (changes := differences(before, identity)):
        old, new = then.augment["name"], now.augment["name"]
        renamed = f"augment was {old!r} and is now {new!r}"
        changes["augment"] = f"the policy {new!r} has been edited" if old == new else renamed
    if changes:
        raise InputError(f"cannot resume {folder} as another run: {'; '.join(changes.values())}.")
