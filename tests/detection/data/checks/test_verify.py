import numpy as np
import pytest
from PIL import Image

from detaug.augment.errors import InputError
from detaug.detection.data.checks.findings import Findings
from detaug.detection.data.checks.verify import readable, reconcile
from detaug.detection.data.images.decode import read_image
from detaug.detection.data.images.probes import Probes
from detaug.detection.data.load import read_dataset
from tests.detection.data.builders import (
    CAT,
    DOG,
    contents,
    exif,
    objects,
    only,
    picture,
    text,
    voc,
)


def checked(folder):
    split, findings = only(read_dataset(folder)), Findings()
    split = reconcile(split, Probes().of(split.paths.tolist()), findings)
    return split, [finding.kind for finding in findings]


def test_unreadable_image_stops_by_name_unless_skipped(tmp_path):
    for stem, box in {"a": CAT, "b": DOG, "c": CAT, "d": DOG}.items():
        voc(tmp_path / f"{stem}.xml", [box])
    picture(tmp_path / "b.jpg"), picture(tmp_path / "c.jpg"), text(tmp_path / "a.jpg", "no")
    split = only(read_dataset(tmp_path))
    with pytest.raises(InputError, match=r"a\.jpg: not an image.*1 more.*skip_unreadable=true"):
        readable(split, skip=False)
    assert contents(readable(split, skip=True)) == {"b": [DOG], "c": [CAT]}
    with pytest.raises(InputError, match="--images"):
        readable(split.subset(np.array([3])), skip=True)


def painted(path, orientation):
    """Store a 100 x 80 image that is white exactly inside the cat's box."""
    x0, y0, x1, y1 = box = (10, 10, 50, 30)
    pixels = np.zeros((80, 100), np.uint8)
    pixels[y0:y1, x0:x1] = 255
    Image.fromarray(pixels).save(path, **exif(orientation))
    return box


def white_box(path):
    ys, xs = np.nonzero(read_image(path)[..., 0])
    return xs.min(), ys.min(), xs.max() + 1, ys.max() + 1


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn_on", ["stored", "upright"])
def test_boxes_land_on_the_object_after_a_quarter_turn(orientation, drawn_on, tmp_path):
    stored = painted(tmp_path / "a.png", orientation)
    upright = white_box(tmp_path / "a.png")
    box, size = (stored, (100, 80)) if drawn_on == "stored" else (upright, (80, 100))
    voc(tmp_path / "a.xml", [("cat", box)], size=size)
    split, kinds = checked(tmp_path)
    assert (objects(split), split.sizes.tolist()) == ([("cat", upright)], [[80, 100]])
    assert kinds == (["exif-turned"] if drawn_on == "stored" else [])
    assert objects(readable(split, skip=False)) == objects(split)


def test_stored_size_with_upright_boxes_is_shown_by_the_boxes(tmp_path):
    boxes = {"a": [("cat", (10, 70, 50, 99))], "b": [CAT]}  # only the first leaves 100 x 80
    for stem, box in boxes.items():
        picture(tmp_path / f"{stem}.jpg", orientation=6)
        voc(tmp_path / f"{stem}.xml", box)
    assert contents(checked(tmp_path)[0]) == boxes


@pytest.mark.parametrize(("orientation", "size"), [(3, (100, 80)), (2, (100, 80)), (6, (90, 90))])
def test_turn_that_size_cannot_reveal_is_flagged(orientation, size, tmp_path):
    picture(tmp_path / "a.jpg", size, orientation)
    voc(tmp_path / "a.xml", [CAT], size=size)
    split, kinds = checked(tmp_path)
    assert (objects(split), kinds) == ([CAT], ["exif-unsure"])


def test_image_resized_after_labelling(tmp_path):
    picture(tmp_path / "a.jpg", (50, 40))
    voc(tmp_path / "a.xml", [CAT])
    split, kinds = checked(tmp_path)
    assert (objects(split), kinds) == ([("cat", (5, 10, 25, 30))], ["image-resized"])
    assert split.objects.areas.tolist() == [400]


def test_size_of_another_shape_is_not_guessed_at(tmp_path):
    for stem, boxes in {"a": [CAT], "b": []}.items():
        picture(tmp_path / f"{stem}.jpg", (80, 100))
        voc(tmp_path / f"{stem}.xml", boxes)
    split, kinds = checked(tmp_path)
    assert (contents(split), kinds) == ({"b": []}, ["size-mismatch"])
    assert split.sizes.tolist() == [[80, 100]]
