"""Fits with only some of a model's columns, or with one coefficient held, on the rows already encoded."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat.arrays import Floats, Ints
from betahat.errors import ConvergenceError
from betahat.linalg.factorize import ordered_basis
from betahat.models.glm.climb import Climb, climb
from betahat.models.glm.estimate import Estimate, level_starts
from betahat.solvers.newton import Subspace


class Restriction(NamedTuple):
    rank: int
    top: Climb


class Restrictions:
    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate
        self._found = estimate.structure.decomposition

    @cached_property
    def columns(self) -> Floats:
        """Each model column as a combination of the kept working columns."""
        return self._found.inverse[:, :-1] @ self._found.triangle.factor[:-1, :-1]

    def span(self, columns: Ints) -> Floats:
        """Independent combinations of the working columns that span these model columns."""
        triangle = self._found.triangle
        basis = ordered_basis(triangle.factor[:-1, columns], triangle.tolerance[columns])
        return self._found.inverse[:, :-1] @ basis[:, basis.any(axis=0)]

    def nearest(self, target: Floats, span: Floats) -> Floats:
        """The point of `span` whose linear predictor is nearest to `target`'s, in the fit's own weights."""
        point = self.estimate.top.last.point
        if self.estimate.separation is None and self.estimate.likelihood.is_canonical:
            step = Subspace(span, self._found.factor).solve(
                point._replace(score=point.information @ target), check=False
            )
            if step is not None:
                return step
        factor = self._found.factor[:-1]
        return np.asarray(span @ ((factor @ span).T @ (factor @ target)))

    def fit(self, columns: Ints, near: Floats | None = None) -> Restriction:
        """The fit with only these columns, started near some working coefficients, or the whole fit's."""
        estimate, span = self.estimate, self.span(columns)
        likelihood = estimate.likelihood
        if near is None:
            near = estimate.structure.working if estimate.separation else estimate.top.coefficients
        with likelihood.model.solving():
            point = likelihood.at(self.nearest(near, span), observed=True)
            if point.deviance == np.inf or not likelihood.is_canonical:
                levels = (
                    likelihood.at(self.nearest(level, span), observed=True)
                    for level in level_starts(likelihood)
                )
                point = min(point, *levels, key=lambda point: point.deviance)
            if point.deviance == np.inf:
                raise ConvergenceError(
                    "A smaller model has no valid means under this link, so it cannot be fitted."
                )
            return Restriction(span.shape[1], climb(likelihood, point, Subspace(span, self._found.factor)))
