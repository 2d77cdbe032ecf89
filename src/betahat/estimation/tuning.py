"""Choosing lambda: the criteria, and the search for the least value of one."""

import operator
from collections.abc import Callable
from functools import partial
from math import inf, log10
from typing import TypeAlias

import numpy as np

from betahat.design.folds import left_out_shifts
from betahat.errors import BetahatError, ConvergenceError
from betahat.estimation.least_squares import Solution, part
from betahat.estimation.likelihood import Likelihood
from betahat.estimation.penalized import PenalisedProblem
from betahat.estimation.penalized_levels import AbsorbedProblem
from betahat.solvers.scalar import minimise
from betahat.support import progress
from betahat.support.arrays import Floats

CRITERIA = ("gcv", "loocv", "validation")
# Lambda runs this many powers of ten past those at which it begins and ends to matter.
_MARGIN = 4.0
_MOST_GRID = 60
# Further down than this, a penalty is lost in rounding.
_MOST_EXTRA_POWERS = 24
_MOST_DIPS = 3
# A fall in the criterion by less than this share is not worth following.
_ROUNDING = 1e-13

Problem: TypeAlias = PenalisedProblem | AbsorbedProblem
# For some lambdas, their effective degrees of freedom and the criterion.
Criterion: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]


def gcv(rows: int, deviance: Floats | float, edf: Floats | float) -> Floats:
    left = np.subtract(rows, edf)
    return np.where(left > 1e-6, rows * deviance / (left * left), inf)


def _of_linear_model(problem: PenalisedProblem, name: str, held_out: Likelihood | None) -> Criterion:
    spectrum, scored = problem.spectrum, held_out or problem.likelihood
    span, rows = problem.span, len(scored.model.data)

    def errors(lams: Floats, likelihood: Likelihood) -> Floats:
        y, weights = likelihood.model.response_less_offset(), likelihood.response.weights
        ridge = spectrum.ridge(lams)
        coordinates, variances = spectrum.solution(ridge), 1 / (spectrum.strengths + ridge)

        def work(run: slice) -> Floats:
            block, row_weights = likelihood.rows.block(run), part(weights, run)
            if name == "validation":
                residuals = y[run] - block.dot(span @ coordinates.T)
            else:
                columns = block.dot(span)
                slack = 1 - variances @ (columns * columns) * (1.0 if row_weights is None else row_weights)
                residuals = (y[run] - coordinates @ columns) / np.where(slack > 1e-9, slack, np.nan)
            return np.asarray(residuals**2 @ (np.ones(len(block)) if row_weights is None else row_weights))

        return np.asarray(likelihood.model.total(work) / rows)

    def criterion(lams: Floats) -> tuple[Floats, Floats]:
        edf, rss = spectrum.edf_and_rss(lams)
        return edf, gcv(rows, rss, edf) if name == "gcv" else scored.over(partial(errors, lams), operator.add)

    return criterion


def _mean_deviance(likelihood: Likelihood, predict: Callable[[Likelihood], Floats]) -> float:
    def work(piece: Likelihood) -> float:
        family, response, eta = piece.family, piece.response, predict(piece)
        mean = family.link.mean(eta)
        return (
            family.deviance(response.y, response.weights, eta, mean)
            if family.accepts(eta, mean.value)
            else np.inf
        )

    return float(likelihood.over(work, operator.add)) / len(likelihood.model.data)


def _left_out(fit: Solution, likelihood: Likelihood) -> Floats:
    """Each row's eta after one Newton step away from it, or from its cluster (Rad and Maleki, 2020)."""
    family, response, rows = likelihood.family, likelihood.response, likelihood.rows
    eta = likelihood.eta(fit.working)
    score, information = family.derivatives(response.y, response.weights, eta, family.link.mean(eta))
    if (model := likelihood.model).frame.cluster is not None:
        return eta - left_out_shifts(model, rows.basis, fit.root, score, information)
    covariance = fit.low_rank.bordered() if fit.low_rank else fit.unscaled_covariance
    variance = rows.quadratic(rows.basis.layout.quadratic_form(covariance))
    slack = 1 - information * variance
    return eta - score * variance / np.where(slack > 1e-9, slack, np.nan)


