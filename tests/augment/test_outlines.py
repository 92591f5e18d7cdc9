"""Objects are painted in colours of their own, so the pixels say where each mask should be."""

import cv2
import numpy as np
import pytest
import torch
from torchvision import tv_tensors

from detaug.augment import AugmentedDataset, Pool, Sample, load, op, outlines
from detaug.augment.errors import InputError
from detaug.augment.for_torchvision import TorchvisionTransform
from detaug.augment.registry import OPS
from detaug.augment.steps import Redraw, SetBoxes

COLOURS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0), (0, 255, 255)], np.uint8)


def painted(seed, size=(200, 150)):
    """Overlapping stars, whose label is their colour. Each mask is what shows of one."""
    rng, owner = np.random.default_rng(seed), np.zeros(size[::-1], np.uint8)
    for number in range(1, 6):
        turns = np.exp(1j * np.sort(rng.uniform(0, 2 * np.pi, 9))) * rng.uniform(18, 42, 9)
        points = turns.view(float).reshape(-1, 2) + rng.uniform(20, np.subtract(size, 20))
        cv2.fillPoly(owner, [points.astype(np.int32)], number)
    labels = np.unique(owner)[1:].astype(int) - 1
    masks = owner == labels[:, None, None] + 1
    boxes = np.array([around(mask) for mask in masks], np.float32)
    return Sample(
        np.vstack([[0, 0, 0], COLOURS]).astype(np.uint8)[owner], boxes, labels, masks=masks
    )


def around(mask):
    ys, xs = np.nonzero(mask)
    return xs.min(), ys.min(), xs.max() + 1, ys.max() + 1


OTHERS = Pool(painted, [painted(seed).labels for seed in range(6)])


def run(policy, seed, size=160, masks=True):
    sample = painted(100 + seed)
    given = sample.outlines if masks else None
    return load(policy, size)(
        sample.image, sample.boxes, sample.labels, seed, masks=given, others=OTHERS
    )


def core(mask):
    return cv2.erode(mask.astype(np.uint8), np.ones((5, 5)), borderValue=0) > 0


def assert_masks_are_the_painted_pixels(result):
    masks = result.masks
    for label, colour in enumerate(COLOURS):
        paint = np.abs(result.image.astype(int) - colour).max(2) < 60
        claimed = masks[result.labels == label].any(0)
        assert core(paint & ~claimed).sum() == 0 and core(claimed & ~paint).sum() == 0
    assert core(masks.sum(0) > 1).sum() == 0


STEPS = [
    {"op": "rotate", "degrees": [-40, 40]},
    {"op": "shear_x", "magnitude": 8},
    {"op": "translate_y", "magnitude": 5},
    {"op": "affine"},
    {"op": "random_rotation90"},
    {"op": "random_vertical_flip"},
    {"op": "scale_jitter", "scale": [0.7, 1.6]},
    {"op": "mosaic"},
    {"op": "scale_and_fill"},
    {"op": "rare_classes"},
    {"op": "copy_paste", "least_side_px": 0},
    {"op": "paste", "shape": "outline", "degrees": [-30, 30], "flip": 0.5, "max_cover": 0.8},
    {"op": "rotate_in_boxes", "degrees": 25, "divisor": 2},
    {"op": "flip_in_boxes", "divisor": 1},
    {"op": "translate_x_in_boxes", "magnitude": 2},
    {"op": "albumentations", "transform": "Transpose"},
]


@pytest.mark.parametrize("seed", range(60))
def test_masks_follow_the_pixels_through_random_pipelines(seed):
    rows = np.random.default_rng(seed).choice(len(STEPS), 3, replace=False)
    steps = [STEPS[row] | {"probability": 1} for row in [seed % len(STEPS), *rows[:2]]]
    result = run({"steps": steps, "box_rule": "outline"}, seed)
    assert_masks_are_the_painted_pixels(result)
    for box, mask in zip(result.boxes, result.masks, strict=True):
        if core(mask).any():
            inner, outer = np.array(around(mask)), np.array([1, 1, -1, -1])
            assert ((inner - box) * outer >= -1).all()


def test_the_outline_rule_gives_the_box_of_the_turned_pixels():
    def slack(rule):
        result = run({"steps": [{"op": "rotate", "degrees": 40}], "box_rule": rule}, 1)
        return np.abs(result.boxes - [around(mask) for mask in result.masks]).mean()

    assert slack("outline") < 1 and slack("corners") > 4


@pytest.mark.parametrize("policy", ["v0", "mosaic", "paste", "trivial", "crop-patch"])
def test_carrying_outlines_changes_no_pixel_and_no_box(policy):
    for seed in range(8):
        one, other = run(policy, seed), run(policy, seed, masks=False)
        assert np.array_equal(one.image, other.image) and np.array_equal(one.boxes, other.boxes)


