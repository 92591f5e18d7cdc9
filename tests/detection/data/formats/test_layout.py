"""Each tool's export, recognised from its folder alone."""

import shutil

import numpy as np
import pytest

from detaug.augment.errors import InputError
from detaug.detection.data.checks.verify import readable
from detaug.detection.data.load import read_dataset
from detaug.detection.data.splits import choose_splits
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
    yolo,
)

# Both splits count from 1, so only the folders tell their files apart.
TRAIN = {"1": [CAT, DOG], "2": [DOG], "3": []}
VAL = {"1": [DOG], "2": [CAT]}
NAMES = "names: [cat, dog]\n"


def fill(root, images, labels, write, splits=("train", "val")):
    """Write both splits; `images` and `labels` are patterns of {split} and {stem}."""
    for split, content in zip(splits, (TRAIN, VAL), strict=False):
        for stem, boxes in content.items():
            picture(root / images.format(split=split, stem=stem))
            if write is not coco:
                write(root / labels.format(split=split, stem=stem), boxes)
        if write is coco:
            coco(root / labels.format(split=split), {f"{s}.jpg": b for s, b in content.items()})


def lists(root, pattern, line, splits=("train", "val")):
    for split, content in zip(splits, (TRAIN, VAL), strict=False):
        lines = (line.format(split=split, stem=stem) for stem in content)
        text(root / pattern.format(split=split), "\r\n".join(lines))


ROBOFLOW = ("train", "valid")
ROBOFLOW_YAML = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\n"


def roboflow_coco(root):
    fill(root, "{split}/{stem}.jpg", "{split}/_annotations.coco.json", coco, ROBOFLOW)
    text(root / "README.roboflow.txt", "Exported")


def roboflow_voc(root):
    fill(root, "{split}/{stem}.jpg", "{split}/{stem}.xml", voc, ROBOFLOW)


def roboflow_yolo(root):
    fill(root, "{split}/images/{stem}.jpg", "{split}/labels/{stem}.txt", yolo, ROBOFLOW)
    text(root / "data.yaml", ROBOFLOW_YAML + NAMES)


def roboflow_yolo_with_doubled_folder(root):
    roboflow_yolo(root)
    text(root / "data.yaml", f"train: Pets-1/train/images\nval: Pets-1/valid/images\n{NAMES}")


def roboflow_darknet(root):
    fill(root, "{split}/{stem}.jpg", "{split}/{stem}.txt", yolo, ROBOFLOW)
    for split in ROBOFLOW:
        text(root / split / "_darknet.labels", "cat\ndog")


def ultralytics(root):
    fill(root, "images/{split}/{stem}.jpg", "labels/{split}/{stem}.txt", yolo)
    splits = "train: images/train\nval: [images/val]\ntest:\n"
    text(root / "pets.yaml", f"path: ../datasets/pets\n{splits}names:\n  1: dog\n  0: cat\n")
    text(root / "labels/train.cache", "")
    yolo(root / "runs/detect/predict/labels/1.txt", [CAT])


def ultralytics_from_windows(root):
    fill(root, "images/{split}/{stem}.jpg", "labels/{split}/{stem}.txt", yolo)
    splits = "train: C:\\pets\\images\\train\r\nval: C:\\pets\\images\\val\r\n"
    text(root / "data.yaml", splits + NAMES, "utf-8-sig")


def ultralytics_with_settings_apart(root):
    fill(root, "images/{split}/{stem}.jpg", "labels/{split}/{stem}.txt", yolo)
    text(root / "settings/data.yaml", f"train: images/train\nval: images/val\n{NAMES}")


def cvat_coco(root):
    splits = ("Train", "Validation")
    fill(root, "images/{split}/{stem}.jpg", "annotations/instances_{split}.json", coco, splits)


def cvat_darknet(root):
    fill(root, "obj_{split}_data/{stem}.jpg", "obj_{split}_data/{stem}.txt", yolo, ROBOFLOW)
    lists(root, "{split}.txt", "data/obj_{split}_data/{stem}.jpg", ROBOFLOW)
    paths = "train = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\n"
    text(root / "obj.data", f"classes = 2\n{paths}backup = backup/\n")
    text(root / "obj.names", "cat\ndog\n")


