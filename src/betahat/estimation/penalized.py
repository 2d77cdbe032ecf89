"""A penalised model's solution for any lambda."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from betahat.errors import ConvergenceError, listing
from betahat.estimation.irls import Iterate, Optimum, Subspace, irls
from betahat.estimation.least_squares import Solution
from betahat.estimation.likelihood import Likelihood, PenalisedLikelihood
from betahat.estimation.starts import starts
from betahat.families.distributions import Distribution
from betahat.linalg.basis import Basis
from betahat.linalg.factorize import invert_upper, ordered_cholesky
from betahat.linalg.least_squares import Decomposition
from betahat.linalg.spectrum import Spectrum, Split, restricted
from betahat.linalg.triangle import Triangle
from betahat.support.arrays import Floats


class Shrunk(NamedTuple):
    # The working columns' coefficients, and a root of their covariance at dispersion one.
    working: Floats
    root: Floats
    deviance: float
    edf: float
    on_edge: bool = False
    # lam × b'Ωb, where IRLS found the solution.
    penalty: float = 0.0
    # If a large factor was eliminated: a diagonal that adds to the covariance, and whether ten digits remain.
    separate: Floats | None = None
    is_accurate: bool = True


def ridge_root(gram: Floats, ridge: Floats) -> Floats:
    """An upper triangle that times its own transpose is the inverse of gram + diag(ridge)."""
    return invert_upper(ordered_cholesky(gram + np.diag(ridge), np.zeros(len(ridge))))


class RidgeProblem:
    """A likelihood with a penalty that is diagonal in some coordinates, which `span` maps to working ones.

    `first` is weighted least squares on the model: for a linear model, the unpenalised fit itself.
    `structure` shows the aliased columns.
    """

    separation_advice = "Penalise them too, with lam above zero, or use glm."

    def __init__(self, likelihood: Likelihood, first: Solution, structure: Solution) -> None:
        self.likelihood, self._first, self.structure = likelihood, first, structure
        self.kept = structure.decomposition.kept.nonzero()[0]

    def under(self, distribution: Distribution) -> Self:
        """The same problem with another value of the family's parameter."""
        other = copy(self)
        other.likelihood = replace(self.likelihood, response=self.likelihood.response.under(distribution))
        return other

    def optimum(
        self,
        span: Floats,
        ridge: Floats,
        strengths: Floats,
        start: Floats,
        *,
        is_warm: bool = False,
        stop: Callable[[Iterate], bool] = lambda _: False,
    ) -> Optimum:
        """By IRLS. `strengths` is about each coordinate's information. A warm start needs no rival."""
        likelihood = self.likelihood
        objective = PenalisedLikelihood(likelihood.rows, likelihood.response, span=span, ridge=ridge)
        subspace = Subspace(slice(None), np.diag(np.sqrt(np.append(strengths + ridge, 0.0)))[:, :-1])
        is_enough = is_warm and (point := objective.at(start, observed=True)).deviance < np.inf
        points = [point] if is_enough else starts(objective, start)
        return min((irls(objective, one, subspace, stop) for one in points), key=lambda one: one.deviance)

    def information(self, span: Floats, coordinates: Floats) -> tuple[float, Floats]:
        """The deviance and the expected information, without the penalty."""
        point = self.likelihood.at(span @ coordinates, observed=False)
        return point.deviance, span.T @ np.asarray(point.information) @ span

    def refuse_runaway(self, optimum: Optimum, span: Floats | None) -> None:
        """A step that gains nothing, yet still moves some rows far, is on its way to infinity."""
        last, likelihood = optimum.last, self.likelihood
        is_suspect = last.is_slow or last.gain >= 0.01 * last.point.least_row_information > 0
        if is_suspect and likelihood.family.link.limits[0] is not None and not optimum.on_edge:
            step, reached = (one if span is None else span @ one for one in (last.step, optimum.coefficients))

            def moves(part: Likelihood) -> Floats:
                mean = part.family.link.mean(part.eta(reached))
                room = (
                    np.minimum(mean.value, mean.complement)
                    if part.family.distribution.high == 1
                    else mean.value
                )
                # A row with a wild predictor moves on any step, but not far for its size.
                is_far = np.abs(change := part.rows.dot(step)) > 1e-3 * np.abs(part.rows.dot(reached))
                return np.where(is_far, np.abs(change * mean.slope / room), 0.0)

            if likelihood.largest(moves) > 0.1:
                sizes = np.abs(self._first.basis.to_model(step) * self._first.decomposition.spread)[:-1]
                names = likelihood.model.design.named(sizes > 1e-3 * sizes.max())
                raise ConvergenceError(
                    f"The penalty does not hold {listing(names)}, which would be infinite, "
                    f"as under separation. {self.separation_advice}"
                )

    def solution(self, shrunk: Shrunk) -> "PenalisedSolution":
        basis = self._first.basis
        found = self.structure.decomposition
        return PenalisedSolution(
            found if found.basis is basis else replace(found, basis=basis),
            shrunk.working,
            basis.to_model(shrunk.working),
            self._first.total_weight,
            shrunk.root,
            shrunk.separate,
        )


