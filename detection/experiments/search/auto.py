"""The default method: start from what won elsewhere, and test what is still in doubt here.

Trials come in rounds. Before each, a regression over all trials so far gives the contenders: the
best policy in each of many worlds that agree with them. The round's trials are those that best
tell the contenders apart. The finalist is the expected best, which need not have been a trial.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detaug.augment.search_space import STRENGTHS, Point, switches
from detaug.detection.evaluation.statistics import Gain
from detaug.detection.experiments.search.design import Array, Design
from detaug.detection.experiments.search.effects import Effects, tamed
from detaug.detection.experiments.search.method import History, most_helpful_first, rewards
from detaug.detection.experiments.search.prior import KnownSet, prior
from detaug.detection.experiments.search.traits import Traits

_WORLDS, _NEIGHBOURS = 64, 8  # of each contender
_LEFT_OUT, _ADDED = 0.3, 0.1  # the chances that a neighbour changes a switch
_SURPRISE = 1.5  # in units: any switch may be wrong for this data, however sure the prior is
_ROUNDS, _SMALLEST_ROUND = 4, 4
_MOST_SWITCHES = 11  # the table has no more at once, and effects do not add up for ever
_RARELY = 0.05  # a switch in a smaller share of the contenders is dropped
_WORTH_IT = 0.1  # in units: what a switch must add, since each slows the loading
_NEVER_ALONE = ("ellipse_boxes", "off_late", "paste_many", "paste_varied")


class Auto:
    def __init__(
        self,
        seed: int,
        trials: int,
        folds: int = 1,
        traits: Traits | None = None,
        known: Sequence[KnownSet] = (),
        without: Sequence[str] = (),
    ) -> None:
        self.seed, self.folds, self.switches = seed, folds, switches()
        self.offered = ~np.isin(self.switches, without)
        self.prior = prior(self.switches, traits or Traits(), known)
        self.round = max(_SMALLEST_ROUND, -(-(trials - folds) // _ROUNDS))
        self._rounds: dict[tuple[float, ...], list[Point]] = {}  # by the rewards before each

    def propose(self, number: int, history: History) -> Point | None:
        place = (number - self.folds) % self.round
        first = number - place
        # Alone, baseline's trials teach nothing, so the first round does not wait for them.
        earlier = {n: history[n] for n in range(first * (first > self.folds)) if n in history}
        if first > self.folds and len(rewards(earlier)) < first:
            return None
        if (key := tuple(rewards(earlier).values())) not in self._rounds:
            self._rounds[key] = self._next_round(first, earlier)
        return self._rounds[key][place]

    def finalists(self, history: History, count: int) -> list[Point]:
        """The expected best, then each time the one that adds most to the best of those chosen."""
        effects = self.effects(history)
        worlds = effects.draws(_WORLDS, np.random.default_rng(self.seed))
        leaders = self._best(np.vstack([effects.mean, worlds]))
        points = [leaders.point(row) for row in range(len(leaders.on))]
        points += [{name: True} for name in self._names() if name not in _NEVER_ALONE]
        points = [point for point in points if point]
        design = Design.of(self.switches, points)
        gains = design.gains() @ worlds.T - _WORTH_IT * design.on.sum(1, keepdims=True)
        chosen: list[Point] = []
        best = np.full(_WORLDS, -np.inf)
        for _ in range(count):
            ranked = np.argsort(-np.maximum(gains, best).mean(1), kind="stable")
            row = next(row for row in ranked if points[row] not in chosen)
            chosen.append(points[row])
            best = np.maximum(best, gains[row])
        return chosen

    def allowance(self, history: History, point: Point, seeds: int) -> float:
        """The loss in confirmation that would just outweigh what was expected of a finalist."""
        effects = self.effects(history)
        mean, deviation = effects.of(Design.of(self.switches, [point]).gains()[0])
        noise = 2 * (effects.noise * effects.unit) ** 2 / seeds  # the variance of a confirmed gain
        return max(0.0, mean) * noise / deviation**2

    def importance(self, history: History) -> dict[str, Gain]:
        """Each tested switch's effect in a trial, averaged over the trials' other switches."""
        effects, gains, untested = self.effects(history), {}, self.untested(history)
        tried = Design.of(self.switches, [trial.point for trial in history.values()])
        for name in (name for name in self._names() if name not in untested):
            column = np.equal(self.switches, name)
            on, off = (replace(tried, on=np.where(column, v, tried.on)) for v in (True, False))
            mean, deviation = effects.of((on.rewards(0) - off.rewards(0)).mean(0))
            gains[name] = Gain(mean, (mean - 1.96 * deviation, mean + 1.96 * deviation))
        return most_helpful_first(gains)

    def untested(self, history: History) -> list[str]:
        """The switches of which only the prior speaks."""
        used = {name for trial in history.values() for name in trial.point}
        return [name for name in self._names() if name not in used]

    def effects(self, history: History) -> Effects:
        known = rewards(history)
        tried = Design.of(self.switches, [history[number].point for number in known])
        folds = np.array(list(known), int) % self.folds
        scores = tamed(np.array(list(known.values())), folds)
        return self.prior.given_any_size(tried.rewards(folds.tolist()), scores, len(self.switches))

    def _names(self) -> list[str]:
        return [name for name, offered in zip(self.switches, self.offered, strict=True) if offered]

    def _next_round(self, first: int, earlier: History) -> list[Point]:
        """Each trial is the one that most reduces the doubt about the contenders' gains."""
        rng, doubt = np.random.default_rng([self.seed, first]), self.effects(earlier)
        for fold in range(0 if earlier else self.folds):
            doubt = doubt.expecting(Design.of(self.switches, [{}]).rewards(fold)[0])
        contenders = self._best(doubt.draws(_WORLDS, rng))
        alive = contenders.on.mean(0) >= _RARELY
        on = contenders.on.repeat(_NEIGHBOURS, 0)
        on = (on ^ (rng.random(on.shape) < np.where(on, _LEFT_OUT, _ADDED))) & alive
        on = on[on.sum(1) <= _MOST_SWITCHES]
        candidates = Design(self.switches, on, rng.choice(STRENGTHS, len(on)))
        spread, points = np.cov(contenders.gains().T) + np.cov(candidates.gains().T), []
        surprises = _SURPRISE**2 * (np.arange(len(spread)) < len(self.switches)) * (not earlier)
        doubt = replace(doubt, covariance=doubt.covariance + np.diag(surprises))
        for number in range(first, first + self.round):
            x = candidates.rewards(number % self.folds)
            lever = doubt.covariance @ x.T
            learned = (spread @ lever * lever).sum(0) / ((x.T * lever).sum(0) + doubt.noise**2)
            points.append(candidates.point(row := int(learned.argmax())))
            doubt = doubt.expecting(x[row])
        return points

    def _best(self, worlds: Array) -> Design:
        """Climb from `baseline`, one switch at a time, at each strength in each world."""
        count, width = len(worlds) * len(STRENGTHS), len(self.switches)
        strength = np.tile(STRENGTHS, len(worlds))
        coefficients = np.repeat(worlds, len(STRENGTHS), 0)
        on = np.zeros((count, width), bool)
        moves = np.eye(width + 1, width, -1, bool) & self.offered  # the first is to stay
        while True:
            options = on[:, None] ^ moves
            nearby = Design(self.switches, options.reshape(-1, width), strength.repeat(width + 1))
            x = nearby.gains().reshape(count, width + 1, -1)
            gains = np.einsum("nmf,nf->nm", x, coefficients) - _WORTH_IT * options.sum(2)
            gains[options.sum(2) > _MOST_SWITCHES] = -np.inf
            if not (move := gains.argmax(1)).any():
                break
            on ^= moves[move]
        rows = gains[:, 0].reshape(len(worlds), -1).argmax(1) + np.arange(0, count, len(STRENGTHS))
        return Design(self.switches, on[rows], strength[rows])
