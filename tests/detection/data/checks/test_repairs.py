import pytest

from detaug.augment.errors import InputError
from detaug.detection.data.load import read_dataset
from tests.detection.data.builders import CAT, DOG, coco, objects, only, voc


@pytest.mark.parametrize(
    ("box", "kept", "kind", "level"),
    [
        ((-0.2, 5, 100.4, 80), (0, 5, 100, 80), "box-clipped", "note"),
        ((50, 5, 140, 60), (50, 5, 100, 60), "box-outside", "warning"),
        ((120, 5, 140, 60), None, "box-empty", "warning"),
        ((10, 20, 50, 20), None, "box-empty", "warning"),
        ((50, 20, 10, 60), None, "box-inverted", "warning"),
        ((10, 20, "nan", 60), None, "box-missing", "warning"),
        (("inf", 20, "inf", 60), None, "box-missing", "warning"),
    ],
)
def test_each_repair_is_reported_and_keeps_labels_with_boxes(box, kept, kind, level, tmp_path):
    file = voc(tmp_path / "a.xml", [CAT, ("eel", box), DOG])
    dataset = read_dataset(tmp_path)
    assert objects(only(dataset)) == [CAT, *([("eel", kept)] if kept else []), DOG]
    assert [(f.kind, f.level, f.file) for f in dataset.findings] == [(kind, level, str(file))]


BOXES = [(60, 50, 90, 70), (5, 5, 40, 40), (70, 10, 95, 30), (30, 45, 60, 75)]


def test_widths_written_as_corners(tmp_path):
    voc(tmp_path / "a.xml", [("cat", (x0, y0, x1 - x0, y1 - y0)) for x0, y0, x1, y1 in BOXES])
    with pytest.raises(InputError, match=r"a\.xml: .*end before they start.*mixed up with corners"):
        read_dataset(tmp_path)


def test_corners_written_as_widths(tmp_path):
    boxes = [("cat", (x0, y0, x0 + x1, y0 + y1)) for x0, y0, x1, y1 in BOXES]
    with pytest.raises(InputError, match="would fit as corners"):
        read_dataset(coco(tmp_path / "x.json", {"a.jpg": boxes}))


def test_fractions_written_as_pixels(tmp_path):
    boxes = [("cat", [value / 100 for value in box]) for box in BOXES]
    with pytest.raises(InputError, match="fractions instead of pixels"):
        read_dataset(coco(tmp_path / "x.json", {"a.jpg": boxes}))


def test_objects_that_run_off_the_image_are_no_mix_up(tmp_path):
    boxes = [("cat", (x, 50, x + 30, 110)) for x in (5, 40, 85)]
    assert len(only(read_dataset(coco(tmp_path / "x.json", {"a.jpg": boxes}))).boxes) == 3
