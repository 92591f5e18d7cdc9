import json

import numpy as np
import pytest

from detaug.augment.errors import InputError
from detaug.detection.data.checks.verify import readable
from detaug.detection.data.formats.raw import MAX_BOXES
from detaug.detection.data.load import read_dataset
from tests.detection.data.builders import (
    CAT,
    DOG,
    coco,
    coco_document,
    contents,
    found,
    objects,
    only,
    picture,
    save,
    text,
)

IMAGES = {"a.jpg": [CAT, DOG], "b.jpg": [DOG]}
EXPECTED = {"a": [CAT, DOG], "b": [DOG]}


@pytest.fixture
def document():
    return coco_document(IMAGES)


@pytest.fixture
def read(tmp_path):
    return lambda document: read_dataset(save(tmp_path / "set/boxes/x.json", document))


def roboflow(folder, parent, used_in_valid=False):
    for split in ("train", "valid"):
        document = coco_document(IMAGES)
        for category in document["categories"]:
            category["supercategory"] = parent
        document["categories"].insert(0, {"id": 0, "name": parent, "supercategory": "none"})
        if used_in_valid and split == "valid":
            document["annotations"][0]["category_id"] = 0
        save(folder / split / "_annotations.coco.json", document)
    return read_dataset(folder)


@pytest.mark.parametrize("parent", ["pets", "cat"])
def test_unused_parent_category_is_dropped(parent, tmp_path):
    dataset = roboflow(tmp_path, parent)
    assert dataset.classes == ("cat", "dog")
    assert dataset.split("val").category_ids == (1, 2)
    assert contents(dataset.split("val")) == EXPECTED


def test_parent_category_with_a_box_in_one_split_stays_in_all(tmp_path):
    dataset = roboflow(tmp_path, "pets", used_in_valid=True)
    assert {split.classes for split in dataset.splits.values()} == {("pets", "cat", "dog")}


def test_class_with_id_zero_is_a_class(read):
    categories = {"cat": 0, "dog": 1}
    assert contents(only(read(coco_document(IMAGES, categories)))) == EXPECTED
    assert read(coco_document({"a.jpg": [DOG]}, categories)).classes == ("cat", "dog")


def test_ids_with_gaps_come_from_the_file_not_the_folder_name(tmp_path):
    split = only(read_dataset(coco(tmp_path / "coco/x.json", IMAGES, {"cat": 11, "dog": 13})))
    assert (split.labels.tolist(), split.category_ids) == ([0, 1, 1], (11, 13))


def test_splits_with_categories_in_another_order_are_aligned_by_name(tmp_path):
    coco(tmp_path / "train.json", IMAGES, {"cat": 1, "dog": 2, "eel": 3})
    coco(tmp_path / "val.json", {"c.jpg": [CAT, DOG]}, {"dog": 1, "cat": 2})
    val = read_dataset(tmp_path).split("val")
    assert (val.classes, val.labels.tolist()) == (("cat", "dog", "eel"), [0, 1])
    assert val.category_ids == (2, 1, 3)


@pytest.mark.parametrize("ids", [[0, 0, 0], [1, 2, 1], [None] * 3])
def test_annotation_ids_do_not_matter(ids, document, read):
    for annotation, id_ in zip(document["annotations"], ids, strict=True):
        annotation["id"] = id_
    document["annotations"].insert(1, document["annotations"].pop())
    assert contents(only(read(document))) == EXPECTED


@pytest.mark.parametrize(
    ("listed", "used", "kept"),
    [
        (["x-1", "x-2"], ["x-1", "x-2"], ["x-1", "x-2"]),
        ([1, 2], ["1", "2"], [1, 2]),
        (["1", "2"], [1, 2.0], ["1", "2"]),
        ([2**40, 2**62 + 1], [2**40, 2**62 + 1], [2**40, 2**62 + 1]),
    ],
)
def test_image_ids_join_across_types_and_are_kept(listed, used, kept, document, read):
    for image, id_ in zip(document["images"], listed, strict=True):
        image["id"] = id_
    for annotation in document["annotations"]:
        annotation["image_id"] = used[annotation["image_id"] - 1]
    split = only(read(document))
    assert (contents(split), split.image_ids.tolist()) == (EXPECTED, kept)