def test_any_mask_comes_back_from_its_outline():
    for seed in range(40):
        mask = np.random.default_rng(seed).random((23, 31)) < 0.1 + seed / 50  # islands in holes
        traced = outlines.column([outlines.from_mask(mask)])
        assert np.array_equal(outlines.to_masks(traced, (31, 23))[0], mask)
        assert outlines.valid(traced)[0].area == mask.sum()


def test_copy_paste_shrinks_what_it_covers_and_drops_what_it_hides():
    def square(x0, y0, x1, y1):
        return [[x0, y0, x1, y0, x1, y1, x0, y1]]

    white = np.full((100, 100, 3), 255, np.uint8)
    left = Sample(
        white, np.float32([[0, 0, 50, 100]]), np.array([7]), masks=[square(0, 0, 50, 100)]
    )
    boxes = [(20, 10, 80, 30), (10, 40, 30, 60), (40, 70, 90, 90), (60, 40, 70, 50)]
    masks = [square(*boxes[0]), square(*boxes[1]), None, None]
    pipeline = load({"steps": [{"op": "copy_paste", "scale": 1, "flip": 0}]})
    result = pipeline(0 * white, boxes, [0, 1, 2, 3], 0, masks=masks, others=lambda _: left)
    assert dict(zip(result.labels.tolist(), result.boxes.tolist(), strict=True)) == {
        0: [50, 10, 80, 30],
        2: [50, 70, 90, 90],
        3: [60, 40, 70, 50],
        7: [0, 0, 50, 100],
    }
    assert result.masks.sum((1, 2)).tolist() == [600, 0, 0, 5000]
    assert np.array_equal(result.image[..., 0] > 0, result.masks[3])


def test_a_polygon_that_crosses_itself_can_be_cut():
    bow = [[10, 10, 90, 90, 90, 10, 10, 90]]
    pipeline = load({"steps": [{"op": "translate_x", "distance_px": 50}], "pixels": "absolute"})
    result = pipeline(np.zeros((100, 100, 3), np.uint8), [(10, 10, 90, 90)], [0], 0, masks=[bow])
    assert result.outlines[0].area == pytest.approx(1600)


def test_mistakes_are_named(monkeypatch):
    sample = painted(0)
    given = sample.image, sample.boxes, sample.labels
    with pytest.raises(InputError, match="1 masks for"):
        load("none")(*given, masks=[None])
    with pytest.raises(InputError, match=r"expected \(150, 200\)"):
        load("none")(*given, masks=sample.masks[:, :5])
    with pytest.raises(InputError, match="copy_paste needs outlines"):
        load({"steps": [{"op": "copy_paste"}]})(*given, others=lambda _: Sample(*given))
    monkeypatch.setattr(OPS, "entries", dict(OPS.entries))

    @op()
    def rolled(scene, rng):
        return Redraw(lambda image: (np.roll(image, 5, 1), SetBoxes(scene.boxes)))

    with pytest.raises(InputError, match="'rolled' cannot carry outlines"):
        load({"steps": [{"op": "rolled"}]})(*given, masks=sample.masks)


def test_the_adapters_take_masks():
    from detaug.augment.for_albumentations import AlbumentationsTransform
    from detaug.augment.ops.external import import_albumentations

    library, sample = import_albumentations(), painted(3)
    pipeline = load({"steps": [STEPS[0], STEPS[10]]}, 160)

    def check(image, boxes, labels, masks):
        columns = np.asarray(boxes), np.asarray(labels, int)
        assert not np.array_equal(np.asarray(masks), sample.masks)
        assert_masks_are_the_painted_pixels(Sample(image, *columns, masks=np.asarray(masks)))

    ours = AlbumentationsTransform(pipeline, others=OTHERS)
    compose = library.Compose([ours], library.BboxParams("pascal_voc", ["labels"]), seed=0)
    masks = sample.masks.astype(np.uint8)
    got = compose(image=sample.image, bboxes=sample.boxes, labels=sample.labels, masks=masks)
    check(got["image"], got["bboxes"], got["labels"], got["masks"])

    torch.manual_seed(0)
    target = {
        "boxes": tv_tensors.BoundingBoxes(sample.boxes, format="XYXY", canvas_size=(150, 200)),
        "labels": torch.from_numpy(sample.labels),
        "masks": tv_tensors.Mask(masks),
    }
    pixels = torch.from_numpy(sample.image).permute(2, 0, 1)
    image, got = TorchvisionTransform(pipeline, others=OTHERS)(pixels, target)
    assert isinstance(got["masks"], tv_tensors.Mask)
    check(image.permute(1, 2, 0).numpy(), *(got[key].numpy() for key in target))

    image, got = AugmentedDataset([(pixels, target), painted(4)], pipeline)[0]
    check(image, got["boxes"], got["labels"], got["masks"])