def _by_solving(problem: Problem, name: str, held_out: Likelihood | None) -> Criterion:
    training = problem.likelihood

    def one(lam: float) -> tuple[float, float]:
        try:
            fit = problem.solve(lam)
        except ConvergenceError:  # Too little penalty for this data.
            return np.nan, np.inf
        if held_out:
            return fit.edf, _mean_deviance(held_out, lambda part: part.eta(fit.working))
        if name == "loocv":
            return fit.edf, _mean_deviance(training, partial(_left_out, problem.solution(fit)))
        return fit.edf, float(gcv(len(training.model.data), fit.deviance, fit.edf))

    def criterion(lams: Floats) -> tuple[Floats, Floats]:
        rows: list[tuple[float, float]] = []
        with progress.task("penalized") as task:
            for lam in lams.tolist():
                task.show(len(rows), len(lams))
                rows.append(one(lam))
        edf, values = np.array(rows).T
        return edf, values

    return criterion


def _criterion(problem: Problem, name: str, held_out: Likelihood | None) -> Criterion:
    model = problem.likelihood.model
    if name == "loocv" and model.counts.clusters is not None:
        if model.is_streamed:
            raise BetahatError('Leaving out each cluster needs the rows in memory. Use lam="validation".')
    elif isinstance(problem, PenalisedProblem) and problem.likelihood.family.is_linear:
        return _of_linear_model(problem, name, held_out)
    return _by_solving(problem, name, held_out)


def tune(problem: Problem, name: str, held_out: Likelihood | None) -> dict[str, Floats]:
    """Each lambda tried, with its edf and criterion: a grid, then Brent's search in its dips."""
    if not (strengths := [one for one in problem.strengths.tolist() if one > 0]):
        raise BetahatError("The penalty changes nothing in this fit, so there is no lam to choose.")
    criterion = _criterion(problem, name, held_out)
    tried: list[tuple[float, float, float]] = []

    def values(*powers: float) -> list[float]:
        lams = [10**power for power in powers]
        edfs, found = criterion(np.array(lams))
        scores = [one if one < inf else inf for one in found.tolist()]
        tried.extend(zip(lams, edfs.tolist(), scores, strict=True))
        return scores

    low, high = log10(min(strengths)) - _MARGIN, log10(max(strengths)) + _MARGIN
    steps = min(int((high - low) * (4 if problem.likelihood.family.is_linear else 2)), _MOST_GRID - 1)
    # The first points let a dip at the top be seen.
    grid = [
        high + _MARGIN,
        high + _MARGIN / 2,
        *[high + (low - high) * step / steps for step in range(steps + 1)],
    ]
    on_grid = values(inf, *grid)[1:]
    # With little noise, the best lambda lies far below any at which the fit visibly changes.
    while on_grid[-1] < on_grid[-2] * (1 - _ROUNDING) and grid[-1] > low - _MOST_EXTRA_POWERS:
        grid.append(grid[-1] - 1)
        on_grid += values(grid[-1])
    dips = [
        (here, place)
        for place, (before, here, after) in enumerate(zip(on_grid, on_grid[1:], on_grid[2:], strict=False))
        if before > here <= after and max(before, after) > here * (1 + _ROUNDING)
    ]
    for _, place in sorted(dips)[:_MOST_DIPS]:
        known = dict(zip(grid[place : place + 3], on_grid[place : place + 3], strict=True))
        minimise(lambda power: values(power)[0], known, min(known), max(known), 1e-6)
    if min(on_grid) == tried[0][2] == inf:
        problem.solve(inf)  # If the fits failed, this says why.
        raise BetahatError(
            f"The {name} criterion is undefined for every lam, because some rows are fitted exactly."
        )
    return dict(zip(("lam", "edf", "criterion"), np.array([*zip(*sorted(tried), strict=True)]), strict=True))
