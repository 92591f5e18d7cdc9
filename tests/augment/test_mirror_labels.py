"""An arrow's label says which way it points, whatever flips it has been through."""

import pickle

import numpy as np
import pytest

from detaug.augment import Sample, load

LEFT, RIGHT, OTHER = 4, 9, 1


def arrows():
    """A left arrow is red on its left half; the third object has no direction."""
    image = np.zeros((100, 100, 3), np.uint8)
    image[10:30, 10:20, 0] = image[10:30, 20:30, 2] = 255
    boxes = np.array([[10, 10, 30, 30], [70, 70, 90, 90]], np.float32)
    return Sample(image, boxes, np.array([LEFT, OTHER]))


@pytest.mark.parametrize(
    "steps",
    [
        [],
        ["random_horizontal_flip"],
        [{"op": "flip_in_boxes", "divisor": 2}],
        [{"op": "paste", "flip": 0.5, "scale": 1, "max_cover": 0}],
        [{"op": "albumentations", "transform": "HorizontalFlip", "probability": 0.5}],
    ],
)
def test_a_mirrored_pair_swaps_under_every_flip(steps, pool):
    pipeline = load({"steps": steps, "scale": 1}, 100, mirror_labels=[(LEFT, RIGHT)])
    pipeline, sample, seen = pickle.loads(pickle.dumps(pipeline)), arrows(), set()
    for seed in range(30):
        result = pipeline.run(sample, np.random.default_rng(seed), others=pool(sample))
        for (x0, y0, _, y1), label in zip(result.boxes.astype(int), result.labels, strict=True):
            red, _, blue = result.image[(y0 + y1) // 2, x0 + 4]
            assert label == (LEFT if red > 127 else RIGHT if blue > 127 else OTHER)
        seen.update(result.labels.tolist())
    assert seen == {LEFT, RIGHT, OTHER} and sample.labels.tolist() == [LEFT, OTHER]
