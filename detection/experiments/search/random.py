"""The yardstick: the best of some uniform draws from the paper's space."""

from dataclasses import dataclass

import numpy as np

from detaug.augment.search_space import TABLE, Point
from detaug.detection.evaluation.statistics import Gain
from detaug.detection.experiments.search.method import History, best_tried, op_importance


@dataclass(frozen=True, slots=True)
class Random:
    seed: int
    trials: int

    def propose(self, number: int, history: History) -> Point:
        rng = np.random.default_rng([self.seed, number])
        return {name: choices[rng.integers(len(choices))] for name, choices in TABLE.items()}

    def finalists(self, history: History, count: int) -> list[Point]:
        return best_tried(history, count)

    def importance(self, history: History) -> dict[str, Gain]:
        return op_importance(history)
