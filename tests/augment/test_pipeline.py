"""Chances, framing, the box rules and the checks on a caller's arrays."""

import math
import random
from collections import Counter

import numpy as np
import pytest

from detaug.augment import Sample, load
from detaug.augment.errors import InputError

FLIP, TURN, GREY = (
    {"op": name, "probability": 1}
    for name in ("random_horizontal_flip", "random_rotation90", "random_rgb_to_gray")
)


def draws(policy, sample, count=2000, size=None, **options):
    pipeline, rng = load(policy, size), np.random.default_rng(0)
    return [pipeline.choose(sample, rng, **options) for _ in range(count)]


def shares(values):
    counts = Counter(values)
    return {key: count / counts.total() for key, count in counts.items()}


def fired(policy, sample):
    return shares(tuple(choice.op for choice in d.choices) for d in draws(policy, sample))


def white(width, height, *boxes):
    image = np.full((height, width, 3), 255, np.uint8)
    return Sample(image, np.array(boxes, np.float32).reshape(-1, 4), np.arange(len(boxes)))


@pytest.mark.parametrize("probability", [0, 0.2, 0.7, 1])
def test_a_step_fires_with_its_probability(photo, probability):
    share = fired({"steps": [GREY | {"probability": probability}]}, photo).get((GREY["op"],), 0)
    assert share == pytest.approx(probability, abs=0.03 if 0 < probability < 1 else 0)


def test_sub_policies_are_even_and_their_steps_independent(photo):
    table = [[FLIP | {"probability": 0.5}, GREY | {"probability": 0.5}], [TURN]]
    flip, grey, turn = FLIP["op"], GREY["op"], TURN["op"]
    expected = dict.fromkeys([(), (flip,), (grey,), (flip, grey)], 0.125) | {(turn,): 0.5}
    assert fired({"sub_policies": table}, photo) == pytest.approx(expected, abs=0.03)


def test_some_of_draws_its_count_then_a_subset_and_an_order(photo):
    step = {"op": "some_of", "steps": [FLIP, TURN, GREY]}
    found = fired({"steps": [step]}, photo)
    assert len(found) == 16
    assert found == pytest.approx({k: 1 / 4 / math.perm(3, len(k)) for k in found}, abs=0.025)
    assert len(fired({"steps": [step | {"count": 2, "random_order": False}]}, photo)) == 3


def test_each_box_is_taken_with_a_third_of_the_probability(photo):
    drafts = draws({"steps": [{"op": "flip_in_boxes", "probability": 0.9}]}, photo)
    found = shares(len(draft.steps) for draft in drafts)
    assert found == pytest.approx({0: 0.49, 1: 0.42, 2: 0.09}, abs=0.03)


def test_magnitudes_take_either_sign_and_ranges_include_both_ends(photo):
    steps = [{"op": "rotate", "magnitude": 4}, {"op": "posterize", "bits": [2, 4]}]
    drafts = draws({"steps": steps}, photo, 1000)
    turns = shares(draft.choices[0].arguments["degrees"] for draft in drafts)
    assert turns == pytest.approx({12: 0.5, -12: 0.5}, abs=0.04)
    bits = shares(draft.choices[1].arguments["bits"] for draft in drafts)
    assert bits == pytest.approx(dict.fromkeys([2, 3, 4], 1 / 3), abs=0.04)


def test_overhead_reaches_all_eight_orientations_evenly():
    found = shares(tuple(d.scene.boxes[0]) for d in draws("overhead", white(9, 9, (1, 2, 3, 8))))
    assert list(found.values()) == pytest.approx([1 / 8] * 8, abs=0.03)


def test_none_puts_the_image_top_left_on_the_mean_colour():
    sample = white(400, 200, (40, 20, 400, 100))
    result = load("none", 100).run(sample, np.random.default_rng(), canvas=(128, 64))
    expected = np.full((64, 128, 3), (124, 116, 104), np.uint8)
    expected[:50, :100] = 255
    assert np.array_equal(result.image, expected) and result.boxes.tolist() == [[10, 5, 100, 25]]


def test_baseline_flips_half_and_jitters_the_scale():
    drafts = draws("baseline", white(100, 100, (20, 40, 30, 60)), 1000, 100)
    boxes = np.array([draft.scene.boxes[0] for draft in drafts])
    scales = (boxes[:, 3] - boxes[:, 1]) / 20
    assert (scales.min(), scales.mean(), scales.max()) == pytest.approx((0.8, 1, 1.2), abs=0.011)
    assert (boxes[:, 0] > 45).mean() == pytest.approx(0.5, abs=0.04)
    cropped = 40 * scales - boxes[:, 1]
    assert cropped[scales <= 1] == pytest.approx(0, abs=1e-3) and 15 < cropped.max() < 20


@pytest.mark.parametrize("name", ["baseline", "crop-patch", "some-of", "mosaic", "v0"])
def test_max_zoom_bounds_how_large_an_object_is_shown(name):
    sample = white(160, 120, (78, 58, 82, 62))
    options = {"others": lambda rng: white(160, 120)}
    drafts = draws(load(name).document | {"box_rule": "ellipse"}, sample, 300, 160, **options)
    boxes = np.concatenate([draft.scene.boxes for draft in drafts])
    largest = (boxes[:, 2:] - boxes[:, :2]).max() / 4
    assert largest <= load(name).max_zoom * 1.01 < 2 * largest


