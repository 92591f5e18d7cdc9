"""Files that labelling tools and detectors write, which once were misread or refused."""

import json
import shlex

import numpy as np
import pytest

from detaug.augment.errors import InputError
from detaug.detection.data.checks.class_names import mirror_pairs
from detaug.detection.data.load import read_dataset
from detaug.detection.outputs import results_folder
from tests.detection.data.builders import (
    CAT,
    DOG,
    coco,
    coco_document,
    contents,
    found,
    only,
    picture,
    save,
    text,
    voc,
    voc_text,
    yolo,
)

TWO = {"2.jpg": [CAT], "1.jpg": [DOG]}


@pytest.fixture(autouse=True)
def pictures(tmp_path):
    for name in TWO:
        picture(tmp_path / "images" / name)


def read(folder, document):
    return contents(only(read_dataset(save(folder / "x.json", document))))


def test_other_spellings_of_cocos_keys(tmp_path):
    document = coco_document(TWO)
    document["annotation"] = document.pop("annotations")
    for image in document["images"]:
        image["filename"] = image.pop("file_name")
    assert read(tmp_path, document) == {"2": [CAT], "1": [DOG]}
    for image in document["images"]:
        image["photo"] = image.pop("filename")
    with pytest.raises(InputError, match="image 1 has no `file_name`"):
        read(tmp_path, document)


def hull(centre, sides, radians):
    """By turning the four corners."""
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * sides / 2
    cos, sin = np.cos(radians), np.sin(radians)
    points = centre + corners @ [[cos, sin], [-sin, cos]]
    return pytest.approx([*points.min(axis=0), *points.max(axis=0)], abs=1e-3)


@pytest.mark.parametrize(
    "fields",
    [
        {"bbox": [30, 35, 40, 10], "attributes": {"occluded": False, "rotation": 30.0}},
        {"bbox": [30, 35, 40, 10], "attributes": {"rotation": "30"}},
        {"bbox": [50, 40, 40, 10, 30]},
        {"bbox": [30, 35, 40, 10, np.radians(30)]},
    ],
    ids=["CVAT", "as text", "centre and degrees", "corner and radians"],
)
def test_a_turned_coco_box_becomes_the_upright_one_around_it(tmp_path, fields):
    document = coco_document(TWO)
    document["annotations"][0] |= fields
    assert read(tmp_path, document)["2"][0][1] == hull((50, 40), (40, 10), np.radians(30))


def test_five_numbers_are_read_in_the_way_that_keeps_them_in_the_image(tmp_path):
    document = coco_document(TWO)
    document["annotations"][0]["bbox"] = [2, 20, 40, 10, 30]
    assert read(tmp_path, document)["2"][0][1] == hull((22, 25), (40, 10), np.radians(30))


def test_a_turned_voc_box_becomes_the_upright_one_around_it(tmp_path):
    turned = "<robndbox><cx>50</cx><cy>40</cy><w>40</w><h>10</h><angle>0.6</angle></robndbox>"
    text(tmp_path / "1.xml", f"<annotation><object><name>cat</name>{turned}</object></annotation>")
    rotation = (
        "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"
    )
    voc(tmp_path / "2.xml", [("cat", (30, 35, 70, 45))], extra=rotation)
    boxes = contents(only(read_dataset(tmp_path)))
    assert boxes["1"][0][1] == hull((50, 40), (40, 10), 0.6)
    assert boxes["2"][0][1] == hull((50, 40), (40, 10), np.radians(30))


def test_cvats_masks_are_objects_and_cocos_crowds_are_not(tmp_path):
    document = coco_document(TWO)
    for annotation in document["annotations"]:
        annotation["iscrowd"] = 1
    document["annotations"][0]["attributes"] = {"occluded": False}
    assert only(read_dataset(save(tmp_path / "x.json", document))).objects.crowd.tolist() == [
        False,
        True,
    ]


def test_an_image_annotated_twice_has_each_object_once(tmp_path):
    twin, again = ("cat", (12, 20, 52, 60)), ("cat", (11, 20, 51, 60))
    document = coco_document({"1.jpg": [CAT, twin], "again": [again, DOG]})
    document["images"][1]["file_name"] = "1.jpg"
    assert read(tmp_path, document) == {"1": [CAT, twin, DOG]}


def test_coco_files_of_one_image_each_are_joined_or_passed_over(tmp_path):
    coco(tmp_path / "json/2.json", {"2.jpg": [CAT]}, {"cat": 1})
    coco(tmp_path / "json/1.json", {"1.jpg": [DOG]}, {"dog": 1})
    split = only(read_dataset(tmp_path))
    assert contents(split) == {"1": [DOG], "2": [CAT]}
    assert (split.image_ids.tolist(), split.category_ids) == ([1, 2], (1, 2))
    coco(tmp_path / "train.json", {"1.jpg": [CAT], "2.jpg": [CAT]})
    assert contents(only(read_dataset(tmp_path))) == {"1": [CAT], "2": [CAT]}


