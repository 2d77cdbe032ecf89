"""Fits with only some of a model's columns, or with one coefficient held, on the rows already encoded."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.design.model import Model
from betahat.design.variations import only_columns
from betahat.errors import ConvergenceError
from betahat.estimation.irls import Iterate, Optimum, Point, Subspace, irls
from betahat.estimation.least_squares import Solution
from betahat.estimation.likelihood import Likelihood
from betahat.estimation.maximum import Maximum, maximise
from betahat.estimation.response import read_response
from betahat.estimation.starts import NoValidStart, set_up
from betahat.estimation.submodels import Submodels, changes
from betahat.linalg.triangle import Triangle
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

# A search this slow is heading for infinity or an edge, which takes the whole of `estimate`.
_MOST_SLOW_STEPS = 6


class Restriction(NamedTuple):
    rank: int
    # NaN if the model has no valid means.
    deviance: float
    # Its maximum in the whole model's working columns, if it is an ordinary one.
    optimum: Optimum | None
    # Otherwise, a fit of its own.
    afresh: Maximum | None = None


class Restrictions:
    """`whole` is the fit with every column, if it is an ordinary one to start from."""

    def __init__(self, likelihood: Likelihood, structure: Solution, whole: Optimum | None = None) -> None:
        self.likelihood, self.structure, self.whole = likelihood, structure, whole
        self._found = structure.decomposition

    @staticmethod
    def of(whole: Maximum) -> "Restrictions":
        return Restrictions(whole.likelihood, whole.structure, whole.optimum if whole.is_plain else None)

    @property
    def is_wide(self) -> bool:
        """Whether a large factor makes a new fit cheaper than a warm start's square matrices."""
        return bool(self._found.absorbed) and self._found.rank**3 > 300 * len(self.likelihood.model.data)

    @cached_property
    def columns(self) -> Floats:
        """Each model column as a combination of the kept working columns."""
        return self._found.inverse[:, :-1] @ self._found.triangle.factor[:-1, :-1]

    def span(self, columns: Ints) -> Floats:
        """Independent combinations of the working columns that span these model columns."""
        return self._found.inverse[:, :-1] @ self._found.triangle.groups([columns]).directions(0)[:, :-1].T

    def subspace(self, span: Floats) -> Subspace:
        return Subspace(span, self._found.system)

    def nearest(self, target: Floats, span: Floats, near: Optimum | None) -> Floats:
        """The point of `span` whose linear predictor is nearest to `target`'s, in the weights of `near`."""
        if near is not None and self.likelihood.family.is_canonical:
            pulled = near.last.point._replace(score=np.asarray(near.last.point.information) @ target)
            if (step := self.subspace(span).solve(pulled, check=False)) is not None:
                return step
        factor = self._found.factor[:-1]
        return np.asarray(span @ ((factor @ span).T @ (factor @ target)))

    def fit(self, columns: Ints, near: Optimum | None = None, *, contains_near: bool = False) -> Restriction:
        """The fit with only these columns, started from another fit or from the whole one."""
        if self.is_wide and (afresh := self.afresh(columns)):
            rank = afresh.structure.decomposition.rank
            return Restriction(rank, afresh.finite.optimum.deviance, None, afresh)
        span, near = self.span(columns), near or self.whole
        target = self.structure.working if near is None else near.coefficients
        with self.likelihood.model.solving():
            if near and contains_near:  # A smaller model's last pass serves as this one's first.
                optimum = self._climb(near.last.point, span)
            else:
                optimum = self.quickly(self.nearest(target, span, near), span)
            if optimum:
                return Restriction(span.shape[1], optimum.deviance, optimum)
            afresh = self.afresh(columns)
        return Restriction(span.shape[1], afresh.finite.optimum.deviance if afresh else np.nan, None, afresh)

    def quickly(self, start: Floats, span: Floats) -> Optimum | None:
        """The maximum along `span` from `start`, if it is the only one and plain Newton steps reach it."""
        point = self.likelihood.at(start, observed=True) if self.likelihood.family.is_concave else None
        return self._climb(point, span) if point and point.deviance < np.inf else None

    def _climb(self, point: Point, span: Floats) -> Optimum | None:
        slow_steps = 0

        def gives_up(iterate: Iterate) -> bool:
            nonlocal slow_steps
            slow_steps += iterate.is_slow
            return slow_steps > _MOST_SLOW_STEPS

        with suppress(ConvergenceError):
            optimum = irls(self.likelihood, point, self.subspace(span), gives_up)
            if optimum.last.converged and not (optimum.last.is_slow or optimum.on_edge):
                return optimum
        return None

    def afresh(self, columns: Ints, held: Floats | None = None) -> Maximum | None:
        """A fit of these columns from the data, with `held` added to eta. None if it has no valid means."""
        likelihood, model = self.likelihood, self.likelihood.model
        if held is not None:
            model = model.changed(
                lambda part: replace(part.frame, offset=likelihood.on(part).eta(held)), recount=False
            )
        with suppress(NoValidStart):
            return maximise(likelihood.response.on(model.with_design(only_columns(model.design, columns))))
        return None

    def quadratic(self, at: Optimum) -> tuple[Triangle, float] | None:
        """The least squares problem that matches the deviance near a fit, and how fast the match decays.

        The second is the largest standard error of any row's eta. None means that no bound follows.
        """
        likelihood = self.likelihood
        point = at.last.point if at.last.converged else likelihood.at(at.coefficients, observed=True)
        found = self._found.reweighted(point.information) if likelihood.family.is_self_concordant else None
        if found is None:
            return None
        response = found.factor @ point.coefficients + point.score @ found.inverse * found.kept
        factor = np.column_stack([found.factor @ self.columns, response])
        form = found.basis.layout.quadratic_form(found.inverse[:, :-1] @ found.inverse[:, :-1].T)
        variance = likelihood.largest(lambda part: part.rows.quadratic(form))
        return Triangle(factor, self._found.triangle.tolerance), float(np.sqrt(variance))


