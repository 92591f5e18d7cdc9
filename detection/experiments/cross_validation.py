"""Cut a small set into folds, so that each image is scored by a run that never saw its source."""

import logging
from dataclasses import replace

import numpy as np

from detaug.augment.errors import InputError
from detaug.detection.config import Config
from detaug.detection.data.checks.findings import counted
from detaug.detection.data.checks.sources import find_sources
from detaug.detection.data.checks.verify import prepared
from detaug.detection.data.dataset import join
from detaug.detection.data.splits import HELD_OUT_SUFFIX, dealt
from detaug.detection.data.training_data import TrainingData, mirrored_labels, open_splits
from detaug.detection.training.starting import inherited_images

log = logging.getLogger(__name__)


def open_folds(config: Config, count: int, outlines: bool = False) -> list[TrainingData]:
    """Pool the training and validation images. Any that the start was trained on stay unscored."""
    settings, seen = config.data, inherited_images(config)
    if settings.train_size is not None:
        raise InputError("--folds uses all the images. Leave out data.train_size or --train-sizes.")
    dataset, train, val = open_splits(settings, seen, outlines=outlines)
    whole = join([train, prepared(dataset, val, settings.skip_unreadable)])
    whole = replace(whole, name=train.name) if val.name.endswith(HELD_OUT_SUFFIX) else whole
    found = find_sources(dataset, whole)
    keys = np.array(found.keys)
    scored = ~np.isin(keys, keys[seen.sides(dataset, whole)[0]] if seen else [])
    if (sources := len(set(keys[scored]))) < count:
        raise InputError(
            f"--folds {count} needs as many sources to score on, but {whole.name!r} has "
            f"{sources}. {found.said}".strip()
        )
    folds = np.full(len(whole), -1)
    folds[scored] = dealt(keys[scored].tolist(), count)
    images = counted(int(scored.sum()), "image")
    log.info(f"{dataset.title}: {count} folds of {whole.name} ({images}). {found.said}".strip())
    shared = settings.cache_mb // count, mirrored_labels(dataset, settings), dataset.probes, seen
    return [
        TrainingData(
            whole.subset(np.flatnonzero(folds != fold)),
            whole.subset(np.flatnonzero(folds == fold), f"{whole.name}:fold-{fold + 1}"),
            *shared,
            val_sources=keys[folds == fold].tolist(),
        )
        for fold in range(count)
    ]
