"""What the model without a predictor leaves unexplained, and how that goes with the predictor."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from betahat import progress as progress_bar
from betahat.analysis.dependence.estimator import subject_of
from betahat.analysis.dependence.predictor_residuals import regressed
from betahat.analysis.dependence.subject import Reduced, Subject
from betahat.analysis.predictors import check_predictors
from betahat.arrays import Floats, Ints
from betahat.calls import public
from betahat.data.results import DataFrame, make_table
from betahat.data.table import as_result
from betahat.design.frame import Frame
from betahat.errors import DataError, listing
from betahat.models import distributions
from betahat.models.folds import assign_folds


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
    """For each row used: the predictor, the residual of the model fitted without it, and its own residual.

    Where `x` makes several columns, as a factor or a list may, `x_residual` is NaN and a column
    follows for each of them.
    """
    subject = subject_of(fit, data, response)
    names = check_predictors(x, subject.predictors)
    with progress_bar.task("partial residuals", progress), np.errstate(divide="ignore", invalid="ignore"):
        fold = _fold(subject, folds, seed)
        reduced = subject.without(names, fold)
        residual = subject.y - reduced.means
        own = regressed(subject, reduced.rest, names, fold)
        standardized = np.where(residual == 0, 0.0, residual / np.sqrt(subject.variance(reduced.means)))
    columns = {"x": as_result(subject.values(names[0])), "residual": residual, "standardized": standardized}
    if len(own.names) == 1:
        columns["x_residual"] = own.residuals[0]
    else:
        columns["x_residual"] = np.full(len(residual), np.nan)
        columns |= {f"x_{name}": as_result(subject.values(name)) for name in names[1:]}
        columns |= {f"x_residual_{name}": row for name, row in zip(own.names, own.residuals, strict=True)}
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

    `cov` is the mean product of the two residuals, which Shah and Peters's (2020) test compares with
    zero. `learner` is a scikit-learn regressor for x on the rest, and `folds` cross-fits both residuals.
    """
    subject = subject_of(fit, data, response)
    names, rows = check_predictors(x, subject.predictors), len(subject.y)
    weights = np.ones(rows) if subject.weights is None else subject.weights
    with progress_bar.task("dependence", progress), np.errstate(divide="ignore", invalid="ignore"):
        fold = _fold(subject, folds, seed)
        reduced = subject.without(names, fold)
        in_sample = reduced if fold is None or np.isnan(subject.df) else subject.without(names, None)
        terms, values, own = regressed(subject, reduced.rest, names, fold, learner)
        shares, residual = weights / weights.sum(), subject.y - reduced.means
        weighted = own * shares
        gram, cov = weighted @ own.T, weighted @ residual
        spread = np.sqrt([np.square(row - row @ shares) @ shares if np.ptp(row) else 0.0 for row in values])
        if not spread.all() or np.linalg.eigvalsh(gram / np.outer(spread, spread))[0] < 1e-14:
            raise DataError(
                f"The other predictors determine {listing(names)}, so no dependence on it can be told apart."
            )
        scores = (row * residual - mean * shares for row, mean in zip(weighted, cov, strict=True))
        std_error, df = _std_error(scores, subject.frame)
        table = {
            "f_statistic": np.full(len(cov), _f_statistic(subject, in_sample, weights)),
            "cov_naive": values @ (shares * residual),
            "cov": cov,
            "slope": np.linalg.solve(gram, cov),
            "std_error": std_error,
            "statistic": cov / std_error,
            "p_value": distributions.two_sided_p(cov / std_error, df),
        }
    return make_table(subject.frame.table.library, {"term": terms, **table})


def _std_error(scores: Iterable[Floats], frame: Frame) -> tuple[Floats, float]:
    """Of the sum of each row of scores, with its degrees of freedom."""
    if frame.cluster is None:
        return np.array([np.linalg.norm(row) for row in scores]), np.inf
    count, sums = len(frame.clusters[0]), [np.bincount(frame.clusters[1], row) for row in scores]
    return np.linalg.norm(sums, axis=1) * np.sqrt(count / (count - 1)), count - 1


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
