"""How well does each cheap score rank twelve policies, against full trainings of them?

    python benchmarks/search_scores.py quick data.path=DATA data.train_size=50 train.max_steps=320

This costs 22 trainings, and resumes if it is run again.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import rankdata, spearmanr

from detaug.augment.search_space import policy_at
from detaug.detection.checkpoints import Checkpoint
from detaug.detection.config import load_config
from detaug.detection.data.splits import hold_out
from detaug.detection.experiments.compare import run_name
from detaug.detection.experiments.search.runner import held_out_loss
from detaug.detection.inference import Predictor
from detaug.detection.reports.tables import Table
from detaug.detection.training.data import TrainingData
from detaug.detection.training.run import train

FAMILIES = [
    *("no_flip", "vertical_flip", "quarter_turn", "scale", "crop", "mosaic"),
    *("rotate", "shift", "colour", "cutout", "in_boxes"),
]
# Plackett and Burman's 12 runs: baseline, and every rotation of this row.
ROW = np.array([1, 1, 0, 1, 1, 1, 0, 0, 0, 1, 0], bool).tolist()
POINTS = [{}, *(dict(zip(FAMILIES, ROW[-n:] + ROW[:-n], strict=True)) for n in range(11))]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("runs/search-scores"))
    given = parser.parse_intermixed_args()
    full = load_config(given.recipe, given.overrides, **{"eval.times": 1})
    if not full.train.max_steps:
        parser.error("set train.max_steps")

    def run(config, data, point, seed):
        config = config.updated({"augment": policy_at(point), "seed": seed})
        folder = given.out / run_name(config, data)
        mean_ap = train(config, folder, data=data, resume=True)["map"]
        return folder, mean_ap, -held_out_loss(Predictor.load(folder), data)

    whole = TrainingData.open(full)
    most, quarter = hold_out(whole.train, 0.25)
    usual, few = (
        TrainingData(*pair, whole.cache_mb) for pair in ((most, quarter), (quarter, most))
    )
    start = run(full, usual, {}, 0)[0].resolve()
    short = full.updated({"train.max_steps": max(1, full.train.max_steps // 4)})
    further = {"start_from": start, "model": Checkpoint.load(start).architecture}
    trials = {
        "from the beginning": (short, usual, 0),
        "from the beginning, on a quarter of the images": (short, few, 0),
        "on from a trained baseline": (short.model_copy(update=further), usual, 2),
    }
    truth, rows = [run(full, whole, point, 1)[1] for point in POINTS], []
    for name, (config, data, seed) in trials.items():
        scores = np.array([run(config, data, point, seed)[1:] for point in POINTS])
        for signal, values in zip(("mAP", "loss"), scores.T, strict=True):
            agreement = f"{spearmanr(values, truth).statistic:+.2f}"
            rows.append([name, signal, agreement, f"{rankdata(-values)[0]:g}"])
    header = ["quarter-length trial", "held-out", "rank correlation", "baseline's rank"]
    note = f"In the full trainings, baseline's rank is {rankdata(np.negative(truth))[0]:g}."
    print(Table("Cheap scores against full trainings", header, rows, note, 2).markdown())


if __name__ == "__main__":
    main()
