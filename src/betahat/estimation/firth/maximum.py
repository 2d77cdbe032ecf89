"""The search for the maximum of Firth's penalised likelihood.

It is not concave, and with few events it can have several maxima, which differ in the rows that carry the
weight. So there a maximum is challenged by searches from nearer in and from farther out.
"""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.model import Model
from betahat.errors import ConvergenceError
from betahat.estimation.firth.likelihood import FirthLikelihood, inverse_root
from betahat.estimation.irls import Iterate, Optimum, Point, Stuck, Subspace, irls
from betahat.estimation.least_squares import Solution, least_squares
from betahat.estimation.likelihood import Likelihood, WorkingRows
from betahat.estimation.response import Response
from betahat.estimation.starts import first_sample, set_up, without_outliers
from betahat.support.arrays import Floats

# Past this variance inflation the determinant loses digits, so the search takes new working columns.
_MOST_INFLATION = 1e6
_MOST_REBASINGS = 8
# With more binomial variance than this for each column, the likelihood outweighs the penalty's bends.
_AMPLE_WEIGHT = 10.0
OUTWARD = 3.0


class Uphill(Subspace):
    """The penalised likelihood is not concave. Where it curves upward, a step goes by the curve's size."""

    def solve(self, point: Point, check: bool) -> Floats | None:
        if (step := super().solve(point, check=True)) is not None:
            return step
        span = self.span
        span = span if isinstance(span, np.ndarray) and span.ndim == 2 else np.eye(len(point.score))[:, span]
        matrix = span.T @ np.asarray(point.information) @ span
        scale = np.sqrt(np.abs(matrix.diagonal())) + 1e-150
        curvatures, axes = np.linalg.eigh(matrix / np.outer(scale, scale))
        axes = span / scale @ axes
        return np.asarray(axes @ (point.score @ axes / np.maximum(np.abs(curvatures), 1e-12)))


def challenged(
    likelihood: FirthLikelihood,
    best: Optimum,
    neutral: Floats,
    subspace: Subspace,
    more: Sequence[Floats] = (),
) -> Optimum:
    """The best of a maximum and those reached from `neutral`, from well beyond it, and from `more`."""
    information = np.asarray(best.last.point.information)
    outward = neutral + OUTWARD * (best.coefficients - neutral)
    first = best.coefficients

    def is_returning(iterate: Iterate) -> bool:
        apart = iterate.point.coefficients + iterate.step - first
        return bool(abs(apart @ information @ apart) < 0.01 and iterate.point.deviance > best.deviance)

    for start in (neutral, outward, *more):
        objective = likelihood.cautious if start is neutral else likelihood
        if (point := objective.at(start, observed=True)).deviance == np.inf:
            continue
        with suppress(ConvergenceError):
            rough = irls(objective, point, subspace, lambda step: is_returning(step) or step.gain < 1e-2)
            if not is_returning(rough.last):
                point = likelihood.at(rough.last.point.coefficients, observed=True)
                rival = irls(likelihood, point, subspace, is_returning)
                if rival.last.converged and rival.deviance < best.deviance - 1e-7:
                    best = rival
    return best


def is_sparse(likelihood: FirthLikelihood, optimum: Optimum) -> bool:
    """Whether the data say so little that there may be another maximum."""

    def weight(local: Likelihood) -> float:
        return float(local.response.information(local.eta(optimum.coefficients)).sum())

    return bool(likelihood.over(weight, operator.add) < _AMPLE_WEIGHT * likelihood.kept.sum())


@dataclass(frozen=True, eq=False)
class FirthMaximum:
    likelihood: FirthLikelihood
    # Least squares with Fisher's weights at the maximum.
    solution: Solution
    optimum: Optimum
    # Without the penalty.
    deviance: float
    log_size: float
    # Of the working coefficients: the inverse of the augmented data's information.
    covariance: Floats


def _starts(response: Response, structure: Solution) -> list[Floats]:
    """The first step of IRLS; a level start, which suits rare events; and a large model's fit to a sample."""
    model, totals, found = response.model, response.totals, [structure.working]
    if model.design.terms.intercept:
        odds = (totals.weighted_sum + 0.5) / (totals.weight - totals.weighted_sum + 0.5)
        found.append(np.log(odds) * np.eye(1, len(structure.working))[0])
    if (sample := first_sample(model)) is not None:
        with suppress(ConvergenceError):
            rough = maximise_penalised(response.on(sample)).solution.coefficients
            found.append(structure.basis.to_working(rough * structure.decomposition.kept))
    return found


