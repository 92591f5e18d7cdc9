"""Search each data set, and train the result beside other policies, to score on unseen images.

    python -m benchmarks.evidence DATA --work runs/evidence

Start it once for each core. `evidence_runs/plan.yaml` lists the searches and the runs. Each is what
`detaug search` or `detaug compare` does with the same settings. `evidence_results.py` keeps and
prints the results.
"""

import json
import shutil
import time
from functools import partial
from itertools import product
from typing import NamedTuple

import yaml

from benchmarks.evidence_results import EVIDENCE, kept_runs
from benchmarks.workers import work_through, worker_options
from detaug.detection import api
from detaug.detection.config import load_config
from detaug.detection.data.splits import dealt
from detaug.detection.devices import choose_compute
from detaug.detection.evaluation.jackknife import MOST_GROUPS, scores_left_out
from detaug.detection.experiments.runner.task import Task
from detaug.detection.trainers.interface import OWN_TRAINER, Job
from detaug.detection.training.starting import open_data, uses_outlines

_opened = {}


class Cell(NamedTuple):
    study: str
    data: str
    policy: str  # a preset, `searched`, or `search` for the search itself
    seed: int

    @property
    def name(self):
        return ".".join(map(str, self))


def searched_policy(cell, plan, work):
    name = f"{plan['studies'][cell.study].get('searched_in', cell.study)}.{cell.data}.yaml"
    return next((p for p in (EVIDENCE / "policies" / name, work / name) if p.exists()), None)


def waiting(plan, work):
    kept = {Cell(*(run[key] for key in Cell._fields)) for run in kept_runs()}
    for line in plan["runs"]:
        each = product(line["seeds"], line["policies"], line.get("data", plan["sets"]))
        for seed, policy, data in each:
            cell = Cell(line["study"], data, policy, seed)
            if cell not in kept and (policy != "searched" or searched_policy(cell, plan, work)):
                yield cell


def settings_of(cell, plan, root):
    study = plan["studies"][cell.study]
    settings = {"data.path": cell.data} | plan["sets"][cell.data]
    settings |= study.get("settings", {}) | study.get("sets", {}).get(cell.data, {})
    places = {key: root / settings[key] for key in settings.keys() & {"data.path", "data.images"}}
    return settings | places | {"train.workers": 0, "seed": cell.seed}


def opened(config):
    """A process reads and decodes each choice of images once."""
    if (key := (config.data.model_dump_json(), uses_outlines(config))) not in _opened:
        _opened[key] = open_data(config)
    return _opened[key]


def search(cell, settings, given):
    folder = given.work / cell.name
    found = api.search(load_config("quick", **settings), folder, jobs=given.jobs)
    shutil.copyfile(folder / "policy.yaml", given.work / f"{cell.study}.{cell.data}.yaml")
    result = found.to_json()
    kept = {key: result[key] for key in ("found", "gain", "gain_interval", "trials")}
    return kept | {"point": found.leader[0]}


def train(cell, settings, plan, work):
    policy = searched_policy(cell, plan, work) if cell.policy == "searched" else cell.policy
    config = load_config("quick", **settings, augment=str(policy))
    data = opened(config)
    trainer = plan["studies"][cell.study].get("trainer", OWN_TRAINER)
    task = Task(Job(config, data, trainer), work / cell.name, cell.name)
    metrics, groups = task.run(None), dealt(data.val_sources, MOST_GROUPS)
    left_out = scores_left_out(data.val, task.detections(), config.eval.metric, groups)["map"][""]
    kept = {key: metrics[key] for key in ("map", "map50", "mask_map") if metrics.get(key)}
    return kept | {"images": len(data.train), "left_out": left_out.round(5).tolist()}


def run(plan, given, cell):
    began, settings = time.perf_counter(), settings_of(cell, plan, given.data)
    result = (
        search(cell, settings, given)
        if cell.policy == "search"
        else train(cell, settings, plan, given.work)
    )
    result |= {"device": choose_compute().device.type}
    (given.work / f"{cell.name}.json").write_text(json.dumps(cell._asdict() | result))
    shutil.rmtree(given.work / cell.name)
    score = 100 * result.get("map", result.get("gain"))
    print(f"{cell.name}: {score:.1f} in {time.perf_counter() - began:.0f} s", flush=True)


def main():
    parser = worker_options(__doc__, "runs/evidence")
    parser.add_argument("--jobs", type=int, default=1, help="a search's trainings at once")
    given = parser.parse_args()
    plan = yaml.safe_load((given.plan or EVIDENCE / "plan.yaml").read_text())
    work_through(partial(waiting, plan, given.work), partial(run, plan, given), given)


if __name__ == "__main__":
    main()
