"""Copies, tiles and frames stay on one side, and nothing else is grouped."""

import hashlib
import shutil
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from detaug.augment.errors import InputError
from detaug.detection.data.checks.leaks import leaks
from detaug.detection.data.checks.sources import find_sources
from detaug.detection.data.checks.survey import survey
from detaug.detection.data.checks.verify import prepared
from detaug.detection.data.load import read_dataset
from detaug.detection.data.splits import choose_splits, parts
from tests.detection.data.builders import found, labelled, only, scene, stems, text

CHANGES = {
    "saved again": lambda image: image,
    "shrunk": lambda image: image.resize((image.width // 2, image.height // 2)),
    "stretched": lambda image: image.resize((200, 200)),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "recoloured": lambda image: ImageEnhance.Color(image).enhance(0.7),
}


def unrelated(folder, names, label=lambda name: 0):
    for number, name in enumerate(names):
        labelled(folder / f"{name}.jpg", scene(number), [(label(name), 0.2, 0.2, 0.6, 0.7)])


def sources(folder, **options):
    dataset = read_dataset(folder, **options)
    return len(set(find_sources(dataset, only(dataset)).keys))


def clip(folder, name, seed, frames, first=0):
    """A pan across one scene, with an object that crosses it."""
    wide = scene(seed, (400, 120))
    for frame in range(frames):
        box = (0, 0.02 * frame, 0.2, 0.02 * frame + 0.2, 0.6)
        labelled(folder / f"{name.format(first + frame)}.jpg", wide[:, 3 * frame :][:, :160], [box])


def fixed_camera(folder, names, side):
    for number, name in enumerate(names):
        rng, pixels, boxes = np.random.default_rng([len(names), number]), scene(0, (400, 300)), []
        for x, y in rng.integers(0, 280, (3, 2)):
            pixels[y : y + side, x : x + side] = 255
            boxes.append((0, x / 400, y / 300, (x + side) / 400, (y + side) / 300))
        labelled(folder / f"{name}.jpg", pixels, boxes)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("boxes", [[(0, 0.2, 0.2, 0.6, 0.7)], [(0, 0.5, 0.1, 0.9, 0.4)]])
def test_a_changed_copy_in_validation_is_a_leak_and_is_not_trained_on(tmp_path, change, boxes):
    unrelated(tmp_path / "train", "abcdef")
    labelled(tmp_path / "val/new.jpg", scene(99))
    labelled(tmp_path / "val/copy.jpg", change(Image.fromarray(scene(2))), boxes, quality=60)
    dataset = read_dataset(tmp_path)
    train, val = choose_splits(dataset)
    assert (stems(train), stems(val)) == (set("abdef"), {"new", "copy"})
    (leak,) = found(survey(dataset, 320), "leak")
    assert leak.file.endswith("copy.jpg") and leak.message.endswith("c.jpg.")
    assert len(choose_splits(read_dataset(tmp_path, group="none"))[0]) == 6


def test_one_roboflow_source_name_is_a_leak_whatever_the_pixels(tmp_path):
    unrelated(tmp_path / "train", [f"{name}_jpg.rf.{'a' * 32}" for name in "xy"])
    labelled(tmp_path / f"valid/x_jpg.rf.{'b' * 32}.jpg", scene(99))
    assert [stem[0] for stem in stems(choose_splits(read_dataset(tmp_path))[0])] == ["y"]


@pytest.mark.parametrize("side", [3, 16])
def test_scenes_from_a_fixed_camera_are_neither_copies_nor_one_source(tmp_path, side):
    fixed_camera(tmp_path / "train", [f"img_{n:03}" for n in range(30)], side)
    assert sources(tmp_path) == 30
    fixed_camera(tmp_path / "val", [f"img_{n:03}" for n in range(30, 38)], side)
    for suffix in (".jpg", ".txt"):
        shutil.copy(tmp_path / f"train/img_007{suffix}", tmp_path / f"val/again{suffix}")
    Image.open(tmp_path / "val/again.jpg").resize((200, 150)).save(tmp_path / "val/again.jpg")
    dataset = survey(read_dataset(tmp_path), 320)
    assert [leak.file[-9:] for leak in found(dataset, "leak")] == ["again.jpg"]
    assert not found(dataset, "sources-shared") and not found(dataset, "image-labelled-twice")


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (
            [
                f"{photo}_{tile}"
                for photo in ("oak", "elm", "ash", "fir", "yew")
                for tile in range(6)
            ],
            5,
        ),
        ([f"DJI_004{photo}_{tile}" for photo in range(3) for tile in range(12)], 3),
        ([f"P{p}_{x}_{y}" for p in (17, 40, 52) for x in (0, 512) for y in (0, 512, 1024)], 3),
        ([f"{clip}_frame{n}" for clip, ns in (("am", (1, 9)), ("pm", (4, 70, 80))) for n in ns], 2),
        ([f"img_{n:03}" for n in range(30)], 30),
        ([f"frame_{n:06}" for n in range(30)], 30),
        ([f"{kind}_{n}" for kind in ("IMG", "cam") for n in range(15)], 30),
        ([f"20{year:02}_{year * 97 + 7 * n:06}" for year in range(7, 13) for n in range(5)], 30),
    ],
    ids=["tiles", "few photos", "rows", "frames", "numbered", "cvat", "two cameras", "years"],
)
def test_names_tell_sources_apart(tmp_path, names, count):
    unrelated(tmp_path, names)
    assert sources(tmp_path) == count


