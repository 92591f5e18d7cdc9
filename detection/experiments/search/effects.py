"""A Bayesian regression of scores on switches, so that every run informs about every switch.

The unit is the typical size of one switch's effect. Its size in mAP, and the noise, are estimated
from the scores.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from detaug.detection.experiments.search.design import Array

_NOISES = np.geomspace(0.25, 8, 11)
_NOISE_LOG_SPREAD = 0.7
_OUTLIER_DEVIATIONS = 4
_MOST_DECISIVE, _DECISIVE_SIZE, _ODDS_AGAINST_DECISIVE = 3, 15, 20  # switches; units; for each


@dataclass(frozen=True, slots=True)
class Effects:
    mean: Array
    covariance: Array
    noise: float = 1.5  # of one score, in units
    unit: float = 0.01  # in mAP
    evidence: float = 0.0  # the log-likelihood of the scores that it was last given

    def given(self, x: Array, scores: Array) -> Self:
        """The belief after seeing the `scores` of the rows `x`, which are centred on zero."""
        if len(scores) < 3 or not scores.any():
            return self
        # In this basis the scores are independent, whatever the noise and the unit.
        basis, singular, _ = np.linalg.svd(x @ self._root(), full_matrices=False)
        units = scores.std() * np.geomspace(0.01, 3, 38)
        misses = scores / units[:, None] - x @ self.mean  # (units, n)
        surprise = misses @ basis
        noises = _NOISES[:, None]
        total = singular**2 + noises[..., None] ** 2  # (noises, 1, basis)
        evidence = -0.5 * (surprise**2 / total + np.log(total)).sum(2) - len(x) * np.log(units)
        # What lies outside the basis is noise alone.
        evidence -= 0.5 * ((misses**2).sum(1) - (surprise**2).sum(1)) / noises**2
        evidence -= (len(x) - len(singular)) * np.log(noises)
        evidence -= 0.5 * (np.log(noises / self.noise) / _NOISE_LOG_SPREAD) ** 2
        noise, unit = np.unravel_index(evidence.argmax(), evidence.shape)
        lever = self.covariance @ x.T @ basis
        return type(self)(
            self.mean + lever @ (surprise[unit] / total[noise, 0]),
            self.covariance - lever / total[noise, 0] @ lever.T,
            float(_NOISES[noise]),
            float(units[unit]),
            float(evidence[noise, unit]),
        )

    def given_any_size(self, x: Array, scores: Array, switches: int) -> Self:
        """The same, if any of the first coefficients may be far larger than the rest.

        A flip that swaps two classes can cost ten usual effects, which would be blamed on others.
        """
        before, best = self, self.given(x, scores)
        for _ in range(_MOST_DECISIVE):
            tried = np.eye(len(self.mean))[:switches][x[:, :switches].any(0)]
            wider = (before.covariance + np.diag(own * _DECISIVE_SIZE**2) for own in tried)
            beliefs = [replace(before, covariance=covariance) for covariance in wider]
            fits = [(belief.given(x, scores), belief) for belief in beliefs]
            fit, belief = max(fits, key=lambda pair: pair[0].evidence, default=(best, before))
            if fit.evidence - best.evidence < np.log(_ODDS_AGAINST_DECISIVE):
                break
            before, best = belief, fit
        return best

    def expecting(self, row: Array) -> Self:
        """The doubt that will be left after one more score, whatever it is."""
        lever = self.covariance @ row
        learned = np.outer(lever, lever) / (row @ lever + self.noise**2)
        return replace(self, covariance=self.covariance - learned)

    def of(self, row: Array) -> tuple[float, float]:
        """A row's expected score in mAP, and its standard deviation."""
        variance = max(0.0, float(row @ self.covariance @ row))
        return self.unit * float(row @ self.mean), self.unit * variance**0.5

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """(count, coefficients) worlds that agree with the scores, in opposite pairs."""
        moves = rng.standard_normal((count // 2, len(self.mean))) @ self._root().T
        worlds: Array = self.mean + np.vstack([moves, -moves])
        return worlds

    def _root(self) -> Array:
        return np.asarray(
            np.linalg.cholesky(self.covariance + 1e-8 * np.eye(len(self.mean))), float
        )


def tamed(scores: Array, folds: NDArray[np.int64]) -> Array:
    """Centre each fold's scores, and keep one wrecked run from deciding everything. Two may."""
    centred: Array = scores - [np.median(scores[folds == fold]) for fold in folds]
    deviation = 1.48 * np.median(np.abs(centred)) if len(scores) else 0
    if not deviation:
        return centred
    return centred.clip(min(-_OUTLIER_DEVIATIONS * deviation, np.sort(centred)[1]))
