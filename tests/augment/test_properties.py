"""Promises that hold for every operation and for random pipelines of them."""

import cv2
import numpy as np
import pytest

from detaug.augment import Pool, Sample, load, operations, preset_names
from detaug.augment.execute import execute, fuse
from detaug.augment.outlines import or_boxes
from detaug.augment.steps import Table

OPS = [name for name, op in operations().items() if op.family != "plugin"]
# These may give pixels an object's colour, or move its box on purpose.
UNTRACEABLE = (
    "gaussian_noise",
    "jpeg",
    "random_patch_gaussian",
    "random_jitter_boxes",
    "mixup",
    "solarize_in_boxes",
)
TRACEABLE = [
    name
    for name in OPS
    if operations()[name].family != "colour" and name not in (*UNTRACEABLE, "equalize_in_boxes")
]
RED, GREEN, BLUE = 7, -1, 2**40


def painted(rng):
    """Three objects apart on black, each in the one channel that its label names."""
    width, height = rng.integers(90, 160), rng.integers(60, 160)
    image, boxes = np.zeros((height, width, 3), np.uint8), []
    for channel in range(3):
        x0, y0 = channel * width // 3 + rng.integers(0, 8), rng.integers(0, height - 25)
        x1, y1 = x0 + rng.integers(10, 20), y0 + rng.integers(10, 26)
        image[y0:y1, x0:x1, channel] = 255
        boxes.append((x0, y0, x1, y1))
    return Sample(image, np.array(boxes, np.float32), np.array([RED, GREEN, BLUE]))


def outlined(sample):
    """With each box as its object's outline."""
    return Sample(sample.image, sample.boxes, sample.labels, masks=or_boxes(None, sample.boxes))


PAINTED = Pool(lambda n: outlined(painted(np.random.default_rng(n))), [[RED, GREEN, BLUE]] * 50)


def object_pixels(sample, label):
    channel = (RED, GREEN, BLUE).index(label)
    others = np.delete(sample.image, channel, axis=2).max(axis=2)
    rows, columns = np.nonzero((sample.image[..., channel] > 230) & (others < 25))
    return np.column_stack([columns, rows]) + 0.5


def assert_objects_are_in_their_boxes(sample, context):
    for label in RED, GREEN, BLUE:
        points, own = object_pixels(sample, label)[:, None], sample.labels == label
        boxes = sample.boxes[own]
        inside = ((points >= boxes[:, :2] - 1) & (points <= boxes[:, 2:] + 1)).all(axis=2)
        assert inside.any(axis=1).all(), context


def keeping_all(step):
    """A crop and a paste leave a sliver of an object without a box, on purpose."""
    changes = {"random_crop_image": {"overlap_thresh": 0}, "paste": {"max_neighbour": 0}}
    changes["copy_paste"] = {"least_side_px": 0}
    return step | changes.get(step["op"], {})


def assert_valid(sample):
    height, width, channels = sample.image.shape
    assert (sample.image.dtype, channels, sample.image.flags.c_contiguous) == (np.uint8, 3, True)
    assert (sample.boxes.dtype, sample.labels.dtype) == (np.float32, np.int64)
    assert sample.boxes.shape == (len(sample.labels), 4)
    assert (sample.boxes >= 0).all() and (sample.boxes <= (width, height) * 2).all()
    assert (sample.boxes[:, 2:] > sample.boxes[:, :2]).all()


@pytest.mark.parametrize("name", TRACEABLE)
def test_painted_objects_stay_in_the_boxes_with_their_labels(name, steps):
    pipeline = load({"steps": [keeping_all(steps[name])]})
    seen = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        result = pipeline.run(painted(rng), rng, others=PAINTED)
        assert_objects_are_in_their_boxes(result, seed)
        seen += len(object_pixels(result, GREEN))
    assert seen


