"""Outlines as files have them, checked against pycocotools' own masks."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from detaug.augment.outlines import from_rle, to_masks
from detaug.detection import read_dataset
from detaug.detection.data.checks.verify import prepared
from detaug.detection.data.samples import Samples

SIZE = (80, 60)
PARTS = [[5.5, 4, 40, 9.2, 20, 38], [30, 20, 70, 22, 66.6, 50, 15, 25]]  # which overlap
RING = np.zeros(SIZE[::-1], np.uint8, order="F")
RING[10:50, 20:80], RING[20:30, 30:40] = 1, 0


def polygons_mask(parts):
    return from_rle(coco_masks.merge(coco_masks.frPyObjects(parts, *SIZE[::-1])))


def read(folder, **options):
    dataset = read_dataset(folder, outlines=True, **options)
    return dataset, prepared(dataset, next(iter(dataset.splits.values())), False)


def write_coco(folder, segmentations, size=SIZE, boxes=True):
    Image.new("RGB", size).save(folder / "a.png")
    box = {"bbox": [5, 4, 70, 50]} if boxes else {}
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": SIZE[0], "height": SIZE[1]}],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [
            {"id": id_, "image_id": 1, "category_id": 1, "segmentation": own, **box}
            for id_, own in enumerate(segmentations)
        ],
    }
    (folder / "train.json").write_text(json.dumps(document))


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_coco_polygons_and_both_kinds_of_mask(tmp_path):
    packed = coco_masks.encode(RING)
    edges = np.flatnonzero(np.diff(RING.ravel("F"), prepend=0, append=2))
    plain = packed | {"counts": np.diff(edges, prepend=0).tolist()}
    write_coco(tmp_path, [PARTS, packed | {"counts": packed["counts"].decode()}, plain, [], None])
    split = read(tmp_path)[1]
    masks = to_masks(split.outlines, SIZE)
    assert np.array_equal(
        masks[0], COCO(tmp_path / "train.json").annToMask({"image_id": 1, "segmentation": PARTS})
    )
    assert np.array_equal(masks[1], RING) and np.array_equal(masks[2], RING)
    assert split.outlines[3:].tolist() == [None, None]
    assert read_dataset(tmp_path).split("train").outlines is None


def test_a_mask_gives_the_box_that_is_missing(tmp_path):
    write_coco(tmp_path, [{"size": [60, 80], "counts": [65, 10, 4725]}], boxes=False)
    assert read_dataset(tmp_path).split("train").boxes.tolist() == [[1, 5, 2, 15]]


@pytest.mark.parametrize(
    "damaged",
    [
        [[1, 2, 3]],
        [["x"] * 6],
        "text",
        5,
        {"size": [60, 80]},
        {"size": [60, 80], "counts": "0oooo"},
    ],
)
def test_a_damaged_outline_is_reported_and_its_box_kept(tmp_path, damaged):
    write_coco(tmp_path, [PARTS, damaged])
    dataset, split = read(tmp_path)
    assert split.outlines[1] is None and len(split.boxes) == 2
    (finding,) = (one for one in dataset.findings if one.kind == "outline-unreadable")
    assert "annotations[1]" in finding.message


def test_outlines_follow_an_image_that_was_resized_and_one_decoded_smaller(tmp_path):
    write_coco(tmp_path, [PARTS], (320, 240))
    split = read(tmp_path)[1]
    assert split.outlines[0].bounds == pytest.approx((22, 16, 280, 200))
    assert np.array_equal(Samples(split, 80)[0].masks[0], polygons_mask(PARTS))


def test_yolo_polygons_beside_plain_boxes(tmp_path):
    Image.new("RGB", SIZE).save(tmp_path / "a.png")
    points = " ".join(map(str, (np.reshape(PARTS[1], (-1, 2)) / SIZE).ravel()))
    (tmp_path / "a.txt").write_text(f"0 0.5 0.5 0.2 0.2\n0 {points}\n")
    split = read(tmp_path)[1]
    assert split.outlines[0] is None
    assert np.array_equal(to_masks(split.outlines, SIZE)[1], polygons_mask(PARTS[1:]))


def test_labelme_groups_circles_and_rectangles(tmp_path):
    Image.new("RGB", SIZE).save(tmp_path / "a.png")
    shapes = [{"points": np.reshape(part, (-1, 2)).tolist(), "group_id": 1} for part in PARTS]
    shapes += [{"points": [[30, 30], [30, 50]], "shape_type": "circle"}]
    shapes += [{"points": [[1, 1], [9, 9]], "shape_type": "rectangle"}]
    document = {"shapes": [shape | {"label": "a"} for shape in shapes], "imagePath": "a.png"}
    (tmp_path / "a.json").write_text(json.dumps(document))
    group, circle, rectangle = read(tmp_path)[1].outlines
    assert np.array_equal(to_masks([group], SIZE)[0], polygons_mask(PARTS))
    assert circle.area == pytest.approx(np.pi * 400, rel=0.01) and rectangle is None
