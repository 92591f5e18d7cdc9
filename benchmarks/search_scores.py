"""How well does each cheap score rank twelve policies, against full trainings of them?

    python benchmarks/search_scores.py quick data.path=DATA data.train_size=50 train.max_steps=320

This costs 22 trainings, and resumes if it is run again.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.stats import rankdata, spearmanr

from detaug.augment import load
from detaug.augment.search_space import policy_at
from detaug.detection.config import load_config
from detaug.detection.data.loader import pack
from detaug.detection.data.sampler import canvas_for, same_canvas
from detaug.detection.data.splits import parts
from detaug.detection.data.training_data import TrainingData, open_dataset
from detaug.detection.experiments.compare import run_name
from detaug.detection.experiments.search.reward import SHIFTS_PX, shifted_map
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.inference.predictor import Predictor
from detaug.detection.reports.tables import ReportTable
from detaug.detection.training.run import train

FAMILIES = [
    *("no_flip", "vertical_flip", "quarter_turn", "scale", "crop", "mosaic"),
    *("rotate", "shift", "colour", "cutout", "in_boxes"),
]
# Plackett and Burman's 12 runs: baseline, and every rotation of this row.
ROW = np.array([1, 1, 0, 1, 1, 1, 0, 0, 0, 1, 0], bool).tolist()
POINTS = [{}, *(dict(zip(FAMILIES, ROW[-n:] + ROW[:-n], strict=True)) for n in range(11))]


@torch.no_grad()
def held_out_loss(predictor, data):
    """The training loss on unaugmented held-out images."""
    size, compute = predictor.config.data.image_size, predictor.compute
    samples, pipeline = data.samples(size, training=False), load("none", size=size)
    canvases, total = canvas_for(data.val.sizes, size), 0.0
    for batch in same_canvas(canvases, predictor.config.eval.batch_size):
        width, height = canvases[batch[0]].tolist()
        framed = [
            pipeline.run(samples[image], np.random.default_rng(0), canvas=(width, height))
            for image in batch
        ]
        with compute.autocast():
            losses = predictor.model(pack(framed, batch.tolist()).unpack(compute.device))
        total += len(batch) * float(sum(losses.values()))
    return total / len(samples)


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
        return Predictor.load(folder), mean_ap, folder

    def signals(config, data, point, seed):
        predictor, mean_ap, _ = run(config, data, point, seed)
        views = np.mean([shifted_map(predictor, data, shift) for shift in SHIFTS_PX])
        return mean_ap, -held_out_loss(predictor, data), views

    whole = TrainingData.open(full.data)
    held = next(parts(open_dataset(full.data), whole.train, len(whole.train) / 4))
    most, quarter = (whole.train.subset(np.flatnonzero(side)) for side in (~held, held))
    usual, few = (
        TrainingData(*pair, whole.cache_mb) for pair in ((most, quarter), (quarter, most))
    )
    start = run(full, usual, {}, 0)[2].resolve()
    short = full.updated({"train.max_steps": max(1, full.train.max_steps // 4)})
    further = {"start_from": start, "model": Checkpoint.load(start).architecture}
    trials = {
        "from the beginning": (short, usual, 0),
        "from the beginning, on a quarter of the images": (short, few, 0),
        "on from a trained baseline": (short.model_copy(update=further), usual, 2),
    }
    truth, rows = [run(full, whole, point, 1)[1] for point in POINTS], []
    for name, (config, data, seed) in trials.items():
        scores = np.array([signals(config, data, point, seed) for point in POINTS])
        for signal, values in zip(("mAP", "loss", "mAP over shifts"), scores.T, strict=True):
            agreement = f"{spearmanr(values, truth).statistic:+.2f}"
            rows.append([name, signal, agreement, f"{rankdata(-values)[0]:g}"])
    header = ["quarter-length trial", "held-out", "rank correlation", "baseline's rank"]
    note = f"In the full trainings, baseline's rank is {rankdata(np.negative(truth))[0]:g}."
    print(ReportTable("Cheap scores against full trainings", header, rows, note, 2).markdown())


if __name__ == "__main__":
    main()
