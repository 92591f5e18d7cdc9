"""How often each rule gives a verdict, on resampled real runs from `table/`.

    python -m benchmarks.verdicts

A data set's scored images and its runs of `baseline` and `paste` stand for all that there could
be. Each simulated comparison draws its validation images and its runs from them, with replacement.
The true gain is that of all the runs on all the images, and is moved to 0 or to 3.
"""

import argparse
from collections import Counter

import numpy as np

from benchmarks.table_results import BITS, TABLES, mean_ap
from detaug.detection.evaluation.jackknife import MOST_GROUPS, ap_left_out, mean_of_classes
from detaug.detection.evaluation.statistics import BETTER, LOOKS, UNCLEAR, paired_gain
from detaug.detection.reports.tables import ReportTable

TABLE = TABLES / "retinanet"
FEWEST_RUNS, REUSED = 3, 10  # of each policy; draws of runs for each draw of images


def scored(run, images):
    """The mAP on these images without each group of them, and last, on them all."""
    own = [np.flatnonzero(run["images"] == image) for image in images]
    rows, groups = np.concatenate(own), np.arange(len(images)) % MOST_GROUPS
    order = np.argsort(rows, kind="stable")
    rows, owners = rows[order], np.repeat(groups, list(map(len, own)))[order]
    objects = np.zeros((MOST_GROUPS + 1, run["objects"].shape[1]), np.int64)
    np.add.at(objects, groups, run["objects"][images])

    def ap(label, bit):
        counted = (run["labels"][rows] == label) & (run["skipped"][rows] & bit == 0)
        hits = run["hits"][rows[counted]] & bit > 0
        return ap_left_out(hits, owners[counted], objects[:, label], 100)

    labels = range(objects.shape[1])
    return mean_of_classes(np.array([ap(label, bit) for label in labels for bit in BITS]))


def verdicts(gains):
    """Each rule's verdict on the (seeds, groups + 1) gains, and the seeds that the default used."""
    zeros = np.zeros(len(gains))
    for seeds, share in LOOKS.items():
        own = gains[:seeds]
        default = paired_gain(own[:, -1], zeros[:seeds], 1, own[:, :-1], share).verdict
        if default != UNCLEAR:
            break
    student = paired_gain(gains[:3, -1], zeros[:3]).verdict
    fixed = paired_gain(gains[:3, -1], zeros[:3], 1, gains[:3, :-1]).verdict
    return (student, fixed, default), seeds


def simulate(runs, images, draws, rng):
    means = [np.mean([mean_ap(run) for run in arm]) for arm in runs]
    truth, counts = means[1] - means[0], Counter()
    for _ in range(draws // REUSED):
        picked = rng.integers(len(runs[0][0]["objects"]), size=images)
        baseline, paste = (np.array([scored(run, picked) for run in arm]) for arm in runs)
        for _ in range(REUSED):
            first, second, other = (rng.choice(a, max(LOOKS)) for a in (baseline, baseline, paste))
            cases = {
                "one policy twice": second - first,
                "two policies, true gain 0": other - first - truth,
                "true gain 3": other - first - truth + 0.03,
            }
            for case, gains in cases.items():
                said, seeds = verdicts(gains)
                counts[case, "seeds"] += seeds
                for rule, verdict in enumerate(said):
                    counts[case, rule] += verdict == BETTER if "3" in case else verdict != UNCLEAR
    return {
        case: [f"{counts[case, rule] / draws:.1%}" for rule in range(3)]
        + [f"{counts[case, 'seeds'] / draws:.1f}"]
        for case in cases
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--images", type=int, default=60)
    parser.add_argument("--draws", type=int, default=3000)
    given, rows = parser.parse_args(), []
    for data in sorted({path.name.partition(".")[0] for path in (TABLE / "images").iterdir()}):
        files = (TABLE.glob(f"images/{data}.{name}.800.?.npz") for name in ("baseline", "paste"))
        runs = [[dict(np.load(file)) for file in sorted(arm)] for arm in files]
        if min(map(len, runs)) >= FEWEST_RUNS:
            found = simulate(runs, given.images, given.draws, np.random.default_rng(0))
            name = f"{data}, {len(runs[0])} and {len(runs[1])} runs"
            rows += [[name, case, *cells] for case, cells in found.items()]
    header = ["data", "case", "Student, 3 seeds", "--seeds 3", "default", "its mean seeds"]
    title = f"Verdicts in {given.draws:,} comparisons on {given.images} images"
    print(ReportTable(title, header, rows, text_columns=2).markdown())


if __name__ == "__main__":
    main()
