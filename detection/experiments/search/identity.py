"""What makes two searches the same one, on whichever machine they run."""

from typing import Any

from detaug.augment.errors import InputError
from detaug.augment.registry import OPS
from detaug.augment.search_space import PLUGIN_PREFIX, switches
from detaug.detection.config import Config
from detaug.detection.data.contents import content_hash
from detaug.detection.data.scale import Scale
from detaug.detection.experiments.format_1 import plugin_file
from detaug.detection.experiments.search.folds import Folds
from detaug.detection.trainers.interface import trainer_identity
from detaug.detection.training.identity import (
    Identity,
    config_identity,
    differences,
    essential,
    plugin_code,
    scale_identity,
)

FORMAT = 2


def identify(config: Config, folds: Folds, method: str, budget: float, trainer: str) -> Identity:
    """That of the jobs, with the space that is searched in place of a policy."""
    ops = [name.removeprefix(PLUGIN_PREFIX) for name in switches() if PLUGIN_PREFIX in name]
    own: Identity = {"format": FORMAT, "--method": method, "--budget": float(budget)}
    settings = config_identity(config.updated({"augment": "baseline"}))
    code = plugin_code(ops if method == "auto" else ()) | trainer_identity(trainer)
    own |= scale_identity(Scale.of(folds.split, config.data))
    return own | {k: v for k, v in settings.items() if k != "augment"} | code | folds.identity


def require_same(before: Any, now: Identity, where: str, remedy: str) -> None:
    if not isinstance(before, dict) or not isinstance(before.get("format"), int):
        raise InputError(f"{where} is not a detaug search. {remedy}")
    if before["format"] > FORMAT:
        raise InputError(f"{where} has search format {before['format']}. Upgrade detaug.")
    if changes := differences(_upgraded(before, now) if before["format"] == 1 else before, now):
        raise InputError(
            f"{where} holds a different search: {'; '.join(changes.values())}. {remedy}"
        )


def _upgraded(before: Identity, now: Identity) -> Identity:
    """Format 1 listed every setting, left `auto` precision open, and knew a plug-in by one file."""
    upgraded = {"train.precision": now["train.precision"]} | essential(before) | {"format": FORMAT}
    if before["start_from"] == f"file {b'torchv'.hex()}":  # all that it kept of torchvision:NAME
        upgraded["start_from"] = now.get("start_from")
    for op in OPS.all():
        file, key = plugin_file(op), f"the plug-in op {op}"
        then = f"file {content_hash(str(file)).hex()[:12]}" if file else OPS[op].function.__module__
        if key in now and before.get(key) == then:
            upgraded[key] = now[key]
    return upgraded
