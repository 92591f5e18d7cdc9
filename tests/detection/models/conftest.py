import numpy as np
import pytest
import torch

from detaug.detection.data.loader import PADDING, Batch
from detaug.detection.models.build import build_detector, resolve
from detaug.detection.settings import ModelSettings


@pytest.fixture
def small_detector():
    """Build (architecture, detector) with three classes and weights that are far from neutral."""

    def build(arch, **settings):
        defaults = {
            "backbone": "test_resnet",
            "pretrained": False,
            "norm": "frozen",
            "channels": 16,
        }
        architecture = resolve(ModelSettings(arch=arch, **defaults | settings), np.empty((0, 2)))
        torch.manual_seed(0)
        detector = build_detector(architecture, 3, load_backbone=False)
        for name, value in detector.state_dict().items():
            if name.endswith("running_var") or (name.endswith("weight") and value.ndim == 1):
                value.uniform_(0.5, 1.2)
            elif name.endswith("running_mean"):
                value.normal_(0, 0.1)
            elif name.startswith("rpn") and value.ndim > 1:
                value.normal_(0, 0.05)
        return architecture, detector

    return build


@pytest.fixture
def random_batch():
    """Build a 160 x 128 batch with the given number of objects in each image."""

    def build(*counts, masks=False):
        generator = torch.Generator().manual_seed(1)
        shape = (len(counts), max(1, *counts))
        corners = torch.rand(*shape, 2, generator=generator) * 60
        sizes = 8 + torch.rand(*shape, 2, generator=generator) * 60
        real = torch.arange(shape[1]) < torch.tensor(counts)[:, None]
        batch = Batch(
            torch.randint(256, (len(counts), 128, 160, 3), generator=generator, dtype=torch.uint8),
            torch.cat([corners, corners + sizes], 2) * real[..., None],
            torch.randint(3, shape, generator=generator).masked_fill(~real, PADDING),
            torch.arange(len(counts)),
        )
        planes = torch.randint(256, (len(counts), 1, 16, 20), generator=generator).byte()
        planes = planes.repeat_interleave(8, 2).repeat_interleave(8, 3)
        return batch._replace(masks=planes, outlined=real) if masks else batch

    return build
