import numpy as np
import pytest

from detaug.detection import captions
from detaug.detection.drawing import draw_boxes

BLACK = np.zeros((400, 400, 3), np.uint8)


def inked(boxes, names, labels):
    """The pixels drawn on, beyond those of the boxes' own edges."""
    outlines = draw_boxes(BLACK, boxes, ["only"], [0] * len(boxes)).any(2)
    return draw_boxes(BLACK, boxes, names, labels).any(2) & ~outlines


def test_a_single_class_needs_no_caption():
    picture = draw_boxes(BLACK, [(100, 100, 300, 300)], ["only"], [0]).any(2)
    assert picture[100, 200] and not picture[:100].any()
    assert inked([(100, 100, 300, 300)], ["one", "two"], [0])[:100].any()


def test_captions_do_not_hide_a_crowd_and_a_key_names_its_colours():
    corners = np.mgrid[20:360:14, 20:360:14].reshape(2, -1).T
    boxes = np.hstack([corners, corners + 12])
    ink = inked(boxes, ["pedestrian", "bicycle"], np.arange(len(boxes)) % 2)
    assert not ink[20:370].any() and ink[385:].sum() > 500


@pytest.mark.parametrize("names", [("кошка", "собак"), ("猫", "犬"), ("قطة", "كلب"), ("ไก่", "ปลา")])
def test_names_in_any_script_are_told_apart(names):
    def drawn(name):
        return draw_boxes(BLACK, [(100, 100, 300, 300)], [name, "other"], [0])

    numbered = np.array_equal(drawn(names[0]), drawn("class 1"))
    assert numbered == (captions.lettering(names[0], 9) is None)
    assert numbered or not np.array_equal(*map(drawn, names))