class PenalisedProblem(RidgeProblem):
    """One penalty, in the coordinates of its `Spectrum`."""

    def __init__(self, likelihood: Likelihood, first: Solution, penalty: Floats) -> None:
        super().__init__(likelihood, first, structure_under(first, penalty))
        split = Split.of(restricted(penalty, self.kept))
        self.spectrum = Spectrum.of(first.decomposition.triangle.factor, self.kept, split)
        self.span = first.basis.to_working(self.spectrum.directions)
        self._latest: Floats | None = None

    @property
    def strengths(self) -> Floats:
        """The lambdas at which each penalised coordinate is halved."""
        return self.spectrum.strengths[self.spectrum.free :]

    def solve(self, lam: float) -> Shrunk:
        if not self.likelihood.family.is_linear:
            return self._by_irls(lam)
        spectrum, ridge = self.spectrum, self.spectrum.ridge(lam)
        edf, rss = spectrum.edf_and_rss(np.array([lam]))
        root = self.span / np.sqrt(spectrum.strengths + ridge)
        return Shrunk(self.span @ spectrum.solution(ridge), root, rss.item(), edf.item())

    def _by_irls(self, lam: float) -> Shrunk:
        spectrum, likelihood = self.spectrum, self.likelihood
        is_total = (
            lam > 1e16 * self.strengths.max(initial=0.0) * len(likelihood.model.data) and self.strengths.all()
        )
        used = slice(spectrum.free if is_total or lam == np.inf else None)
        span, ridge = self.span[:, used], spectrum.ridge(lam)[used]
        # A tuning search comes down from large lambdas, and each solution starts the next.
        start = (
            spectrum.solution(spectrum.ridge(lam))
            if self._latest is None or not likelihood.family.is_concave
            else self._latest
        )
        optimum = self.optimum(span, ridge, spectrum.strengths[used], start[used])
        self.refuse_runaway(optimum, span)
        # Slopes of zero are a poor start: there a wild row holds all the information.
        self._latest = optimum.coefficients if len(ridge) == len(spectrum.strengths) else None
        deviance, gram = self.information(span, optimum.coefficients)
        root = ridge_root(gram, ridge)
        edf, penalty = float(np.sum(root * (gram @ root))), float(ridge @ optimum.coefficients**2)
        return Shrunk(span @ optimum.coefficients, span @ root, deviance, edf, optimum.on_edge, penalty)


@dataclass(frozen=True, eq=False)
class PenalisedSolution(Solution):
    # The covariance at dispersion one is this times its transpose, plus any `separate` diagonal.
    shrunk_root: Floats
    separate: Floats | None = None

    @property
    def root(self) -> Floats:
        if self.separate is None:
            return self.shrunk_root
        return np.hstack([self.shrunk_root, np.diag(np.sqrt(self.separate))[:, self.separate > 0]])

    @property
    def halves(self) -> tuple[Floats, Floats | float]:
        return self.shrunk_root, 0.0 if self.separate is None else self.separate


def structure_under(first: Solution, penalty: Floats) -> Solution:
    """The columns that neither the data nor the penalty determines are the aliased ones."""
    found = first.decomposition
    if found.rank == len(penalty) or not penalty.any():
        return first
    # Any positive weight on the penalty gives the same answer, so take one that suits each column's size.
    directions = Split.of(penalty).penalised.T
    rows = directions * penalty if penalty.ndim == 1 else directions @ penalty
    sizes = np.where(found.spread[:-1] > 0, found.spread[:-1], 1.0)
    rows /= np.abs(rows / sizes).max(axis=1, keepdims=True)
    stacked = np.vstack([found.triangle.factor, np.column_stack([rows, np.zeros(len(rows))])])
    tolerance = np.maximum(found.tolerance[:-1], 1e-10 * np.linalg.norm(rows, axis=0))
    factor = Triangle(stacked, tolerance).select(np.arange(len(penalty))).factor
    plain = Basis.identity(found.basis.model)
    whole = Decomposition(plain, factor, found.tolerance, found.spread, found.magnitude)
    return replace(first, decomposition=whole)
