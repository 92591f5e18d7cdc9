"""Importing a TensorFlow `pipeline.config`."""

import math

import numpy as np
import pytest

from detaug.augment import load, policy_document
from detaug.augment.errors import InputError
from detaug.augment.tensorflow_config import import_pipeline_config


@pytest.fixture
def convert(tmp_path):
    def convert(*options, text=None):
        blocks = "".join(f"  data_augmentation_options {{ {option} }}\n" for option in options)
        model = 'model { ssd { scale: 1e-5 type: "a{#" "b" top: -inf } }  # a comment {\n'
        path = tmp_path / "pipeline.config"
        path.write_text(text or f"{model}train_config: {{\n{blocks}}}\n", encoding="utf-8")
        return import_pipeline_config(path)

    return convert


def steps(*given):
    return policy_document({"steps": list(given)})["steps"]


def test_options_keep_their_order_and_values_and_nothing_is_added(convert):
    document = convert(
        "random_vertical_flip { }",
        "random_jitter_boxes { ratio: .04 jitter_mode: SHRINK }",
        "random_crop_image: < clip_boxes: false, min_area: 0.5f; >",
        "random_horizontal_flip { probability: 0 }",
        "rgb_to_gray {}",
    )
    assert document["steps"] == steps(
        {"op": "random_vertical_flip", "probability": 0.5},
        {"op": "random_jitter_boxes", "ratio": 0.04, "jitter_mode": "shrink"},
        {"op": "random_crop_image", "clip_boxes": False, "min_area": 0.5},
        {"op": "random_horizontal_flip", "probability": 0},
        {"op": "random_rgb_to_gray", "probability": 1},
    )
    assert (document["flip"], document["scale"], document["pixels"]) == (0, [1, 1], "relative")


@pytest.mark.parametrize("colour", ["pad_color: 1 pad_color: 2 pad_color: 3", "pad_color: [1,2,3]"])
def test_a_repeated_field_may_be_a_list(convert, colour):
    document = convert(f"random_pad_image {{ {colour} min_image_height: 0 min_image_width: 0 }}")
    assert document["steps"] == steps({"op": "random_pad_image", "pad_color": [1, 2, 3]})


def test_pixel_sizes_stay_absolute(convert):
    assert load(convert("random_patch_gaussian {}")).max_zoom == math.inf


def test_autoaugment_draws_as_the_preset_does(convert, photo):
    imported = load(convert("autoaugment_image { policy_name: 'v2' }"))
    preset = load(policy_document("v2") | {"pixels": "absolute"})
    for seed in range(20):
        one, other = (p.run(photo, np.random.default_rng(seed)) for p in (imported, preset))
        assert np.array_equal(one.image, other.image)


def test_compound_options_expand(convert, caplog):
    document = convert(
        "ssd_random_crop {}",
        "random_distort_color { color_ordering: 1 }",
        "random_horizontal_flip { keypoint_flip_permutation: [1, 0] }",
        "random_scale_crop_and_pad_to_square { output_size: 768 scale_max: 1.5 }",
    )
    crops, colours, _ = document["steps"]
    assert [crop["overlap_thresh"] for crop in crops["steps"]] == [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]
    order = [step["op"].removeprefix("random_adjust_") for step in colours["steps"]]
    assert order == ["brightness", "contrast", "saturation", "hue"]
    assert document["scale"] == [0.1, 1.5]
    assert "data.image_size=768" in caplog.text and "keypoint" in caplog.text


def test_every_option_that_cannot_be_expressed_is_named(convert):
    with pytest.raises(InputError, match=r"remap_labels \(line 3\), random_jpeg_quality \(line 5"):
        convert("remap_labels {}", "rgb_to_gray {}", "random_jpeg_quality {}")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("random_adjust_hue { max_delt: 0.1 }", "line 3.*Did you mean 'max_delta'"),
        ("random_adjust_hue { max_delta: 0.1 max_delta: 0.2 }", "given twice"),
        ("rgb_to_gray {} random_rotation90 {}", "exactly one option"),
        ("rgb_to_gray: 1", "expected braces"),
        ("autoaugment_image { policy_name: 'v9' }", "unknown policy_name 'v9'"),
        ("autoaugment_image { policy_name: 'v0 }", "line 3: expected a closing quote"),
        ("rgb_to_gray {", "found the end of the file"),
        ("a {" * 100, "levels of nesting"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_option_is_named_with_its_line(convert, option, message):
    with pytest.raises(InputError, match=message):
        convert(option)


def test_a_pasted_block_with_windows_habits_is_read(convert):
    document = convert(text="\ufeffdata_augmentation_options {\r\n\trandom_rotation90 {}\r\n}\r\n")
    assert document["steps"] == steps("random_rotation90")


@pytest.mark.parametrize(
    ("text", "message"),
    [("model {}", "no train_config"), ("train_config { data_augmentation_option {} }", "mean")],
)
def test_a_file_that_would_import_as_nothing_by_mistake_is_refused(convert, text, message):
    with pytest.raises(InputError, match=message):
        convert(text=text)
