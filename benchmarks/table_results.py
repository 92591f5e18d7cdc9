"""Keep the finished runs of `policy_table.py` in `table/`, and print each policy's gains.

    python benchmarks/table_results.py [DATA] --work runs/table

`table/runs.csv` has a row for each run. `table/images/` has what each detection of a run hit, from
which `mean_ap` gives the run's mAP on any resampling of the images. Without DATA it only prints.
"""

import argparse
import contextlib
import csv
import io
import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

TABLE = Path(__file__).parent / "table"
COLUMNS = ("data", "policy", "steps", "seed", "trial", "map", "map50", "precision", "seconds")
BITS = 2 ** np.arange(10)  # one for each IoU threshold


def matched(split, found):
    """Each detection's image and class, best first, and the thresholds at which it hit."""

    def index(images, labels, boxes, **more):
        sides = boxes[:, 2:] - boxes[:, :2]
        columns = {"image_id": images, "category_id": labels, "area": sides.prod(1), **more}
        columns["bbox"] = np.hstack([boxes[:, :2], sides])
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(split))],
            "categories": [{"id": label} for label in range(len(split.classes))],
            "annotations": [
                dict(zip(columns, r, strict=True), id=n) for n, r in enumerate(rows, 1)
            ],
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        objects = split.objects
        area = np.where(objects.difficult, 1e11, objects.areas)  # which no size range holds
        truth = index(split.owners, split.labels, split.boxes, iscrowd=objects.crowd, area=area)
        results = index(found["images"], found["labels"], found["boxes"], score=found["scores"])
        scorer = COCOeval(truth, results, "bbox")
        scorer.params.areaRng, scorer.params.maxDets = scorer.params.areaRng[:1], [10**6]
        scorer.evaluate()
    rows = [
        (entry["category_id"], -score, entry["image_id"], BITS @ (hit & ~skip), BITS @ skip)
        for entry in filter(None, scorer.evalImgs)
        for score, hit, skip in zip(
            entry["dtScores"], entry["dtMatches"].T > 0, entry["dtIgnore"].T > 0, strict=True
        )
    ]
    labels, _, images, hits, skipped = np.array(sorted(rows, key=lambda row: row[:3])).T.astype(
        np.uint16
    )
    # What ranks below a class's last hit changes no score.
    last = {label: place for place, label in enumerate(labels.tolist()) if hits[place]}
    kept = np.arange(len(labels)) <= [last.get(label, -1) for label in labels.tolist()]
    objects = np.zeros((len(split), len(split.classes)), np.uint16)
    np.add.at(objects, (split.owners[~split.ignored], split.labels[~split.ignored]), 1)
    columns = {"labels": labels, "images": images, "hits": hits, "skipped": skipped}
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


def read_runs():
    if not (TABLE / "runs.csv").exists():
        return []
    with (TABLE / "runs.csv").open() as file:
        return list(csv.DictReader(file))


def collect(root, work):
    from policy_table import splits

    runs = read_runs()
    (TABLE / "images").mkdir(exist_ok=True)
    for path in sorted(work.glob("*.json")):
        if not (kept := TABLE / "images" / f"{path.stem}.npz").exists():
            run = json.loads(path.read_text())
            images = matched(splits(root, run["data"])[1], dict(np.load(path.with_suffix(".npz"))))
            assert abs(mean_ap(images) - run["map"]) < 2e-3, path
            np.savez_compressed(kept, **images)
            runs.append(run | {key: f"{run[key]:.5f}" for key in ("map", "map50")})
    with (TABLE / "runs.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(runs, key=lambda run: [str(run[key]) for key in COLUMNS[:5]]))


def show():
    maps = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for run in read_runs():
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
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--work", type=Path, default=Path("runs/table"))
    given = parser.parse_args()
    if given.data:
        collect(given.data.resolve(), given.work)
    show()