def test_random_pipelines_keep_objects_in_their_boxes(steps):
    # Work inside one box moves whatever else lies in it, such as a neighbour after a turn.
    names = [name for name in TRACEABLE if not name.endswith("_in_boxes")]
    for seed in range(200):
        rng = np.random.default_rng(seed)
        chosen = [keeping_all(steps[name]) for name in rng.choice(names, rng.integers(2, 5))]
        pipeline = load({"steps": chosen, "min_side_px": 0.01}, size=128)
        result = pipeline.run(painted(rng), rng, others=PAINTED, canvas=(128, 96))
        assert result.image.shape == (96, 128, 3)
        assert_valid(result)
        assert_objects_are_in_their_boxes(result, (seed, chosen))


def test_boxes_fit_their_objects_when_nothing_turns_or_covers(steps):
    names = ["translate_x", "translate_y", "random_rotation90", "random_vertical_flip"]
    names += ["random_crop_image", "random_pad_image", "edge_crop", "scale_jitter"]
    checked = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        chosen = [steps[name] for name in rng.choice(names, 3)]
        result = load({"steps": chosen, "interpolation": "nearest"}, 128).run(painted(rng), rng)
        for box, label in zip(result.boxes, result.labels, strict=True):
            if (box[2:] - box[:2]).min() > 4:
                points = object_pixels(result, label)
                hull = [*points.min(axis=0) - 0.5, *points.max(axis=0) + 0.5]
                assert box == pytest.approx(hull, abs=1), (seed, chosen)
                checked += 1
    assert checked > 100


@pytest.mark.parametrize("name", OPS)
def test_op_acts_repeatably_and_leaves_its_input_alone(name, steps, photo, pool):
    pipeline = load({"steps": [steps[name]]})
    other = Sample(photo.image[::-1], photo.boxes, photo.labels)
    given = [photo.image.copy(), photo.boxes.copy(), photo.labels.copy()]
    first, again = (pipeline(*given, seed=1, others=pool(outlined(other))) for _ in range(2))
    assert_valid(first)
    for field, array in zip(("image", "boxes", "labels"), given, strict=True):
        assert np.array_equal(array, getattr(photo, field))
        assert np.array_equal(getattr(first, field), getattr(again, field))
        assert not np.shares_memory(array, getattr(first, field))
    assert not (np.array_equal(first.image, given[0]) and np.array_equal(first.boxes, given[1]))


@pytest.mark.parametrize("name", OPS)
def test_op_accepts_extreme_shapes_with_and_without_boxes(name, steps, pool):
    for size in None, 32:
        pipeline = load({"steps": [steps[name]]}, size)
        for seed, (width, height) in enumerate([(1, 1), (1, 300), (300, 1), (2, 3), (701, 2)]):
            image = np.full((height, width, 3), 90, np.uint8)
            for boxes in [], [[0, 0, width, height]]:
                sample = Sample(image, np.reshape(boxes, (-1, 4)), np.arange(len(boxes)))
                args = (image, boxes, sample.labels, seed)
                result = pipeline(*args, others=pool(outlined(sample)))
                assert_valid(result)
                assert boxes or result.boxes.shape == (0, 4)


@pytest.mark.parametrize("name", preset_names())
def test_preset_fills_the_canvas_from_a_read_only_strided_image(name, photo):
    image = photo.image[::-1, :, ::-1]
    image.flags.writeable = False
    pipeline, sample = load(name, 64), outlined(Sample(image, photo.boxes, photo.labels))
    for seed in range(30):
        result = pipeline.run(sample, np.random.default_rng(seed), others=lambda rng: sample)
        assert result.image.shape == (64, 64, 3)
        assert_valid(result)


def interior(image, jump=28):
    """Pixels with no hard edge within two, where interpolating once or twice must agree."""
    spread = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    smooth = np.zeros(image.shape[:2], bool)
    smooth[1:-1, 1:-1] = spread.max(axis=2)[1:-1, 1:-1] <= jump
    return smooth


