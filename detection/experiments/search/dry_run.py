"""Try users' operations on real images, so that a broken one does not wait behind a training."""

import numpy as np

from detaug.augment import load
from detaug.augment.errors import InputError
from detaug.augment.search_space import PLUGIN_PREFIX, families
from detaug.detection.data.index import Split
from detaug.detection.data.samples import Samples

_IMAGES, _DRAWS = 6, 3


def plugins_carry_outlines(split: Split, image_size: int) -> bool:
    """For plug-ins that are known to work on boxes."""
    try:
        try_plugins(split, image_size)
    except InputError:
        return False
    return True


def try_plugins(split: Split, image_size: int) -> None:
    """The images include those with the fewest and the most objects."""
    samples, by_count = Samples(split, image_size), np.argsort(np.diff(split.offsets))
    images = np.unique(by_count[np.linspace(0, len(split) - 1, _IMAGES).astype(int)])
    for name, step in families().items():
        if not name.startswith(PLUGIN_PREFIX):
            continue
        pipeline = load({"steps": [step | {"probability": 1}]}, image_size)
        for draw, image in enumerate(images.repeat(_DRAWS).tolist()):
            try:
                pipeline.run(samples[image], np.random.default_rng(draw), others=samples.draw)
            except Exception as error:
                raise InputError(
                    f"the plug-in op {step['op']!r} failed on {split.path(image)}, so nothing was "
                    f"trained: {type(error).__name__}: {error}"
                ) from error
