"""The training split, and the parts of it that a search scores on."""

from functools import lru_cache
from itertools import islice

import numpy as np

from detaug.augment.errors import InputError
from detaug.detection.config import Config
from detaug.detection.data import splits
from detaug.detection.data.checks.leaks import leaks, without
from detaug.detection.data.checks.seen import SeenImages
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.index import Split
from detaug.detection.data.training_data import (
    TrainingData,
    data_identity,
    mirrored_labels,
    open_splits,
)
from detaug.detection.training.starting import inherited_images

FOLDS = 4
MOST_HELD_OUT = 1000
_ENOUGH_TO_SCORE = 100  # images


class Folds:
    """The first parts give the rewards. Finalists are scored on others, which did not choose."""

    def __init__(self, config: Config, format_1: bool = False, outlines: bool = False) -> None:
        settings, self._seen = config.data, None if format_1 else inherited_images(config)
        self._dataset, self.split, _ = open_splits(settings, self._seen, format_1, outlines)
        self.parts = _parts(self._dataset, self.split, self._seen)
        self.cache_mb, self._mirrored = settings.cache_mb, mirrored_labels(self._dataset, settings)
        self.identity = data_identity(
            {"training": self.split}, self._mirrored, self._dataset.probes
        )
        self.data = lru_cache(maxsize=2)(self._data)  # few sets of decoded images at a time

    @property
    def wanted_for_trials(self) -> int:
        """Two parts where one is small, if two others are left to confirm on."""
        return 2 if len(self.parts) == FOLDS and len(self.parts[0]) < _ENOUGH_TO_SCORE else 1

    def confirming(self, round_: int, for_trials: int) -> int:
        """The part that a round of confirmation is scored on."""
        return for_trials + round_ % (len(self.parts) - for_trials)

    def _data(self, part: int) -> TrainingData:
        dataset, scored = self._dataset, self.parts[part]
        rest = without(self.split, leaks(dataset, self.split, scored)[:, 0])
        return TrainingData(rest, scored, self.cache_mb, self._mirrored, dataset.probes, self._seen)


def _parts(dataset: Dataset, split: Split, seen: SeenImages | None) -> list[Split]:
    marked = islice(
        splits.parts(dataset, split, min(MOST_HELD_OUT, len(split) / FOLDS), seen), FOLDS
    )
    parts = [
        split.subset(np.flatnonzero(m), f"{split.name}:part-{n}") for n, m in enumerate(marked, 1)
    ]
    parts = [part for part in parts if not part.ignored.all()]
    if len(parts) < 2:
        raise InputError(
            f"{split.name!r} has too few different images with objects to hold out two parts, "
            "one to search on and one to confirm on. Add images, raise data.train_size, or if "
            "its sources are not what was found, set data.group."
        )
    return parts
