import shutil

import pytest

from detaug.augment.errors import InputError
from detaug.detection.data.load import read_dataset
from tests.detection.data.builders import (
    CAT,
    DOG,
    contents,
    found,
    objects,
    only,
    picture,
    text,
    yolo,
)

ROW = "0 0.3 0.5 0.4 0.5"


@pytest.fixture
def read(tmp_path):
    def read(rows, settings="names: [cat, dog]"):
        picture(tmp_path / "images/a.jpg")
        text(tmp_path / "labels/a.txt", rows, "utf-8-sig")
        text(tmp_path / "data.yaml", f"train: images\n{settings}")
        return read_dataset(tmp_path)

    return read


@pytest.mark.parametrize(
    "row",
    [
        "0,0.3,0.5,0.4,0.5",
        "0, 0.3, 0.5, 0.4, 0.5",
        "0\t0.3\t0.5\t0.4\t0.5 \r\n\r\n",
        "0 0,3 0,5 0,4 0,5",
        "0;0,3;0,5;0,4;0,5",
        "0.0 3e-1 .5 0.4 0.5",
        f"{ROW} 17",
        "0 0.1 0.25 0.5 0.3 0.2 0.75",
    ],
)
def test_spellings_of_one_box(row, read):
    assert objects(only(read(row))) == [CAT]


def test_polygon_and_box_rows_in_one_file(read):
    assert objects(only(read(f"1 0.4 0.1 0.9 0.1 0.9 0.5 0.4 0.5\n{ROW}"))) == [DOG, CAT]


def test_keypoints_are_not_a_polygon(read):
    dataset = read(f"{ROW} 0.2 0.3 2 0.9 0.9 1", "names: [cat]\nkpt_shape: [2, 3]")
    assert objects(only(dataset)) == [CAT]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("cat 0.3 0.5 0.4 0.5", "cannot read 'cat.*expected `class x_centre"),
        ("0 0.3 0.5 0.4", "cannot read"),
        ("0 0.9 0.3 0.5 0.4 0.5", ".*confidence second"),
        ("-1 0.3 0.5 0.4 0.5", "cannot read"),
        ("0 30 40 40 40", ".*pixels"),
        ("0 nan 0.5 0.4 0.5", ".*not in fractions"),
        ("2 0.3 0.5 0.4 0.5", "class 2 has no name: data.yaml names only classes 0 to 1"),
    ],
)
def test_bad_row_gives_file_and_line(row, message, read):
    with pytest.raises(InputError, match=rf"a\.txt, line 3: {message}"):
        read(f"{ROW}\n\n{row}")


def test_rounding_is_clipped_quietly_and_a_large_overshoot_is_not(read):
    dataset = read("0 0.9001 0.5 0.2002 0.5\n0 0.9 0.5 0.8 0.5")
    assert objects(only(dataset)) == [("cat", (80, 20, 100, 60)), ("cat", (50, 20, 100, 60))]
    assert {f.kind: f.level for f in dataset.findings} == {
        "box-clipped": "note",
        "box-outside": "warning",
    }


def test_image_without_labels_is_background_and_labels_without_image_are_named(read, tmp_path):
    picture(tmp_path / "images/b.jpg")
    yolo(tmp_path / "labels/c.txt", [DOG])
    dataset = read(ROW)
    assert contents(only(dataset)) == {"a": [CAT], "b": []}
    assert found(dataset, "no-label-file")[0].file.endswith("b.jpg")
    assert found(dataset, "orphan-labels")[0].file.endswith("c.txt")


def test_labels_in_their_usual_place_beat_others(read, tmp_path):
    for stem in "ab":
        yolo(tmp_path / f"labels_old/{stem}.txt", [DOG])
    picture(tmp_path / "images/b.jpg")
    dataset = read(ROW)
    assert contents(only(dataset)) == {"a": [CAT], "b": []}
    assert found(dataset, "folder-passed-over")[0].file.endswith("labels_old")


