"""Pasting, filling and drawing by class, judged by the colours that end up in the image."""

import io
from collections import Counter

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from detaug.augment import Pool, Sample, load
from detaug.augment.errors import InputError

SEEDS = range(30)


def scene(*objects, size=(200, 160), level=0):
    """Each object is (label, box); labels 0 to 2 are painted in that channel."""
    image = np.full((size[1], size[0], 3), level, np.uint8)
    for label, (x0, y0, x1, y1) in objects:
        image[y0:y1, x0:x1] = 255 * np.eye(3)[label]
    boxes = np.array([box for _, box in objects], np.float32).reshape(-1, 4)
    return Sample(image, boxes, np.array([label for label, _ in objects], np.int64))


def hull(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


EMPTY, RED = scene(), scene((0, (50, 40, 90, 70)))


@pytest.fixture
def run(pool):
    def run(sample, *others, op="paste", seed=0, **parameters):
        pipeline = load({"steps": [{"op": op, "probability": 1, **parameters}]})
        return pipeline.run(sample, np.random.default_rng(seed), others=pool(*others))

    return run


@pytest.mark.parametrize("changes", [{}, {"flip": 1}, {"degrees": [-40, 40]}, {"scale": 0.3}])
def test_a_pasted_box_fits_its_object(run, changes):
    for seed in SEEDS:
        result = run(EMPTY, RED, seed=seed, count=1, **changes)
        assert result.boxes[0] == pytest.approx(hull(result.image[..., 0] > 127), abs=1.2)


def test_an_object_keeps_its_share_of_the_long_side(run):
    large = scene((0, (200, 160, 360, 280)), size=(800, 640))
    (box,) = run(EMPTY, large, count=1, scale=1).boxes
    assert box[2:] - box[:2] == pytest.approx([40, 30], abs=0.6)


def test_the_margin_fades_from_the_source_to_the_image(run):
    source = scene((0, (60, 50, 100, 90)), level=200)
    result = run(EMPTY, source, count=1, scale=1, margin=0.25, drift=[0, 0])
    assert result.image[70, 49:60, 1].tolist() == [0, *range(10, 200, 20)]
    assert (result.image[50:90, 60:100] == (255, 0, 0)).all()


def test_flip_mirrors_and_recolour_stays_in_its_range(run):
    source = scene((0, (50, 40, 90, 70)))
    source.image[40:70, 50:70] = 100
    exact = {"count": 1, "scale": 1, "margin": 0, "drift": [0, 0]}
    flipped = run(EMPTY, source, flip=1, **exact).image[40:70, 50:90]
    assert np.array_equal(flipped, source.image[40:70, 89:49:-1])
    levels = [run(EMPTY, source, seed=s, recolour=0.2, **exact).image[50, 60] for s in range(100)]
    assert 76 <= np.min(levels) < 85 and 115 < np.max(levels) <= 126


def test_no_object_is_covered_by_more_than_the_limit_in_all(run):
    own, pasted = scene((1, (20, 20, 120, 120))), 0
    for seed in SEEDS:
        result = run(own, RED, seed=seed, count=30, max_cover=0.2)
        assert (result.image[20:120, 20:120, 1] > 127).mean() >= 0.8
        pasted += len(result.boxes) - 1
    assert pasted > 5 * len(SEEDS)


def test_drift_keeps_an_object_near_its_place(run):
    boxes = np.array([run(EMPTY, RED, seed=s, count=1, drift=[1, 0.05]).boxes[0] for s in SEEDS])
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).T
    assert np.abs(y - 55).max() <= 9 and np.ptp(y) > 8 and np.ptp(x) > 100


def test_a_neighbour_is_skipped_or_brought_along(run):
    nested = scene((0, (40, 40, 100, 100)), (1, (50, 50, 60, 60)))
    skipped = {tuple(run(EMPTY, nested, seed=s, count=1).labels) for s in SEEDS}
    assert skipped == {(), (1,)}
    kept = [run(EMPTY, nested, seed=s, count=1, neighbours="keep") for s in SEEDS]
    assert {tuple(result.labels) for result in kept} == {(0, 1), (1,)}
    for result in kept:
        assert result.boxes[-1] == pytest.approx(hull(result.image[..., 1] > 127), abs=1)


def test_an_ignored_region_is_never_pasted(run):
    source = scene((0, (10, 10, 40, 40)), (1, (100, 100, 130, 130)), (2, (128, 100, 190, 150)))
    source.ignored[2] = True
    for seed in SEEDS:
        result = run(EMPTY, source, seed=seed, neighbours="keep")
        assert set(result.labels) <= {0} and not result.image[..., 1:].any()