def test_absolute_pixels_need_the_full_image():
    assert load({"pixels": "absolute"}).max_zoom == math.inf


def test_a_policy_switches_off_late_in_favour_of_baseline(photo):
    pipeline = load({"steps": [GREY], "scale": 2, "off_for_last": 0.2}, 64)
    arrays = (photo.image, photo.boxes, photo.labels)
    baseline = load("baseline", 64)(*arrays, seed=3).image
    assert np.array_equal(pipeline(*arrays, seed=3, progress=0.8).image, baseline)
    assert not np.ptp(pipeline(*arrays, seed=3, progress=0.79).image, axis=2).any()


def test_only_the_seed_decides(photo):
    def image(seed, global_seed):
        random.seed(global_seed)
        np.random.seed(global_seed)  # noqa: NPY002
        return load("v1", 64)(photo.image, photo.boxes, photo.labels, seed).image.tobytes()

    assert image((7, 0, 3), 1) == image((7, 0, 3), 2)
    assert len({image((7, epoch, index), 1) for epoch in range(3) for index in range(3)}) == 9


def test_what_left_the_frame_does_not_come_back():
    there, back = ({"op": "translate_x", "distance_px": px} for px in (50, -50))
    sample = white(100, 20, (10, 0, 30, 20), (40, 0, 70, 20))
    result = load({"steps": [there, back], "pixels": "absolute"}).run(sample, None)
    assert (result.boxes.tolist(), result.labels.tolist()) == ([[50, 0, 70, 20]], [1])
    assert (result.image[:, :50] == 128).all() and (result.image[:, 50:] == 255).all()


def test_a_frame_with_no_object_left_has_no_boxes(apply):
    result = apply("translate_x", distance_px=90)
    assert result.boxes.shape == (0, 4) and result.labels.shape == (0,)


@pytest.mark.parametrize(("min_visible", "kept"), [(0, [0, 1, 2]), (0.3, [1, 2]), (0.6, [2])])
def test_min_visible_drops_hidden_boxes(apply, min_visible, kept):
    sample = white(100, 100, (10, 10, 20, 20), (40, 10, 60, 30), (10, 40, 90, 90))
    settings = {"min_visible": min_visible}
    result = apply("translate_y_in_boxes", sample, distance_px=11, divisor=1, settings=settings)
    assert result.labels.tolist() == kept


@pytest.mark.parametrize("op", ["random_black_patches", "coarse_dropout", "random_erasing"])
def test_the_visible_share_agrees_with_the_pixels(op):
    extra = {"coarse_dropout": {"rate": 0.4, "per_channel": 0, "resolution": 0.2}}
    extra["random_black_patches"] = {"size_to_image_ratio": 0.3}
    extra["random_erasing"] = {"fill": "noise", "area": 0.3}
    steps = [{"op": op, "probability": 1} | extra[op], {"op": "translate_x", "distance_px": 200}]
    for draft in draws({"steps": steps}, white(100, 100, (0, 0, 100, 100)), 10, watch=True):
        share = (draft.render() == 255).all(axis=2).mean()
        assert draft.visibility.shares[0] == pytest.approx(share, abs=0.12)


def test_boxes_too_thin_after_the_resize_are_dropped():
    sample = white(1000, 1000, (0, 0, 5, 500), (0, 0, 50, 500), (9, 9, 9, 9))
    assert load("none", 100).run(sample, np.random.default_rng()).labels.tolist() == [1]


def test_a_box_just_past_the_edge_is_clipped(photo):
    result = load("none")(photo.image, [[-0.2, 10, 96.02, 72.4]], [3])
    assert result.boxes.tolist() == [[0, 10, 96, 72]]


IMAGE = np.zeros((60, 200, 3), np.uint8)
BOX = [[10, 10, 50, 40]]


@pytest.mark.parametrize(
    ("image", "boxes", "labels", "message"),
    [
        (IMAGE.astype(np.float32), BOX, [0], "float32; pass uint8"),
        (IMAGE.transpose(2, 0, 1), BOX, [0], "transpose"),
        (IMAGE[..., 0], BOX, [0], "RGB"),
        (IMAGE[:0], [], [], "shape"),
        ("photo.jpg", BOX, [0], "NumPy array"),
        (np.zeros((1, 40_000, 3), np.uint8), [], [], "limit"),
        (IMAGE, BOX[0], [0], r"\(N, 4\)"),
        (IMAGE, [[1, 2, 3, 4], [1]], [0, 1], "not an array"),
        (IMAGE, [[0.1, 0.2, 0.5, 0.9]], [0], "normalised"),
        (IMAGE, [[100, 10, 30, 20]], [0], "not x, y, w, h"),
        (IMAGE, [[10, 100, 40, 190]], [0], "x first"),
        (IMAGE, [[10, 10, math.nan, 40]], [0], "finite"),
        (IMAGE, BOX, [0, 1], r"expected \(1,\)"),
        (IMAGE, BOX, ["cat"], "integers"),
    ],
)
def test_wrong_conventions_are_named(image, boxes, labels, message):
    with pytest.raises(InputError, match=message):
        load("baseline", 64)(image, boxes, labels)


@pytest.mark.parametrize("size", [0, 64.5, (64, 64)])
def test_a_wrong_size_is_named(size):
    with pytest.raises(InputError, match="long side"):
        load("baseline", size)