def test_images_named_after_their_class_are_not_one_source(tmp_path):
    unrelated(
        tmp_path,
        [f"{kind}_{n}" for kind in "abcdef" for n in range(5)],
        lambda n: "abcdef".index(n[0]),
    )
    assert sources(tmp_path) == 30


@pytest.mark.parametrize("name", ["{clip}/{{:06}}", "{clip}{{}}", "{{:04}}"])
def test_the_frames_of_a_clip_are_found_by_their_pixels_and_held_out_together(tmp_path, name):
    for seed, word in enumerate(["north", "east", "south", "west"]):
        clip(tmp_path, name.format(clip=word), seed, 10, first=10 * seed)
    dataset = read_dataset(tmp_path)
    _, val = choose_splits(dataset)
    clips = {int("".join(filter(str.isdigit, stem))) // 10 for stem in stems(val)}
    assert (len(val), len(clips)) == (10, 1)
    folds = np.array(list(parts(dataset, only(dataset), 10)))
    assert folds.sum(axis=1).tolist() == [10] * 3 and folds.sum(axis=0).max() == 1
    (note,) = found(survey(dataset, 320), "sources")
    assert "come from 4 sources" in note.message


def test_a_single_clip_gives_a_run_of_consecutive_frames(tmp_path):
    clip(tmp_path, "{}", 0, 40)
    held = sorted(map(int, stems(choose_splits(read_dataset(tmp_path))[1])))
    assert held == list(range(held[0], held[0] + 8))


def test_splits_that_share_photos_but_no_picture_are_counted_and_kept(tmp_path):
    for number in range(12):
        side = "val" if number in (1, 3, 10, 11) else "train"
        labelled(tmp_path / side / f"IMG_{number // 2}_crop_{number % 2}.jpg", scene(number))
    dataset = survey(read_dataset(tmp_path), 320)
    assert [finding.count for finding in found(dataset, "sources-shared")] == [2]
    assert list(map(len, choose_splits(dataset))) == [8, 4] and not found(dataset, "leak")


def test_a_pattern_overrides_what_is_found(tmp_path):
    unrelated(tmp_path, [f"{n}-{patient}_crop_{n}" for patient in "abc" for n in range(4)])
    assert sources(tmp_path, group=r"-(\w)_") == 3
    assert sources(tmp_path, group="none") == 12
    for pattern, cause in {
        "(": "not a regular",
        "a": "a group in brackets",
        "(z)": "no image",
    }.items():
        with pytest.raises(InputError, match=cause):
            sources(tmp_path, group=pattern)


@pytest.mark.parametrize("folders", [[""], ["monday/", "tuesday/"]])
def test_a_set_without_leaks_is_held_out_as_by_format_1(tmp_path, folders):
    names = [f"{folders[n % len(folders)]}photo{n}" for n in range(30)]
    unrelated(tmp_path, names)
    names.sort(key=lambda name: hashlib.sha256(f"hold out/{name}.jpg".encode()).hexdigest())
    assert stems(choose_splits(read_dataset(tmp_path))[1]) == {n.split("/")[-1] for n in names[:6]}


@pytest.mark.parametrize("place", ["images/new", "new"])
def test_an_image_added_in_a_new_folder_moves_no_other_far(tmp_path, place):
    unrelated(tmp_path / "images", [f"photo{n}" for n in range(40)])
    before = stems(choose_splits(read_dataset(tmp_path))[1])
    labelled(tmp_path / place / "added.jpg", scene(99))
    assert stems(choose_splits(read_dataset(tmp_path))[1]) <= before | {"added"}


def test_copies_with_other_boxes_each_get_every_object_once(tmp_path):
    first, second, nearly = (
        (0, 0.1, 0.1, 0.4, 0.4),
        (1, 0.5, 0.5, 0.9, 0.9),
        (0, 0.11, 0.1, 0.4, 0.42),
    )
    unrelated(tmp_path / "train", "abc")
    labelled(tmp_path / "train/twice.png", scene(9), [first])
    labelled(
        tmp_path / "train/twice2.jpg",
        Image.fromarray(scene(9)).resize((320, 240)),
        [nearly, second],
    )
    labelled(tmp_path / "val/v.jpg", scene(10))
    text(tmp_path / "classes.txt", "a\nb")
    dataset = read_dataset(tmp_path)
    assert len(found(survey(dataset, 320), "image-labelled-twice")) == 1
    split = prepared(dataset, dataset.split("train"), skip=False)
    for image in (3, 4):
        shares = split.boxes[split.rows(image)] / np.tile(split.sizes[image], 2)
        assert shares == pytest.approx(np.array([first[1:], second[1:]]))


@pytest.mark.parametrize("name", ["bccd", "cards", "hituav", "facades"])
def test_changed_copies_of_real_images_are_found(real_data, tmp_path, name):
    dataset = read_dataset(real_data / name)
    train = dataset.split("train")
    some = train.subset(np.arange(0, len(train), len(train) // 20)[:20])
    paths = [str(tmp_path / f"{image}.jpg") for image in range(len(some))]
    for image, change in zip(range(len(some)), cycle(CHANGES.values())):
        change(Image.fromarray(some.image(image))).save(paths[image], quality=70)
    pairs = leaks(dataset, train, replace(some, paths=np.array(paths)))
    assert len(set(pairs[:, 1])) >= 19 and len(set(pairs[:, 0])) <= 21
