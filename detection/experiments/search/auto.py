"""The default method: a factorial experiment over families of operations.

Each trial switches on several families at once. The finalist is what a regression over all the
trials expects to be best, which need not be a trial that was run.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detaug.augment.search_space import STRENGTHS, Point, switches
from detaug.detection.evaluation.statistics import Gain
from detaug.detection.experiments.search.effects import Array, Design, Effects, priors
from detaug.detection.experiments.search.method import History, most_helpful_first, rewards

_CANDIDATES, _WORLDS, _MOST_SWITCHES = 512, 64, 6


class Auto:
    def __init__(self, seed: int, trials: int, without: Sequence[str] = ()) -> None:
        self.seed, self.switches = seed, [name for name in switches() if name not in without]
        self.design: list[Point] = [{}]
        self.doubt = Effects(*priors(self.switches))

    def propose(self, number: int, history: History) -> Point:
        """No trial waits for another's reward: in simulation, adapting to them gained nothing."""
        while len(self.design) <= number:
            latest = Design.of(self.switches, self.design[-1:])
            self.doubt = self.doubt.expecting(latest.features(trial=True)[0])
            self.design.append(self._most_telling())
        return self.design[number]

    def finalists(self, history: History, count: int) -> list[Point]:
        """The expected best, then each time the one that adds most to the best of those chosen."""
        effects = self.effects(history)
        worlds = effects.draws(_WORLDS, np.random.default_rng(self.seed))
        worlds += effects.mean - worlds.mean(0)
        leaders = self._best(np.vstack([effects.mean, worlds]))
        points = [leaders.point(row) for row in range(len(leaders.on))]
        points += [
            {name: True} for name in self.switches if name not in ("ellipse_boxes", "off_late")
        ]
        points = [point for point in points if point]
        gains = Design.of(self.switches, points).features(trial=False) @ worlds.T
        chosen: list[Point] = []
        best = np.full(_WORLDS, -np.inf)
        for _ in range(count):
            ranked = np.argsort(-np.maximum(gains, best).mean(1), kind="stable")
            row = next(row for row in ranked if points[row] not in chosen)
            chosen.append(points[row])
            best = np.maximum(best, gains[row])
        return chosen

    def importance(self, history: History) -> dict[str, Gain]:
        """Each switch's effect in a trial, averaged over the trials' other switches."""
        effects, gains = self.effects(history), {}
        tried = Design.of(self.switches, [trial.point for trial in history.values()])
        for name, column in zip(self.switches, np.eye(len(self.switches), dtype=bool), strict=True):
            on, off = (replace(tried, on=np.where(column, v, tried.on)) for v in (True, False))
            change = effects.unit * (on.features(trial=True) - off.features(trial=True)).mean(0)
            mean = float(change @ effects.mean)
            margin = 1.96 * float(change @ effects.covariance @ change) ** 0.5
            gains[name] = Gain(mean, (mean - margin, mean + margin))
        return most_helpful_first(
            {k: v for k, v in gains.items() if k not in self.untested(history)}
        )

    def untested(self, history: History) -> list[str]:
        """The switches of which only the prior speaks."""
        used = {name for trial in history.values() for name in trial.point}
        return [name for name in self.switches if name not in used]

    def effects(self, history: History) -> Effects:
        known = rewards(history)
        tried = Design.of(self.switches, [history[number].point for number in known])
        return Effects.fit(tried, list(known.values()))

    def _most_telling(self) -> Point:
        """The trial that most reduces the doubt about all policies' gains (I-optimality)."""
        rng = np.random.default_rng([self.seed, len(self.design)])
        shape = (_CANDIDATES, len(self.switches))
        order = rng.random(shape).argsort(1)
        # More families at once would tell more, but only while their effects add up.
        on = order < rng.integers(1, _MOST_SWITCHES, (_CANDIDATES, 1), endpoint=True)
        strength = STRENGTHS[1 + len(self.design) % 2]  # the weakest would hardly show in a trial
        candidates = Design(self.switches, on, np.full(_CANDIDATES, strength))
        x, gains = candidates.features(trial=True), candidates.features(trial=False)
        lever = self.doubt.covariance @ x.T
        learned = (np.cov(gains.T) @ lever * lever).sum(0)
        spread = (x.T * lever).sum(0) + self.doubt.noise**2
        return candidates.point(int((learned / spread).argmax()))

    def _best(self, worlds: Array) -> Design:
        """Climb from `baseline`, one switch at a time, at each strength in each world."""
        count, width = len(worlds) * len(STRENGTHS), len(self.switches)
        strength = np.tile(STRENGTHS, len(worlds))
        coefficients = np.repeat(worlds, len(STRENGTHS), 0)
        on = np.zeros((count, width), bool)
        moves = np.eye(width + 1, width, -1, bool)  # the first is to stay
        while True:
            options = on[:, None] ^ moves
            nearby = Design(self.switches, options.reshape(-1, width), strength.repeat(width + 1))
            x = nearby.features(trial=False).reshape(count, width + 1, -1)
            gains = np.einsum("nmf,nf->nm", x, coefficients)
            if not (move := gains.argmax(1)).any():
                break
            on ^= moves[move]
        rows = gains[:, 0].reshape(len(worlds), -1).argmax(1) + np.arange(0, count, len(STRENGTHS))
        return Design(self.switches, on[rows], strength[rows])
