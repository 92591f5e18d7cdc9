"""Time mosaic pipelines beside Ultralytics', and every preset beside `baseline`, on one thread.

    python benchmarks/mosaic.py DATA [--policy FILE]... [--rounds N]

Both sides start from the same photos in memory, at the size that they train on, with their own
boxes. They take alternating turns, and the clock is CPU time.
"""

import argparse
import os
import time
from functools import partial
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import cv2
import numpy as np
from ultralytics.data import augment
from ultralytics.utils.instance import Instances

from detaug.augment import Pool, Sample, load, policy_document
from detaug.augment.policies import needs_outlines, preset_names
from detaug.detection.data.load import read_dataset
from detaug.detection.reports.tables import ReportTable

PHOTOS = 48
MOSAIC = {"op": "mosaic"}
SCALE = {"op": "affine", "degrees": 0, "scale": [1, 3], "translate": [-0.1, 0.1]}
HUE = {"op": "random_adjust_hue", "max_delta": 0.015}
SATURATION = {"op": "random_adjust_saturation", "min_delta": 0.3, "max_delta": 1.7}
VALUE = {"op": "brightness", "factor": [0.6, 1.4]}
ORDERS = {
    "Mosaic, scale, flip": [MOSAIC, SCALE],
    "With HSV last": [MOSAIC, SCALE, HUE, SATURATION, VALUE],
    "With HSV straight after mosaic": [MOSAIC, HUE, SATURATION, VALUE, SCALE],
    "With brightness between hue and saturation": [MOSAIC, SCALE, HUE, VALUE, SATURATION],
}


def read_samples(data, side):
    split = max(read_dataset(data).splits.values(), key=len)
    for index in range(min(PHOTOS, len(split))):
        photo, rows = cv2.imread(str(split.path(index)), cv2.IMREAD_COLOR_RGB), split.rows(index)
        zoom = side / max(photo.shape)
        image = cv2.resize(photo, None, fx=zoom, fy=zoom)
        yield Sample(image, np.float32(split.boxes[rows] * zoom), split.labels[rows])


class TheirData:
    """What Ultralytics' transforms ask of a data set that is cached in memory."""

    cache = "ram"

    def __init__(self, samples):
        self.samples = samples

    def __len__(self):
        return len(self.samples)

    def get_image_and_label(self, index):
        sample, no_outlines = self.samples[index], np.zeros((0, 1000, 2), np.float32)
        shape = sample.image.shape[:2]
        boxes = Instances(sample.boxes.copy(), no_outlines, bbox_format="xyxy", normalized=False)
        return {"img": sample.image, "cls": sample.labels[:, None], "instances": boxes} | {
            "im_file": "",
            "ori_shape": shape,
            "resized_shape": shape,
        }


def theirs(samples, side, colour):
    """Always in their own order, which is their fastest."""
    data = TheirData(samples)
    steps = [
        augment.Mosaic(data, side),
        augment.RandomPerspective(translate=0.1, scale=0.5, size=(side, side)),
        *[augment.RandomHSV(0.015, 0.7, 0.4)] * colour,
        augment.RandomFlip(0.5),
    ]
    run = augment.Compose(steps)
    return lambda index: run(data.get_image_and_label(index))


def ours(samples, side, policy):
    pipeline, rng = load(policy, side), np.random.default_rng(0)
    pool = Pool(samples.__getitem__, [sample.labels for sample in samples])

    def run(index):
        sample = samples[index]
        return pipeline(sample.image, sample.boxes, sample.labels, rng, others=pool)

    return run


def race(sides, count, rounds):
    """Milliseconds an image, by round and side."""

    def clock(side):
        start = time.process_time()
        for index in range(3 * count):
            side(index % count)
        return 1000 * (time.process_time() - start) / (3 * count)

    return np.array([[clock(side) for side in sides] for _ in range(1 + rounds)])[1:]


def ratio(slow, fast):
    ratios = slow / fast
    return f"{np.median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--policy", action="append", default=[], help="also time this file")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    cv2.setNumThreads(1)
    samples = {side: list(read_samples(given.data, side)) for side in (320, 640)}
    timed = partial(race, count=len(samples[320]), rounds=given.rounds)

    rows = []
    for side, own in samples.items():
        for name, steps in ORDERS.items():
            policy = {"steps": steps, "scale": 1, "min_visible": 0.1}
            times = timed([ours(own, side, policy), theirs(own, side, HUE in steps)])
            means = (f"{ms:.2f}" for ms in times.mean(0))
            rows.append([name, str(side), *means, ratio(times[:, 1], times[:, 0])])
    header = ["Pipeline", "px", "detaug ms", "Ultralytics ms", "Times as fast"]
    print(ReportTable("Beside Ultralytics", header, rows).markdown())

    names = [name for name in preset_names() if not needs_outlines(policy_document(name))]
    names += given.policy
    times = timed([ours(samples[640], 640, name) for name in names])
    baseline = times[:, names.index("baseline")]
    rows = [
        [name, f"{own.mean():.2f}", ratio(own, baseline)]
        for name, own in zip(names, times.T, strict=True)
    ]
    print(ReportTable("Policies at 640 px", ["Policy", "ms", "Times `baseline`"], rows).markdown())


if __name__ == "__main__":
    main()
