"""Partial dependence: the mean prediction with one or two predictors set to each value of a grid."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat.data.columns import Column, joined, read_column, read_times
from betahat.data.factor import Factor
from betahat.data.results import DataFrame, make_table
from betahat.data.table import as_result, free_name
from betahat.design.expressions.learners import known_levels
from betahat.design.expressions.values import column as numbers, is_na
from betahat.design.model import Model
from betahat.errors import BetahatError, already_warned, blaming, probability, warn
from betahat.estimation.estimates import critical_value
from betahat.inference.dependence.averaging import Averager
from betahat.inference.dependence.estimator import subject_of
from betahat.inference.dependence.subject import Subject
from betahat.inference.predictors import check_predictors, factor_columns, in_rows
from betahat.inference.requirements import has_coefficients, has_linear_predictor
from betahat.models.fit import Fit
from betahat.models.parametric import ParametricFit
from betahat.support import progress as progress_bar
from betahat.support.arrays import Floats
from betahat.support.calls import public

MAX_GRID = 100_000
_POINTS = 50


def _outlines(fit: Fit, names: Sequence[str]) -> dict[str, Column]:
    """Few enough of each streamed predictor's values to hold, from which the same grid follows."""

    def outline(name: str, values: Column) -> Column:
        if isinstance(values, Factor):
            return values[np.unique(values.codes, return_index=True)[1]]
        values = values[np.isfinite(values)].astype(np.float64)
        distinct = np.unique(values if name in levels else values[:2_000])
        if name not in levels and len(distinct) <= _POINTS:
            distinct = np.unique(values)
        ends = [values.min(), values.max()] if len(values) else []
        return np.concatenate(
            [distinct if name in levels else distinct[:_POINTS], ends, values[:: len(values) // 1_000 + 1]]
        )

    def work(part: Model) -> list[list[Column]]:
        frame = part.frame
        return [[outline(name, frame.table.column(name)[frame.in_table(slice(None))]) for name in names]]

    levels = factor_columns(fit)
    parts = fit.model.over(work, list.__iadd__)
    return {name: in_rows(joined(own)) for name, own in zip(names, zip(*parts, strict=True), strict=True)}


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
        given = [given] if isinstance(given, str) or not hasattr(given, "__len__") else given
        clock = subject.frame.table.clock(name)
        grid = read_times(given, "grid", clock) if clock else read_column(given, "grid")
        if not len(grid) or is_na(grid).any():
            raise BetahatError("there must be one or more values, and none missing")
        if isinstance(values, Factor):
            return Factor(known_levels(grid, values.levels).codes, values.levels, values.kind)
        return numbers(grid)


def _settings(subject: Subject, values: Mapping[str, Column], grid: Any) -> dict[str, Column]:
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
        _axis(subject, name, values[name], own, _POINTS if len(names) == 1 else 20)
        for name, own in zip(names, given, strict=True)
    ]
    if np.prod([len(axis) for axis in axes]) > MAX_GRID:
        raise BetahatError(f"A grid may have {MAX_GRID:,} points at most.")
    places = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    return {name: axis[own] for name, axis, own in zip(names, axes, places, strict=True)}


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
    """The mean prediction over the rows used, with `x` set to each value of `grid`, on the response scale.

    `x` is a column or a pair of them. Where the fit has a covariance, the delta method gives a band,
    built on the link scale. A scikit-learn estimator needs `data` and `response`.
    """
    probability("level", level)
    with progress_bar.task("partial dependence", progress), np.errstate(all="ignore"):
        is_fit = isinstance(fit, Fit)
        is_streamed = is_fit and fit.model.is_streamed
        in_memory = replace(fit, sample=fit.model.some_rows) if is_streamed else fit
        subject = subject_of(in_memory, data, response, is_refitted=False)
        names = check_predictors(x, subject.predictors)
        values = _outlines(fit, names) if is_streamed else {name: subject.values(name) for name in names}
        settings = _settings(subject, values, grid)
        if is_fit:
            results = _fit_averages(fit, settings, level)
        else:
            results = {
                "estimate": np.array(_each(lambda setting: subject.mean_with(setting).mean(), settings))
            }
        if np.isnan(results["estimate"]).any() and not (is_fit and _is_plain(fit)):
            warn(
                "At some values of the grid the model cannot predict every row, so the estimate there is NaN."
            )
    clocks = subject.frame.table.clocks(names)
    axes = {free_name(name, results): as_result(settings[name], clocks[name]) for name in names}
    return make_table(fit.model.library if is_fit else subject.frame.table.library, {**axes, **results})


def _each(work: Callable[[Mapping[str, Column]], Any], settings: Mapping[str, Column]) -> list[Any]:
    """What `work` gives at each point of the grid."""
    found, count = [], len(next(iter(settings.values())))
    with progress_bar.task("partial dependence") as task, already_warned():
        for k in range(count):
            task.show(k, count)
            found.append(work({name: column[k : k + 1] for name, column in settings.items()}))
    return found


def _with_setting(fit: Fit, part: Model, setting: Mapping[str, Column]) -> Model:
    """Those rows of `part` that can be predicted when they are given these single values."""
    return fit.predictor.on(part, part.frame.table.edited(fit.predictors, part.frame.rows, setting))


def _is_plain(fit: Fit) -> bool:
    return has_linear_predictor(fit) and bool(fit.predictor.has_variance.all())


def _fit_averages(fit: Fit, settings: Mapping[str, Column], level: float) -> dict[str, Floats]:
    predictor, family, count = fit.predictor, fit.family_instance, len(next(iter(settings.values())))

    def at_setting(part: Model, setting: Mapping[str, Column]) -> Floats:
        model = _with_setting(fit, part, setting)
        total, gradient = predictor.totals(model, family, np.zeros(len(model.frame), np.intp), 1)
        sums = total if gradient is None else np.append(total, gradient)
        return sums if len(model.frame) == len(part.frame) else sums * np.nan

    def sums(part: Model) -> Floats:
        """A row for each setting: the sum of the predictions, and then any gradient of it."""
        if not (has_linear_predictor(fit) and _is_plain(fit)):
            return np.array(_each(partial(at_setting, part), settings))
        with part.solving():
            found = Averager(part, fit.predictor.solution, family, list(settings))(settings, count)
        return np.column_stack([found[:, 0], found[:, 1:] @ fit.predictor.solution.basis.matrix()])

    averages = fit.model.over(sums, operator.add) / fit.nobs
    estimate = averages[:, 0]
    if not has_coefficients(fit):
        return {"estimate": estimate}
    std_error = np.where(np.isfinite(estimate), fit.estimates.delta(averages[:, 1:]), np.nan)
    low, high = _limits(fit, settings, estimate, std_error, level)
    return {"estimate": estimate, "std_error": std_error, "conf_low": low, "conf_high": high}


def _limits(
    fit: ParametricFit, settings: Mapping[str, Column], estimate: Floats, std_error: Floats, level: float
) -> Floats:
    """The band, symmetric on the link scale, so that with one predictor it is that of `interval`."""
    family, link = fit.family_instance, fit.family_instance.link
    margins = np.outer([-1, 1], critical_value(level, fit.estimates.df) * std_error)
    eta = link.eta(estimate)
    limits = family.limits_of_mean(eta, eta + margins / link.mean(eta).slope)

    def summed_limits(part: Model, k: int) -> Floats:
        setting = {name: column[k : k + 1] for name, column in settings.items()}
        band = fit.interval(part.frame.table.edited(fit.predictors, part.frame.rows, setting), level=level)
        return np.array([band["lower"].sum(), band["upper"].sum()])

    # A probability that rounds to 1 has no finite link, so the limits of its rows are averaged instead.
    is_rounded = np.isinf(eta) | ((link.limits[1] == 1) & (estimate > 1 - 1e-10))
    for k in np.flatnonzero(is_rounded & np.isfinite(std_error)).tolist():
        limits[:, k] = fit.model.over(partial(summed_limits, k=k), operator.add) / fit.nobs
    return limits
