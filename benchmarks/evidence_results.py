"""Keep the finished runs of `evidence.py`, and print each study's gains with their intervals.

python -m benchmarks.evidence_results [--work runs/evidence]
"""

import argparse
import json
import shutil
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

import numpy as np

from detaug.augment.search_space import summary
from detaug.detection.evaluation.statistics import paired_gain, spread
from detaug.detection.reports.scores import points
from detaug.detection.reports.tables import ReportTable

EVIDENCE = Path(__file__).parent / "evidence_runs"
RUNS = EVIDENCE / "runs.jsonl"


def kept_runs():
    return list(map(json.loads, RUNS.read_text().splitlines())) if RUNS.exists() else []


def collect(work):
    def key(run):
        return run["study"], run["data"], run["policy"], run["seed"]

    new = (json.loads(path.read_text()) for path in work.glob("*.json"))
    runs = {key(run): run for run in (*new, *kept_runs())}
    RUNS.write_text("".join(json.dumps(runs[k], separators=",:") + "\n" for k in sorted(runs)))
    for policy in work.glob("*.yaml"):
        shutil.copyfile(policy, EVIDENCE / "policies" / policy.name)


def gain_over(runs, reference):
    """As `compare --seeds N` gives it for two rows, from the seeds that both have."""
    if not (pairs := [(runs[seed], reference[seed]) for seed in runs.keys() & reference]):
        return None
    left_out = np.array([np.subtract(ours["left_out"], its["left_out"]) for ours, its in pairs])
    ours, theirs = ([run["map"] for run in side] for side in zip(*pairs, strict=True))
    return paired_gain(ours, theirs, 1, left_out)


def study_table(study, sets):
    rows, gains = [], defaultdict(list)
    for data, policies in sets.items():
        for search in policies.pop("search", {}).values():
            cells = [points(search["gain"], "+"), "", summary(search["point"])]
            rows.append([data, "its confirmation", "", "", "", *cells])
        usual = next((name for name in ("baseline", "ultralytics") if name in policies), None)
        for policy, runs in policies.items():
            maps = [run["map"] for run in runs.values()]
            mean = points(fmean(maps)) + (f" ± {points(spread(maps))}" if len(maps) > 1 else "")
            row = [data, policy, str(len(runs)), mean]
            row.append(points(fmean(run["map50"] for run in runs.values())))
            if usual not in (None, policy) and (gain := gain_over(runs, policies[usual])):
                gains[policy].append(gain.mean)
                interval = " to ".join(points(end, "+") for end in gain.interval or ())
                row += [points(gain.mean, "+"), interval, gain.verdict or ""]
            rows.append(row + [""] * (8 - len(row)))
    note = " ".join(
        f"{name}: mean {points(fmean(own), '+')}, median {points(median(own), '+')} of {len(own)}."
        for name, own in gains.items()
    )
    header = ["data", "policy", "seeds", "mAP", "AP50", "gain", "95% interval", "verdict"]
    return ReportTable(study, header, rows, note, text_columns=2).markdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--work", type=Path, help="without it, only print")
    if work := parser.parse_args().work:
        collect(work)
    studies = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for run in kept_runs():
        studies[run["study"]][run["data"]][run["policy"]][run["seed"]] = run
    print(*(study_table(*study) for study in studies.items()), sep="\n")