def test_one_xml_folder_a_class_is_joined(tmp_path):
    voc(tmp_path / "labels/cat/1.xml", [CAT])
    voc(tmp_path / "labels/dog/1.xml", [DOG])
    voc(tmp_path / "labels/dog/2.xml", [DOG])
    assert contents(only(read_dataset(tmp_path))) == {"1": [CAT, DOG], "2": [DOG]}


def test_xml_in_a_declared_encoding_or_with_stray_bytes(tmp_path):
    crack = ("裂纹", CAT[1])
    text(tmp_path / "1.xml", '<?xml version="1.0" encoding="GB2312"?>' + voc_text([crack]), "gbk")
    text(tmp_path / "2.xml", voc_text([CAT], extra="<path>D:\\数据</path>"), "gbk")
    assert contents(only(read_dataset(tmp_path))) == {"1": [crack], "2": [CAT]}
    text(tmp_path / "1.xml", voc_text([crack]), "gbk")
    with pytest.raises(InputError, match="name of object 1 is not in UTF-8"):
        read_dataset(tmp_path)


def test_a_confidence_column_is_read_with_a_note_but_never_outranks_labels(tmp_path):
    text(tmp_path / "classes.txt", "cat\ndog")
    for stem in "12":
        text(tmp_path / f"labels/{stem}.txt", "0 0.3 0.5 0.4 0.5 0.87\n")
    dataset = read_dataset(tmp_path)
    assert contents(only(dataset)) == {"1": [CAT], "2": [CAT]} and found(
        dataset, "confidence-column"
    )
    for stem in "12":
        yolo(tmp_path / f"images/{stem}.txt", [DOG])
    assert contents(only(read_dataset(tmp_path))) == {"1": [DOG], "2": [DOG]}


@pytest.mark.parametrize(
    "label",
    [lambda p: yolo(p.with_suffix(".txt"), [DOG]), lambda p: voc(p.with_suffix(".xml"), [DOG])],
)
@pytest.mark.parametrize("marked", [True, False])
def test_predictions_inside_a_data_set_are_not_its_labels(tmp_path, label, marked):
    text(tmp_path / "classes.txt", "cat\ndog")
    for stem in "12":
        label(tmp_path / "images" / stem)
    document = coco_document({"1.jpg": [CAT], "2.jpg": [CAT]})
    document["annotations"] = [a | {"score": 0.4} for a in document["annotations"]]
    if marked:
        with results_folder(tmp_path / "predicted", "predict") as folder:
            save(folder / "detections.json", document)
            picture(folder / "drawn/1.jpg")
    else:
        save(tmp_path / "detections.json", document)
    assert contents(only(read_dataset(tmp_path))) == {"1": [DOG], "2": [DOG]}


