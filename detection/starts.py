"""What `start_from` names, as far as the other settings depend on it."""

import re
from contextlib import suppress
from pathlib import Path

from detaug.detection.settings import HUB_ARCH, HUB_PREFIX

TORCHVISION_PREFIX = "torchvision:"


def hub_name(start: object) -> str | None:
    """The name or the absolute folder after `hf:`."""
    return str(start).removeprefix(HUB_PREFIX) if str(start).startswith(HUB_PREFIX) else None


def anchored_hub_name(name: str, base: Path) -> str:
    """A folder that exists wins over a hub model of the same name."""
    folder = base / Path(name).expanduser()
    on_hub = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) and not folder.is_dir()
    return HUB_PREFIX + (name if on_hub else str(folder.resolve()))


def starting_arch(start: Path | None) -> str | None:
    """The detector that a hub model or one of our checkpoints brings."""
    if start is None or hub_name(start):
        return HUB_ARCH if start else None
    import torch

    with suppress(Exception):  # whatever is wrong with the file is said when it is opened
        file = start / "last.pt" if start.is_dir() else start
        return str(torch.load(file, "cpu", weights_only=True, mmap=True)["architecture"]["arch"])
    return None
