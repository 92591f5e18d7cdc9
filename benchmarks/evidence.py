"""Does a searched policy help on images that the search never saw? Prints Markdown tables.

    python benchmarks/evidence.py DATA --train-size 100 --steps 1000 --out runs/evidence

DATA holds the folders bccd, cards, aquarium and voc07_small. Everything goes through the `detaug`
command, whose searches and comparisons resume: after a stop, run the same line again.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

from detaug.detection.data.load import read_dataset
from detaug.detection.data.splits import choose_splits
from detaug.detection.evaluation.statistics import WORSE
from detaug.detection.outputs import write
from detaug.detection.reports.scores import points
from detaug.detection.reports.tables import ReportTable

# Each set's split that no search sees. The search was designed with bccd's `val`.
UNSEEN = {"bccd": "test", "cards": "test", "aquarium": "valid", "voc07_small": "val"}
SOURCE, TARGET = "aquarium", "voc07_small"
PAPER_GAIN = 0.023


def arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--train-size", type=int, required=True, help="or all that a set has")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--recipe", default="quick")
    parser.add_argument("--budget", default="10")
    parser.add_argument("--seeds", default="3")
    parser.add_argument("--sets", nargs="+", choices=UNSEEN, default=list(UNSEEN))
    parser.add_argument(
        "--random-on", nargs="*", choices=UNSEEN, help="where `random` runs too (the first set)"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/evidence"))
    return parser.parse_intermixed_args()


class Evidence:
    def __init__(self, given):
        self.given, self.sizes = given, {}
        for name in given.sets:
            train, _ = choose_splits(read_dataset(given.data / name), None, UNSEEN[name])
            self.sizes[name] = min(given.train_size, len(train))

    def detaug(self, command, name, *words):
        given = self.given
        line = [
            *(sys.executable, "-m", "detaug.cli", command, given.recipe),
            f"data.train_size={self.sizes[name]}",
            f"train.max_steps={given.steps}",
            f"data.val_split={UNSEEN[name]}",
            *given.overrides,
            *("--data", given.data / name, "--json", *words),
        ]
        done = subprocess.run(line, stdout=subprocess.PIPE, check=False)
        if done.returncode:
            sys.exit(done.returncode)
        return json.loads(done.stdout)

    def search(self, name, method):
        """The policy's file, or None where the search fell back to baseline."""
        out = self.given.out / name / method
        words = ("--method", method, "--budget", self.given.budget, "--out", out)
        return out / "policy.yaml" if self.detaug("search", name, *words)["found"] else None

    def beside_baseline(self, name, policy, command="compare"):
        """Baseline's row and the policy's. They share a folder, so baseline is trained once."""
        words = ("--seeds", self.given.seeds, "--out", self.given.out / name / "runs")
        choice = ("--policy",) if command == "transfer" else ("--augment", "baseline", "--augment")
        return self.detaug(command, name, *choice, policy, *words)["rows"]


def cells(row):
    if row is None:
        return ["baseline was returned", "+0.0", "", ""]
    interval = " to ".join(points(end, "+") for end in row["gain_interval"] or ())
    return [points(row["map"]), points(row["gain"], "+"), interval, row["verdict"] or ""]


def main():
    given = arguments()
    evidence, policies, results = Evidence(given), {}, {}
    random_on = given.sets[:1] if given.random_on is None else given.random_on
    for name in given.sets:
        for method in ["auto", *["random"] * (name in random_on)]:
            policy = policies[name, method] = evidence.search(name, method)
            results[name, method] = policy and evidence.beside_baseline(name, policy)[1]
        results[name, "baseline"], results[name, "v0"] = evidence.beside_baseline(name, "v0")

    def table(title, keys, note=""):
        header = ["data", "policy", "baseline mAP", "mAP", "gain", "95% interval", "verdict"]
        rows = [
            [
                f"{name}, {evidence.sizes[name]} images",
                arm,
                points(results[name, "baseline"]["map"]),
                *cells(results[name, arm]),
            ]
            for name, arm in keys
        ]
        return ReportTable(title, header, rows, note, text_columns=2).markdown()

    def mean_gain(arm):
        return fmean((results[name, arm] or {"gain": 0})["gain"] for name in given.sets)

    worse = [n for n in given.sets if (results[n, "auto"] or {}).get("verdict") == WORSE]
    targets = (
        f"Mean gain over {', '.join(given.sets)}: auto {points(mean_gain('auto'), '+')}, "
        f"v0 {points(mean_gain('v0'), '+')}; the paper's is {points(PAPER_GAIN, '+')}. "
        f"auto is clearly worse than baseline on {', '.join(worse) or 'none'}."
    )
    scale = f"{given.steps} steps, {given.seeds} seeds"
    keys = [(name, arm) for name in given.sets for arm in ("auto", "v0")]
    tables = [table(f"Searched policies and v0: {scale}", keys, targets)]
    if keys := [(n, arm) for n in given.sets if n in random_on for arm in ("auto", "random")]:
        tables.append(table(f"auto beside random, at budget {given.budget}", keys))
    if SOURCE in given.sets and TARGET in given.sets:
        policy, arm = policies[SOURCE, "auto"], f"auto, from {SOURCE}"
        results[TARGET, arm] = policy and evidence.beside_baseline(TARGET, policy, "transfer")[1]
        tables.append(table("A policy transferred unchanged", [(TARGET, arm)]))
    write(given.out / "evidence.md", "\n".join(tables), "evidence")
    print("\n".join(tables))


if __name__ == "__main__":
    main()
