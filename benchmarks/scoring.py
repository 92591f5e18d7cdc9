"""Time scoring beside pycocotools: `python benchmarks/scoring.py [--images 5000]`."""

import argparse
import io
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detaug.detection.data.index import Annotations, Split
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.matching import box_areas, xywh
from detaug.detection.evaluation.scoring import score
from detaug.detection.reports.tables import ReportTable

CLASSES = 80
DETECTIONS = 100


def make_scene(images: int) -> tuple[Split, Detections]:
    """About 7 objects an image, as in COCO; a third of the detections are near one of them."""
    rng = np.random.default_rng(0)

    def random_boxes(count: int) -> np.ndarray:
        corners = rng.uniform(0, 400, (count, 2))
        return np.hstack([corners, corners + rng.uniform(8, 240, (count, 1)) * [1, 0.8]])

    counts = rng.geometric(1 / 7.3, images).clip(max=63)
    offsets = np.concatenate([[0], counts.cumsum()])
    boxes = random_boxes(offsets[-1])
    labels = rng.integers(CLASSES, size=len(boxes), dtype=np.int32)
    crowd = rng.random(len(boxes)) < 0.01
    split = Split(
        name="val",
        classes=tuple(f"class {n}" for n in range(CLASSES)),
        category_ids=tuple(range(CLASSES)),
        paths=np.full(images, ""),
        image_ids=np.arange(images),
        sizes=np.full((images, 2), 640, dtype=np.int32),
        offsets=offsets,
        objects=Annotations(boxes, labels, crowd, box_areas(boxes), crowd, np.zeros_like(crowd)),
    )
    owners = np.repeat(np.arange(images), DETECTIONS)
    source = offsets[owners] + rng.integers(counts[owners])
    near = rng.random(len(owners)) < 1 / 3
    moved = boxes[source] + rng.normal(0, 0.08, (len(owners), 4)) * xywh(boxes)[source, 2:3]
    return split, Detections(
        images=owners,
        boxes=np.where(near[:, None], moved, random_boxes(len(owners))),
        scores=rng.random(len(owners)) * np.where(near, 1, 0.6),
        labels=np.where(near, split.labels[source], rng.integers(CLASSES, size=len(owners))),
    )


def pycocotools_scorer(split: Split, found: Detections) -> Callable[[], float]:
    """Index the ground truth and the results beforehand, so that only scoring is timed."""
    truth = COCO()
    columns = (
        split.owners,
        split.labels,
        xywh(split.boxes),
        split.objects.areas,
        split.objects.crowd,
    )
    keys = "image_id", "category_id", "bbox", "area", "iscrowd"
    rows = zip(*(column.tolist() for column in columns), strict=True)
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(split))],
        "categories": [{"id": label} for label in range(CLASSES)],
        "annotations": [dict(zip(keys, row, strict=True), id=n) for n, row in enumerate(rows, 1)],
    }
    truth.createIndex()
    results = truth.loadRes(
        np.column_stack([found.images, xywh(found.boxes), found.scores, found.labels])
    )

    def run() -> float:
        evaluator = COCOeval(truth, results, "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
        return float(evaluator.stats[0])

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=500, help="5000 is COCO's validation set")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    scene = make_scene(options.images)
    with redirect_stdout(io.StringIO()):
        scorers = {"pycocotools": pycocotools_scorer(*scene)} | {
            f"detaug {metric}": partial(lambda name: score(*scene, name).map, metric)
            for metric in ("coco", "voc07", "voc12")
        }
        maps, seconds = {}, {name: [] for name in scorers}
        for _ in range(options.rounds):
            for name, scorer in scorers.items():
                start = time.perf_counter()
                maps[name] = scorer()
                seconds[name].append(time.perf_counter() - start)
    rows = []
    for name, times in seconds.items():
        ratios = np.divide(seconds["pycocotools"], times)
        spread = f"{np.median(ratios):.0f} ({ratios.min():.0f} to {ratios.max():.0f})"
        rows.append([name, f"{maps[name]:.6f}", f"{np.median(times):.3f}", spread])
    title = f"Scoring {options.images:,} images with {options.images * DETECTIONS:,} detections"
    print(ReportTable(title, ["scorer", "mAP", "seconds", "times as fast"], rows).markdown())


if __name__ == "__main__":
    main()
