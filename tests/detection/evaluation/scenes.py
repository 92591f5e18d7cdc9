"""Small ground truths and detections, written out by the tests."""

import numpy as np

from detaug.detection.data.index import Annotations, Split
from detaug.detection.evaluation.detections import Detections


def make_split(images, classes=("cat", "dog"), image_ids=None, category_ids=None):
    """Each image is a list of (label, xyxy box), with "crowd" or "difficult" added at will."""
    objects = [row for image in images for row in image]
    boxes = np.array([row[1] for row in objects], dtype=float).reshape(-1, 4)
    labels = np.array([row[0] for row in objects], dtype=np.int32)
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    crowd, difficult = (
        np.array([flag in row[2:] for row in objects], bool) for flag in ("crowd", "difficult")
    )
    return Split(
        name="val",
        classes=tuple(classes),
        category_ids=tuple(category_ids or range(1, len(classes) + 1)),
        paths=np.array([f"{n}.jpg" for n in range(len(images))]),
        image_ids=np.array(range(len(images)) if image_ids is None else image_ids),
        sizes=np.full((len(images), 2), 640, dtype=np.int32),
        offsets=np.cumsum([0, *map(len, images)]),
        objects=Annotations(boxes, labels, crowd | difficult, areas, crowd, difficult),
    )


def make_detections(rows):
    """Each row is (image, label, xyxy box, score)."""
    return Detections(
        images=np.array([row[0] for row in rows], dtype=np.int64),
        labels=np.array([row[1] for row in rows], dtype=np.int64),
        boxes=np.array([row[2] for row in rows], dtype=float).reshape(-1, 4),
        scores=np.array([row[3] for row in rows], dtype=float),
    )


def perfect(split):
    return Detections(split.owners, split.boxes, np.ones(len(split.boxes)), split.labels)


def random_scene(seed, flag, classes=("cat", "dog", "eel")):
    """Overlapping objects of all sizes, with duplicates, wrong classes and tied scores."""
    rng = np.random.default_rng(seed)
    images, rows = [], []
    for image in range(25):
        images.append([])
        for _ in range(rng.integers(7)):
            corner, side = rng.integers(0, 80, 2), rng.choice([16, 60, 150])
            box = np.concatenate([corner, corner + side + rng.integers(0, 20, 2)])
            label = rng.integers(len(classes))
            images[-1].append((label, box, flag if rng.random() < 0.2 else ""))
            for _ in range(rng.integers(4)):
                guess = label if rng.random() < 0.8 else rng.integers(len(classes))
                noise = rng.integers(-side // 4, side // 4, 4)
                rows.append((image, guess, box + noise, round(rng.random(), 1)))
    ids = rng.permutation(len(images)) * 7
    return make_split(images, classes, image_ids=ids), make_detections(rows)
