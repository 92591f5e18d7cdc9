"""Compare ways to spend a search's budget, on simulated data sets with planted effects.

    python benchmarks/search_designs.py [--worlds 100]

Nothing is trained. The worlds are drawn independently of `auto`'s prior, and hold things that its
regression cannot express: interactions, diminishing returns and trials that misjudge a family.
"""

import argparse
from functools import partial

import numpy as np

from detaug.augment.search_space import SYMMETRIES, switches
from detaug.detection.experiments.search.auto import Auto
from detaug.detection.experiments.search.method import Trial, best_tried
from detaug.detection.reports.tables import ReportTable

AUTO, NAMES = Auto(0, 19), switches()
FAMILIES = [name for name in NAMES if name not in ("ellipse_boxes", "off_late")]
CONFIRMATION_NOISE = 1.5  # mAP, for one training


class World:
    """True gains in mAP, and what a short trial makes of them."""

    def __init__(self, seed, noise):
        self.rng, self.noise, count = np.random.default_rng(seed), noise, len(FAMILIES)
        rng = self.rng
        self.effects = 0.7 * rng.standard_t(4, count) + rng.normal(0.2, 0.4)
        self.effects[FAMILIES.index("no_flip")] = rng.normal(-1, 1.5)
        turns = rng.choice([1.0, -1.5])
        for name in ("vertical_flip", "quarter_turn"):
            self.effects[FAMILIES.index(name)] += turns
        self.pairs = np.triu(rng.normal(0, 0.2, (count, count)), 1)
        self.crowding = rng.uniform(0, 0.1)
        self.misjudged = rng.normal(-rng.uniform(0, 0.4), 0.4, count)

    def amounts(self, point):
        strength = point.get("strength", 1) ** 0.7
        return np.array([point.get(n, 0) * (1 if n in SYMMETRIES else strength) for n in FAMILIES])

    def gain(self, point):
        x = self.amounts(point)
        return x @ self.effects + x @ self.pairs @ x - self.crowding * x.sum() ** 2

    def trial(self, point):
        bias = self.amounts(point) @ self.misjudged
        return Trial(point, self.gain(point) + bias + self.rng.normal(0, self.noise))

    def confirmed(self, point, seeds):
        seen = self.gain(point) + self.rng.normal(0, CONFIRMATION_NOISE * np.sqrt(2 / seeds))
        return self.gain(point) if seen > 0 else 0.0


def drawn(world, trials):
    points = [{name: True for name in NAMES if world.rng.random() < 0.4} for _ in range(trials - 1)]
    return dict(enumerate(map(world.trial, [{}, *points])))


def best_of_random(world, trials):
    return best_tried(drawn(world, trials), 1)[0]


def one_at_a_time(world, trials):
    reference = np.mean([world.trial({}).reward for _ in range(max(1, trials - len(FAMILIES)))])
    return {name: True for name in FAMILIES if world.trial({name: True}).reward > reference}


def regression_on_random(world, trials):
    return AUTO.finalists(drawn(world, trials), 1)[0]


def auto(world, trials):
    history = {number: world.trial(AUTO.propose(number, {})) for number in range(trials)}
    return AUTO.finalists(history, 1)[0]


# Each costs 10 trainings: 1 shared, 2 for each confirming seed, and trials at just over a quarter.
DESIGNS = {
    "prior alone, 4 seeds": (lambda *_: AUTO.finalists({}, 1)[0], 4),
    "best of 19 random sets of families, 2 seeds": (partial(best_of_random, trials=19), 2),
    "one family at a time, 19 trials, 2 seeds": (partial(one_at_a_time, trials=19), 2),
    "regression on 19 random sets, 2 seeds": (partial(regression_on_random, trials=19), 2),
    "auto: 19 trials, 2 seeds": (partial(auto, trials=19), 2),
    "auto with 11 trials, 3 seeds": (partial(auto, trials=11), 3),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=100)
    worlds, noises = parser.parse_args().worlds, (0.75, 1.5)
    rows = []
    for name, (design, seeds) in DESIGNS.items():
        rows.append([name])
        for noise in noises:
            simulated = (World(seed, noise) for seed in range(worlds))
            gains = [world.confirmed(design(world), seeds) for world in simulated]
            rows[-1].append(f"{np.mean(gains):+.2f} ± {np.std(gains) / np.sqrt(worlds):.2f}")
    header = ["design", *(f"trial noise {noise}" for noise in noises)]
    print(
        ReportTable(
            f"Mean true gain in {worlds} worlds, ± its standard error", header, rows
        ).markdown()
    )


if __name__ == "__main__":
    main()