def test_an_ignored_region_does_not_satisfy_a_crop(run):
    sample = scene((0, (150, 110, 190, 150)), (1, (5, 5, 15, 15)))
    sample.ignored[1] = True
    for seed in range(200):
        assert 0 in run(sample, EMPTY, op="random_crop_image", seed=seed).labels


@pytest.mark.parametrize("shape", ["ellipse", "foreground"])
def test_a_shape_leaves_the_corners_of_the_box_behind(run, shape):
    source = scene((0, (60, 40, 140, 120)), level=90)
    source.image[:] = 90
    cv2.circle(source.image, (100, 80), 39, (255, 0, 0), -1)
    image = run(EMPTY, source, count=1, scale=1, drift=[0, 0], shape=shape).image
    disc = source.image[..., 0] == 255
    assert image[disc, 0].mean() > 250 and not image[41, 61].any()


def test_empty_patches_add_background_and_no_boxes(run):
    source = scene((0, (50, 40, 90, 70)), level=100)
    for seed in SEEDS:
        result = run(EMPTY, source, seed=seed, count=0, empty_patches=3)
        assert not len(result.boxes) and result.image.max() == 100


def test_a_hidden_object_loses_its_pixels_and_its_box(run):
    own, outcomes = scene((1, (20, 20, 50, 50)), (2, (120, 90, 150, 130))), set()
    for seed in SEEDS:
        result = run(own, RED, seed=seed, count=0, hide=0.5)
        assert result.labels.tolist() == [c for c in range(3) if result.image[..., c].any()]
        outcomes.add(tuple(result.labels))
    assert len(outcomes) == 4


@pytest.mark.parametrize(
    ("parameters", "share"),
    [
        ({"count": 1}, 0.1),
        ({"count": 1, "rare_classes": 1}, 0.5),
        ({"op": "rare_classes"}, 0.5),
    ],
)
def test_drawing_by_class_evens_the_classes_out(run, parameters, share):
    others = [RED] * 9 + [scene((2, (10, 10, 40, 40)))]
    results = [run(EMPTY, *others, seed=seed, **parameters) for seed in range(300)]
    assert all(result.image[..., result.labels[0]].any() for result in results)
    assert np.mean([result.labels[0] == 2 for result in results]) == pytest.approx(share, abs=0.07)


def test_a_pool_finds_each_object_in_its_own_sample():
    labels = [[], [5, 4, 3], [], [3]]
    pool = Pool(lambda index: index, labels, [np.equal(own, 4) for own in labels])
    rng = np.random.default_rng(0)
    counts = Counter(pool.by_class(rng) for _ in range(2000))
    assert counts == pytest.approx({(1, 0): 1000, (1, 2): 500, (3, 0): 500}, rel=0.15)


@pytest.mark.parametrize(
    ("step", "others", "words"),
    [("paste", None, "pass others="), ("rare_classes", lambda rng: RED, "Pool")],
)
def test_missing_samples_are_named(step, others, words):
    with pytest.raises(InputError, match=words):
        load({"steps": [{"op": step, "probability": 1}]})(RED.image, [], [], 0, others=others)


@pytest.mark.parametrize("scale", [0.3, 0.55, 0.9, 1.3])
def test_scale_and_fill_leaves_no_padding_and_keeps_the_scale(run, scale):
    own, other = (scene((label, (50, 40, 90, 80)), level=30) for label in (0, 1))
    result = run(own, other, op="scale_and_fill", scale=scale)
    assert result.size == own.size and (result.image[..., 2] <= 30).all()
    assert (result.boxes[:, 2:] - result.boxes[:, :2]).max() == pytest.approx(40 * scale, abs=0.5)


def test_blurs_equal_scipy_and_stay_centred(apply, photo):
    expected = ndimage.gaussian_filter(photo.image.astype(float), (2, 2, 0), mode="mirror")
    assert np.abs(apply("gaussian_blur", sigma_px=2).image - expected).max() <= 1.5
    dot = scene((0, (99, 79, 102, 82)))
    for seed in SEEDS:
        red = apply("motion_blur", dot, seed, length_px=12).image[..., 0]
        assert ndimage.center_of_mass(red) == pytest.approx((80, 100), abs=0.05)
        x0, y0, x1, y1 = hull(red > 10)
        assert 13 <= np.hypot(x1 - x0, y1 - y0) <= 19


def test_noise_has_its_deviation(apply):
    noisy = apply("gaussian_noise", scene(level=128), stddev=9).image
    assert (noisy.mean(), noisy.std()) == pytest.approx((128, 9), abs=0.15)


def test_jpeg_equals_pillows(apply, photo):
    Image.fromarray(photo.image).save(file := io.BytesIO(), "JPEG", quality=15)
    ours = apply("jpeg", quality=15).image.astype(int)
    assert np.abs(ours - Image.open(file)).mean() < 0.5 < 3 < np.abs(ours - photo.image).mean()
