"""What a search method is given, and what it must answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from detaug.augment.search_space import Point, table_at
from detaug.detection.evaluation.statistics import Gain


@dataclass(frozen=True, slots=True)
class Trial:
    point: Point
    reward: float | None  # higher is better; None while it is being trained


History = Mapping[int, Trial]  # by number. Each fold's first is `baseline`.


class Method(Protocol):
    """Its answers follow from the seed and the history, so any process can take any trial."""

    def propose(self, number: int, history: History) -> Point | None:
        """The point for a trial, or None if earlier trials must finish first."""

    def finalists(self, history: History, count: int) -> list[Point]:
        """The points, other than `baseline`, that most deserve full trainings."""

    def importance(self, history: History) -> dict[str, Gain]:
        """What each family or operation did to the reward, the most helpful first."""


def rewards(history: History) -> dict[int, float]:
    """The finished trials' rewards."""
    return {n: trial.reward for n, trial in sorted(history.items()) if trial.reward is not None}


def best_tried(history: History, count: int) -> list[Point]:
    ranked = sorted(rewards(history).items(), key=lambda item: -item[1])
    return [history[number].point for number, _ in ranked if history[number].point][:count]


def op_importance(history: History) -> dict[str, Gain]:
    """The median reward of the tables that use an op, less that of the tables that do not."""
    known = {n: reward for n, reward in rewards(history).items() if history[n].point}
    used = [
        {
            step["op"]
            for steps in table_at(history[n].point)
            for step in steps
            if step["probability"]
        }
        for n in known
    ]
    scores, gains = np.array(list(known.values())), {}
    for op in sorted(set().union(*used)):
        users = np.array([op in ops for ops in used])
        if not users.all():
            gains[op] = Gain(float(np.median(scores[users]) - np.median(scores[~users])), None)
    return most_helpful_first(gains)


def most_helpful_first(gains: Mapping[str, Gain]) -> dict[str, Gain]:
    return dict(sorted(gains.items(), key=lambda item: -item[1].mean))
