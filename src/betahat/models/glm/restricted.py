"""Fits with only some of a model's columns, or with one coefficient held, on the rows already encoded."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.arrays import Floats, Ints
from betahat.design.variations import only_columns
from betahat.errors import ConvergenceError
from betahat.lazy import cached_property
from betahat.linalg.triangle import Triangle
from betahat.models.glm.climb import Climb, climb
from betahat.models.glm.estimate import Estimate, estimate
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.starts import NoValidStart
from betahat.models.solve import Solution
from betahat.solvers.newton import Iterate, Subspace

# A search this slow is heading for infinity or an edge, which takes the whole of `estimate`.
_MOST_SLOW_STEPS = 6


class Restriction(NamedTuple):
    rank: int
    # NaN if the model has no valid means.
    deviance: float
    # Its maximum in the whole model's working columns, if it is an ordinary one.
    top: Climb | None
    # Otherwise, a fit of its own.
    afresh: Estimate | None = None


class Restrictions:
    """`whole` is the fit with every column, if it is an ordinary one to start from."""

    def __init__(self, likelihood: Likelihood, structure: Solution, whole: Climb | None = None) -> None:
        self.likelihood, self.structure, self.whole = likelihood, structure, whole
        self._found = structure.decomposition

    @staticmethod
    def of(whole: Estimate) -> "Restrictions":
        return Restrictions(whole.likelihood, whole.structure, whole.top if whole.is_plain else None)

    @cached_property
    def columns(self) -> Floats:
        """Each model column as a combination of the kept working columns."""
        return self._found.inverse[:, :-1] @ self._found.triangle.factor[:-1, :-1]

    def span(self, columns: Ints) -> Floats:
        """Independent combinations of the working columns that span these model columns."""
        return self._found.inverse[:, :-1] @ self._found.triangle.groups([columns]).directions(0)[:, :-1].T

    def subspace(self, span: Floats) -> Subspace:
        return Subspace(span, self._found.system)

    def nearest(self, target: Floats, span: Floats, near: Climb | None) -> Floats:
        """The point of `span` whose linear predictor is nearest to `target`'s, in the weights of `near`."""
        if near is not None and self.likelihood.is_canonical:
            point = near.last.point
            step = self.subspace(span).solve(
                point._replace(score=np.asarray(point.information) @ target), check=False
            )
            if step is not None:
                return step
        factor = self._found.factor[:-1]
        return np.asarray(span @ ((factor @ span).T @ (factor @ target)))

    def fit(self, columns: Ints, near: Climb | None = None) -> Restriction:
        """The fit with only these columns, started from another fit or from the whole one."""
        span, near = self.span(columns), near or self.whole
        target = self.structure.working if near is None else near.coefficients
        with self.likelihood.model.solving():
            if top := self.quickly(self.nearest(target, span, near), span):
                return Restriction(span.shape[1], top.deviance, top)
            afresh = self.afresh(columns)
        return Restriction(span.shape[1], afresh.finite.top.deviance if afresh else np.nan, None, afresh)

    def quickly(self, start: Floats, span: Floats) -> Climb | None:
        """The maximum along `span` from `start`, if it is the only one and plain Newton steps reach it."""
        likelihood, slow_steps = self.likelihood, 0
        if (
            not likelihood.family.is_concave
            or (point := likelihood.at(start, observed=True)).deviance == np.inf
        ):
            return None

        def gives_up(iterate: Iterate) -> bool:
            nonlocal slow_steps
            slow_steps += iterate.is_slow
            return slow_steps > _MOST_SLOW_STEPS

        with suppress(ConvergenceError):
            top = climb(likelihood, point, self.subspace(span), gives_up)
            if top.last.converged and not (top.last.is_slow or top.on_edge):
                return top
        return None

    def afresh(self, columns: Ints, held: Floats | None = None) -> Estimate | None:
        """A fit of these columns from the data, with `held` added to eta. None if it has no valid means."""
        likelihood, model = self.likelihood, self.likelihood.model
        if held is not None:
            model = model.changed(
                lambda part: replace(part.frame, offset=likelihood.on(part).eta(held)), recount=False
            )
        with suppress(NoValidStart):
            return estimate(likelihood.response.on(model.with_design(only_columns(model.design, columns))))
        return None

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
        form = found.basis.layout.quadratic_form(found.inverse[:, :-1] @ found.inverse[:, :-1].T)
        variance = likelihood.largest(lambda own: own.rows.quadratic(form))
        return Triangle(factor, self._found.triangle.tolerance), float(np.sqrt(variance))
