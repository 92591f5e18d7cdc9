from itertools import count, islice

import numpy as np
import pytest
from PIL import ExifTags, Image

from detaug.augment.errors import InputError
from tests.detection.blobs import blob_predictor, with_white


def test_boxes_are_in_each_images_own_coordinates_and_order():
    sizes = [(960, 480), (48, 24), (300, 600), (96, 96)] * 20
    boxes = [(w // 4, h // 3, w // 2, h) for w, h in sizes]
    images = (with_white(size, box) for size, box in zip(sizes, boxes, strict=True))
    for found, size, box in zip(blob_predictor().predict(images), sizes, boxes, strict=True):
        assert (found.size, found.names) == (size, ["blob"])
        assert found.boxes[0] == pytest.approx(box)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    stored = Image.fromarray(np.rot90(with_white((480, 960), (40, 80, 200, 400))))
    stored.save(tmp_path / "photo.jpg", exif=exif)
    (found,) = blob_predictor().predict(str(tmp_path))
    assert (found.path, found.size) == (tmp_path / "photo.jpg", (480, 960))
    assert found.boxes.tolist() == [[40, 80, 200, 400]]


def test_the_threshold_includes_itself():
    image, predictor = with_white((96, 96), (8, 8, 40, 40)), blob_predictor(threshold=0.75)
    assert predictor(image).scores.tolist() == [0.75]
    assert predictor(image, threshold=0.7500001).boxes.shape == (0, 4)


def test_a_crowded_image_keeps_all_its_objects():
    dots = [(x, y, x + 3, y + 3) for x in range(0, 96, 6) for y in range(0, 96, 6)]
    images = [with_white((96, 96), *dots[:number]) for number in (2, 256, 0, 100)]
    assert [len(found.boxes) for found in blob_predictor().predict(images)] == [2, 256, 0, 100]
    assert [len(found.boxes) for found in blob_predictor().predict(images, limit=5)] == [2, 5, 0, 5]


def test_an_endless_video_is_read_only_a_little_ahead():
    frame, numbers = with_white((96, 64)), count()

    def frames():
        for number in numbers:
            frame[:] = with_white((96, 64), (number % 50, 0, 60, 10))
            yield frame

    found = islice(blob_predictor().predict(frames()), 200)
    assert [one.boxes[0, 0] for one in found] == [number % 50 for number in range(200)]
    assert next(numbers) < 400


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((8, 8, 3)), "uint8"),
        (np.zeros((3, 8, 8), np.uint8), "transpose"),
        ([[0, 0, 0]], "NumPy array"),
        ("absent.jpg", "missing"),
    ],
)
def test_a_bad_image_is_explained(image, message):
    with pytest.raises(InputError, match=message):
        list(blob_predictor().predict([image]))
