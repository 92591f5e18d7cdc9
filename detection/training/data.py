"""The images that a run trains and validates on."""

import logging
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.detection.config import Config
from detaug.detection.data.index import Split
from detaug.detection.data.load import Dataset, read_dataset
from detaug.detection.data.samples import Samples
from detaug.detection.data.splits import choose_splits, fingerprint
from detaug.detection.data.verify import readable
from detaug.detection.evaluation.scoring import require_objects
from detaug.detection.reports.check import summary
from detaug.detection.settings import DataSettings

log = logging.getLogger(__name__)


class TrainingData:
    """Two checked splits and their decoded images, which any number of runs can share."""

    def __init__(self, train: Split, val: Split, cache_mb: int) -> None:
        if train.ignored.all():
            raise InputError(f"the training split {train.name!r} has no objects to learn from.")
        require_objects(val)
        self.train, self.val, self.cache_mb = train, val, cache_mb
        self._samples: dict[tuple[bool, int | None], Samples] = {}

    @classmethod
    def open(cls, config: Config) -> Self:
        settings = config.data
        dataset = open_dataset(settings)
        splits = choose_splits(
            dataset, settings.train_split, settings.val_split, settings.train_size
        )
        train, val = (readable(split, settings.skip_unreadable) for split in splits)
        for line in summary(dataset, train, val, settings.image_size):
            log.info(line)
        return cls(train, val, settings.cache_mb)

    @cached_property
    def identity(self) -> dict[str, str]:
        """What a checkpoint keeps to tell whether it is resumed on the same data."""
        identity = {"the classes": ", ".join(self.train.classes)}
        for role, split in (("training", self.train), ("validation", self.val)):
            identity[f"the {role} split"] = f"{len(split)} images with {len(split.boxes)} boxes"
            identity[f"the {role} split's checksum (pixels, boxes, labels)"] = fingerprint(split)
        return identity

    @property
    def fingerprint(self) -> str:
        return "/".join(self.identity.values())

    def change_since(self, identity: dict[str, str]) -> str | None:
        changes = (
            f"{what} changed from {identity[what]} to {now}"
            for what, now in self.identity.items()
            if identity[what] != now
        )
        return next(changes, None)

    def samples(self, long_side: int | None, *, training: bool) -> Samples:
        if (training, long_side) not in self._samples:
            split = self.train if training else self.val
            self._samples[training, long_side] = Samples(split, long_side, self.cache_mb)
        return self._samples[training, long_side]

    def object_sizes(self, image_size: int) -> NDArray[np.float64]:
        """The training objects' widths and heights as the network will see them."""
        split = self.train
        scale = image_size / split.sizes.max(1, keepdims=True)[split.owners]
        sizes: NDArray[np.float64] = (split.boxes[:, 2:] - split.boxes[:, :2]) * scale
        return sizes[~split.ignored]


def open_dataset(settings: DataSettings) -> Dataset:
    if settings.path is None:
        raise InputError("no data set given. Pass --data FOLDER.")
    return read_dataset(settings.path, settings.images, voc_origin=settings.voc_origin)