def test_fused_pixels_equal_step_by_step_pixels(steps, photo):
    names = [n for n in OPS if operations()[n].family in ("geometric", "framing")]
    names += ["cutout", "random_black_patches", "random_erasing", "brightness", "flip_in_boxes"]
    compared = saved = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        chosen = [steps[name] for name in rng.choice(names, rng.integers(2, 5))]
        chosen = [s | {"scale": [0.6, 1.6]} if s["op"] == "scale_jitter" else s for s in chosen]
        draft = load({"steps": chosen}, 96).choose(photo, rng)
        stepwise = photo.image
        for step in draft.steps:
            stepwise = execute(stepwise, [step])
        fused = draft.render()
        error = np.abs(fused.astype(int) - stepwise).max(axis=2)
        smooth = interior(stepwise) & interior(fused)
        assert error[smooth].max() <= 28, (seed, chosen)
        assert error[smooth].mean() < 1.5, (seed, chosen)
        compared += smooth.mean()
        saved += len(draft.steps) - len(fuse(draft.steps))
    assert compared > 0.6 * 150 and saved > 300


@pytest.mark.parametrize("mixing", ["mosaic", "scale_and_fill"])
@pytest.mark.parametrize("degrees", [0, 20])
def test_tiles_and_colours_in_one_pass_equal_step_by_step_pixels(mixing, degrees, photo, pool):
    colours = ["random_adjust_hue", "random_adjust_saturation", {"op": "brightness", "factor": 0.6}]
    move = {"op": "affine", "degrees": degrees, "scale": [0.8, 2.5], "translate": [-0.2, 0.2]}
    pipeline = load({"steps": [mixing, *colours, {"op": "color", "factor": 1.3}, move]}, 160)
    for seed in range(20):
        draft = pipeline.choose(photo, np.random.default_rng(seed), others=pool(photo))
        stepwise = photo.image
        for step in draft.steps:
            stepwise = execute(stepwise, [step])
        fused = draft.render()
        smooth = interior(stepwise) & interior(fused)
        assert smooth.mean() > 0.4 and np.abs(fused.astype(int) - stepwise)[smooth].mean() < 1.5
        assert len(fuse(draft.steps)) == 1 or degrees


def test_a_table_with_jumps_keeps_its_place_between_warps(photo):
    steps = [{"op": "rotate", "degrees": 9}, {"op": "solarize", "threshold": 200}]
    assert len(fuse(load({"steps": steps}, 64).choose(photo, np.random.default_rng(0)).steps)) == 3


def test_whole_pixel_steps_and_tables_fuse_exactly(steps):
    names = ["translate_x", "translate_y", "random_rotation90", "random_horizontal_flip", "cutout"]
    names += ["random_crop_image", "random_pad_image", "random_black_patches", "box_cutout"]
    names += ["equalize", "solarize", "posterize", "brightness", "contrast", "autocontrast"]
    for seed in range(200):
        rng = np.random.default_rng(seed)
        sample = painted(rng)
        sample.image[:] = rng.integers(0, 256, sample.image.shape)
        draft = load({"steps": [steps[name] for name in rng.choice(names, 5)]}).choose(sample, rng)
        stepwise = sample.image
        for step in draft.steps:
            stepwise = execute(stepwise, [step])
        assert np.array_equal(draft.render(), stepwise), seed


@pytest.mark.parametrize("shape", [(400, 402), (401, 403), (5, 6)])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_tables_equal_plain_indexing_at_any_size(shape, channels):
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (*shape, 3), np.uint8)
    levels = rng.integers(0, 256, (256, *channels), np.uint8)
    expected = levels[image, np.arange(3)] if channels else levels[image]
    assert np.array_equal(execute(image, [Table(levels)]), expected)


def test_a_policy_with_flip_and_resize_is_one_pass(photo):
    policy = {"steps": [{"op": "rotate", "degrees": 9}, {"op": "cutout", "magnitude": 5}]}
    assert len(fuse(load(policy, 64).choose(photo, np.random.default_rng(0)).steps)) == 1


@pytest.mark.parametrize("size", [100, 61, 23])
@pytest.mark.parametrize("policy", ["none", {"pixels": "absolute", "scale": 1}])
def test_strong_shrinking_is_antialiased(policy, size):
    image = np.zeros((800, 800, 3), np.uint8)
    image[:, ::4] = 255
    assert np.abs(load(policy, size)(image, [], [], 0).image.astype(int) - 64).max() <= 2
