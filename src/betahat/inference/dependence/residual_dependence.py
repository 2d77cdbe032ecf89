"""What the model without a predictor leaves unexplained, and how that goes with the predictor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.data.table import as_result
from betahat.design.folds import assign_folds
from betahat.errors import BetahatError, DataError, listing
from betahat.inference.dependence.estimator import as_fit, estimator_subject
from betahat.inference.dependence.predictor_residuals import regressed
from betahat.inference.dependence.std_error import covariance_test
from betahat.inference.dependence.subject import FitSubject, Reduced, Subject
from betahat.inference.predictors import check_predictors
from betahat.support import progress as progress_bar
from betahat.support.arrays import Floats, Ints
from betahat.support.calls import public


def _subject(given: Any, data: Any, response: str | None) -> Subject:
    fit = as_fit(given, data, response)
    if fit and fit.levels:
        raise BetahatError(
            "This needs one residual for each row, and a response of categories has one for each level. "
            "Use drop1 to test a predictor, and partial_dependence to see its effect."
        )
    if fit and (target := fit.family_instance.target) != "mean":
        raise BetahatError(
            f"This looks at the mean of the residuals, but the fit is of the {target}. Use drop1 to test a "
            "term, partial_dependence for its effect, or plot.residuals for what the fit misses."
        )
    return FitSubject.of(fit) if fit else estimator_subject(given, data, response, is_refitted=True)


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
    """The residuals of the model fitted without `x`, beside those of `x` regressed on the other terms.

    Args:
        fit: A fit, or a fitted scikit-learn estimator.
        x: The name of a column of the data, or a list of them.
        folds: A count, a column's name, or a label for each row. Each row's residuals then come from
            fits to the other folds.
        seed: A whole number or a NumPy generator, for random folds.
        data: For an estimator, a table of its predictors and the response.
        response: For an estimator, the name of the response's column.
        progress: Whether a long call shows a bar.

    Returns:
        A table with a row for each row used, and the columns `x residual standardized x_residual`. Where
        `x` makes several columns, as a factor or a list may, `x_residual` is NaN and each has its own.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.partial_residuals(fit, "Murder")["residual"].round(2).to_list()[:2]
    [-1.26, -1.89]
    """
    subject = _subject(fit, data, response)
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
    """Test whether the response depends on `x`, given the other predictors.

    The response and `x` are each regressed on the others, and the covariance of their residuals is tested.

    Args:
        fit: A fit, or a fitted scikit-learn estimator.
        x: The name of a column of the data, or a list of them.
        learner: A scikit-learn regressor for `x` on the others. The default is least squares on the
            remaining terms or, for a flexible model, on splines and interactions too.
        folds: A count, a column's name, or a label for each row. Each row's residuals then come from
            fits to the other folds.
        seed: A whole number or a NumPy generator, for random folds.
        data: For an estimator, a table of its predictors and the response.
        response: For an estimator, the name of the response's column.
        progress: Whether a long call shows a bar.

    Returns:
        A table with a row for each column that `x` makes, and the columns
        `term f_statistic cov_naive cov slope std_error statistic p_value`.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.dependence(fit, "Murder")["slope"].round(3).to_list()
    [-0.328]
    """
    if fitted := as_fit(fit, data, response):
        fitted.model.inputs.require_independent_units("This test")
    subject = _subject(fit, data, response)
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
        # Only a model with coefficients, beside its own terms, lets the test allow for the folds exactly.
        if rest is reduced.rest and not np.isnan(subject.df):
            std_error, p_value = covariance_test(subject, in_sample, rest, weighted, cov, fold)
        else:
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
    """The mean square of the change in the fitted means over that of the residuals, on Pearson's scale."""
    means, df = subject.fitted(), subject.df - reduced.df
    variance = subject.variance(means) / weights
    change, error = (
        np.sum(np.where(gap == 0, 0.0, gap * gap / variance))
        for gap in (reduced.means - means, subject.y - means)
    )
    df_residual = len(means) - subject.df
    return float(change / df / (error / df_residual)) if df > 0 and df_residual > 0 else np.nan
