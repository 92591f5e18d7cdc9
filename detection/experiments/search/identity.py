"""What makes two searches the same one, on whichever machine they run."""

import json
from pathlib import Path
from typing import Any

from detaug.augment.errors import InputError
from detaug.augment.registry import origin
from detaug.augment.search_space import PLUGIN_PREFIX, switches
from detaug.detection.checkpoints import LAST
from detaug.detection.config import Config
from detaug.detection.data.contents import content_hash
from detaug.detection.data.index import Split
from detaug.detection.data.splits import fingerprint

FORMAT = 1
_NOT_PART_OF_IT = ("augment", "train.device")


def identify(config: Config, split: Split, method: str, budget: float) -> dict[str, Any]:
    """Plain data with no path in it: files are known by their contents."""
    settings = {k: v for k, v in config.essentials().items() if k not in _NOT_PART_OF_IT}
    start = config.start_from
    files: dict[str, object] = {
        "start_from": start / LAST if start and start.is_dir() else start,
        "model.pretrained": config.model.pretrained,
    }
    plugins = [name.removeprefix(PLUGIN_PREFIX) for name in switches() if PLUGIN_PREFIX in name]
    files |= {f"the plug-in op {name}": origin(name) for name in plugins if method == "auto"}
    identity = {
        "format": FORMAT,
        "--method": method,
        "--budget": budget,
        **settings,
        **{key: _by_contents(value) for key, value in files.items()},
        "the classes": ", ".join(split.classes),
        "the training split": f"{len(split)} images with {len(split.boxes)} boxes",
        "the training split's checksum (pixels, boxes, labels)": fingerprint(split),
    }
    return dict(json.loads(json.dumps(identity)))


def require_same(before: Any, now: dict[str, Any], where: str, remedy: str) -> None:
    if not isinstance(before, dict) or not isinstance(before.get("format"), int):
        raise InputError(f"{where} is not a detaug search. {remedy}")
    if before["format"] > FORMAT:
        raise InputError(f"{where} has search format {before['format']}. Upgrade detaug.")
    changes = [
        f"{key} was {_said(before.get(key))} and is now {_said(now.get(key))}"
        for key in before | now
        if before.get(key) != now.get(key)
    ]
    if changes:
        raise InputError(f"{where} holds a different search: {'; '.join(changes)}. {remedy}")


def _by_contents(value: object) -> object:
    return f"file {content_hash(str(value)).hex()[:12]}" if isinstance(value, Path) else value


def _said(value: object) -> str:
    return "absent" if value is None else repr(value)
