import pytest
import torch

from detaug.detection.config import load_config
from detaug.detection.inference.checkpoints import Checkpoint


@pytest.fixture
def config(tiny):
    return load_config("demo", tiny)


@pytest.fixture
def same_weights():
    """Assert that two runs ended on the same weights: exactly, unless given tolerances."""

    def check(one, other, **tolerances):
        weights = [Checkpoint.load(folder).weights for folder in (one, other)]
        torch.testing.assert_close(*weights, **{"rtol": 0, "atol": 0} | tolerances)

    return check
