import cv2
import numpy as np
import pytest

from detaug.detection.config import load_config
from detaug.detection.data.load import read_dataset
from detaug.detection.data.training_data import TrainingData
from detaug.detection.evaluation.detections import Detections
from detaug.detection.experiments.search.reward import SHIFTS_PX, shifted_map, view_count


@pytest.mark.parametrize("shift", SHIFTS_PX)
def test_a_perfect_detector_sees_the_shift_and_still_scores_one(tmp_path, shift):
    image = np.zeros((192, 256, 3), np.uint8)
    image[40:120, 80:160] = 255
    for kind in ("images", "labels"):
        (tmp_path / kind).mkdir()
    cv2.imwrite(str(tmp_path / "images/a.png"), image)
    (tmp_path / "labels/a.txt").write_text(f"0 {120 / 256} {80 / 192} {80 / 256} {80 / 192}")
    (tmp_path / "classes.txt").write_text("square")
    (split,) = read_dataset(tmp_path).splits.values()
    corners = []

    def detect(split, read):
        pixels = read(0)[..., 0]
        x, y, w, h = np.multiply(cv2.boundingRect(np.uint8(pixels > 127)), 256 / pixels.shape[1])
        corners.append((x, y))
        zero = np.zeros(1, np.int64)
        return Detections(zero, np.array([[x, y, x + w, y + h]]), np.ones(1), zero)

    config = load_config("demo", ["data.image_size=64"])
    assert shifted_map(detect, config, TrainingData(split, split, 1), shift) == pytest.approx(1)
    assert corners == [(80 + 4 * shift[0], 40 + 4 * shift[1])]


def test_many_held_out_images_need_no_second_look():
    assert [view_count(images) for images in (3, 200, 1000)] == [5, 2, 1]