def _rebased(likelihood: FirthLikelihood, coefficients: Floats) -> tuple[FirthLikelihood, Solution]:
    """In working columns that suit the weights at b. The solution holds b in those."""

    def target(rows: Model) -> tuple[Floats, Floats]:
        local = likelihood.on(rows)
        return local.rows.dot(coefficients), local.response.information(local.eta(coefficients))

    likelihood.rows.release()
    structure = least_squares(likelihood.model, target)
    if not np.array_equal(structure.decomposition.kept, likelihood.kept):
        raise failure()
    plain = Likelihood(WorkingRows(likelihood.model, structure.basis), likelihood.response)
    return FirthLikelihood.of(plain, likelihood.kept), structure


def failure() -> ConvergenceError:
    return ConvergenceError(
        "Firth's fit did not converge: the rows that carry its weight can barely tell the columns apart. "
        "Drop terms, or look for a wild value of a predictor or an offset."
    )


def maximise_penalised(response: Response, start: Floats | None = None) -> FirthMaximum:
    """Fit from `start`, which is over the model's columns, or else from the data."""
    with response.model.solving():
        plain, structure = set_up(response)
        likelihood = FirthLikelihood.of(plain, kept := structure.decomposition.kept)
        starts = [] if start is None else [structure.basis.to_working(np.append(start, 0.0) * kept)]
        if not starts or likelihood.information(starts[0]) is None:
            starts = _starts(response, structure)
        best = _search(likelihood, structure, starts)
        # The penalty favours coefficients at which a wild row keeps its weight, however badly the rest fit.
        for tame in without_outliers(plain, structure):
            if tame.deviance < best.deviance - kept.sum():
                with suppress(ConvergenceError):
                    rebased, weighted = _rebased(likelihood, tame.coefficients)
                    rival = _search(rebased, weighted, [weighted.working])
                    best = min(best, rival, key=lambda one: one.optimum.deviance)
        plain.rows.release()
    return best


def _search(likelihood: FirthLikelihood, structure: Solution, starts: list[Floats]) -> FirthMaximum:
    kept = likelihood.kept
    for _ in range(_MOST_REBASINGS):
        if (point := likelihood.best_start(starts)).deviance == np.inf:
            break
        limit = min(1 / _MOST_INFLATION, point.least_row_information / 100)

        def is_inflated(iterate: Iterate, limit: float = limit) -> bool:
            return iterate.point.least_row_information < limit

        subspace = Uphill(np.flatnonzero(kept), structure.decomposition.system)
        try:
            optimum = irls(likelihood, point, subspace, is_inflated)
        except Stuck as stuck:
            reached = stuck.coefficients
        else:
            if not is_inflated(optimum.last) and is_sparse(likelihood, optimum):
                neutral = likelihood.neutral(np.zeros(len(kept)), np.eye(len(kept))[:, kept])
                optimum = challenged(likelihood, optimum, neutral, subspace)
            if not is_inflated(optimum.last):
                return _finished(likelihood, structure, optimum)
            reached = optimum.last.point.coefficients
        likelihood, structure = _rebased(likelihood, reached)
        starts = [structure.working]
    raise failure()


def _finished(likelihood: FirthLikelihood, structure: Solution, optimum: Optimum) -> FirthMaximum:
    working = optimum.coefficients
    found = likelihood.information(working)
    if found and (weighted := structure.decomposition.reweighted(found.matrix)):
        coefficients = structure.basis.to_model(working)
        solution = replace(structure, decomposition=weighted, working=working, coefficients=coefficients)
    else:
        likelihood, solution = _rebased(likelihood, working)
        found = likelihood.information(working := solution.working)
        optimum = optimum._replace(
            last=optimum.last._replace(point=likelihood.point(working, found)), coefficients=working
        )
    if found is None:
        raise failure()
    root = inverse_root(likelihood.cautious.augmented(working, found.root)[0], likelihood.kept)[1]
    likelihood.rows.release()
    return FirthMaximum(likelihood, solution, optimum, found.deviance, found.log_size, root @ root.T)
