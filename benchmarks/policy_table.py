"""Train a table of real runs, data sets by policies, to try search designs and verdict rules on.

    python -m benchmarks.policy_table DATA --work runs/table

Start it once for each core. The processes share the work, and go on after a stop. Each run trains
the table's `recipe.yaml` on 64 images, and is scored on other training images: never on the split
that the evidence is scored on. The table's `plan.yaml` lists the runs.
"""

import csv
import hashlib
import json
import shutil
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from filelock import FileLock

from benchmarks.table_results import TABLE, matched
from benchmarks.workers import work_through, worker_options
from detaug.augment.search_space import policy_at
from detaug.detection.config import load_config
from detaug.detection.data.checks.verify import readable
from detaug.detection.data.load import read_dataset
from detaug.detection.data.training_data import TrainingData
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.inference.predictor import Predictor
from detaug.detection.training.run import train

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
def open_set(root, name):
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
    splits = (readable(usable.subset(np.sort(rows)), skip=False) for rows in (trained, scored))
    return TrainingData(*splits, cache_mb=2048)


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def point_of(words):
    """The search's switches, with any strength last."""
    point = {word: True for word in words if isinstance(word, str)}
    return point | ({} if words[-1] in point else {"strength": words[-1]})


def policy_named(name, plan):
    """A plan gives a preset's name, a policy, or a list of switches."""
    if isinstance(policy := plan["policies"][name], list):
        return policy_at(point_of(policy), name)
    return policy if isinstance(policy, str) else {"name": name} | policy


def run(cell, plan, given):
    """Train one cell, and save its scores and what each detection hit."""
    began, work = time.perf_counter(), given.work
    settings = {
        "data.path": given.data / cell.data,
        "train.max_steps": cell.steps // 4 if cell.trial else cell.steps,
        "train.workers": 0,
        "seed": cell.seed,
        "augment": policy_named(cell.policy, plan),
    }
    config = load_config(given.table / "recipe.yaml", **settings)
    if cell.trial:
        start = cell._replace(policy="baseline", trial=False)
        weights = work / f"{start.name}.pt"
        with FileLock(work / f"{start.name}.lock"):
            if not weights.exists():
                run(start, plan, given)
        began = time.perf_counter()
        architecture = Checkpoint.load(weights).architecture
        config = config.model_copy(update={"start_from": weights, "model": architecture})
    data, folder = open_set(given.data, cell.data), work / cell.name
    metrics = train(config, folder, data=data, resume=True)
    images = data.validation_samples(config.data)
    found = Predictor.load(folder).detect(data.val, read=images.image)
    np.savez_compressed(work / f"{cell.name}.npz", **matched(data.val, found))
    if cell.policy == "baseline" and not cell.trial:
        (folder / "last.pt").replace(work / f"{cell.name}.pt")
    kept = {key: metrics[key] for key in ("map", "map50", "precision")}
    kept["seconds"] = round(time.perf_counter() - began)
    (work / f"{cell.name}.json").write_text(json.dumps(cell._asdict() | kept))
    shutil.rmtree(folder)
    speed = f"{metrics['images_per_second']:.0f} images/s, {metrics['data_wait_share']:.0%} loading"
    print(f"{cell.name}: mAP {100 * kept['map']:.1f} in {kept['seconds']} s, {speed}", flush=True)


def main():
    parser = worker_options(__doc__, "runs/table")
    parser.add_argument("--table", type=Path, default=TABLE)
    given = parser.parse_args()
    plan = yaml.safe_load((given.plan or given.table / "plan.yaml").read_text())
    kept = {path.stem for path in given.table.glob("images/*")}
    cells = [cell for cell in planned(plan) if cell.name not in kept]
    work_through(lambda: cells, lambda cell: run(cell, plan, given), given)


if __name__ == "__main__":
    main()
