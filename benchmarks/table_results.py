"""Keep the finished runs of `policy_table.py` in their table, and print each policy's gains.

    python -m benchmarks.table_results --work runs/table

A table's `runs.csv` has a row for each run. Its `images/` has what each detection of a run hit,
from which `mean_ap` gives the run's mAP on any resampling of the images.
"""

import argparse
import csv
import json
import shutil
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

import numpy as np

from detaug.detection.evaluation.matching import match
from detaug.detection.evaluation.scores import IOU_THRESHOLDS

TABLES = Path(__file__).parent / "table"
TABLE = TABLES / "yolo"
COLUMNS = ("data", "policy", "steps", "seed", "trial", "map", "map50", "precision", "seconds")
BITS = 2 ** np.arange(10)  # one for each IoU threshold


def matched(split, found):
    """Each detection's image and class, best first, and the thresholds at which it hit."""
    matches = match(split, found)
    hits, wrong = np.stack([matches.judge(iou, split.ignored) for iou in IOU_THRESHOLDS], 1)
    found = matches.detections
    columns = {"labels": found.labels, "images": found.images}
    columns |= {"hits": BITS @ hits, "skipped": BITS @ ~(hits | wrong)}
    order = np.lexsort((-found.scores, found.labels))
    columns = {name: column[order].astype(np.uint16) for name, column in columns.items()}
    # What ranks below a class's last hit changes no score.
    last, places = np.full(len(split.classes), -1), np.flatnonzero(columns["hits"])
    np.maximum.at(last, columns["labels"][places], places)
    kept = np.arange(len(order)) <= last[columns["labels"]]
    objects = np.zeros((len(split), len(split.classes)), np.uint16)
    np.add.at(objects, (split.owners[~split.ignored], split.labels[~split.ignored]), 1)
    return {name: column[kept] for name, column in columns.items()} | {"objects": objects}


def mean_ap(run, weights=None):
    """COCO's mAP with each image counted `weights` times."""
    weights = np.ones(len(run["objects"])) if weights is None else weights
    aps = []
    for label, objects in enumerate(weights @ run["objects"]):
        rows = run["labels"] == label
        hits, skipped = (run[name][rows] & BITS[:, None] > 0 for name in ("hits", "skipped"))
        found, counted = ((a * weights[run["images"][rows]]).cumsum(1) for a in (hits, ~skipped))
        for recalled, precision in (
            zip(found, found / counted.clip(1e-9), strict=True) if objects else ()
        ):
            best = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
            aps.append(best[np.searchsorted(recalled / objects, np.linspace(0, 1, 101))].mean())
    return fmean(aps)


def read_runs(table=TABLE):
    if not (table / "runs.csv").exists():
        return []
    with (table / "runs.csv").open() as file:
        return list(csv.DictReader(file))


def collect(work, table):
    runs = read_runs(table)
    (table / "images").mkdir(exist_ok=True)
    for path in sorted(work.glob("*.json")):
        if not (kept := table / "images" / f"{path.stem}.npz").exists():
            run = json.loads(path.read_text())
            # Overlapping objects are matched by VOC's rule there, and by COCO's in `map`.
            assert abs(mean_ap(dict(np.load(path.with_suffix(".npz")))) - run["map"]) < 0.01, path
            shutil.copyfile(path.with_suffix(".npz"), kept)
            runs.append(run | {key: f"{run[key]:.5f}" for key in ("map", "map50")})
    with (table / "runs.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(runs, key=lambda run: [str(run[key]) for key in COLUMNS[:5]]))


def show(table):
    maps = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for run in read_runs(table):
        kind = f"{run['steps']} steps" + ", trials" * (run["trial"] == "True")
        maps[kind][run["policy"]][run["data"]].append(100 * float(run["map"]))
    for kind, policies in maps.items():
        base = {data: fmean(seeds) for data, seeds in policies.pop("baseline", {}).items()}
        print(f"\n{kind:20}", *(f"{data[:8]:>8}" for data in [*base, "mean", "median"]))
        print(f"{'baseline mAP':20}", *(f"{value:8.1f}" for value in base.values()))
        gains = {
            policy: {
                data: fmean(seeds) - base[data] for data, seeds in sets.items() if data in base
            }
            for policy, sets in policies.items()
        }
        for policy, own in sorted(gains.items(), key=lambda item: -sum(item[1].values())):
            cells = [own.get(data) for data in base]
            cells += [fmean(cells), median(cells)] if cells and None not in cells else []
            print(f"{policy:20}", *(" " * 8 if cell is None else f"{cell:+8.1f}" for cell in cells))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--work", type=Path, help="without it, only print")
    parser.add_argument("--table", type=Path, default=TABLE)
    given = parser.parse_args()
    if given.work:
        collect(given.work, given.table)
    show(given.table)
