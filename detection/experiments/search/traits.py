"""What a data set shows before any training, as far as it bears on augmentation."""

from typing import NamedTuple, Self

import numpy as np

from detaug.detection.config import Config
from detaug.detection.data.training_data import TrainingData

_FIXED_LIKENESS = 0.75  # the mean correlation of two images' thumbnails


class Traits(NamedTuple):
    object_share: float = 0.15  # a usual object's side over the network's input's
    objects: float = 4  # in a usual image
    imbalance: float = 4  # the commonest class's objects over the rarest's
    epochs: float = 100
    fixed_camera: bool = False

    @classmethod
    def of(cls, data: TrainingData, config: Config) -> Self:
        settings, split = config.data, data.train
        scale, shown = (
            data.scale(settings),
            config.train.steps(len(split)) * config.train.batch_size,
        )
        sides = np.sqrt(data.object_sizes(settings).prod(1))
        counts = np.unique(split.labels[~split.ignored], return_counts=True)[1]
        return cls(
            round(float(np.median(sides)) / scale.input_px, 3),
            round(float(counts.sum()) / len(split), 1),
            round(float(counts.max() / counts.min()), 1),
            round(shown / len(split), 1),
            likeness(data) > _FIXED_LIKENESS,
        )

    def measures(self) -> list[float]:
        """Each is about 0 for usual data, and within 1 either way for most. Epochs come last."""
        ratios = np.divide(self[:4], type(self)()[:4]).clip(1 / 8, 8)
        return list(np.log(ratios) / np.log(4))


def likeness(data: TrainingData) -> float:
    looks = data.seen.trained.looks().astype(float)
    pairs = len(looks) * (len(looks) - 1) * looks.shape[1]
    return float((np.square(looks.sum(0)).sum() - np.square(looks).sum()) / max(pairs, 1))
