"""Partial dependence: the mean prediction with one or two predictors set to each value of a grid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from betahat import progress as progress_bar
from betahat.analysis.dependence.averaging import Averager
from betahat.analysis.dependence.estimator import subject_of
from betahat.analysis.dependence.subject import Subject
from betahat.analysis.predictors import check_predictors
from betahat.arrays import Floats
from betahat.data.columns import Column, read_column
from betahat.data.factor import Factor
from betahat.data.results import DataFrame, make_table
from betahat.data.table import as_result, free_name
from betahat.design.expressions.learners import known_levels
from betahat.design.expressions.values import column as numbers
from betahat.design.expressions.values import is_na
from betahat.errors import BetahatError, already_warned, blaming, probability, warn
from betahat.models import distributions
from betahat.models.linear_predictor import LinearPredictorFit
from betahat.models.normal_errors import WaldFit

MAX_GRID = 100_000


def _default_grid(subject: Subject, name: str, points: int) -> Column:
    values, is_level = subject.values(name), name in subject.factor_columns
    if isinstance(values, Factor):
        return Factor(np.arange(len(values.levels)), values.levels, values.kind)
    present = values[np.isfinite(values)]
    if is_level or len(np.unique(present[:2_000])) <= points // 2:
        distinct = np.unique(present)
        if is_level or len(distinct) <= points // 2:
            return distinct
    low, high = present.min(), present.max()
    # Values that span powers of ten would leave most of an even grid far from the data.
    is_skewed = low > 0 and high > 100 * np.median(present[:: len(present) // 10_000 + 1])
    grid = np.geomspace(low, high, points) if is_skewed else np.linspace(low, high, points)
    return subject.plausible(grid, present)


def _axis(subject: Subject, name: str, given: Any, points: int) -> Column:
    if given is None:
        return _default_grid(subject, name, points)
    values = subject.values(name)
    with blaming(f"the grid of {name}"):
        grid = read_column(
            [given] if isinstance(given, str) or not hasattr(given, "__len__") else given, "grid"
        )
        if not len(grid) or is_na(grid).any():
            raise BetahatError("there must be one or more values, and none missing")
        if isinstance(values, Factor):
            return Factor(known_levels(grid, values.levels).codes, values.levels, values.kind)
        return numbers(grid)


def _settings(subject: Subject, names: Sequence[str], grid: Any) -> dict[str, Column]:
    if isinstance(grid, Mapping):
        for name in grid:
            check_predictors(name, names)
        given = [grid.get(name) for name in names]
    else:
        given = [grid] * len(names) if grid is None or len(names) == 1 else list(grid)
    if len(given) != len(names) or len(names) > 2:
        raise BetahatError(
            "Partial dependence takes one or two predictors, and a grid for each as a dict or a list."
        )
    axes = [
        _axis(subject, name, own, 50 if len(names) == 1 else 20)
        for name, own in zip(names, given, strict=True)
    ]
    if np.prod([len(axis) for axis in axes]) > MAX_GRID:
        raise BetahatError(f"A grid may have {MAX_GRID:,} points at most.")
    places = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    return {name: axis[own] for name, axis, own in zip(names, axes, places, strict=True)}


def partial_dependence(
    fit: Any,
    x: str | Sequence[str],
    grid: Any = None,
    *,
    level: float = 0.95,
    data: Any = None,
    response: str | None = None,
    progress: bool = True,
) -> DataFrame:
    """The mean prediction over the rows used, with `x` set to each value of `grid`, on the response scale.

    `x` is a column or a pair of them. Where the fit has a covariance, the delta method gives a band.
    A scikit-learn estimator needs `data` and `response`.
    """
    subject = subject_of(fit, data, response, is_refitted=False)
    settings = _settings(subject, check_predictors(x, subject.predictors), grid)
    probability("level", level)
    count = len(next(iter(settings.values())))
    with progress_bar.task("partial dependence", progress), np.errstate(all="ignore"):
        estimate, std_error = _averages(subject, fit, settings, count)
    results = {"estimate": estimate}
    if std_error is not None:
        margin = distributions.critical_value(level, fit._df_tests) * std_error
        results |= {"std_error": std_error, "conf_low": estimate - margin, "conf_high": estimate + margin}
    table = subject.frame.table
    axes = {free_name(name, results): as_result(column) for name, column in settings.items()}
    return make_table(table.library, {**axes, **results})


def _averages(
    subject: Subject, fit: Any, settings: Mapping[str, Column], count: int
) -> tuple[Floats, Floats | None]:
    if isinstance(fit, LinearPredictorFit) and fit._has_std_error.all():
        with fit._model.solving():
            means, gradients = Averager(fit, list(settings))(settings, count)
        working = gradients @ fit._solution.basis.matrix()
        return means, np.sqrt(np.maximum(np.vecdot(working @ fit._working_vcov, working), 0.0)) + 0 * means
    means, errors = np.empty(count), np.empty(count)
    with progress_bar.task("partial dependence") as task:
        for k in range(count):
            task.show(k, count)
            setting = {name: column[k : k + 1] for name, column in settings.items()}
            with already_warned():
                if isinstance(fit, WaldFit):
                    table = subject.frame.table.edited(subject.predictors, subject.frame.rows, setting)
                    means[k], errors[k] = fit._average(table)
                else:
                    means[k] = subject.mean_with(setting).mean()
    if np.isnan(means).any():
        warn("At some values of the grid the model cannot predict every row, so the estimate there is NaN.")
    return means, errors if isinstance(fit, WaldFit) else None