def cvat_ultralytics(root):
    splits = ("Train", "Validation")
    fill(root, "images/{split}/{stem}.jpg", "labels/{split}/{stem}.txt", yolo, splits)
    lists(root, "{split}.txt", "data/images/{split}/{stem}.jpg", splits)
    text(root / "data.yaml", f"Train: Train.txt\nValidation: Validation.txt\npath: .\n{NAMES}")


def cvat_voc(root):
    fill(root, "JPEGImages/{split}/{stem}.jpg", "Annotations/{split}/{stem}.xml", voc)
    lists(root, "ImageSets/Main/{split}.txt", "{split}/{stem}")
    lists(root, "ImageSets/Main/cat_{split}.txt", "{split}/{stem}  1")
    lists(root, "ImageSets/Layout/{split}.txt", "{split}/{stem}")
    text(root / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\n")


def darknet(root):
    fill(root, "data/{split}/{stem}.jpg", "data/{split}/{stem}.txt", yolo)
    lists(root, "data/{split}.txt", "/home/someone/darknet/data/{split}/{stem}.jpg")
    paths = "train = data/train.txt\nvalid = data/val.txt\nnames = data/pets.names\n"
    text(root / "cfg/pets.data", f"classes= 2\n{paths}eval=coco\n")
    text(root / "data/pets.names", "cat\ndog\n")


def coco_2017(root):
    splits = ("train2017", "val2017")
    fill(root, "{split}/{stem}.jpg", "annotations/instances_{split}.json", coco, splits)
    for split in splits:
        document = coco_document({"1.jpg": [CAT]})
        save(root / f"annotations/person_keypoints_{split}.json", document)
        captions = [{"id": 1, "image_id": 1, "caption": "A cat."}]
        save(root / f"annotations/captions_{split}.json", document | {"annotations": captions})
    picture(root / "test2017/1.jpg")


def coco_in_sibling_folders(root):
    fill(root, "Fotos/{split}/{stem}.jpg", "Étiquettes/{split}.json", coco)


def voc_in_sibling_folders(root):
    fill(root, "pics/{split}/{stem}.jpg", "boxes/{split}/{stem}.xml", voc)


def yolo_in_sibling_folders(root):
    fill(root, "{split}_pics/{stem}.jpg", "{split}_boxes/{stem}.txt", yolo)
    text(root / "classes.txt", "cat\ndog\n")


def label_studio_coco(root):
    for stem in TRAIN:
        picture(root / f"images/0a1b2c3d-{stem}.jpg")
    route = "..\\..\\AppData\\Local\\label-studio\\media\\upload\\1\\0a1b2c3d-"
    images = {f"{route}{stem}.jpg": boxes for stem, boxes in TRAIN.items()}
    coco(root / "result.json", images, {"cat": 0, "dog": 1})


def label_studio_voc(root):
    fill(root, "images/{stem}.jpg", "Annotations/{stem}.xml", voc, ["all"])


def label_studio_yolo_with_original_images(root):
    fill(root, "images/{stem}.jpg", "labels/0a1b2c3d-{stem}.txt", yolo, ["all"])
    text(root / "classes.txt", "cat\ndog\n")
    save(root / "notes.json", {"categories": [{"id": 0, "name": "cat"}], "info": {}})


def labelimg_voc(root):
    fill(root, "{stem}.JPG", "{stem}.xml", voc, ["all"])


def labelimg_yolo(root):
    fill(root, "{stem}.png", "{stem}.txt", yolo, ["all"])
    text(root / "classes.txt", "cat\ndog\n")


def cvat_coco_without_subsets(root):
    fill(root, "images/default/{stem}.jpg", "annotations/instances_default.json", coco, ["all"])


SPLIT = [
    *(roboflow_coco, roboflow_voc, roboflow_yolo, roboflow_yolo_with_doubled_folder),
    *(roboflow_darknet, ultralytics, ultralytics_from_windows, ultralytics_with_settings_apart),
    *(cvat_coco, cvat_darknet, cvat_ultralytics, cvat_voc, darknet, coco_2017),
    *(coco_in_sibling_folders, voc_in_sibling_folders, yolo_in_sibling_folders),
]
UNSPLIT = [
    *(label_studio_coco, label_studio_voc, label_studio_yolo_with_original_images),
    *(labelimg_voc, labelimg_yolo, cvat_coco_without_subsets),
]


def unpacked_on_a_mac(export, folder):
    """Write the export inside a wrapper folder, with the files that macOS adds."""
    export(folder / "My pets")
    for file in [path for path in folder.rglob("*") if path.is_file()]:
        text(file.with_name(f"._{file.name}"), "\0\5\26\7")
        text(folder / "__MACOSX" / file.relative_to(folder), "\0\5\26\7")
    return folder


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("export", SPLIT)
@pytest.mark.parametrize("wrapped", [False, True])
def test_export_with_splits(export, wrapped, tmp_path):
    unpacked_on_a_mac(export, tmp_path) if wrapped else export(tmp_path)
    before = snapshot(tmp_path)
    dataset = read_dataset(tmp_path)
    train, val = (readable(split, skip=False) for split in choose_splits(dataset))
    assert len(dataset.splits) == 2
    assert (contents(train), contents(val)) == (TRAIN, VAL)
    assert all("train" in path.removeprefix(str(tmp_path)).lower() for path in train.paths)
    assert all("val" in path.removeprefix(str(tmp_path)).lower() for path in val.paths)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("export", UNSPLIT)
def test_export_without_splits(export, tmp_path):
    split = readable(only(read_dataset(unpacked_on_a_mac(export, tmp_path))), skip=False)
    assert {stem[-1]: boxes for stem, boxes in contents(split).items()} == TRAIN


@pytest.mark.parametrize(
    ("export", "part"),
    [
        (coco_2017, "annotations/instances_val2017.json"),
        (coco_2017, "annotations"),
        (roboflow_coco, "valid/_annotations.coco.json"),
        (roboflow_yolo, "data.yaml"),
        (darknet, "cfg/pets.data"),
        (cvat_voc, "Annotations"),
    ],
)
def test_part_of_an_export_finds_its_images(export, part, tmp_path):
    export(tmp_path)
    if export is cvat_voc:
        dataset = read_dataset(tmp_path / part, tmp_path / "JPEGImages")
    else:
        dataset = read_dataset(tmp_path / part)
    val = readable(list(dataset.splits.values())[-1], skip=False)
    assert contents(val) == VAL
    assert all("val" in path.removeprefix(str(tmp_path)) for path in val.paths)


@pytest.mark.parametrize("export", [cvat_coco, cvat_darknet, ultralytics, cvat_voc])
def test_images_kept_elsewhere(export, tmp_path):
    export(tmp_path / "export")
    for image in list(tmp_path.rglob("*.jpg")):
        (tmp_path / "disk" / image.parent.name).mkdir(parents=True, exist_ok=True)
        image.rename(tmp_path / "disk" / image.parent.name / image.name)
    train, val = choose_splits(read_dataset(tmp_path / "export", tmp_path / "disk"))
    assert (contents(readable(train, False)), contents(readable(val, False))) == (TRAIN, VAL)


@pytest.mark.parametrize("export", [roboflow_coco, coco_2017, voc_in_sibling_folders])
def test_missing_image_is_not_replaced_by_its_namesake(export, tmp_path):
    export(tmp_path)
    next(tmp_path.glob("**/val*/2.jpg")).unlink()
    with pytest.raises(InputError, match=r"2\.jpg: the image is missing"):
        readable(read_dataset(tmp_path).split("val"), skip=False)


def test_missing_image_folder_is_not_replaced_in_silence(tmp_path):
    roboflow_coco(tmp_path)
    for image in tmp_path.glob("valid/*.jpg"):
        image.unlink()
    with pytest.raises(InputError, match="Is a folder of images missing"):
        read_dataset(tmp_path)


def test_images_are_taken_from_a_sibling_folder_but_not_from_another_data_set(tmp_path):
    file = coco(tmp_path / "Étiquettes/x.json", {"1.jpg": [CAT]})
    image = picture(tmp_path / "Fotos/1.jpg")
    assert only(read_dataset(file)).path(0) == image
    coco(tmp_path / "Fotos/other.json", {"1.jpg": [DOG]})
    assert not only(read_dataset(file)).path(0).exists()


def test_linked_folders_are_followed_once(tmp_path):
    label_studio_voc(tmp_path / "real")
    (tmp_path / "data").mkdir()
    for name, target in {"a": "real/images", "b": "real/images", "c": "real/Annotations"}.items():
        (tmp_path / "data" / name).symlink_to(tmp_path / target)
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    assert contents(only(read_dataset(tmp_path / "data"))) == TRAIN


def test_two_sets_of_annotations_for_the_same_images_are_refused(tmp_path):
    label_studio_voc(tmp_path / "voc")
    shutil.copytree(tmp_path / "voc/Annotations", tmp_path / "voc/old")
    with pytest.raises(InputError, match=r"annotated twice.*--images"):
        read_dataset(tmp_path / "voc")
    label_studio_coco(tmp_path / "coco")
    shutil.copy(tmp_path / "coco/result.json", tmp_path / "coco/second.json")
    with pytest.raises(InputError, match="annotate the same images"):
        read_dataset(tmp_path / "coco")


def test_second_format_is_named(tmp_path):
    label_studio_voc(tmp_path)
    coco(tmp_path / "converted.json", {"1.jpg": [CAT]})
    dataset = read_dataset(tmp_path)
    assert (dataset.format, len(only(dataset))) == ("coco", 1)
    assert found(dataset, "other-format")[0].file.endswith(".xml")


def test_image_saved_in_another_format_is_not_taken_as_empty(tmp_path):
    labelimg_voc(tmp_path)
    picture(tmp_path / "4.jpg")
    yolo(tmp_path / "4.txt", [CAT])
    with pytest.raises(InputError, match=r"4\.txt: its image has no VOC file"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("a.json", '{"regions": []}', "a.json is in an unknown format. detaug reads COCO.*LabelMe"),
        ("labels.csv", "image,label\na.jpg,cat", "labels.csv is in an unknown format"),
        ("README.txt", "hello", "no annotations found"),
    ],
)
def test_unsupported_folder_says_what_is_read(file, content, message, tmp_path):
    picture(tmp_path / "a.jpg")
    text(tmp_path / file, content)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_wrong_paths(tmp_path):
    labelimg_voc(tmp_path / "pets")
    with pytest.raises(InputError, match=r"Did you mean .*pets"):
        read_dataset(tmp_path / "pet")
    with pytest.raises(InputError, match="unpack it"):
        read_dataset(text(tmp_path / "pets.zip", "PK"))
    with pytest.raises(InputError, match="--images needs a folder"):
        read_dataset(tmp_path / "pets", tmp_path / "pets.zip")


