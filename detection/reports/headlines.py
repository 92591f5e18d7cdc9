"""Name the data and the schedule that a page is about, for a reader who did not run the command."""

import os
import re
from pathlib import Path

from detaug.detection.config import Config
from detaug.detection.data.checks.findings import counted
from detaug.detection.data.index import Split

_GENERIC = re.compile(
    r"(data|dataset|annotation|label|(jpeg)?image|export|coco|yolo|voc|train|val|valid|test)s?",
    re.I,
)


def data_title(path: Path) -> str:
    """The name of the data set's folder, with those above it until one says what it holds."""
    folder = (path.parent if path.is_file() else path).resolve()
    names = folder.parts[1:][-3:] or (str(folder),)
    telling = max((n for n, name in enumerate(names) if not _GENERIC.fullmatch(name)), default=0)
    return "/".join(names[telling:])


def images_title(split: Split) -> str:
    """The same, for the folder that holds all of a split's images."""
    return data_title(Path(os.path.commonpath([Path(p).resolve() for p in split.paths.tolist()])))


def schedule(config: Config, steps: int) -> str:
    window = config.data.window if isinstance(config.data.window, int) else None
    batch = counted(config.train.batch_size, "window" if window else "image")
    return f"{counted(steps, 'step')} of {batch} at {window or config.data.image_size} px"