def test_messages_name_the_real_cause(tmp_path):
    document = coco_document(TWO)
    document["annotations"] = [{"image_id": 1, "segments_info": document["annotations"]}]
    with pytest.raises(InputError, match="panoptic format"):
        read_dataset(save(tmp_path / ".hidden/panoptic_train.json", document))
    text(tmp_path / "classes.txt", "cat\n\neel")
    yolo(tmp_path / "labels/1.txt", [DOG])
    with pytest.raises(InputError, match=r"class 1 has no name: classes\.txt leaves it empty"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("format_", ["coco", "voc", "yolo"])
def test_two_candidates_give_a_command_that_works(detaug, tmp_path, format_):
    for version in ("first try", "second"):
        if format_ == "coco":
            coco(tmp_path / f"{version}.json", TWO)
        for stem in "12":
            if format_ == "voc":
                voc(tmp_path / version / f"{stem}.xml", [CAT])
            elif format_ == "yolo":
                yolo(tmp_path / f"labels/{stem}.txt", [CAT])
                text(tmp_path / f"{version}.yaml", "train: images\nnames: [cat]")
    refused = detaug("check", tmp_path)
    assert refused.code == 2
    assert detaug(*shlex.split(refused.err.partition("as in: detaug ")[2])).code == 0


def test_check_lists_every_file_when_all_fail(detaug, tmp_path):
    for stem in "12":
        text(tmp_path / f"{stem}.xml", "<annotation><object>")
    result = detaug("check", tmp_path, "--json")
    assert (result.code, len(json.loads(result.out)["findings"])) == (2, 2)
    assert "detaug check" not in result.err and "2.xml" in detaug("check", tmp_path).out


@pytest.mark.parametrize(
    ("splits", "cause"),
    [
        ({"train": {"1.jpg": [], "2.jpg": []}}, "have no objects"),
        ({"train": {"1.jpg": [CAT]}, "val": {"2.jpg": []}}, "no objects to score against"),
        ({"train": {"1.jpg": [CAT]}}, "needs 2 different images"),
        ({"train": {"1.jpg": [("cat", (5, 5, 90, 5.1))]}, "val": {"2.jpg": [CAT]}}, "None is left"),
    ],
)
def test_check_fails_where_train_would_and_preview_does_not(detaug, tiny, tmp_path, splits, cause):
    for name, images in splits.items():
        coco(tmp_path / f"{name}.json", images)
    trained = detaug("train", "demo", *tiny, "--data", tmp_path, "--out", tmp_path / "run")
    for result in (detaug("check", tmp_path), trained):
        assert (result.code, cause in result.err) == (2, True), result.err
    page = tmp_path / "page.html"
    assert detaug("preview", "--data", tmp_path, "--out", page, "--audit-draws", 5).code == 0


def test_some_thin_boxes_are_counted(detaug, tiny, tmp_path):
    coco(tmp_path / "train.json", {"1.jpg": [CAT, ("cat", (5, 5, 90, 5.1))]})
    coco(tmp_path / "val.json", {"2.jpg": [CAT]})
    result = detaug("train", "demo", *tiny, "--data", tmp_path, "--out", tmp_path / "run")
    assert (result.code, "1 of the 2 boxes" in result.err) == (0, True)


@pytest.mark.parametrize("metric", ["coco", "voc12"])
def test_a_class_of_regions_is_suggested_and_then_excuses_every_class(detaug, tmp_path, metric):
    region = ("DontCare", (60, 0, 100, 80))
    coco(tmp_path / "val.json", {"1.jpg": [CAT, region], "2.jpg": [CAT]}, {"DontCare": 1, "cat": 2})
    (finding,) = found(read_dataset(tmp_path), "class-of-regions")
    assert 'data.ignore_classes=["DontCare"]' in finding.message
    rows = [(1, [70, 10, 20, 20], 0.9), (1, [10, 20, 40, 40], 0.5), (2, [10, 20, 40, 40], 0.5)]
    results = [{"image_id": i, "category_id": 2, "bbox": b, "score": s} for i, b, s in rows]
    command = (
        "eval",
        "--detections",
        save(tmp_path / "r.json", results),
        "--data",
        tmp_path / "val.json",
    )
    result = detaug(*command, "--ignore-class", "DontCare", "--metric", metric, "--json")
    assert json.loads(result.out)["results"][0]["per_class"] == {"cat": pytest.approx(1)}
    assert "Did you mean 'DontCare'" in detaug(*command, "--ignore-class", "dontcar").err


@pytest.mark.parametrize(
    ("classes", "pairs"),
    [
        (["turn_left", "stop", "turn_right"], [("turn_left", "turn_right")]),
        (["RightHand", "LeftHand", "LeftFoot"], [("LeftHand", "RightHand")]),
        (["eye L", "eye R", "左转", "右转"], [("eye L", "eye R"), ("左转", "右转")]),
        (["L", "R", "leftovers", "rightovers", "bright", "bleft"], []),
    ],
)
def test_mirror_images_are_found_by_name(classes, pairs):
    assert mirror_pairs(classes) == pairs


@pytest.mark.parametrize("predicted", [[0, 1], [0]], ids=["both classes", "never the last"])
@pytest.mark.parametrize("first", [0, 1])
def test_results_may_count_classes_from_one(detaug, tmp_path, predicted, first):
    text(tmp_path / "classes.txt", "cat\ndog")
    yolo(tmp_path / "labels/1.txt", [CAT, DOG])
    boxes = [[10, 20, 40, 40], [40, 8, 50, 32]]
    results = [
        {"image_id": 1, "category_id": c + first, "bbox": boxes[c], "score": 0.9} for c in predicted
    ]
    result = detaug(
        "eval", "--detections", save(tmp_path / "p.json", results), "--data", tmp_path, "--json"
    )
    assert json.loads(result.out)["results"][0]["map"] == pytest.approx(len(predicted) / 2)
    assert ("count from 1" in result.err) == bool(first)


@pytest.mark.parametrize("first_pixel", [1, 0], ids=["the XML's numbers", "pixel edges"])
def test_a_voc_protocol_on_a_devkit_counts_both_end_pixels(detaug, tmp_path, first_pixel):
    rng, results, hits = np.random.default_rng(0), [], 0
    truths = [np.array([x, y, x + 6, y + 6]) for x in range(5, 90, 14) for y in range(5, 70, 14)]
    voc(tmp_path / "Annotations/1.xml", [("cat", box) for box in truths])
    text(tmp_path / "ImageSets/Main/val.txt", "1")
    for box in truths:
        shift = rng.uniform(-2, 2, 2)
        shared = (7 - np.abs(shift)).prod()
        hit = shared / (2 * 49 - shared) >= 0.5
        corner, side = box[:2] + shift + first_pixel - 1, 7 - first_pixel
        row = {"bbox": [*corner.tolist(), side, side], "score": 0.9 if hit else 0.1}
        results.append(row | {"image_id": 1, "category_id": 1})
        hits += hit
    command = "eval", "--detections", save(tmp_path / "r.json", results), "--data", tmp_path
    (scores,) = json.loads(detaug(*command, "--metric", "voc12", "--json").out)["results"]
    assert 0 < hits < len(truths) and scores["map"] == pytest.approx(hits / len(truths))
