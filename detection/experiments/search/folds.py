"""The training split, and the parts of it that a search scores on."""

from functools import lru_cache

import numpy as np

from detaug.augment.errors import InputError
from detaug.detection.config import Config
from detaug.detection.data.index import Split
from detaug.detection.data.splits import choose_splits, hold_out
from detaug.detection.data.verify import readable
from detaug.detection.training.data import TrainingData, open_dataset

FOLDS = 4
MOST_HELD_OUT = 1000


class Folds:
    """Part 0 gives the rewards. Finalists are scored on the others, which did not choose them."""

    def __init__(self, config: Config) -> None:
        settings = config.data
        dataset = open_dataset(settings)
        split, _ = choose_splits(
            dataset, settings.train_split, settings.val_split, settings.train_size
        )
        self.split = readable(split, settings.skip_unreadable)
        self.parts = _parts(self.split)
        self.cache_mb = settings.cache_mb
        self.data = lru_cache(maxsize=1)(self._data)  # one set of decoded images at a time

    def confirming(self, round_: int) -> int:
        """The part that a round of confirmation is scored on."""
        return 1 + round_ % (len(self.parts) - 1)

    def _data(self, part: int) -> TrainingData:
        rest = np.flatnonzero(~np.isin(self.split.paths, self.parts[part].paths))
        return TrainingData(self.split.subset(rest), self.parts[part], self.cache_mb)


def _parts(split: Split) -> list[Split]:
    size, rest, parts = min(MOST_HELD_OUT, len(split) / FOLDS), split, []
    for number in range(1, FOLDS + 1):
        try:
            rest, part = hold_out(rest, size / len(rest))
        except InputError:  # one photo is left
            break
        if not part.ignored.all():
            parts.append(part.subset(np.arange(len(part)), f"{split.name}:part-{number}"))
    if len(parts) < 2:
        raise InputError(
            f"{split.name!r} has too few different images with objects to hold out two parts, "
            "one to search on and one to confirm on. Add images, or raise data.train_size."
        )
    return parts
