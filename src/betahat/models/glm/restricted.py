"""Fits with only some of a model's columns, or with one coefficient held, on the rows already encoded."""

from typing import NamedTuple

import numpy as np

from betahat.arrays import Floats, Ints
from betahat.errors import ConvergenceError
from betahat.lazy import cached_property
from betahat.linalg.triangle import Triangle
from betahat.models.glm.climb import Climb, climb
from betahat.models.glm.estimate import Estimate, level_starts
from betahat.models.glm.likelihood import Likelihood
from betahat.models.solve import Solution
from betahat.solvers.newton import Subspace


class Restriction(NamedTuple):
    rank: int
    top: Climb


class Restrictions:
    """`whole` is the fit with every column, if there is a finite one to start from."""

    def __init__(self, likelihood: Likelihood, structure: Solution, whole: Climb | None = None) -> None:
        self.likelihood, self.structure, self.whole = likelihood, structure, whole
        self._found = structure.decomposition

    @staticmethod
    def of(estimate: Estimate) -> "Restrictions":
        return Restrictions(
            estimate.likelihood, estimate.structure, None if estimate.separation else estimate.top
        )

    @cached_property
    def columns(self) -> Floats:
        """Each model column as a combination of the kept working columns."""
        return self._found.inverse[:, :-1] @ self._found.triangle.factor[:-1, :-1]

    def span(self, columns: Ints) -> Floats:
        """Independent combinations of the working columns that span these model columns."""
        return self._found.inverse[:, :-1] @ self._found.triangle.groups([columns]).directions(0)[:, :-1].T

    def subspace(self, span: Floats) -> Subspace:
        return Subspace(span, self._found.factor)

    def nearest(self, target: Floats, span: Floats, near: Climb | None) -> Floats:
        """The point of `span` whose linear predictor is nearest to `target`'s, in the weights of `near`."""
        if near is not None and self.likelihood.is_canonical:
            point = near.last.point
            step = self.subspace(span).solve(point._replace(score=point.information @ target), check=False)
            if step is not None:
                return step
        factor = self._found.factor[:-1]
        return np.asarray(span @ ((factor @ span).T @ (factor @ target)))

    def fit(self, columns: Ints, near: Climb | None = None) -> Restriction:
        """The fit with only these columns, started from another fit or from the whole one."""
        likelihood, span = self.likelihood, self.span(columns)
        if near is None or near.last.is_slow or near.on_edge:  # Those are poor guides.
            near = self.whole
        target = self.structure.working if near is None else near.coefficients
        with likelihood.model.solving():
            point = likelihood.at(self.nearest(target, span, near), observed=True)
            if point.deviance == np.inf or not likelihood.is_canonical:
                levels = (self.nearest(level, span, None) for level in level_starts(likelihood))
                point = min(
                    point,
                    *(likelihood.at(level, observed=True) for level in levels),
                    key=lambda point: point.deviance,
                )
            if point.deviance == np.inf:
                raise ConvergenceError(
                    "A smaller model has no valid means under this link, so it cannot be fitted."
                )
            return Restriction(span.shape[1], climb(likelihood, point, self.subspace(span)))

    def quadratic(self, at: Climb) -> tuple[Triangle, float] | None:
        """The least squares problem that matches the deviance near a fit, and how fast the match decays.

        The second is the largest standard error of any row's eta. None means that no bound follows.
        """
        likelihood, point = self.likelihood, at.last.point
        found = self._found.reweighted(point.information) if likelihood.family.is_self_concordant else None
        if found is None:
            return None
        response = found.factor @ point.coefficients + point.score @ found.inverse * found.kept
        factor = np.column_stack([found.factor @ self.columns, response])
        form = found.basis.layout.quadratic_form(found.unscaled_covariance)
        variances = likelihood.model.by_row(lambda rows: likelihood.rows.block(rows).quadratic(form))
        return Triangle(factor, self._found.triangle.tolerance), float(np.sqrt(variances.max()))