def test_orphans_are_reported(document, read):
    document["annotations"][0]["image_id"] = 9
    (finding,) = found(read(document), "orphan-box")
    assert "id 9" in finding.message


def test_area_is_kept_or_filled_and_flags_default(document, read):
    document["annotations"][0] |= {"area": 123.5, "iscrowd": 1}
    document["annotations"][1] |= {"area": None, "iscrowd": None, "ignore": 1}
    split = only(read(document))
    assert split.objects.areas.tolist() == [123.5, 1600, 1600]
    assert split.objects.crowd.tolist() == [True, False, False]
    assert split.objects.difficult.tolist() == [False, True, False]


@pytest.mark.parametrize("metadata", [{}, {"info": None, "licenses": None}, {"info": "text"}])
def test_metadata_is_optional(metadata, document, read):
    assert contents(only(read(metadata | document))) == EXPECTED


@pytest.mark.parametrize("size", [{"width": -1, "height": -1}, {"width": None, "height": 0}])
def test_unknown_size_is_read_from_the_image(size, document, read, tmp_path):
    picture(tmp_path / "set/pictures/a.jpg", (120, 90))
    document["images"][0] |= size
    split = only(read(document))
    assert (split.sizes[0].tolist(), objects(split)) == ([120, 90], [CAT, DOG])


def test_bom_crlf_accents_and_numbers_as_text(tmp_path):
    document = coco_document({"é.jpg": [("고양이", CAT[1])]}, {"고양이": 1})
    document["annotations"][0]["iscrowd"] = 0
    as_text = json.loads(json.dumps(document), parse_int=str)
    content = json.dumps(as_text, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    text(tmp_path / "x.json", content, "utf-8-sig")
    picture(tmp_path / "e\u0301.jpg")  # as macOS spells it
    split = readable(only(read_dataset(tmp_path)), skip=False)
    assert (objects(split), split.objects.crowd.tolist()) == ([("고양이", CAT[1])], [False])


@pytest.mark.parametrize(
    "written",
    [
        "..\\..\\media\\upload\\7\\my cat.jpg",
        "project-3/images\\my cat.jpg",
        "/mnt/old/MY CAT.JPG",
        "my cat.png",
        "https://example.invalid/bucket/my%20cat.jpg?signature=1",
        "/data/local-files/?d=pets/my%20cat.jpg",
        "upload/0a1b2c3d-my cat.jpg",
    ],
)
def test_path_that_leads_nowhere_falls_back_to_the_file_name(written, tmp_path):
    image = picture(tmp_path / "images/my cat.jpg")
    coco(tmp_path / "x.json", {written: [CAT]})
    assert only(read_dataset(tmp_path)).path(0) == image


def test_ambiguous_file_name_is_refused_and_a_route_settles_it(tmp_path):
    picture(tmp_path / "monday/a.jpg")
    second = picture(tmp_path / "tuesday/a.jpg")
    with pytest.raises(InputError, match=r"ambiguous.*monday.*tuesday"):
        read_dataset(coco(tmp_path / "x.json", {"project\\a.jpg": [CAT]}))
    assert only(read_dataset(coco(tmp_path / "x.json", {"p\\tuesday/a.jpg": []}))).path(0) == second


def test_two_entries_never_share_one_file(tmp_path):
    picture(tmp_path / "tuesday/a.jpg")
    coco(tmp_path / "x.json", {"monday/a.jpg": [CAT], "tuesday/a.jpg": [DOG]})
    assert contents(readable(only(read_dataset(tmp_path)), skip=True)) == {"a": [DOG]}


def test_the_files_own_image_list_is_final(tmp_path):
    for name in "abc":
        picture(tmp_path / f"{name}.jpg")
    coco(tmp_path / "x.json", {"a.jpg": [CAT], "b.jpg": []})
    assert contents(only(read_dataset(tmp_path))) == {"a": [CAT], "b": []}


def test_image_listed_twice_is_one_image(document, read):
    document["images"][1]["file_name"] = "a.jpg"
    assert contents(only(read(document))) == {"a": [CAT, DOG]}


def test_polygon_stands_in_for_a_missing_box(document, read):
    document["annotations"][0] |= {"bbox": [], "segmentation": [[10, 20, 50, 30], [20, 60, 30, 30]]}
    document["annotations"][2] |= {"bbox": None, "segmentation": {"counts": "x", "size": [1, 1]}}
    dataset = read(document)
    assert contents(only(dataset)) == {"a": [CAT, DOG], "b": []}
    assert len(found(dataset, "box-missing")) == 1


def test_captions_keypoints_and_results_under_any_name_are_passed_over(document, tmp_path):
    save(tmp_path / "val.json", document)
    save(tmp_path / "words.json", {"images": document["images"], "annotations": [{"image_id": 1}]})
    poses = [category | {"keypoints": ["nose"]} for category in document["categories"]]
    save(tmp_path / "val_poses.json", document | {"categories": poses})
    scored = [annotation | {"score": 0.5} for annotation in document["annotations"]]
    save(tmp_path / "guesses.json", document | {"annotations": scored})
    save(tmp_path / "results.json", scored)
    dataset = read_dataset(tmp_path)
    assert (list(dataset.splits), len(found(dataset, "file-passed-over"))) == (["val"], 3)
    assert contents(only(read_dataset(tmp_path / "val_poses.json"))) == EXPECTED


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("annotations", {"category_id": 9}, r"annotations\[0\] has category_id 9"),
        ("annotations", {"bbox": [1, 2, 3]}, r"annotations\[0\] has bbox"),
        ("annotations", {"bbox": [1, 2, 3, "wide"]}, r"annotations\[0\]\.bbox\[3\]"),
        ("images", {"id": 2}, "share the image id 2"),
        ("categories", {"id": 2}, "share the category id 2"),
    ],
)
def test_contradictions_are_refused_by_place(table, change, message, document, read):
    document[table][0] |= change
    with pytest.raises(InputError, match=message):
        read(document)


