"""What the model without a predictor leaves unexplained, and how that goes with the predictor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from betahat import progress as progress_bar
from betahat.analysis.dependence.estimator import estimator_mean, subject_of
from betahat.analysis.dependence.subject import Reduced, Subject, cross_fitted
from betahat.analysis.predictors import check_predictors
from betahat.arrays import Floats, Ints
from betahat.data.factor import Factor
from betahat.data.results import DataFrame, make_table
from betahat.data.table import as_result
from betahat.design.expressions.plan import columns_read
from betahat.design.expressions.values import as_factor, is_na
from betahat.design.frame import Frame
from betahat.errors import BetahatError, DataError, already_warned, listing
from betahat.models import distributions
from betahat.models.folds import assign_folds
from betahat.models.lm import fit_linear

_MOST_COLUMNS = 1_000


def _columns(subject: Subject, names: Sequence[str]) -> dict[str, Floats]:
    """The predictors as numbers: a factor gives an indicator for each level after the first."""
    columns = {}
    for name in names:
        values = subject.values(name)
        if not isinstance(values, Factor) and name in subject.factor_columns:
            values = as_factor(values)
        if is_na(values).any():
            raise DataError(
                f"{name} is missing in some of the rows used, so it has no covariance with the residuals."
            )
        if not isinstance(values, Factor):
            columns[name] = values
        elif len(values.levels) > _MOST_COLUMNS:
            raise DataError(
                f"{name} has {len(values.levels):,} levels, and the limit here is {_MOST_COLUMNS:,}."
            )
        else:
            columns |= {name + level: 1.0 * (values.codes == k) for k, level in enumerate(values.levels) if k}
    return columns


def _x_residual(subject: Subject, reduced: Reduced, x: Floats, learner: Any, fold: Ints | None) -> Floats:
    rest = reduced.rest.with_frame(
        replace(reduced.rest.frame, response=x, offset=None, cluster=None, weights=subject.weights)
    )
    if learner is None or not rest.design.terms.terms:
        with already_warned():
            fit = fit_linear(rest, "classical")
            return x - (fit.fitted if fold is None else cross_fitted(fit._held_out, fold))
    if not (hasattr(learner, "fit") and hasattr(learner, "get_params")):
        raise BetahatError(f"learner must be a scikit-learn regressor; got {type(learner).__name__}.")
    from sklearn.base import clone

    first = int(rest.design.terms.intercept)
    features = rest.by_row(lambda run: rest.block(run).toarray()[first:-1], (rest.design.width - first,)).T
    if hasattr(learner, "formula"):  # A formula names the data's own columns.
        plans = (rest.design.variables[label].plan for term in rest.design.terms.terms for label in term)
        read = {name for plan in plans for name in columns_read(plan)}
        names = [name for name in subject.predictors if name in read]
        features = subject.frame.table.native_edited(names, subject.frame.rows, {})

    def predict(training: Ints, test: Ints) -> Floats:
        from sklearn.utils import _safe_indexing

        return estimator_mean(
            clone(learner).fit(_safe_indexing(features, training), x[training]),
            _safe_indexing(features, test),
        )

    every = np.arange(len(x))
    return x - (predict(every, every) if fold is None else cross_fitted(predict, fold))


def _fold(subject: Subject, folds: Any, seed: int | np.random.Generator | None) -> Ints | None:
    return subject.default_folds() if folds is None else assign_folds(folds, subject.frame, seed)


def partial_residuals(
    fit: Any,
    x: str | Sequence[str],
    *,
    folds: Any = None,
    seed: int | np.random.Generator | None = None,
    data: Any = None,
    response: str | None = None,
) -> DataFrame:
    """For each row used: the predictor, the residual of the model fitted without it, and its own residual.

    Where `x` makes several columns, as a factor or a list may, `x_residual` is NaN and a column
    follows for each of them.
    """
    subject = subject_of(fit, data, response)
    names = check_predictors(x, subject.predictors)
    with progress_bar.task("partial residuals"), np.errstate(divide="ignore", invalid="ignore"):
        fold = _fold(subject, folds, seed)
        reduced = subject.without(names, fold)
        residual = subject.y - reduced.means
        own = {
            name: _x_residual(subject, reduced, values, None, fold)
            for name, values in _columns(subject, names).items()
        }
        standardized = np.where(residual == 0, 0.0, residual / np.sqrt(subject.variance(reduced.means)))
    columns = {"x": as_result(subject.values(names[0])), "residual": residual, "standardized": standardized}
    if len(own) == 1:
        return subject.frame.table.aligned(subject.frame.rows, columns | {"x_residual": own.popitem()[1]})
    columns |= {"x_residual": np.full(len(residual), np.nan)} | {
        f"x_{name}": as_result(subject.values(name)) for name in names[1:]
    }
    return subject.frame.table.aligned(
        subject.frame.rows, columns | {f"x_residual_{name}": values for name, values in own.items()}
    )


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
        columns = _columns(subject, names)
        own = np.array([_x_residual(subject, reduced, values, learner, fold) for values in columns.values()])
        shares, residual = weights / weights.sum(), subject.y - reduced.means
        gram = (own * shares) @ own.T
        spread = np.array([np.sqrt(np.cov(values, aweights=weights)) for values in columns.values()])
        if not spread.all() or np.linalg.eigvalsh(gram / np.outer(spread, spread))[0] < 1e-14:
            raise DataError(
                f"The other predictors determine {listing(names)}, so no dependence on it can be told apart."
            )
        cov = own @ (shares * residual)
        std_error, df = _std_error(shares * (own * residual - cov[:, None]), subject.frame)
        table = {
            "f_statistic": np.full(len(cov), _f_statistic(subject, in_sample, weights)),
            "cov_naive": np.array([values @ (shares * residual) for values in columns.values()]),
            "cov": cov,
            "slope": np.linalg.solve(gram, cov),
            "std_error": std_error,
            "statistic": cov / std_error,
            "p_value": distributions.two_sided_p(cov / std_error, df),
        }
    return make_table(subject.frame.table.library, {"term": list(columns), **table})


def _std_error(scores: Floats, frame: Frame) -> tuple[Floats, float]:
    """Of the sum of each row of scores, with its degrees of freedom."""
    if frame.cluster is None:
        return np.linalg.norm(scores, axis=1), np.inf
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
