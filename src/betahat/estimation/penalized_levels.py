"""A diagonal penalty in a model with one large factor, in time and memory that grow as its levels do.

The penalty leaves the factor's block of X'WX diagonal, so each lambda needs only the small system that
`Absorbed` leaves.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from betahat.errors import ConvergenceError
from betahat.estimation.irls import IMPLICIT, Point, Stuck, irls
from betahat.estimation.least_squares import Solution
from betahat.estimation.likelihood import Likelihood
from betahat.estimation.penalized import RidgeProblem, Shrunk
from betahat.estimation.starts import starts
from betahat.linalg.absorbed import Absorbed
from betahat.support.arrays import Floats, Ints

# A ridge this many times a column's sum of squares is as good as infinite.
_TOTAL = 1e30
# How far rounding errors may grow in a solution that is reported, and in one that is only compared.
_MOST_AMPLIFICATION, _MOST_WHILE_TUNING = 1e6, 1e11


class TooWeak(ConvergenceError):
    """The penalty is too slight to tell some column from the factor without factoring the whole matrix."""


class _Information(NamedTuple):
    gram: Absorbed

    def solve(self, score: Floats) -> Floats | None:
        return None if self.gram.root is None else self.gram.solve(score)


@dataclass(frozen=True, eq=False)
class _RidgeLikelihood(Likelihood):
    ridge: Floats = field(kw_only=True)
    aliased: Ints = field(kw_only=True)

    def at(self, coefficients: Floats, *, observed: bool) -> Point:
        if (point := super().at(coefficients, observed=observed)).deviance == np.inf:
            return point
        shrinkage = self.ridge * coefficients
        return point._replace(
            deviance=point.deviance + float(shrinkage @ coefficients),
            score=point.score - shrinkage,
            information=_Information(
                replace(point.information, aliased=self.aliased).plus_diagonal(self.ridge)
            ),
        )


class AbsorbedProblem(RidgeProblem):
    """Its coordinates are the working coefficients, so an intercept must have no penalty."""

    def __init__(self, likelihood: Likelihood, first: Solution, gram: Absorbed, weights: Floats) -> None:
        super().__init__(likelihood, first, first)
        self._gram, self._weights, self._squares = gram, np.append(weights, 0.0), gram.diagonal()
        self._latest: Floats | None = None
        if likelihood.family.is_linear:
            # `gram` may have a ridge of its own. And about a close fit, nothing cancels in the deviance.
            self._close = likelihood.at(first.working, observed=True)
            self._information: Absorbed = replace(self._close.information, aliased=gram.aliased)
            self._base = np.where(self._weights > 0, 0.0, first.working)
            self._score_at_base = self._close.score + self._times(first.working - self._base)

    def _times(self, coefficients: Floats) -> Floats:
        return self._information.times(coefficients[:, None]).ravel()

    @property
    def strengths(self) -> Floats:
        """Some whose range covers those of a `Spectrum`."""
        counts = self._weights > 0
        if not counts.any():
            return np.empty(0)
        variances = _variances(self._gram)[counts] * self._weights[counts]
        return np.append(self._squares[counts] / self._weights[counts], 1 / variances.sum())

    def solve(self, lam: float) -> Shrunk:
        ridge = np.minimum(np.where(self._weights > 0, lam * self._weights, 0.0), _TOTAL * self._squares)
        if self.likelihood.family.is_linear:
            gram, on_edge = self._information.plus_diagonal(ridge), False
            variances = _variances(gram)
            working = self._base + gram.solve(self._score_at_base)
            step, close = working - self._close.coefficients, self._close
            deviance = max(close.deviance + float(step @ (self._times(step) - 2 * close.score)), 0.0)
        else:
            working, on_edge = self._by_irls(ridge)
            point = self.likelihood.at(working, observed=False)
            deviance = point.deviance
            gram = replace(point.information, aliased=self._gram.aliased).plus_diagonal(ridge)
            variances = _variances(gram)
        if (
            gram.root is None
            or not (amplification := (variances * gram.diagonal()).max()) <= _MOST_WHILE_TUNING
        ):
            raise TooWeak
        is_left = self.structure.decomposition.kept & ((ridge == 0) | (lam < np.inf))
        edf, working = float((1 - ridge * variances) @ is_left), working * is_left
        root, separate = gram.root * is_left[:, None], gram.level_variances * is_left
        is_accurate = bool(amplification <= _MOST_AMPLIFICATION)
        return Shrunk(working, root, deviance, edf, on_edge, float(ridge @ working**2), separate, is_accurate)

    def _by_irls(self, ridge: Floats) -> tuple[Floats, bool]:
        likelihood, start = self.likelihood, self._latest
        if start is None or not likelihood.family.is_concave:
            start = self._gram.plus_diagonal(ridge).coefficients
            start += self.structure.basis.response_in_working_columns()
        objective = _RidgeLikelihood(
            likelihood.rows, likelihood.response, ridge=ridge, aliased=self._gram.aliased
        )
        try:
            optima = [irls(objective, one, IMPLICIT) for one in starts(objective, start)]
        except Stuck:  # With the whole matrix, steps can be damped.
            raise TooWeak from None
        optimum = min(optima, key=lambda one: one.deviance)
        self.refuse_runaway(optimum, None)
        self._latest = optimum.coefficients
        return optimum.coefficients, optimum.on_edge


def _variances(gram: Absorbed) -> Floats:
    if gram.root is None:
        raise TooWeak
    return np.asarray(gram.level_variances + np.vecdot(gram.root, gram.root))
