import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from detaug.detection.models.dropblock import drop_blocks


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("height", "width"), [(12, 12), (7, 20), (20, 7), (3, 16)])
def test_each_cell_is_dropped_as_often_as_the_seeds_over_it_predict(height, width):
    size = min(5, height, width)
    rows, columns = height - size + 1, width - size + 1
    seed_rate = 0.2 * height * width / (size**2 * rows * columns)
    covering = torch.zeros(height, width)
    for row in range(rows):
        for column in range(columns):
            covering[row : row + size, column : column + size] += 1
    dropped = drop_blocks(torch.ones(80, 100, height, width), 0.2, 5) == 0
    assert_close(dropped.float().mean((0, 1)), 1 - (1 - seed_rate) ** covering, atol=0.02, rtol=0)


def test_only_whole_squares_are_dropped_and_each_channel_has_its_own():
    dropped = (drop_blocks(torch.ones(4, 8, 15, 40), 0.2, 4) == 0).float()
    corners = (functional.avg_pool2d(dropped, 4, stride=1) == 1).float()
    assert_close(functional.max_pool2d(functional.pad(corners, (3,) * 4), 4, stride=1), dropped)
    assert len(dropped.flatten(0, 1).unique(dim=0)) == 32


def test_the_rest_is_divided_by_the_kept_share_of_the_whole_tensor():
    features = 1 + torch.rand(2, 8, 9, 14)
    result = drop_blocks(features, 0.3, 3)
    kept = result != 0
    assert_close(result[kept], features[kept] / kept.float().mean())


def test_dropping_everything_stays_finite():
    results = [drop_blocks(torch.ones(1, 1, 2, 2, dtype=torch.half), 0.9, 5) for _ in range(9)]
    assert any(not result.any() for result in results)
    assert all(result.isfinite().all() and result.dtype == torch.half for result in results)


@pytest.mark.parametrize("arch", ["retinanet", "faster_rcnn", "ssd"])
@torch.no_grad()
def test_it_acts_in_training_only(small_detector, random_batch, arch):
    plain, dropping = (small_detector(arch, dropblock=rate)[1] for rate in (0, 0.3))
    images = random_batch(0).images
    expected = plain.backbone(images)
    assert not any(map(torch.allclose, dropping.backbone(images), expected))
    assert_close(dropping.eval().backbone(images), expected)
