"""Fits with columns dropped or a coefficient held, for tests and intervals under Firth's penalty."""

import operator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from betahat.design.model import Model
from betahat.errors import ConvergenceError
from betahat.estimation.firth.likelihood import FirthLikelihood, inverse_root
from betahat.estimation.firth.maximum import (
    OUTWARD,
    FirthMaximum,
    Uphill,
    challenged,
    failure,
    is_sparse,
    maximise_penalised,
)
from betahat.estimation.irls import Optimum, Subspace, irls
from betahat.estimation.least_squares import Solution
from betahat.estimation.profile import limits_within
from betahat.estimation.response import read_response
from betahat.estimation.restricted import Restrictions
from betahat.estimation.submodels import Submodels
from betahat.support import progress
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

# A start whose deviance is this far above the maximum's may be worse than a neutral one.
_FAR = 12.0
_MOST_STEPS_TO_LIMIT = 12
# A limit that differs from Wald's by a greater share may lie on another branch of the profile.
_MOST_BEND = 0.3


class FirthRestrictions(Restrictions):
    """Fits with columns dropped or a coefficient held, all under one penalty."""

    likelihood: FirthLikelihood

    @staticmethod
    def at(found: FirthMaximum) -> "FirthRestrictions":
        return FirthRestrictions(found.likelihood, found.solution, found.optimum)

    def subspace(self, span: Floats) -> Subspace:
        return Uphill(span, self.structure.decomposition.system)

    def quickly(self, start: Floats, span: Floats) -> Optimum | None:
        likelihood = self.likelihood
        found = likelihood.information(start)
        if self.whole and likelihood.penalised(found) < self.whole.deviance + _FAR:
            point = likelihood.point(start, found)
        else:  # Under separation a start from another fit can be far out, where nothing has any weight.
            point = likelihood.best_start([start, likelihood.neutral(start, span)])
        if point.deviance < np.inf:
            with suppress(ConvergenceError):
                return irls(likelihood, point, self.subspace(span))
        return None

    @cached_property
    def _may_have_rivals(self) -> bool:
        return self.whole is None or is_sparse(self.likelihood, self.whole)

    def challenged(self, optimum: Optimum, span: Floats) -> Optimum:
        """The best that is found along `span` from a maximum."""
        if not (span.size and self._may_have_rivals):
            return optimum
        neutral = self.likelihood.neutral(optimum.coefficients, span)
        # Other maxima often lie along the flattest ridge.
        curvatures, axes = np.linalg.eigh(span.T @ np.asarray(optimum.last.point.information) @ span)
        ridge = span @ axes[:, 0] * OUTWARD / np.sqrt(max(curvatures[0], 1e-3))
        along = [optimum.coefficients - ridge, optimum.coefficients + ridge]
        return challenged(self.likelihood, optimum, neutral, self.subspace(span), along)

    def afresh(self, columns: Ints, held: Floats | None = None) -> None:
        """A fit of its own would have another penalty."""
        raise failure()

    def least_deviance(self, span: Floats, held: Floats | float = 0.0) -> Optimum:
        """The best of the working coefficients that are `held` plus some combination of `span`."""
        near = self.whole
        target = self.structure.working if near is None else near.coefficients
        with self.likelihood.model.solving():
            if optimum := self.quickly(held + self.nearest(target - held, span, near), span):
                return self.challenged(optimum, span)
        raise failure()

    def of_model(self, smaller: Model, structure: Solution, both: Model) -> float:
        """The least deviance of a nested model, whose columns need not be among this one's.

        `both` is this model, in each part of which the smaller one can be evaluated.
        """
        likelihood, found = self.likelihood, structure.decomposition

        def products(rows: Model) -> Floats:
            inner, local = smaller.in_part(rows.frame.table), likelihood.on(rows)
            shift, weights = inner.frame.full_offset - rows.frame.full_offset, local.response.full_weights

            def work(run: slice) -> Floats:
                columns = structure.basis.convert(inner.block(run)).dot(found.inverse[:, found.kept])
                return local.rows.block(run).weighted_sums(np.vstack([columns, shift[run]]) * weights[run])

            return rows.total(work)

        root = inverse_root(likelihood.gram, likelihood.kept)[1]
        mapped = root @ (both.over(products, operator.add) @ root).T
        factor = self.structure.decomposition.factor[:-1]
        span = mapped[:, :-1] @ np.linalg.inv(np.linalg.qr(factor @ mapped[:, :-1], mode="r"))
        return self.least_deviance(span, mapped[:, -1]).deviance


