import math

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision.ops import box_iou

from detaug.augment.geometry import rotation, scaling, shift
from detaug.detection.experiments.robustness.manifold import Manifold, in_pixels
from detaug.detection.experiments.robustness.objects import fits, in_frame
from detaug.detection.reports.robustness import in_words

CHANGES = np.array(
    [[0.4, 0, 0, 0, 0, 0], [0, 0, 0, -0.3, 0, 0], [0.2, 0.1, -0.05, 0.1, -0.2, 0.15]]
)


def spot(side, x=0.0, sigma=0.1):
    """A Gaussian on grey, placed and sized in shares of the side."""
    ys, xs = (np.mgrid[:side, :side] + 0.5) / side - 0.5
    grey = 128 + 120 * np.exp(-((xs - x) ** 2 + ys**2) / (2 * sigma**2))
    return grey.round().astype(np.uint8)[..., None].repeat(3, 2)


@pytest.mark.parametrize("side", [32, 320])
def test_distances_match_calculus(side):
    # A unit Gaussian moves at 1 / (sigma sqrt 2) for each unit that its centre does.
    speed, manifold = 1 / (0.1 * math.sqrt(2)), Manifold(spot(side, x=0.2))
    assert manifold.distance(np.array([0, -0.3, 0, 0, 0, 0])) == pytest.approx(0.3 * speed, 0.03)
    assert manifold.distance(np.array([1.5, 0, 0, 0, 0, 0])) == pytest.approx(0.3 * speed, 0.03)


@pytest.mark.parametrize("change", CHANGES)
def test_distance_matches_a_fine_walk_in_torch(change):
    image = np.minimum(spot(32, -0.2), 255 - spot(32, 0.25, 0.2) // 2)
    turn, x, y, s, a, b = change
    velocity = torch.tensor([[s + a, b - turn, 2 * x], [b + turn, s - a, 2 * y], [0, 0, 0]])
    inverses = torch.matrix_exp(-velocity * torch.linspace(0, 1, 200)[:, None, None])
    pixels = (torch.tensor(image).double() - 128).permute(2, 0, 1).expand(200, -1, -1, -1)
    grid = functional.affine_grid(inverses[:, :2], pixels.shape, align_corners=False)
    path = functional.grid_sample(pixels, grid, align_corners=False).flatten(1)
    expected = path.diff(dim=0).norm(dim=1).sum() / path[0].norm()
    assert Manifold(image).distance(change) == pytest.approx(float(expected), 0.04)


def test_random_changes_have_the_size_asked_for():
    manifold, rng = Manifold(np.hstack([spot(64, 0.2), spot(64)])), np.random.default_rng(0)
    for size in (0.01, 0.3, 0.7):
        assert manifold.distance(manifold.random(rng, size)) == pytest.approx(size, 1e-3)


def test_a_blank_image_has_no_distances():
    manifold = Manifold(np.full((8, 200, 3), 128, np.uint8))
    assert manifold.distance(manifold.random(np.random.default_rng(0), 1)) == 0


def test_a_change_in_pixels_and_in_words():
    change = np.array([-math.radians(30), 0, 0, math.log(2), 0, 0])
    expected = rotation(30).then(scaling(2, 2)).about(100, 50)
    assert in_pixels(change, (200, 100)) == pytest.approx(expected)
    assert in_words(change).startswith("turned 30° anticlockwise, scaled by 2.00, stretched 0%")
    assert in_pixels(np.array([0, 0, 0.1, 0, 0, 0]), (200, 100)) == pytest.approx(shift(0, 20))


def test_the_tight_box_of_any_shape_fits_perfectly():
    rng = np.random.default_rng(0)
    for _ in range(200):
        points = rng.uniform(0, 100, (rng.integers(2, 7), 2))
        moved = in_pixels(rng.normal(0, 0.4, 6), (100, 100))
        box, tight = (np.r_[p.min(0), p.max(0)][None] for p in (points, moved.move(points)))
        assert fits(box, moved, tight) == pytest.approx(1)
        assert fits(box, moved, tight + 1000) == 0


def test_without_a_turn_the_fit_is_plain_iou():
    corners = np.random.default_rng(0).uniform(0, 30, (12, 2))
    boxes = np.hstack([corners, corners + corners[::-1] + 5])
    expected = box_iou(torch.tensor(boxes[:5] * 1.5), torch.tensor(boxes[5:]))
    assert fits(boxes[:5], scaling(1.5, 1.5), boxes[5:]) == pytest.approx(expected.numpy())


def test_a_box_cut_by_the_frame_is_out():
    boxes = np.array([[0, 0, 50, 50], [8, 0, 100, 50], [20, 60, 40, 80.0]])
    assert in_frame(boxes, shift(-10, 0), (100, 100)).tolist() == [False, True, True]