@pytest.mark.parametrize(
    ("name", "format_", "images"),
    [
        ("bccd", "voc", {"train": 205, "val": 87, "test": 72}),
        ("cards", "voc", {"train": 296, "test": 67}),
        ("voc07_small", "voc", {"train": 1500, "train250": 250, "val": 1000}),
        ("coco_tiny80", "coco", {"train": 80, "val": 80}),
        ("aquarium", "yolo", {"train": 112, "valid": 127}),
    ],
)
def test_public_data_loads_untouched(real_data, name, format_, images):
    dataset = read_dataset(real_data / name)
    assert dataset.format == format_
    assert {split: len(dataset.split(split)) for split in images} == images


@pytest.mark.parametrize(
    "copy",
    [
        "gts/coco_format_v1/instances_default.json",
        "gts/coco_format_v2",
        "gts/yolo_format",
        "gts/yolo_format/obj_train_data",
        "gts/imagenet_format",
        "gt_annotations",
    ],
)
def test_public_copies_in_each_format_agree(real_data, copy):
    root = real_data / "voc2012_100"
    expected = contents(only(read_dataset(root / "gts/pascalvoc_format", root / "images")))
    actual = contents(only(read_dataset(root / copy, root / "images")))
    assert sum(map(len, expected.values())) == 273
    assert actual.keys() == expected.keys()
    for stem, boxes in expected.items():
        assert len(actual[stem]) == len(boxes)
        for name, box in boxes:
            assert any(n == name and np.allclose(b, box, atol=0.01) for n, b in actual[stem])
