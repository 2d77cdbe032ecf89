"""Choosing lambda: the criteria, and the search for the least value of one."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from betahat.design.folds import left_out_shifts
from betahat.errors import BetahatError, ConvergenceError
from betahat.estimation.least_squares import part
from betahat.estimation.likelihood import Likelihood
from betahat.estimation.penalized import PenalisedProblem, Shrunk
from betahat.support import progress
from betahat.support.arrays import Floats

CRITERIA = ("gcv", "loocv", "validation")
# Lambda runs this many powers of ten past those at which it begins and ends to matter.
_MARGIN = 4.0
_MOST_GRID = 60
# Further down than this, a penalty is lost in rounding.
_MOST_EXTRA_POWERS = 24
_MOST_DIPS = 3

# For some lambdas, a row of effective degrees of freedom and a row of the criterion.
Criterion = Callable[[Floats], Floats]


def _gcv(rows: int, deviance: Floats, edf: Floats) -> Floats:
    return np.where(edf < rows - 1e-6, rows * deviance / (rows - edf) ** 2, np.inf)


def _of_linear_model(problem: PenalisedProblem, name: str, held_out: Likelihood | None) -> Criterion:
    spectrum, scored = problem.spectrum, held_out or problem.likelihood
    span, rows = problem.span, len(scored.model.data)

    def errors(lams: Floats, likelihood: Likelihood) -> Floats:
        y, weights = likelihood.model.response_less_offset(), likelihood.response.weights
        coordinates, variances = spectrum.solution(lams), 1 / (spectrum.strengths + spectrum.ridge(lams))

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

    def criterion(lams: Floats) -> Floats:
        edf = spectrum.retained(lams).sum(axis=1)
        if name == "gcv":
            return np.array([edf, _gcv(rows, spectrum.rss(lams), edf)])
        return np.array([edf, scored.over(partial(errors, lams), operator.add)])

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


def _left_out(fit: Shrunk, likelihood: Likelihood) -> Floats:
    """Each row's eta after one Newton step away from it, or from its cluster (Rad and Maleki, 2020)."""
    family, response, rows = likelihood.family, likelihood.response, likelihood.rows
    eta = likelihood.eta(fit.working)
    score, information = family.derivatives(response.y, response.weights, eta, family.link.mean(eta))
    if (model := likelihood.model).frame.cluster is not None:
        return eta - left_out_shifts(model, rows.basis, fit.root, score, information)
    variance = rows.quadratic(rows.basis.layout.quadratic_form(fit.root @ fit.root.T))
    slack = 1 - information * variance
    return eta - score * variance / np.where(slack > 1e-9, slack, np.nan)


def _of_any_family(problem: PenalisedProblem, name: str, held_out: Likelihood | None) -> Criterion:
    training = problem.likelihood

    def one(lam: float) -> tuple[float, float]:
        try:
            fit = problem.solve(lam)
        except ConvergenceError:  # Too little penalty for this data.
            return np.nan, np.inf
        if held_out:
            return fit.edf, _mean_deviance(held_out, lambda part: part.eta(fit.working))
        if name == "loocv":
            return fit.edf, _mean_deviance(training, partial(_left_out, fit))
        return fit.edf, float(_gcv(len(training.model.data), np.array(fit.deviance), np.array(fit.edf)))

    def criterion(lams: Floats) -> Floats:
        rows: list[tuple[float, float]] = []
        with progress.task("penalized") as task:
            for lam in lams.tolist():
                task.show(len(rows), len(lams))
                rows.append(one(lam))
        return np.array(rows).T

    return criterion


def tune(problem: PenalisedProblem, name: str, held_out: Likelihood | None) -> dict[str, Floats]:
    """Each lambda tried, with its edf and criterion: a grid, then Brent's search in its dips."""
    from scipy.optimize import minimize_scalar

    strengths = problem.spectrum.strengths[problem.spectrum.free :]
    if not strengths.any():
        raise BetahatError("The penalty changes nothing in this fit, so there is no lam to choose.")
    is_linear = problem.likelihood.family.is_linear
    by_cluster = name == "loocv" and problem.likelihood.model.counts.clusters is not None
    if by_cluster and problem.likelihood.model.is_streamed:
        raise BetahatError('Leaving out each cluster needs the rows in memory. Use lam="validation".')
    criterion = (_of_linear_model if is_linear and not by_cluster else _of_any_family)(
        problem, name, held_out
    )
    low, high = np.log10([strengths[strengths > 0].min(), strengths.max()]) + np.array([-_MARGIN, _MARGIN])
    grid = np.linspace(high, low, min(int((high - low) * (4 if is_linear else 2)) + 1, _MOST_GRID))
    tried = []

    def values(lams: Floats) -> Floats:
        edf, value = criterion(lams)
        tried.append(np.array([lams, edf, np.where(np.isnan(value), np.inf, value)]))
        return np.asarray(tried[-1][2])

    on_grid = values(np.append(np.inf, 10**grid))[1:]
    # With little noise, the best lambda lies far below any at which the fit visibly changes.
    while on_grid[-1] < on_grid[-2] * (1 - 1e-9) and grid[-1] > low - _MOST_EXTRA_POWERS:
        grid = np.append(grid, grid[-1] - 1)
        on_grid = np.append(on_grid, values(10 ** grid[-1:]))
    # Past either end the criterion may still be falling toward its limit.
    edges, around = (
        np.concatenate([[high + _MARGIN], grid, [grid[-1] - _MARGIN]]),
        np.pad(on_grid, 1, constant_values=np.inf),
    )
    dips = np.flatnonzero((on_grid < around[:-2]) & (on_grid <= around[2:]))
    ceiling = on_grid[on_grid < np.inf].max(initial=0.0)
    for dip in dips[np.argsort(on_grid[dips])][:_MOST_DIPS]:
        minimize_scalar(
            lambda power: min(values(np.array([10**power]))[0], ceiling),
            bounds=edges[[dip + 2, dip]],
            options={"xatol": 1e-6},
        )
    table = np.hstack(tried)
    if table[2].min() == np.inf:
        problem.solve(np.inf)  # If the fits failed, this says why.
        raise BetahatError(
            f"The {name} criterion is undefined for every lam, because some rows are fitted exactly."
        )
    return dict(zip(("lam", "edf", "criterion"), table[:, np.argsort(table[0])], strict=True))