def test_no_image_has_labels(read, tmp_path):
    read(ROW)
    shutil.rmtree(tmp_path / "labels")
    with pytest.raises(InputError, match="no image has a label file"):
        read_dataset(tmp_path)


def test_absent_training_split_lists_what_was_tried(tmp_path):
    picture(tmp_path / "valid/images/a.jpg")
    yolo(tmp_path / "valid/labels/a.txt", [CAT])
    text(tmp_path / "data.yaml", "train: x/train/images\nval: valid/images\nnames: [cat]")
    with pytest.raises(InputError, match=f"Tried {tmp_path}/x/train/images, {tmp_path}/train/im"):
        read_dataset(tmp_path)


def test_copy_whose_paths_lead_to_the_original_says_so(tmp_path):
    picture(tmp_path / "old/train/images/a.jpg")
    yolo(tmp_path / "old/train/labels/a.txt", [CAT])
    text(tmp_path / "old/data.yaml", f"train: {tmp_path}/old/train/images\nnames: [cat]")
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    assert found(read_dataset(tmp_path / "new"), "split-elsewhere")
    assert not read_dataset(tmp_path / "old").findings


def test_list_of_images_on_another_disk(tmp_path):
    image = picture(tmp_path / "disk/images/a.jpg")
    yolo(tmp_path / "disk/labels/a.txt", [CAT])
    text(tmp_path / "project/train.txt", str(image))
    text(tmp_path / "project/data.yaml", "train: train.txt\nnames: [cat]")
    assert contents(only(read_dataset(tmp_path / "project"))) == {"a": [CAT]}


def test_names_stay_text(read):
    assert read(ROW, "names: [no, 007, 고양이]").classes == ("no", "007", "고양이")


@pytest.mark.parametrize(
    ("settings", "name"), [("nc: 1", "0"), ("x: 1\rnames:\r  0: cat\r", "cat")]
)
def test_sparse_or_oddly_saved_settings(settings, name, read):
    dataset = read(ROW, settings)
    assert (list(dataset.splits), dataset.classes) == (["train"], (name,))


def test_class_count_must_match_the_names(read):
    with pytest.raises(InputError, match="declares 3 classes but names 2"):
        read(ROW, "nc: 3\nnames: [cat, dog]")


def test_class_lists_that_disagree(tmp_path):
    for split, names in {"train": "cat\ndog", "val": "dog"}.items():
        picture(tmp_path / split / "a.jpg")
        yolo(tmp_path / split / "a.txt", [CAT])
        text(tmp_path / split / "classes.txt", names)
    with pytest.raises(InputError, match="class 0 is 'dog' here but 'cat' in"):
        read_dataset(tmp_path)
    text(tmp_path / "data.yaml", "train: train\nval: val\nnames: [cat, dog]")
    assert found(read_dataset(tmp_path), "class-lists-differ")


def test_class_list_is_read_as_utf8_or_refused(tmp_path):
    picture(tmp_path / "a.jpg")
    yolo(tmp_path / "a.txt", [DOG])
    assert read_dataset(tmp_path).classes == ("1",)
    text(tmp_path / "classes.txt", "chèvre\r\n고양이\r\n", "utf-8-sig")
    assert read_dataset(tmp_path).classes == ("chèvre", "고양이")
    text(tmp_path / "classes.txt", "chèvre\nchat", "cp1252")
    with pytest.raises(InputError, match=r"classes\.txt: .*UTF-8"):
        read_dataset(tmp_path)


def test_label_file_named_like_a_split_is_labels(tmp_path):
    for stem in ("train", "test_1"):
        picture(tmp_path / f"{stem}.jpg")
        yolo(tmp_path / f"{stem}.txt", [CAT])
    text(tmp_path / "classes.txt", "cat")
    assert contents(only(read_dataset(tmp_path))) == {"train": [CAT], "test_1": [CAT]}