class GeneralizedSubmodels(Submodels):
    """Each answer is an IRLS search on rows that are encoded once, with a warm start from a similar fit."""

    def __init__(self, restrictions: Restrictions) -> None:
        super().__init__(restrictions.likelihood.model)
        self._restrictions = restrictions
        self._known: dict[bytes, Restriction] = {}

    @staticmethod
    def of(whole: Maximum) -> "GeneralizedSubmodels":
        models = GeneralizedSubmodels(restrictions := Restrictions.of(whole))
        rank, deviance = whole.structure.decomposition.rank, whole.finite.optimum.deviance
        every = np.arange(models.design.width).tobytes()
        models._known[every] = Restriction(rank, deviance, restrictions.whole, whole)
        return models

    def within(self, model: Model) -> Submodels:
        response = read_response(model, self._restrictions.likelihood.family)
        return GeneralizedSubmodels(Restrictions(*set_up(response)))

    @property
    def rounding(self) -> float:
        return 1e-28 * self._restrictions.likelihood.signal

    def _restricted(self, columns: Ints, near: Ints | None = None) -> Restriction:
        if (key := np.sort(columns).tobytes()) not in self._known:
            start = None if near is None or self._restrictions.is_wide else self._restricted(near).optimum
            contains_near = (
                start is not None and near is not None and set(near.tolist()) <= set(columns.tolist())
            )
            self._known[key] = self._restrictions.fit(np.sort(columns), start, contains_near=contains_near)
        return self._known[key]

    def deviance(self, columns: Ints, near: Ints | None = None) -> tuple[int, float]:
        return self._restricted(columns, near)[:2]

    def bounds(self, columns: Ints, drops: Sequence[range], adds: Sequence[range]) -> tuple[Floats, Floats]:
        """Wald's and Rao's statistics bound the change in deviance (Bach, 2010), so few moves need a fit."""
        if self._restrictions.is_wide:
            return super().bounds(columns, drops, adds)
        rank, deviance, optimum, _ = current = self._restricted(columns)
        # Each holds a square matrix, and a search has no more use for the others.
        self._known = {columns.tobytes(): current}
        with self._restrictions.likelihood.model.solving():
            quadratic = optimum and self._restrictions.quadratic(optimum)
        whole, reach = quadratic or (self._restrictions.structure.decomposition.triangle, np.inf)
        ranks, rises = changes(whole, whole.select(columns), columns, drops, adds)
        distance = np.maximum(reach * np.sqrt(np.abs(rises)), 1e-3)
        rise = 2 * (np.expm1(-distance) + distance) / distance**2
        fall = 2 * (distance + (1 - distance) * np.log1p(-distance)) / distance**2
        after_adding = np.where(distance < 1, 1.001 * fall * rises, -np.inf)
        least = np.where(ranks < 0, np.nan_to_num(0.999 * rise) * rises, after_adding)
        return rank + ranks, np.maximum(deviance * (1 - 1e-9) + least, 0.0)

    def dispersion(self, columns: Ints) -> float:
        likelihood, structure = self._restrictions.likelihood, self._restrictions.structure
        if not likelihood.family.estimates_dispersion:
            return 1.0
        rank, _, optimum, afresh = self._restricted(columns)
        found = afresh.finite if afresh else optimum and Maximum(likelihood, structure, optimum)
        return found.pearson / (self.rows - rank) if found and rank < self.rows else np.nan

    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        response = self._restrictions.likelihood.response
        misfit = -2 * response.loglik(np.maximum(deviance, self.rounding))
        return np.asarray(misfit + 2 * response.family.estimates_dispersion + penalty * rank)
