import logging
import shutil

import pytest

from detaug.augment.errors import InputError
from detaug.detection.data import splits
from detaug.detection.data.load import read_dataset
from detaug.detection.data.splits import (
    align,
    choose_splits,
    evaluation_split,
    fingerprint,
)
from tests.detection.data.builders import CAT, DOG, coco, contents, only, picture, voc


def dataset_of(folder, **numbers):
    """One COCO file a split, over a common pool of numbered images."""
    for name, images in numbers.items():
        coco(folder / f"{name}.json", {f"{image}.jpg": [CAT] for image in images})
    return read_dataset(folder)


def numbers(split):
    return {int(stem) for stem in contents(split)}


def test_fifth_is_held_out_wherever_the_folder_lies_and_test_is_left_alone(tmp_path, caplog):
    splits.logger.addHandler(caplog.handler)  # the command line stops propagation
    with caplog.at_level(logging.INFO, splits.logger.name):
        dataset = dataset_of(tmp_path / "here", train=range(50), test=range(50, 60))
        train, val = choose_splits(dataset)
    splits.logger.removeHandler(caplog.handler)
    assert "fixed fifth" in caplog.text
    assert (len(train), len(val), numbers(train) | numbers(val)) == (40, 10, set(range(50)))
    moved = dataset_of(tmp_path / "somewhere/else", train=reversed(range(50)))
    assert numbers(choose_splits(moved)[1]) == numbers(val)
    assert numbers(choose_splits(dataset, val_split="test")[1]) == set(range(50, 60))


def test_chosen_names_choose_the_same_images_again(tmp_path):
    dataset = dataset_of(tmp_path, train=range(20))
    train, val = choose_splits(dataset)
    again = choose_splits(dataset, train.name, val.name)
    assert list(map(numbers, again)) == [numbers(train), numbers(val)]
    assert numbers(evaluation_split(dataset, val.name)) == numbers(val)


@pytest.mark.parametrize("train_split", [None, "trainval"])
def test_validation_images_are_taken_out_of_trainval(train_split, tmp_path):
    train, val = choose_splits(dataset_of(tmp_path, trainval=range(9), val=[7, 8]), train_split)
    assert (numbers(train), numbers(val)) == (set(range(7)), {7, 8})


def test_copy_of_a_validation_image_is_not_trained_on(tmp_path):
    for number in range(3):
        picture(tmp_path / f"{number}.jpg")
    shutil.copy(tmp_path / "0.jpg", tmp_path / "3.jpg")
    train, val = choose_splits(dataset_of(tmp_path, train=[0, 1], val=[2, 3]))
    assert (numbers(train), numbers(val)) == ({1}, {2, 3})


def test_validation_that_repeats_training_is_used_only_when_both_are_named(tmp_path):
    dataset = dataset_of(tmp_path, train=range(10), val=range(10))
    assert list(map(len, choose_splits(dataset))) == [8, 2]
    assert list(map(len, choose_splits(dataset, "train", "train"))) == [10, 10]
    with pytest.raises(InputError, match="leaves none to train on"):
        choose_splits(dataset, val_split="val")


def test_copies_of_one_photo_stay_on_one_side(tmp_path):
    for photo in range(10):
        original = picture(tmp_path / f"{photo}_jpg.rf.{'a' * 32}.jpg")
        picture(tmp_path / f"{photo}_jpg.rf.{'b' * 32}.jpg")
        shutil.copy(original, tmp_path / f"{photo}_copy.jpg")
    coco(tmp_path / "x.json", {image.name: [CAT] for image in tmp_path.glob("*.jpg")})
    rest, held = choose_splits(read_dataset(tmp_path))
    assert len(held) == 6
    assert {stem[0] for stem in contents(rest)}.isdisjoint(stem[0] for stem in contents(held))


def test_subsets_are_nested_and_leave_validation_alone(tmp_path):
    dataset = dataset_of(tmp_path, train=range(50))
    (few, val), (more, same) = (choose_splits(dataset, train_size=size) for size in (5, 20))
    assert (len(few), len(more)) == (5, 20)
    assert numbers(few) < numbers(more)
    assert numbers(val) == numbers(same) == numbers(choose_splits(dataset)[1])
    with pytest.raises(InputError, match="between 1 and the 40 training images"):
        choose_splits(dataset, train_size=41)


def test_nothing_to_train_on(tmp_path):
    with pytest.raises(InputError, match="no training split"):
        choose_splits(dataset_of(tmp_path / "a", test=range(5)))
    with pytest.raises(InputError, match="needs 2 different images"):
        choose_splits(dataset_of(tmp_path / "b", train=[1]))
    with pytest.raises(InputError, match="have no objects"):
        choose_splits(read_dataset(coco(tmp_path / "c/x.json", {"1.jpg": [], "2.jpg": []})))


def test_names_aliases_and_joins(tmp_path):
    dataset = dataset_of(
        tmp_path, train2017=[1, 2], train250=[1], valid=[3], test_a=[4], test_b=[5]
    )
    assert dataset.split("train").name == "train2017"
    assert {dataset.split(name).name for name in ("val", "Validation", "val2017")} == {"valid"}
    assert evaluation_split(dataset).name == "valid"
    joined = dataset.split("train+train250+val")
    assert list(contents(joined)) == ["1", "2", "3"]
    assert len(set(joined.image_ids)) == 3
    with pytest.raises(InputError, match="Did you mean 'valid'"):
        dataset.split("vaild")
    with pytest.raises(InputError, match="no split named 'train2014'"):
        dataset.split("train2014")
    with pytest.raises(InputError, match="could be 'test_a' or 'test_b'"):
        dataset.split("test")


def test_batches_without_split_names_are_trained_on_together(tmp_path):
    train, val = choose_splits(dataset_of(tmp_path, monday=range(5), tuesday=range(5, 10)))
    assert numbers(train) | numbers(val) == set(range(10))


def test_align_goes_by_name(tmp_path):
    split = only(read_dataset(coco(tmp_path / "x.json", {"a.jpg": [CAT, DOG]})))
    aligned = align(split, ["eel", "dog"])
    assert (aligned.classes, aligned.category_ids) == (("eel", "dog", "cat"), (3, 2, 1))
    assert contents(aligned) == contents(split)
    with pytest.raises(InputError, match="share no name"):
        align(split, ["eel"])


@pytest.mark.parametrize(
    ("change", "differs"),
    [
        (lambda folder: None, False),
        (lambda folder: voc(folder / "a.xml", [("cat", DOG[1])]), True),
        (lambda folder: voc(folder / "a.xml", [("dog", CAT[1])]), True),
        (lambda folder: voc(folder / "a.xml", [CAT], extra="<difficult>1</difficult>"), True),
        (lambda folder: picture(folder / "a.bmp"), True),  # other pixels, as many bytes
        (lambda folder: (folder / "b.bmp").rename(folder / "c.bmp"), True),
    ],
)
def test_fingerprint_follows_content_not_location(change, differs, tmp_path):
    picture(tmp_path / "one/a.bmp"), picture(tmp_path / "one/b.bmp")
    voc(tmp_path / "one/a.xml", [CAT])
    change(shutil.copytree(tmp_path / "one", tmp_path / "two"))
    one, two = (fingerprint(only(read_dataset(tmp_path / name))) for name in ("one", "two"))
    assert (one != two) == differs
