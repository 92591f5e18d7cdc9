"""Looking only near each step finds what looking everywhere finds, with linear work."""

import numpy as np
import pytest

from detaug.augment import Sample, load, visibility

STEPS = [
    {"op": "translate_x_in_boxes", "distance_px": 9, "divisor": 1},
    {"op": "rotate", "degrees": 20},
    {"op": "cutout_in_boxes", "half_side_px": 9, "divisor": 1},
    "paste",
    {"op": "cutout", "half_side_px": 80},
]


def watched(count, pool):
    rng, side = np.random.default_rng(0), int(25 * count**0.5)
    corners = rng.uniform(0, side - 30, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(8, 30, (count, 2))]).astype(np.float32)
    sample = Sample(np.zeros((side, side, 3), np.uint8), boxes, np.arange(count))
    pipeline = load({"steps": STEPS, "pixels": "absolute"})
    return pipeline.choose(sample, rng, others=pool(sample), watch=True).visibility.losses


def test_the_losses_equal_those_of_looking_at_every_box(pool, monkeypatch):
    near = watched(200, pool)
    monkeypatch.setattr(visibility._Grids, "_near", lambda own, _: np.arange(len(own.shares)))
    everywhere = watched(200, pool)
    assert near == everywhere and len(near) > 150


def test_the_points_looked_at_grow_with_the_boxes(pool, monkeypatch):
    follow, looked = visibility._follow, []
    monkeypatch.setattr(visibility, "_follow", lambda s, p: looked.append(p.size) or follow(s, p))
    watched(200, pool)
    few = sum(looked)
    watched(1600, pool)
    assert (sum(looked) - few) / few == pytest.approx(8, rel=0.3)


@pytest.mark.parametrize("seed", range(5))
def test_exact_shares_agree_with_the_points_followed(seed, photo, pool):
    steps = ["mosaic", "random_rotation90", {"op": "affine", "degrees": 0, "scale": [1, 3]}]
    rng = np.random.default_rng(seed)
    seen = load({"steps": steps}, 64).choose(photo, rng, others=pool(photo), watch=True).visibility
    lost = [sum(loss.share for loss in seen.losses[box]) for box in range(len(seen.shares))]
    assert seen.shares == pytest.approx(1 - np.array(lost), abs=0.1)
    assert seen.shares.min() < 1
