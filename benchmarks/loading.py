"""Time reading annotations shaped like COCO train2017's, against pycocotools.

    python benchmarks/loading.py            a quarter of the size: under a minute
    python benchmarks/loading.py --scale 1  118,000 images and 860,000 boxes, with polygons
    python benchmarks/loading.py --ten      also ten times --scale; at 1 that is a 4.4 GB file

Each reading runs in a new process. Times are CPU seconds, imports excluded. The images exist
as empty files, so detaug's time includes finding them, which pycocotools does not do.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from pathlib import Path

import numpy as np

from detaug.detection.reports.tables import ReportTable

IMAGES, BOXES, CLASSES = 118_000, 860_000, 80
POLYGON_POINTS = 24  # gives about the real file's 450 MB


def generate(folder: Path, scale: float) -> Path:
    """Write the 2017 layout, annotations in no order as in the real file."""
    rng = np.random.default_rng(0)
    images, boxes = round(IMAGES * scale), round(BOXES * scale)
    (folder / "annotations").mkdir(parents=True)
    (folder / "train2017").mkdir()
    listed = []
    for id_ in range(1, images + 1):
        name = f"{id_:012}.jpg"
        (folder / "train2017" / name).touch()
        urls = dict.fromkeys(("coco_url", "flickr_url"), f"http://example.invalid/train2017/{name}")
        listed.append({"id": id_, "file_name": name, "width": 640, "height": 480, **urls})
    categories = [{"id": id_, "name": f"class {id_}"} for id_ in range(1, CLASSES + 1)]
    polygons = [str(p.tolist()) for p in rng.uniform(0, 480, (999, 2 * POLYGON_POINTS)).round(2)]
    corners = rng.uniform(1, 239, (boxes, 4)).round(2)
    owners = rng.integers(1, images + 1, boxes)
    file = folder / "annotations/instances_train2017.json"
    with file.open("w") as out:
        out.write(f'{{"images": {json.dumps(listed)}, "annotations": [')
        for row in range(boxes):
            box = corners[row].tolist()
            out.write(
                f'{"," if row else ""}{{"segmentation": [{polygons[row % len(polygons)]}], '
                f'"area": {box[2] * box[3]:.4f}, "iscrowd": 0, "image_id": {owners[row]}, '
                f'"bbox": {box}, "category_id": {row % CLASSES + 1}, "id": {row + 1}}}'
            )
        out.write(f'], "categories": {json.dumps(categories)}}}')
    return file


def with_detaug(file: Path) -> dict[str, float]:
    from detaug.detection.data.load import read_dataset

    start = time.process_time()
    split = read_dataset(file.parents[1]).split("train")
    seconds = time.process_time() - start
    index = sum(getattr(getattr(split, field.name), "nbytes", 0) for field in fields(split))
    return {"seconds": seconds, "boxes": len(split.boxes), "index": index / 1e6, "peak": peak_mb()}


def with_pycocotools(file: Path) -> dict[str, float]:
    from pycocotools.coco import COCO

    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(str(file))
    return {"seconds": time.process_time() - start, "boxes": len(coco.anns), "peak": peak_mb()}


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=0.25, help="share of COCO train's size")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ten", action="store_true", help="add ten times the size, detaug alone")
    options = parser.parse_args()
    rows = []
    for factor in (0.1, 1, 10) if options.ten else (0.1, 1):
        ours, theirs = [], []
        with tempfile.TemporaryDirectory() as folder:
            file = apart(generate, Path(folder), options.scale * factor)
            for _ in range(options.rounds):
                ours.append(apart(with_detaug, file))
                theirs += [apart(with_pycocotools, file)] if factor <= 1 else []
            size = file.stat().st_size / 1e6
        boxes = ours[0]["boxes"]
        assert all(run["boxes"] == boxes for run in theirs)
        ratios = [b["seconds"] / a["seconds"] for a, b in zip(ours, theirs, strict=False)]
        rows.append(
            [
                f"{boxes:,}",
                f"{size:,.0f}",
                spread([run["seconds"] for run in ours]),
                spread([1e6 * run["seconds"] / boxes for run in ours]),
                spread(ratios) if theirs else "not run",
                f"{ours[0]['index']:,.0f}",
                f"{ours[0]['peak']:,.0f}",
                f"{theirs[0]['peak']:,.0f}" if theirs else "not run",
            ]
        )
    header = ["Boxes", "File, MB", "Seconds", "µs a box", "Times as fast as pycocotools"]
    header += ["Index, MB", "Peak, MB", "pycocotools' peak, MB"]
    note = f"Median and range of {options.rounds} rounds. detaug's peak includes the mapped file."
    print(ReportTable("Reading COCO annotations", header, rows, note, text_columns=0).markdown())


if __name__ == "__main__":
    main()
