"""Find the runs of a comparison of format 1, whose folders are named by that format's checksum."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from detaug.augment.errors import InputError
from detaug.augment.plugins import plugin_files
from detaug.augment.policies import all_steps
from detaug.augment.registry import OPS
from detaug.augment.yaml_files import read_yaml
from detaug.detection.config import Config, flattened, load_config
from detaug.detection.data.contents import content_hash
from detaug.detection.data.training_data import TrainingData
from detaug.detection.inference.checkpoints import LAST
from detaug.detection.training.folder import CONFIG, METRICS
from detaug.detection.training.identity import Identity, checksum_of, config_identity

_LEFT_OUT = (
    *("format", "data.path", "data.images", "data.cache_mb"),
    *("train.workers", "train.save_seconds", "train.timeout_minutes"),
)


class OldRuns:
    def __init__(self, out: Path) -> None:
        self._runs: list[tuple[Path, dict[str, Any], Identity]] = []
        for file in sorted(out.glob(f"*-seed*/{CONFIG}")):
            with suppress(InputError, KeyError, TypeError, ValueError):  # not a run that we need
                config, saved = load_config(file), dict(flattened(read_yaml(file)))
                settings = {k: v for k, v in saved.items() if k not in _LEFT_OUT}
                if "data.group" in settings:  # which every later format has
                    continue
                with suppress(OSError):  # a stopped run's is not known
                    precision = json.loads(file.with_name(METRICS).read_bytes())["precision"]
                    config = config.updated({"train.precision": precision})
                self._runs.append((file.parent, settings, config_identity(config)))

    def may_hold(self, configs: Sequence[Config]) -> bool:
        known = [identity for _, _, identity in self._runs]
        return all(config_identity(config) in known for config in configs)

    def find(self, config: Config, data: TrainingData) -> Path | None:
        """The folder of the same run, if the data and the files that it used are the same too."""
        if not self._runs or (data.val.inclusive and config.eval.metric != "coco"):
            return None
        if data.scale(config.data).window:
            return None
        wanted, start = config_identity(config), config.start_from
        start = start / LAST if start and start.is_dir() else start
        plugins = [plugin_file(step["op"]) for step in all_steps(config.augment)]
        files = [
            file for file in (start, config.model.pretrained, *plugins) if isinstance(file, Path)
        ]
        contents = [content_hash(str(file)).hex() for file in dict.fromkeys(files)]
        for folder, settings, identity in self._runs:
            checksum = checksum_of([settings, "/".join(data.identity.values()), contents])
            if identity == wanted and folder.name.endswith(checksum):
                return folder
        return None


def plugin_file(op: str) -> Path | None:
    return plugin_files.get(OPS[op].function.__module__)
