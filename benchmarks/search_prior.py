"""Give the search the table's results as its prior, and judge that leaving one data set out.

    python -m benchmarks.search_prior DATA

Each way of choosing picks one of the table's policies, and is credited with that policy's real
gain in a full run. Trials are the table's, scored again on as few images as a search would have.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

import numpy as np
import yaml

from benchmarks.policy_table import SETS, TRAINED, open_set, point_of
from benchmarks.table_results import TABLE, mean_ap, read_runs
from detaug.augment.search_space import summary
from detaug.detection.config import load_config
from detaug.detection.experiments.search import prior
from detaug.detection.experiments.search.auto import Auto
from detaug.detection.experiments.search.design import Design
from detaug.detection.experiments.search.method import Trial
from detaug.detection.experiments.search.traits import Traits
from detaug.detection.reports.scores import points
from detaug.detection.reports.tables import ReportTable

TRIALS, FOLDS, IMAGES, DRAWS = 15, 2, 16, 20


def summarised(root):
    policies = yaml.safe_load((TABLE / "plan.yaml").read_text())["policies"]
    named = {name: point_of(words) for name, words in policies.items() if isinstance(words, list)}
    named, series = {"baseline": {}} | named, defaultdict(lambda: defaultdict(list))
    for run in (run for run in read_runs() if run["policy"] in named):
        score = [run["policy"], round(float(run["map"]), 4)]
        series[run["data"]][int(run["steps"]), run["trial"] == "True"].append(score)
    config, sets = load_config(TABLE / "recipe.yaml"), {}
    for name in SETS:
        data = open_set(root, name)
        sets[name] = {"classes": data.train.classes, "traits": Traits.of(data, config)._asdict()}
        sets[name]["series"] = [
            {"epochs": steps * config.train.batch_size / TRAINED, "trials": trials, "runs": runs}
            for (steps, trials), runs in series[name].items()
        ]
    return {"points": named, "sets": sets}


def main_runs(entry, trials):
    """Those at the recipe's own length."""
    wanted = entry["traits"]["epochs"], trials
    return next((s["runs"] for s in entry["series"] if (s["epochs"], s["trials"]) == wanted), [])


def choices(name, table, rng):
    """Each way's mean true gain on one set, and the policy that the prior alone would make."""
    entry, maps = table["sets"][name], defaultdict(list)
    for policy, score in main_runs(entry, trials=False):
        maps[policy].append(score)
    baseline = fmean(maps.pop("baseline"))
    gains = {policy: fmean(scores) - baseline for policy, scores in maps.items()}
    traits, others = Traits(**entry["traits"]), prior.known_sets(entry["classes"])
    auto = Auto(0, TRIALS, FOLDS, traits, others)
    rows = Design.of(auto.switches, [table["points"][policy] for policy in gains]).gains()

    def by_regression(history, method=auto):
        return list(gains.values())[(rows @ method.effects(history).mean).argmax()]

    found = {
        "any policy": [fmean(gains.values())],
        "judgement": [by_regression({}, Auto(0, TRIALS))],
        "prior": [by_regression({})],
    }
    steps = load_config(TABLE / "recipe.yaml").train.max_steps
    trials = {
        policy: dict(np.load(TABLE / f"images/{name}.{policy}.{steps}.0.trial.npz"))
        for policy, _ in main_runs(entry, trials=True)
    }
    for _ in range(DRAWS if len(trials) > FOLDS else 0):
        count = len(trials["baseline"]["objects"])
        folds = [np.isin(range(count), own) for own in rng.choice(count, (FOLDS, IMAGES), False)]
        tried = ["baseline"] * FOLDS + list(rng.permutation(sorted(gains.keys() & trials)))
        rewards = [mean_ap(trials[p], folds[n % FOLDS]) for n, p in enumerate(tried[:TRIALS])]
        history = {n: Trial(table["points"][tried[n]], score) for n, score in enumerate(rewards)}
        best = max(range(FOLDS, len(rewards)), key=lambda n: rewards[n] - rewards[n % FOLDS])
        found.setdefault("best trial", []).append(gains[tried[best]])
        found.setdefault("prior and trials", []).append(by_regression(history))
    found["hindsight"] = [max(gains.values())]
    return {way: fmean(own) for way, own in found.items()}, auto.finalists({}, 1)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    table, ways = summarised(parser.parse_args().data.resolve()), defaultdict(dict)
    prior.TABLE.write_text(json.dumps(table, separators=",:") + "\n")
    for name in (name for name, entry in table["sets"].items() if len(main_runs(entry, False)) > 3):
        gains, point = choices(name, table, np.random.default_rng(0))
        print(f"{name}: {summary(point)}")
        for way, gain in gains.items():
            ways[way][name] = gain
    rows = []
    for way, gains in ways.items():
        cells = [*map(gains.get, SETS), fmean(gains.values()), median(gains.values())]
        rows.append([way, *("" if gain is None else points(gain, "+") for gain in cells)])
    print(ReportTable("True gains", ["chosen by", *SETS, "mean", "median"], rows).markdown())


if __name__ == "__main__":
    main()
