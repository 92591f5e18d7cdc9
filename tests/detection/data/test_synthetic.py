import numpy as np

from detaug.detection.data.images.decode import read_image
from detaug.detection.data.load import read_dataset
from detaug.detection.data.splits import fingerprint
from detaug.detection.data.synthetic import make_shapes


def test_shapes_are_repeatable_and_fill_their_boxes_as_their_class_says(tmp_path):
    one, two = (read_dataset(make_shapes(tmp_path / name, train=25, val=2)) for name in "ab")
    train = one.split("train")
    assert fingerprint(train) == fingerprint(two.split("train"))
    assert not one.findings
    assert set(np.diff(train.offsets)) == {0, 1, 2, 3, 4}
    shares = {"circle": np.pi / 4, "square": 1, "triangle": 0.5}
    for image, label, box in zip(train.owners, train.labels, train.boxes.astype(int), strict=True):
        bright = read_image(train.path(image)).max(axis=2) > 150
        inside = bright[box[1] : box[3], box[0] : box[2]]
        assert abs(inside.mean() - shares[train.classes[label]]) < 0.08
