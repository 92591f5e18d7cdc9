"""Albumentations inside detaug, and detaug inside albumentations and torchvision."""

import os
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms import v2

from detaug.augment import Sample, load
from detaug.augment.errors import InputError
from detaug.augment.for_albumentations import AlbumentationsTransform
from detaug.augment.for_torchvision import TorchvisionTransform
from detaug.augment.ops.external import import_albumentations

A = import_albumentations()
# The first box leaves the frame, and the frame changes shape.
SHIFT_AND_TURN = {
    "steps": [
        {"op": "translate_x", "distance_px": 52},
        {"op": "random_rotation90", "probability": 1},
    ],
    "pixels": "absolute",
}
MOVED = [30, 64, 66, 88]


def step(transform, **arguments):
    return {"op": "albumentations", "transform": transform, "arguments": arguments}


def test_boxes_and_integer_labels_follow_an_albumentations_crop(photo):
    boxes = np.array([[0, 0, 20, 20], [5, 5, 5, 5], [60, 30, 96.2, 66]], np.float32)
    sample = Sample(photo.image, boxes, np.array([1, 2, 2**40 + 1]))
    pipeline = load({"steps": [step("Crop", x_min=50, y_min=10, x_max=96, y_max=72)]})
    result = pipeline.run(sample, np.random.default_rng())
    assert np.array_equal(result.image, photo.image[10:, 50:])
    assert result.boxes == pytest.approx(np.array([[10, 20, 46, 56]]), abs=1e-3)
    assert result.labels.tolist() == [2**40 + 1]


def test_a_pixel_transform_leaves_the_boxes(photo):
    result = load({"steps": [step("InvertImg")]})(photo.image, photo.boxes, photo.labels)
    assert np.array_equal(result.image, 255 - photo.image)
    assert np.array_equal(result.boxes, photo.boxes)


def test_albumentations_steps_draw_independently_and_by_the_seed(photo):
    pipeline = load({"steps": [step("D4"), step("D4")]})
    copy = pickle.loads(pickle.dumps(pipeline))
    arrays = (photo.image, photo.boxes, photo.labels)
    images = [pipeline(*arrays, seed).image.tobytes() for seed in range(160)]
    # With one shared draw, a transform applied twice could reach only two orientations.
    assert len(counts := Counter(images)) == 8 and min(counts.values()) > 8
    assert images[:10] == [copy(*arrays, seed).image.tobytes() for seed in range(10)]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (step("GausianBlur"), "Did you mean 'GaussianBlur'"),
        (step("Blur", blur_limt=3), "no argument 'blur_limt'. Did you mean 'blur_limit'"),
        (step("Blur", p=0.5), "step's probability"),
        (step("Blur", blur_limit="much"), "refused its arguments"),
        (step("Lambda", image="os.system"), "write a plug-in"),
        (step("os.system"), "has no transform"),
        (step("Normalize"), "stay uint8"),
    ],
)
def test_a_bad_albumentations_step_fails_on_loading(given, message):
    with pytest.raises(InputError, match=f"step 1[^\n]*{message}[^\n]*$"):
        load({"steps": [given]})


def test_a_transform_that_cannot_run_is_named(photo):
    with pytest.raises(InputError, match="albumentations RandomCrop: Crop size"):
        load({"steps": [step("RandomCrop", height=500, width=500)]})(photo.image, [], [])


def test_albumentations_and_torch_stay_out_until_needed_and_it_never_checks_for_updates():
    assert os.environ["NO_ALBUMENTATIONS_UPDATE"] == "1"
    code = (
        "import sys, detaug.augment as a, detaug.augment.for_torchvision;"
        "[a.load(name, 64) for name in a.preset_names()]; a.operations();"
        "sys.exit(bool({'torch', 'albumentations'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_inside_an_albumentations_compose(photo):
    compose = A.Compose(
        [AlbumentationsTransform(load(SHIFT_AND_TURN)), A.InvertImg(p=1)],
        A.BboxParams("coco", ["names"]),
    )
    compose = pickle.loads(pickle.dumps(compose))
    result = compose(
        image=photo.image, bboxes=[[10, 8, 40, 32], [60, 30, 24, 36]], names=["a", "b"]
    )
    assert np.array_equal(255 - result["image"], load(SHIFT_AND_TURN).run(photo, None).image)
    assert np.array(result["bboxes"]) == pytest.approx(np.array([[30, 64, 36, 24]]), abs=1e-3)
    assert result["names"] == ["b"]
    assert len(compose(image=photo.image, bboxes=[], names=[])["bboxes"]) == 0
    with pytest.raises(InputError, match="not mask"):
        compose(image=photo.image, bboxes=[], names=[], mask=photo.image[..., 0])


@pytest.mark.parametrize("layout", ["xyxy", "xywh", "cxcywh"])
def test_inside_a_torchvision_compose(photo, layout):
    corners = box_convert(torch.tensor(photo.boxes), "xyxy", layout)
    boxes = tv_tensors.BoundingBoxes(corners, format=layout, canvas_size=(72, 96))
    ours = TorchvisionTransform(load(SHIFT_AND_TURN))
    compose = v2.Compose([v2.ToImage(), ours, v2.SanitizeBoundingBoxes()])
    target = {"boxes": boxes, "labels": torch.tensor([1, 2]), "image_id": 9}
    image, result = compose(Image.fromarray(photo.image), target)
    assert isinstance(image, tv_tensors.Image)
    assert np.array_equal(image.permute(1, 2, 0), load(SHIFT_AND_TURN).run(photo, None).image)
    assert box_convert(result["boxes"], layout, "xyxy").tolist() == [MOVED]
    assert tuple(result["boxes"].canvas_size) == (96, 72)
    assert (result["labels"].tolist(), result["image_id"]) == ([2], 9)
    with pytest.raises(InputError, match=r"before v2\.ToDtype"):
        ours(image.float(), target)


def test_the_torchvision_transform_follows_torchs_seed(photo):
    ours, image = TorchvisionTransform(load("v1", 64)), torch.tensor(photo.image).permute(2, 0, 1)
    boxes = tv_tensors.BoundingBoxes(photo.boxes, format="xyxy", canvas_size=(72, 96))

    def images():
        torch.manual_seed(0)
        return [ours(image, {"boxes": boxes})[0].numpy().tobytes() for _ in range(5)]

    assert images() == images() and len(set(images())) == 5
