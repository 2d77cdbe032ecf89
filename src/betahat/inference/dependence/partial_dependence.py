"""Partial dependence: the mean prediction with one or two predictors set to each value of a grid."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat.data.columns import Column, joined
from betahat.data.factor import Factor
from betahat.data.results import DataFrame, make_table
from betahat.data.table import as_result, free_name
from betahat.design.model import Model
from betahat.errors import BetahatError, already_warned, blaming, probability, warn
from betahat.estimation.estimates import critical_value, logit_limits
from betahat.inference.dependence.averaging import Averager, Moving, is_plain
from betahat.inference.dependence.estimator import as_fit, estimator_subject
from betahat.inference.dependence.subject import FitSubject, Subject
from betahat.inference.marginal.quantities import Estimated
from betahat.inference.marginal.settings import read_values, used
from betahat.inference.predictors import (
    check_predictors,
    factor_columns,
    in_rows,
    require_unabsorbed,
    without_random_effects,
)
from betahat.inference.requirements import has_coefficients
from betahat.models.fit import Fit
from betahat.support import progress as progress_bar
from betahat.support.arrays import Floats
from betahat.support.calls import public

MAX_GRID = 100_000
_POINTS = 50


def _streamed_values(fit: Fit, names: Sequence[str]) -> dict[str, Column]:
    """A few of each streamed predictor's values, which give the grid that all of them would.

    From each part they are its levels or first distinct values, its extremes, and a sample for the median.
    """

    def few(name: str, values: Column) -> Column:
        if isinstance(values, Factor):
            return values[np.unique(values.codes, return_index=True)[1]]
        values = values[np.isfinite(values)].astype(np.float64)
        if name in levels or len(distinct := np.unique(values[:2_000])) <= _POINTS:
            distinct = np.unique(values)
        ends = [values.min(), values.max()] if len(values) else []
        sample = values[:: len(values) // 1_000 + 1]
        return np.concatenate([distinct if name in levels else distinct[:_POINTS], ends, sample])

    def work(part: Model) -> list[list[Column]]:
        return [[few(name, used(part, name)) for name in names]]

    levels = factor_columns(fit)
    parts = fit.model.over(work, list.__iadd__)
    return {
        name: in_rows(joined(pieces)) for name, pieces in zip(names, zip(*parts, strict=True), strict=True)
    }


def _default_grid(subject: Subject, name: str, values: Column, points: int) -> Column:
    is_level = name in subject.factor_columns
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
    if (clock := subject.frame.table.clock(name)) and clock.is_moment and not clock.has_time_of_day(present):
        grid = np.unique(clock.as_dates().days(np.rint(clock.local(grid))))
    return subject.plausible(name, grid, present)


def _axis(subject: Subject, name: str, values: Column, given: Any, points: int) -> Column:
    if given is None:
        return _default_grid(subject, name, values, points)
    with blaming(f"the grid of {name}"):
        return read_values(given, values, subject.frame.table.clock(name))


def _settings(subject: Subject, values: Mapping[str, Column], grid: Any) -> dict[str, Column]:
    """Every combination of the predictors' grids, as a column for each predictor."""
    names = list(values)
    if isinstance(grid, Mapping):
        for name in grid:
            check_predictors(name, names)
        given = [grid.get(name) for name in names]
    elif grid is None or len(names) == 1:
        given = [grid] * len(names)
    else:
        given = list(grid) if np.iterable(grid) else []
    if len(given) != len(names) or len(names) > 2:
        raise BetahatError(
            "Partial dependence takes one or two predictors, and a grid for each as a dict or a list."
        )
    axes = [
        _axis(subject, name, values[name], points, _POINTS if len(names) == 1 else 20)
        for name, points in zip(names, given, strict=True)
    ]
    if np.prod([len(axis) for axis in axes]) > MAX_GRID:
        raise BetahatError(f"A grid may have {MAX_GRID:,} points at most.")
    places = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    return {name: axis[place] for name, axis, place in zip(names, axes, places, strict=True)}


@public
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
    """The mean prediction over the rows used, with `x` set to each value of a grid.

    Args:
        fit: A fit, or a fitted scikit-learn estimator.
        x: The name of a column of the data, or a pair of them.
        grid: The values for `x`; for a pair, a dict or a list of two. The default spans the data.
        level: The confidence level of the band.
        data: For an estimator, a table of its predictors and the response.
        response: For an estimator, the name of the response's column.
        progress: Whether a long call shows a bar.

    Returns:
        A table with the predictors and `estimate`, on the response scale. A fit with a covariance adds
        `std_error conf_low conf_high`, by the delta method. A response of categories has a row for
        each value and level, which the column `outcome` names.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.partial_dependence(fit, "Murder", [2, 12])["estimate"].round(1).to_list()
    [72.6, 69.4]
    """
    probability("level", level)
    given, fit = fit, as_fit(fit, data, response)
    is_streamed = fit and fit.model.is_streamed
    with progress_bar.task("partial dependence", progress), np.errstate(all="ignore"):
        if fit:
            require_unabsorbed(fit, x)
            fit = without_random_effects(fit, x)
            subject: Subject = FitSubject.of(replace(fit, sample=fit.model.some_rows) if is_streamed else fit)
        else:
            subject = estimator = estimator_subject(given, data, response, is_refitted=False)
        names = check_predictors(x, subject.predictors)
        values = (
            _streamed_values(fit, names) if is_streamed else {name: subject.values(name) for name in names}
        )
        settings = _settings(subject, values, grid)
        if fit:
            results = _averages(fit, settings, level)
        else:
            results = {"estimate": _at_each(settings, lambda setting: estimator.mean_with(setting).mean())}
    if np.isnan(results["estimate"]).any():
        warn("At some values of the grid the model cannot predict every row, so the estimate there is NaN.")
    clocks = subject.frame.table.clocks(names)
    columns: dict[str, Any] = results
    if fit and fit.levels:
        points, places = np.divmod(np.arange(len(results["estimate"])), len(fit.levels))
        settings = {name: column[points] for name, column in settings.items()}
        columns = {"outcome": [fit.levels[place] for place in places.tolist()], **results}
    axes = {free_name(name, columns): as_result(settings[name], clocks[name]) for name in names}
    return make_table(fit.model.library if fit else subject.frame.table.library, {**axes, **columns})


