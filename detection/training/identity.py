"""What makes two runs the same run. Resuming, comparing and searching all ask here."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from detaug.augment.policies import all_steps, policy_essence
from detaug.augment.registry import OPS
from detaug.detection.config import Config, setting_fields
from detaug.detection.data.contents import content_hash
from detaug.detection.data.scale import Scale
from detaug.detection.data.training_data import TrainingData
from detaug.detection.devices import choose_compute
from detaug.detection.inference.checkpoints import LAST
from detaug.detection.models.from_hub import model_checksum
from detaug.detection.settings import DETECTORS
from detaug.detection.starts import hub_name
from detaug.detection.training.starting import arch_in_use, uses_outlines

Identity = dict[str, Any]  # plain data with no path in it, by names that a message can show

MEMORY_KEYS = ("train.micro_batch_size", "eval.batch_size")
FILE_KEYS = ("start_from", "model.pretrained")
# Format 1 counted their settings in every run that started from a trained detector.
_IN_FORMAT_1 = ("retinanet", "faster_rcnn", "ssd")
# These change how a run is carried out, not what it learns.
INCIDENTAL_KEYS = (
    *("data.path", "data.images", "data.cache_mb", "train.workers", "train.save_seconds"),
    *("train.timeout_minutes", "train.device", "train.compile", "train.cuda_graphs"),
    *MEMORY_KEYS,
)


def run_identity(config: Config, data: TrainingData) -> Identity:
    """The settings that change the result, the policy, the data's content and plugged-in code."""
    devkit = config.eval.metric.startswith("voc") and data.val.inclusive
    scoring: Identity = {"counting both end pixels": True} if devkit else {}
    if data.train.outlines is not None and uses_outlines(config):
        scoring["the outlines' checksum"] = data.outlines_checksum
    return (
        config_identity(config) | data.identity | scoring | scale_identity(data.scale(config.data))
    )


def scale_identity(scale: Scale) -> Identity:
    """What the window settings came to: a run that needs none is the run without them."""
    sizes = f"{scale.window} px from {scale.long_side}" + f" for {scale.usual_px}" * scale.absolute
    return {"data.window": sizes} if scale.window else {}


def config_identity(config: Config) -> Identity:
    settings = config.flat() | {"augment": policy_essence(config.augment)}
    del settings["data.window"], settings["data.window_scale"]
    idle = DETECTORS.all().keys() - {arch_in_use(config), *_IN_FORMAT_1}
    unused = tuple(f"model.{name}." for name in idle)
    settings = {key: value for key, value in settings.items() if not key.startswith(unused)}
    for key in FILE_KEYS:
        if isinstance(given := settings[key], str) and (path := Path(given)).is_absolute():
            path = path / LAST if path.is_dir() else path
            settings[key] = f"file {content_hash(str(path)).hex()[:12]}"
    if name := hub_name(config.start_from):
        settings["start_from"] = f"model {model_checksum(name)[:12]}"
    precision = config.train.precision
    if precision == "auto":  # without a GPU, `cuda` is refused when it is to be used
        precision = choose_compute("cpu" if config.train.device == "cpu" else "auto").precision
    code = plugin_code(step["op"] for step in all_steps(config.augment))
    if checksum := DETECTORS.checksum(config.model.arch):
        code[f"the plug-in detector {config.model.arch}"] = checksum
    return essential(settings) | {"train.precision": precision} | code


def essential(settings: Mapping[str, Any]) -> Identity:
    """Leave out what is incidental, another detector's, or at its default, as a new setting is."""
    defaults, arch = _defaults(), settings["model.arch"]
    # A detector to start from brings its own architecture.
    others = () if settings["start_from"] else DETECTORS.all().keys() - {arch}
    unused = tuple(f"model.{name}." for name in others)
    return {
        key: value
        for key, value in settings.items()
        if key not in INCIDENTAL_KEYS and not key.startswith(unused)
        if key not in defaults or value != defaults[key]
    }


def plugin_code(ops: Iterable[str]) -> Identity:
    return {f"the plug-in op {op}": checksum for op in ops if (checksum := OPS.checksum(op))}


def differences(before: Identity, now: Identity) -> dict[str, str]:
    """A phrase for each entry that has changed."""
    defaults = _defaults()

    def said(identity: Identity, key: str) -> str:
        value = identity.get(key, defaults.get(key))
        return "unset" if value is None else repr(value)

    changed = (key for key in before | now if before.get(key) != now.get(key))
    return {key: f"{key} was {said(before, key)} and is now {said(now, key)}" for key in changed}


def checksum_of(identity: Any) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]


def _defaults() -> Identity:
    fields = ((key, field) for key, field in setting_fields() if not field.is_required())
    return {
        key: to_jsonable_python(field.get_default(call_default_factory=True))
        for key, field in fields
    }
