"""Each operation against its definition, computed here in the plainest way."""

import colorsys

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from detaug.augment import Sample, load
from detaug.augment.errors import InputError

SEEDS = range(40)


def blank(width, height, *boxes, level=255):
    image = np.full((height, width, 3), level, np.uint8)
    return Sample(image, np.array(boxes, np.float32).reshape(-1, 4), np.arange(len(boxes)))


def hull(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def changed(result, level=255):
    return (result.image != level).any(axis=2)


def distance(one, other):
    return np.abs(np.asarray(one, float) - np.asarray(other, float)).max()


@pytest.mark.parametrize(
    ("op", "parameters", "pillow", "tolerance"),
    [
        ("equalize", {}, ImageOps.equalize, 0),
        ("autocontrast", {}, ImageOps.autocontrast, 1),
        ("posterize", {"magnitude": 8}, lambda p: ImageOps.posterize(p, 3), 0),
        ("posterize", {"magnitude": 2}, lambda p: ImageOps.posterize(p, 1), 0),
        ("solarize", {"magnitude": 4}, lambda p: ImageOps.solarize(p, 102), 0),
        ("solarize", {"magnitude": 10}, lambda p: p, 0),
        ("solarize_add", {"magnitude": 4}, lambda p: p.point(lambda v: v + 44 * (v < 128)), 0),
        ("brightness", {"magnitude": 8}, lambda p: ImageEnhance.Brightness(p).enhance(1.54), 1),
        ("contrast", {"magnitude": 10}, lambda p: ImageEnhance.Contrast(p).enhance(1.9), 1),
        ("color", {"magnitude": 2}, lambda p: ImageEnhance.Color(p).enhance(0.46), 1),
        ("sharpness", {"magnitude": 8}, lambda p: ImageEnhance.Sharpness(p).enhance(1.54), 1),
        ("random_rgb_to_gray", {"probability": 1}, lambda p: p.convert("L").convert("RGB"), 1),
        ("adjust_gamma", {"gamma": 2}, lambda p: p.point(lambda v: round(v * v / 255)), 0),
        ("random_horizontal_flip", {"probability": 1}, ImageOps.mirror, 0),
        ("random_vertical_flip", {"probability": 1}, ImageOps.flip, 0),
        ("random_rotation90", {"probability": 1}, lambda p: p.rotate(90, expand=True), 0),
    ],
)
def test_pixels_match_pillow(apply, photo, op, parameters, pillow, tolerance):
    expected = pillow(Image.fromarray(photo.image))
    assert distance(apply(op, **parameters).image, expected) <= tolerance


def test_rotation_matches_pillow_away_from_the_edge(apply, photo):
    expected = np.array(Image.fromarray(photo.image).rotate(20, Image.Resampling.BILINEAR))
    result = apply("rotate", degrees=20).image
    assert distance(result[18:54, 24:72], expected[18:54, 24:72]) <= 1
    assert result[0, 0].tolist() == [128] * 3


@pytest.mark.parametrize("op", ["equalize", "autocontrast"])
def test_a_flat_channel_is_left_as_it_is(apply, photo, op):
    image = photo.image.copy()
    image[..., 1] = 77
    assert (apply(op, Sample(image, photo.boxes, photo.labels)).image[..., 1] == 77).all()


@pytest.mark.parametrize(
    ("op", "name", "value", "positive", "negative"),
    [
        ("rotate", "degrees", 30, (122, 97, 419, 371), (152, 57, 449, 331)),
        ("shear_x", "slope", 0.3, (70, 120, 364, 300), (196, 120, 490, 300)),
        ("shear_y", "slope", 0.06, (160, 96, 400, 290), (160, 129, 400, 324)),
        ("translate_x", "distance_px", 100, (60, 120, 300, 300), (260, 120, 500, 300)),
    ],
)
def test_boxes_match_worked_examples(apply, op, name, value, positive, negative):
    sample = blank(640, 480, (160, 120, 400, 300))
    assert distance(apply(op, sample, **{name: value}).boxes[0], positive) <= 1
    assert distance(apply(op, sample, **{name: -value}).boxes[0], negative) <= 1


def test_pixel_amounts_follow_the_long_side():
    sample = blank(320, 100, (100, 0, 200, 50))
    moved = load({"steps": [{"op": "translate_x", "distance_px": 100}]}).run(sample, None)
    assert moved.boxes.tolist() == [[50, 0, 150, 50]]


def test_the_ellipse_rule_fits_a_turned_ellipse_where_corners_are_loose(apply):
    sample = blank(200, 200, (40, 75, 160, 125), level=0)
    y, x = np.indices((200, 200)) + 0.5
    sample.image[((x - 100) / 60) ** 2 + ((y - 100) / 25) ** 2 <= 1] = 255
    loose = apply("rotate", sample, degrees=40)
    tight = apply("rotate", sample, degrees=40, box_rule="ellipse")
    by_policy = apply("rotate", sample, degrees=40, settings={"box_rule": "ellipse"})
    truth = hull(tight.image[..., 0] > 140)
    assert distance(tight.boxes[0], truth) <= 1 < 10 < distance(loose.boxes[0], truth)
    assert np.array_equal(by_policy.boxes, tight.boxes)


def test_cutout_is_a_grey_square_centred_anywhere(apply):
    holes = [apply("cutout", blank(60, 40), seed, half_side_px=6) for seed in range(150)]
    rects = np.array([hull(changed(hole)) for hole in holes])
    sides = rects[:, 2:] - rects[:, :2]
    assert (sides.min(), sides.max()) == (6, 12)
    assert [*rects.min(axis=0)[:2], *rects.max(axis=0)[2:]] == [0, 0, 60, 40]
    assert [(hole.image == 128).sum() for hole in holes] == (3 * sides.prod(axis=1)).tolist()


def test_box_cutout_is_sized_by_its_box_and_may_reach_past_it(apply):
    sample = blank(100, 100, (30, 40, 69, 59))
    rects = np.array([hull(changed(apply("box_cutout", sample, s, fraction=0.5))) for s in SEEDS])
    centres = (rects[:, :2] + rects[:, 2:]) / 2
    assert (rects[:, 2:] - rects[:, :2] == (20, 10)).all()
    assert (centres >= (30, 40)).all() and (centres <= (69, 59)).all() and rects[:, 0].min() < 30
    sample.image[40:60, 30:70] = (9, 8, 7)
    filled = apply("box_cutout", sample, fraction=2, mean_fill=True).image
    assert {tuple(pixel) for pixel in filled.reshape(-1, 3)} == {(9, 8, 7), (255, 255, 255)}


def test_cutout_in_boxes_is_cut_to_each_box_with_both_ends_included(apply):
    sample = blank(100, 100, (10, 10, 30, 30), (60, 60, 80, 90))
    expected = np.zeros((100, 100), bool)
    expected[10:31, 10:31] = expected[60:91, 60:81] = True
    whole = apply("cutout_in_boxes", sample, half_side_px=50, divisor=1)
    assert np.array_equal(changed(whole), expected)
    small = changed(apply("cutout_in_boxes", sample, half_side_px=2, divisor=1))
    assert 4 <= small[:50].sum() <= 16 and 4 <= small[50:].sum() <= 16


def test_work_in_boxes_treats_the_patch_as_an_image(apply, photo):
    expected = photo.image.copy()
    for x0, y0, x1, y1 in photo.boxes.astype(int):
        patch = expected[y0 : y1 + 1, x0 : x1 + 1]
        patch[:-5], patch[-5:] = patch[5:].copy(), 128
    result = apply("translate_y_in_boxes", distance_px=5, divisor=1)
    assert np.array_equal(result.image, expected) and np.array_equal(result.boxes, photo.boxes)


def test_random_brightness_adds_one_amount(apply):
    results = [apply("random_adjust_brightness", blank(4, 4, level=100), s) for s in SEEDS]
    shifts = [np.unique(result.image).item() - 100 for result in results]
    assert -51 <= min(shifts) < -40 and 40 < max(shifts) <= 51


def test_random_contrast_uses_each_channels_own_mean(apply, photo):
    mean = photo.image.mean(axis=(0, 1))
    result = apply("random_adjust_contrast", min_delta=1.6, max_delta=1.6)
    assert distance(result.image, (mean + 1.6 * (photo.image - mean)).clip(0, 255)) <= 0.6


def hsv(image):
    return np.array([colorsys.rgb_to_hsv(*rgb) for rgb in image[::6, ::6].reshape(-1, 3) / 255])


def test_hue_turns_every_pixel_by_one_angle(apply, photo):
    before, turns = hsv(photo.image), []
    for seed in range(15):
        after = hsv(apply("random_adjust_hue", seed=seed, max_delta=0.2).image)
        turn = ((after - before)[before[:, 1] > 0.3, 0] + 0.5) % 1 - 0.5
        assert np.ptp(turn) < 0.02 and distance(after[:, 1:], before[:, 1:]) < 0.02
        turns.append(turn.mean())
    assert -0.205 < min(turns) < -0.1 and 0.1 < max(turns) < 0.205


def test_saturation_is_scaled_in_hsv(apply, photo):
    before = hsv(photo.image)
    after = hsv(apply("random_adjust_saturation", min_delta=1.5, max_delta=1.5).image)
    assert distance(after[:, 1:], (before[:, 1:] * (1.5, 1)).clip(0, 1)) < 0.02


def test_black_patches_each_take_their_own_chance(apply):
    def patches(seed, **parameters):
        return apply("random_black_patches", blank(300, 200), seed, **parameters).image[..., 0] == 0

    assert patches(0, max_black_patches=1, probability=1).sum() == 20 * 20
    counts = [patches(seed, size_to_image_ratio=0.01).sum() / 4 for seed in SEEDS]
    assert np.mean(counts) == pytest.approx(5, abs=0.8) and len(set(counts)) > 3


def test_gaussian_patch_has_its_size_and_deviation(apply):
    fixed = {"min_gaussian_stddev": 0.1, "max_gaussian_stddev": 0.1, "min_patch_size": 40}
    sample = blank(400, 400, level=128)
    results = [apply("random_patch_gaussian", sample, s, max_patch_size=42, **fixed) for s in SEEDS]
    sides = [np.diff(hull(changed(result, 128))[::2]).item() for result in results]
    assert max(sides) == 41 and 40 in sides
    noise = np.concatenate([result.image[changed(result, 128)] for result in results])
    assert (noise.mean(), noise.std()) == pytest.approx((128, 25.5), abs=0.3)
    assert not changed(apply("random_patch_gaussian", sample, random_coef=1), 128).any()


@pytest.mark.parametrize(
    ("mode", "low", "high", "draws"),
    [
        ("default", -1, 1, 4),
        ("expand", 0, 1, 4),
        ("shrink", -1, 0, 4),
        ("expand_symmetric", 0, 1, 2),
        ("shrink_symmetric", -1, 0, 2),
        ("expand_symmetric_xy", 0, 1, 1),
        ("shrink_symmetric_xy", -1, 0, 1),
    ],
)
def test_jitter_modes(apply, mode, low, high, draws):
    sample = blank(300, 300, *[(100, 50, 200, 250)] * 300)
    result = apply("random_jitter_boxes", sample, jitter_mode=mode)
    outwards = (result.boxes - sample.boxes) / (-2.5, -5, 2.5, 5)  # 0.05 of each half-side
    assert (outwards.min(), outwards.max()) == pytest.approx((low, high), abs=0.03)
    assert np.linalg.matrix_rank(outwards, tol=0.1) == draws
    assert not changed(result).any()


@pytest.mark.parametrize(
    ("mode", "tallest"), [("expand_symmetric", 20), ("expand_symmetric_xy", 11)]
)
def test_symmetric_jitter_keeps_the_centre_at_the_border(apply, mode, tallest):
    sample = blank(100, 100, *[(1, 40, 21, 50)] * 300)
    boxes = apply("random_jitter_boxes", sample, jitter_mode=mode, ratio=1).boxes
    assert distance(boxes[:, :2] + boxes[:, 2:], (22, 90)) < 1e-3
    assert (boxes[:, 3] - boxes[:, 1]).max() == pytest.approx(tallest, abs=0.2)


def test_pad_places_the_image_on_its_mean_colour(apply, photo):
    results = [apply("random_pad_image", seed=seed) for seed in SEEDS]
    for result in results:
        x, y = (result.boxes - photo.boxes)[0, :2].astype(int)
        assert np.array_equal(result.image[y : y + 72, x : x + 96], photo.image)
        assert 96 <= result.size[0] < 192 and 72 <= result.size[1] < 144
    roomy = max(results, key=lambda result: result.boxes[0, 0])
    assert distance(roomy.image[0, 0], photo.image.mean(axis=(0, 1))) <= 0.5
    sizes = {f"{end}_image_{side}": 100 for end in ("min", "max") for side in ("height", "width")}
    centred = apply("random_pad_image", pad_color=[1, 2, 3], center_pad=True, **sizes)
    assert centred.size == (100, 100) and centred.image[0, 0].tolist() == [1, 2, 3]
    assert (centred.boxes - photo.boxes == (2, 14, 2, 14)).all()


def test_crop_meets_its_constraints_and_keeps_one_box_whole(apply):
    sample = blank(200, 150, (0, 0, 30, 30), (80, 60, 120, 100), (170, 120, 200, 150))
    sample.image[..., 1], sample.image[..., 0] = np.indices((150, 200))
    counts = set()
    for seed in range(80):
        result = apply("random_crop_image", sample, seed, min_area=0.2, max_area=0.6)
        (width, height), origin = result.size, np.tile(result.image[0, 0, :2], 2)
        assert 0.2 <= width * height / 30000 <= 0.6 and 0.74 < width / height < 1.34
        inside = (sample.boxes - origin).clip(0, (width, height) * 2)
        shares = (inside[:, 2:] - inside[:, :2]).prod(axis=1) / (900, 1600, 900)
        assert shares.max() == 1
        assert result.labels.tolist() == np.flatnonzero(shares >= np.float32(0.3)).tolist()
        assert np.array_equal(result.boxes, inside[result.labels])
        counts.add(len(result.labels))
    assert counts >= {1, 2}


def test_crop_options(apply):
    sample = blank(200, 150, (10, 10, 190, 140))
    assert apply("random_crop_image", sample, max_area=0.3).size == (200, 150)
    loose = {"min_object_covered": 0, "max_area": 0.3, "overlap_thresh": 0}
    assert apply("random_crop_image", sample, random_coef=1, **loose).size == (200, 150)
    result = apply("random_crop_image", sample, clip_boxes=False, **loose)
    assert (
        result.size < (200, 150) and (result.boxes[0, 2:] - result.boxes[0, :2] == (180, 130)).all()
    )


def test_edge_crop_trims_each_edge_on_its_own(apply, photo):
    trimmed = apply("edge_crop", amount_px=6, keep_size=False)
    assert np.array_equal(trimmed.image, photo.image[6:-6, 6:-6])
    stretched = apply("edge_crop", amount_px=6)
    assert distance(stretched.boxes, trimmed.boxes * (96 / 84, 72 / 60, 96 / 84, 72 / 60)) < 1e-3
    lost = np.array([apply("edge_crop", seed=s, keep_size=False).size for s in SEEDS]) - (96, 72)
    assert lost.min() >= -24 and (lost % 2).any() and (lost[:, 0] != lost[:, 1]).any()


@pytest.mark.parametrize("per_channel", [0, 1])
def test_coarse_dropout_drops_whole_cells_at_its_rate(apply, per_channel):
    parameters = {"rate": 0.3, "resolution": 0.25, "per_channel": per_channel}
    image = apply("coarse_dropout", blank(200, 160), **parameters).image
    assert np.array_equal(image, image[::4, ::4].repeat(4, axis=0).repeat(4, axis=1))
    assert (image == 0).mean() == pytest.approx(0.3, abs=0.03)
    assert (image[..., 0] != image[..., 1]).any() == per_channel


def test_erasing_covers_its_share_with_a_colour_or_noise(apply):
    sample = blank(200, 150, (20, 20, 80, 60))
    shares = [changed(apply("random_erasing", sample, s, probability=1)).mean() for s in SEEDS]
    assert 0.019 < min(shares) < 0.06 and 0.3 < max(shares) < 0.405
    noisy = apply("random_erasing", sample, probability=1, fill="noise", area=0.2)
    assert noisy.image[changed(noisy)].std() == pytest.approx(256 / 12**0.5, abs=2)
    boxed = changed(apply("random_erasing", sample, probability=1, within="boxes", area=0.25))
    assert boxed.sum() == boxed[20:60, 20:80].sum() == pytest.approx(600, abs=30)


def test_affine_choice_measures_from_the_centre_in_long_sides(apply):
    sample = blank(200, 100, (100, 50, 120, 60))
    matrices = [[[2, 0, 0], [0, 2, 0.1]], [[1, 0, -0.25], [0, 1, 0]]]
    found = {tuple(apply("affine_choice", sample, s, matrices=matrices).boxes[0]) for s in SEEDS}
    assert found == {(100, 70, 140, 90), (50, 50, 70, 60)}


def test_affine_agrees_with_rotate(apply):
    turned, expected = apply("affine", degrees=25), apply("rotate", degrees=25)
    assert (
        distance(turned.image, expected.image) <= 1
        and distance(turned.boxes, expected.boxes) < 1e-3
    )


def test_mosaic_puts_four_images_around_the_junction(apply):
    result = apply("mosaic", blank(48, 48, (0, 0, 48, 48)), junction=1)
    assert result.size == (96, 96) and sorted(result.labels) == [-1, -1, -1, 0, 4, 4, 4]
    assert (result.image == 255).all(axis=2).sum() == 48 * 48
    assert (result.image == 114).all(axis=2).sum() == 3 * 48 * 12


def test_mixup_blends_pixels_and_keeps_both_sets_of_boxes(apply, photo):
    result = apply("mixup", blank(96, 72, (1, 2, 3, 4), level=0), alpha=1000)
    assert distance(result.image, photo.image / 2) < 8
    assert result.labels.tolist() == [0, 4, -1]
    assert np.array_equal(result.boxes[1:], photo.boxes)


def test_mixing_without_other_samples_says_what_to_pass(photo):
    with pytest.raises(InputError, match="others="):
        load("mosaic")(photo.image, photo.boxes, photo.labels)