@pytest.mark.parametrize(
    ("damage", "encoding"),
    [
        (lambda content: content[:-40], "utf-8"),
        (lambda content: "", "utf-8"),
        (lambda content: content, "utf-16"),
        (lambda content: content.replace("cat", "chèvre").replace("chèvreeg", "categ"), "cp1252"),
        (lambda content: content.replace("categories", "classes"), "utf-8"),
        (lambda content: '{"info":' + "[" * 10**6 + "]" * 10**6 + "," + content[1:], "utf-8"),
    ],
)
def test_damaged_split_is_an_error_not_an_absent_split(damage, encoding, document, tmp_path):
    save(tmp_path / "train.json", document)
    text(tmp_path / "val.json", damage(json.dumps(document)), encoding)
    with pytest.raises(InputError, match=r"val\.json: "):
        read_dataset(tmp_path)


def test_nan_from_python_is_read_and_other_faults_are_quoted(document, read, tmp_path):
    clean = contents(only(read(document)))
    document["annotations"][0] |= {"area": float("nan"), "depth": float("-inf")}
    document["info"] = 'a "NaN" in text'
    assert contents(only(read(document))) == clean
    faulty = text(tmp_path / "faulty" / "x.json", json.dumps(document).replace("NaN,", "None,"))
    with pytest.raises(InputError, match='"area": None'):
        read_dataset(faulty)


def test_too_many_boxes_in_one_image(read):
    with pytest.raises(InputError, match="limit of 25,000 boxes"):
        read(coco_document({"a.jpg": [CAT] * (MAX_BOXES + 1)}))


def test_public_file_without_pixels_matches_plain_json(real_data):
    file = real_data / "eval_coco/faster_coco_eval/instances_val2014_100.json"
    split = only(read_dataset(file))
    rows = [
        [a["image_id"], a["category_id"], *a["bbox"], a["area"], a["iscrowd"]]
        for a in json.loads(file.read_text())["annotations"]
    ]
    ids = [split.image_ids[split.owners], np.array(split.category_ids)[split.labels]]
    sides = split.boxes[:, 2:] - split.boxes[:, :2]
    ours = np.column_stack(
        [*ids, split.boxes[:, :2], sides, split.objects.areas, split.objects.crowd]
    )
    np.testing.assert_allclose(sorted(ours.round(8).tolist()), sorted(rows), rtol=0, atol=1e-7)
