"""Generated samples, and a valid step for every operation."""

import cv2
import numpy as np
import pytest

from detaug.augment import Pool, Sample, load, operations

_REQUIRED = {
    "affine": {"degrees": [-40, 40], "translate": [-0.2, 0.2], "scale": [0.6, 1.5], "shear": 0.2},
    "affine_choice": {"matrices": [[[0.9, 0.3, 0.1], [-0.2, 1.1, 0]], [[0, 1, 0], [1, 0, 0]]]},
    "albumentations": {"transform": "Affine", "arguments": {"rotate": [-30, 30]}},
    "paste": {"count": 6, "scale": [0.4, 0.8], "flip": 0.5, "degrees": [-20, 20]},
    "gaussian_blur": {"magnitude": [15, 20]},
    "adjust_gamma": {"gamma": 1.5},
}


@pytest.fixture(scope="session")
def steps():
    """By name, a step that always fires and changes something."""
    return {
        name: {"op": name, "probability": 1}
        | ({"magnitude": [3, 9]} if op.strength else {})
        | ({"divisor": 1} if "divisor" in op.parameters.model_fields else {})
        | _REQUIRED.get(name, {})
        for name, op in operations().items()
        if op.family != "plugin"
    }


@pytest.fixture(scope="session")
def photo():
    """Smooth colours short of the full range, 96 x 72, with two boxes."""
    coarse = np.random.default_rng(0).integers(40, 220, (5, 6, 3), np.uint8)
    boxes = np.array([[10, 8, 50, 40], [60, 30, 84, 66]], np.float32)
    return Sample(cv2.resize(coarse, (96, 72)), boxes, np.array([4, -1]))


@pytest.fixture(scope="session")
def pool():
    """From some samples to the `others` that draws among them."""
    return lambda *samples: Pool(
        samples.__getitem__, [s.labels for s in samples], [s.ignored for s in samples]
    )


@pytest.fixture(scope="session")
def apply(photo, pool):
    """Run one step on a sample, with pixel amounts taken literally."""

    def run(op, sample=photo, seed=0, settings=(), **parameters):
        policy = {"steps": [{"op": op, **parameters}], "pixels": "absolute", **dict(settings)}
        return load(policy).run(sample, np.random.default_rng(seed), others=pool(photo))

    return run
