"""Train a table of real runs, data sets by policies, to try search designs and verdict rules on.

    python benchmarks/policy_table.py DATA --work runs/table

Start it once for each core. The processes share the work, and go on after a stop. Each run trains
`table/recipe.yaml` on 64 images, and is scored on other training images: never on the split that
the evidence is scored on. `table/plan.yaml` lists the runs, and is read again before each.
"""

import argparse
import csv
import hashlib
import json
import shutil
import time
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
import yaml
from filelock import FileLock, Timeout

from detaug.detection.config import load_config
from detaug.detection.data.checks.verify import readable
from detaug.detection.data.load import read_dataset
from detaug.detection.data.training_data import TrainingData
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.inference.predictor import Predictor
from detaug.detection.processes import keep_freed_memory
from detaug.detection.training.run import train

TABLE = Path(__file__).parent / "table"
# The splits that the table may use. The evidence is scored on the others.
SETS = {
    "cards": "train",
    "bccd": "train+val",
    "aquarium": "train",
    "voc07_small": "train",
    "hituav": "train",
    "facades": "train",
    "raccoon": "all",
}
TRAINED, MOST_SCORED = 64, 500


class Cell(NamedTuple):
    data: str
    policy: str
    steps: int
    seed: int
    trial: bool

    @property
    def name(self):
        return f"{self.data}.{self.policy}.{self.steps}.{self.seed}" + ".trial" * self.trial


def planned(plan):
    for line in plan["runs"]:
        for seed in line["seeds"]:
            for policy in plan["policies"] if line["policies"] == "all" else line["policies"]:
                for data in line.get("data", SETS):
                    yield Cell(data, policy, line["steps"], seed, line.get("trial", False))


@cache
def splits(root, name):
    """The images to train on and to score on, chosen by their names alone."""
    dataset = read_dataset(root / name)
    usable = dataset.split(SETS[name])
    names = [Path(path).name for path in usable.paths.tolist()]
    order = sorted(range(len(names)), key=lambda i: sha256(f"subset/{names[i]}"))
    if name == "raccoon":  # only its CSV files give the split
        with (root / name / "data" / "test_labels.csv").open() as file:
            tested = {row["filename"] for row in csv.DictReader(file)}
        order = [i for i in order if names[i] not in tested]
    own = set(dataset.split(SETS[name].split("+")[0]).paths.tolist())
    trained = [i for i in order if usable.paths[i] in own][:TRAINED]
    scored = [i for i in order if i not in trained][:MOST_SCORED]
    unsure = np.array([label == "DontCare" for label in usable.classes])[usable.labels]
    usable = usable.with_columns(
        crowd=usable.objects.crowd | unsure, ignored=usable.ignored | unsure
    )
    return [readable(usable.subset(np.sort(rows)), skip=False) for rows in (trained, scored)]


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def run(cell, policies, root, work):
    """Train one cell, and save its detections and its scores."""
    began, policy = time.process_time(), policies[cell.policy]
    settings = {
        "data.path": root / cell.data,
        "train.max_steps": cell.steps // 4 if cell.trial else cell.steps,
        "seed": cell.seed,
        "augment": policy if isinstance(policy, str) else {"name": cell.policy} | policy,
    }
    config = load_config(TABLE / "recipe.yaml", **settings)
    if cell.trial:
        start = cell._replace(policy="baseline", trial=False)
        weights = work / f"{start.name}.pt"
        with FileLock(work / f"{start.name}.lock"):
            if not weights.exists():
                run(start, policies, root, work)
        began = time.process_time()
        architecture = Checkpoint.load(weights).architecture
        config = config.model_copy(update={"start_from": weights, "model": architecture})
    data, folder = TrainingData(*splits(root, cell.data), cache_mb=2048), work / cell.name
    metrics = train(config, folder, data=data, resume=True)
    found = Predictor.load(folder).detect(data.val)
    np.savez_compressed(work / f"{cell.name}.npz", **asdict(found))
    if cell.policy == "baseline" and not cell.trial:
        (folder / "last.pt").replace(work / f"{cell.name}.pt")
    kept = {key: metrics[key] for key in ("map", "map50", "precision")}
    kept["seconds"] = round(time.process_time() - began)
    (work / f"{cell.name}.json").write_text(json.dumps(cell._asdict() | kept))
    shutil.rmtree(folder)
    print(f"{cell.name}: mAP {100 * kept['map']:.1f} in {kept['seconds']} s", flush=True)


def finished(cell, work):
    return any(
        path.exists()
        for path in (work / f"{cell.name}.json", TABLE / "images" / f"{cell.name}.npz")
    )


def train_next(root, work, plan_file):
    plan = yaml.safe_load(plan_file.read_text())
    for cell in planned(plan):
        if finished(cell, work):
            continue
        try:
            held = FileLock(work / f"{cell.name}.lock").acquire(timeout=0)
        except Timeout:
            continue
        with held:
            if not finished(cell, work):
                run(cell, plan["policies"], root, work)
                return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/table"))
    parser.add_argument("--plan", type=Path, default=TABLE / "plan.yaml")
    given = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    given.work.mkdir(parents=True, exist_ok=True)
    while train_next(given.data.resolve(), given.work.resolve(), given.plan):
        pass


if __name__ == "__main__":
    main()
