"""What the model without a predictor leaves unexplained, and how that goes with the predictor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.data.table import as_result
from betahat.design.folds import assign_folds
from betahat.errors import DataError, listing
from betahat.inference.dependence.estimator import subject_of
from betahat.inference.dependence.predictor_residuals import regressed
from betahat.inference.dependence.std_error import covariance_test
from betahat.inference.dependence.subject import Reduced, Subject
from betahat.inference.predictors import check_predictors
from betahat.support import progress as progress_bar
from betahat.support.arrays import Floats, Ints
from betahat.support.calls import public


def _fold(subject: Subject, folds: Any, seed: int | np.random.Generator | None) -> Ints | None:
    return subject.default_folds() if folds is None else assign_folds(folds, subject.frame, seed)


@public
def partial_residuals(
    fit: Any,
    x: str | Sequence[str],
    *,
    folds: Any = None,
    seed: int | np.random.Generator | None = None,
    data: Any = None,
    response: str | None = None,
    progress: bool = True,
) -> DataFrame:
    """For each row used: the predictor, the residual of the model fitted without it, and its found residual.

    Where `x` makes several columns, as a factor or a list may, `x_residual` is NaN and a column
    follows for each of them.
    """
    subject = subject_of(fit, data, response)
    names = check_predictors(x, subject.predictors)
    with progress_bar.task("partial residuals", progress), np.errstate(divide="ignore", invalid="ignore"):
        fold = _fold(subject, folds, seed)
        reduced = subject.without(names, fold)
        residual = subject.y - reduced.means
        found = regressed(subject, reduced, names, fold)
        standardized = np.where(residual == 0, 0.0, residual / np.sqrt(subject.variance(reduced.means)))
    shown = {name: as_result(subject.values(name), subject.frame.table.clock(name)) for name in names}
    columns = {"x": shown[names[0]], "residual": residual, "standardized": standardized}
    if len(found.names) == 1:
        columns["x_residual"] = found.residuals[0]
    else:
        columns["x_residual"] = np.full(len(residual), np.nan)
        columns |= {f"x_{name}": shown[name] for name in names[1:]}
        columns |= {f"x_residual_{name}": row for name, row in zip(found.names, found.residuals, strict=True)}
    return subject.frame.table.aligned(subject.frame.rows, columns)


@public
def dependence(
    fit: Any,
    x: str | Sequence[str],
    *,
    learner: Any = None,
    folds: Any = None,
    seed: int | np.random.Generator | None = None,
    data: Any = None,
    response: str | None = None,
    progress: bool = True,
) -> DataFrame:
    """How much the response depends on `x` given the rest: a row for each of x's columns.

    `cov` is the mean product of the two residuals, and `p_value` tests whether it is zero. `learner`
    is a scikit-learn regressor for x on the rest: by default, least squares on the reduced model's terms
    or, for a flexible model, on splines and interactions too. `folds` cross-fits the residuals.
    """
    subject = subject_of(fit, data, response)
    names, rows = check_predictors(x, subject.predictors), len(subject.y)
    weights = np.ones(rows) if subject.weights is None else subject.weights
    with progress_bar.task("dependence", progress), np.errstate(divide="ignore", invalid="ignore"):
        fold = _fold(subject, folds, seed)
        reduced = subject.without(names, fold)
        in_sample = reduced if fold is None or np.isnan(subject.df) else subject.without(names, None)
        terms, values, x_residuals, rest = regressed(subject, reduced, names, fold, learner)
        shares, residual = weights / weights.sum(), subject.y - reduced.means
        weighted = x_residuals * shares
        gram, cov = weighted @ x_residuals.T, weighted @ residual
        spread = np.sqrt([np.square(row - row @ shares) @ shares if np.ptp(row) else 0.0 for row in values])
        if not spread.all() or np.linalg.eigvalsh(gram / np.outer(spread, spread))[0] < 1e-14:
            raise DataError(
                f"The other predictors determine {listing(names)}, so no dependence on it can be told apart."
            )
        if rest is reduced.rest and not np.isnan(subject.df):
            std_error, p_value = covariance_test(subject, in_sample, rest, weighted, cov, fold)
        else:  # x's residuals are orthogonal to `rest`, however the response's came about.
            std_error, p_value = covariance_test(subject, reduced, rest, weighted, cov, None)
        table = {
            "f_statistic": np.full(len(cov), _f_statistic(subject, in_sample, weights)),
            "cov_naive": values @ (shares * residual),
            "cov": cov,
            "slope": np.linalg.solve(gram, cov),
            "std_error": std_error,
            "statistic": cov / std_error,
            "p_value": p_value,
        }
    return make_table(subject.frame.table.library, {"term": terms, **table})


def _f_statistic(subject: Subject, reduced: Reduced, weights: Floats) -> float:
    """The change in the fitted means against the residuals, each over the variance function."""
    means, df = subject.fitted, subject.df - reduced.df
    variance = subject.variance(means) / weights
    change, error = (
        np.sum(np.where(gap == 0, 0.0, gap * gap / variance))
        for gap in (reduced.means - means, subject.y - means)
    )
    return (
        float(change / df / (error / (len(means) - subject.df)))
        if df > 0 and len(means) > subject.df
        else np.nan
    )