def profile_limits(found: FirthMaximum, values: Floats, std_errors: Floats, critical: float) -> Floats:
    """The lower and the upper limit of each coefficient."""
    fits, best = FirthRestrictions.at(found), found.optimum
    kept, limits = np.flatnonzero(~np.isnan(values)), np.full((2, len(values)), np.nan)
    with progress.task("profile") as task, found.likelihood.model.solving():
        for done, column in enumerate(kept):
            task.show(done, len(kept))
            span, held = fits.span(kept[kept != column]), fits.columns[:, column]
            for side, sign in enumerate((-1, 1)):
                arm = sign * critical * std_errors[column]
                limits[side, column] = values[column] + arm * _arms(fits, best, span, arm * held, critical**2)
                if np.isnan(limits[side, column]):
                    break
    # What Newton's method leaves takes a search with brackets.
    rest = np.where(np.isnan(limits).any(axis=0), values, np.nan)
    bracketed = limits_within(fits, fits, rest, best.deviance, std_errors, critical, 1.0, fits.challenged)
    return np.where(np.isnan(rest), limits, bracketed)


def _arms(fits: FirthRestrictions, best: Optimum, span: Floats, arm: Floats, rise: float) -> float:
    """The multiple of Wald's `arm` at which the least deviance along `span` has risen so; NaN if in doubt.

    Each step goes to that point of the deviance's quadratic model (Venzon and Moolgavkar, 1988).
    """
    point, plain = best.last.point, Subspace(span, fits.structure.decomposition.system)
    # The estimate lies one short step beyond the search's last point.
    point, arms = point._replace(coefficients=best.coefficients, score=0 * point.score), 0.0
    for done in range(_MOST_STEPS_TO_LIMIT):
        newton = plain.solve(point, check=True)
        others = plain.solve(point._replace(score=point.information @ arm), check=False)
        if newton is None or others is None:
            break
        tangent, gain = arm - others, point.score @ newton
        rate, room = -point.score @ tangent, rise - (point.deviance - gain - best.deviance)
        step = room / (rate + np.sqrt(rate * rate + room * (tangent @ point.information @ tangent)))
        arms += step
        if not (rate >= 0 and abs(arms - 1) < _MOST_BEND):
            break
        if done and step * step + gain < 1e-10:
            rival = fits.challenged(irls(fits.likelihood, point, plain, lambda _: True), span)
            return arms if rival.deviance > point.deviance - 1e-5 else np.nan
        point = fits.likelihood.at(point.coefficients + newton + step * tangent, observed=True)
        if point.deviance == np.inf:
            break
    return np.nan


class FirthSubmodels(Submodels):
    """Penalised deviances, all under the penalty of one model that holds them."""

    def __init__(self, restrictions: FirthRestrictions) -> None:
        super().__init__(restrictions.likelihood.model)
        self._restrictions = restrictions
        self._known: dict[bytes, tuple[int, float]] = {}

    def within(self, model: Model) -> Submodels:
        found = maximise_penalised(read_response(model, self._restrictions.likelihood.family))
        return FirthSubmodels(FirthRestrictions.at(found))

    def under(self, columns: Ints) -> Submodels:
        old = self._restrictions
        span = old.span(np.sort(columns))
        if span.shape[1] == old.structure.decomposition.rank and old.likelihood.span is None:
            return self
        new = FirthRestrictions(replace(old.likelihood, span=span), old.structure)
        new.whole = new.least_deviance(span)
        return FirthSubmodels(new)

    def deviance(self, columns: Ints, near: Ints | None = None) -> tuple[int, float]:
        if (key := np.sort(columns).tobytes()) not in self._known:
            span = self._restrictions.span(np.sort(columns))
            self._known[key] = span.shape[1], self._restrictions.least_deviance(span).deviance
        return self._known[key]

    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        return np.asarray(penalty * rank - 2 * self._restrictions.likelihood.response.loglik(deviance))