def _at_each(settings: Mapping[str, Column], work: Callable[[Mapping[str, Column]], Any]) -> Floats:
    """A row for each point of the grid, of what `work` gives there."""
    found, count = [], len(next(iter(settings.values())))
    with progress_bar.task("partial dependence") as task, already_warned():
        for k in range(count):
            task.show(k, count)
            found.append(work({name: column[k : k + 1] for name, column in settings.items()}))
    return np.array(found)


def _level_averages(fit: Fit, averages: Floats, level: float) -> dict[str, Floats]:
    """From settings by levels by the mean and its gradient. A band is symmetric on the logit scale."""
    assert has_coefficients(fit)
    chances = averages[..., 0]
    # Summing the other levels keeps the digits that 1 - p would lose.
    estimate, rest = chances.ravel(), (chances @ (1 - np.eye(len(fit.levels)))).ravel()
    std_error = fit.estimates.delta(averages[..., 1:].reshape(len(estimate), -1))
    low, high = logit_limits(estimate, rest, critical_value(level, fit.estimates.df) * std_error)
    return {"estimate": estimate, "std_error": std_error, "conf_low": low, "conf_high": high}


def _averages(fit: Fit, settings: Mapping[str, Column], level: float) -> dict[str, Floats]:
    # Work on a part of the rows may run in another process, so it uses these and not the fit.
    predictor, family, names = fit.predictor, fit.family_instance, fit.predictors
    counts_cases = fit.weights_count_cases

    def with_setting(part: Model, setting: Mapping[str, Column]) -> Model:
        return predictor.on(part, part.frame.table.edited(names, part.frame.rows, setting))

    def at_setting(part: Model, setting: Mapping[str, Column]) -> Floats:
        model = with_setting(part, setting)
        is_whole, weights = len(model.frame) == len(part.frame), part.frame.weights
        cases = weights if counts_cases and is_whole and weights is not None else 1.0
        # A response of categories has a first axis for its levels.
        sums = predictor.linearised(model, family, np.zeros(len(model.frame), np.intp), 1, cases)[..., 0, :]
        return sums if is_whole else sums * np.nan

    def sums(part: Model) -> Floats:
        """A row for each setting: the sum of the predictions, and then any gradient of it."""
        if is_plain(predictor):
            with part.solving():
                moving = Moving(part, list(settings))
                return Averager(part, predictor.solution, family, moving).totals(settings)
        return _at_each(settings, partial(at_setting, part))

    averages = fit.model.over(sums, operator.add) / (fit.response.totals.weight if counts_cases else fit.nobs)
    if fit.levels:
        return _level_averages(fit, averages, level)
    estimate, std_error, df, _ = Estimated.of(fit, averages)
    # Under separation a mean may have a limit, though no gradient.
    estimate = np.where(np.isnan(averages[:, 1:]).any(axis=1), averages[:, 0], estimate)
    if not has_coefficients(fit):
        return {"estimate": estimate}

    # The band is symmetric on the link scale, so that with one predictor it is that of `interval`.
    sides = critical_value(level, df) * np.array([[-1], [1]])
    eta = family.link.eta(estimate)
    limits = family.limits_of_mean(eta, eta + sides * std_error / family.link.mean(eta).slope)
    link_variance = partial(fit.predictor.variance, covariance=fit.estimates.compact_covariance)

    def summed_limits(setting: Mapping[str, Column], sides: Floats, part: Model) -> Floats:
        link = predictor.link(model := with_setting(part, setting))
        ends = link + sides * np.sqrt(np.maximum(link_variance(model), 0.0))
        return np.asarray(family.limits_of_mean(link, ends).sum(axis=1))

    # A probability that rounds to 1 has no finite link, so the limits of its rows are averaged instead.
    is_rounded = np.isinf(eta) | ((family.link.limits[1] == 1) & (estimate > 1 - 1e-10))
    for k in np.flatnonzero(is_rounded & np.isfinite(std_error)).tolist():
        setting = {name: column[k : k + 1] for name, column in settings.items()}
        limits[:, k] = fit.model.over(partial(summed_limits, setting, sides[:, [k]]), operator.add) / fit.nobs
    return {"estimate": estimate, "std_error": std_error, "conf_low": limits[0], "conf_high": limits[1]}
