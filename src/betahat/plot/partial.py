"""Figures of how the response depends on one predictor, given the rest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.data.clock import Clock
from betahat.data.factor import Factor
from betahat.data.opening import as_table
from betahat.data.table import Table
from betahat.design.expressions.values import column
from betahat.errors import BetahatError, DataError
from betahat.inference.dependence.partial_dependence import partial_dependence as dependence_table
from betahat.inference.dependence.residual_dependence import partial_residuals as residual_table
from betahat.models.fit import Fit
from betahat.plot import canvas, facets, marks, reading, slices, summaries
from betahat.plot.sampling import sampling
from betahat.plot.summaries import Band
from betahat.support.arrays import Floats
from betahat.support.calls import forwarding

_MOST_CURVES = 7


def _in_table_order(values: Floats | Factor) -> Floats | Factor:
    """A result lists levels in the model's order, which sorting its text would lose."""
    return values.with_levels(tuple(dict.fromkeys(values.labels()))) if isinstance(values, Factor) else values


def _drawn(result: Table, name: str, clock: Clock | None) -> Floats | Factor:
    """A result's column as the data holds it."""
    return clock.adopt(result.column(name), result.clock(name)) if clock else result.column(name)


def _draw_surface(ax: Axes, x: Floats, y: Floats, estimate: Floats, name: str) -> None:
    (across, columns), (up, rows) = (np.unique(values, return_inverse=True) for values in (x, y))
    surface = np.full((len(up), len(across)), np.nan)
    surface[rows, columns] = estimate
    filled = ax.contourf(across, up, surface, levels=12, cmap="viridis")
    scale = canvas.figure_of(ax).colorbar(filled, ax=ax)
    scale.set_label(canvas.plain(name, 34), fontsize=canvas.SMALL + 1)
    scale.ax.tick_params(labelsize=canvas.SMALL)


def _draw_curves(ax: Axes, table: Table, x: Floats | Factor, by: facets.Split | None) -> None:
    figures = [column(table.column(name)) for name in ("estimate", "conf_low", "conf_high") if name in table]
    groups = summaries.groups(by.codes, len(by.labels)) if by else [np.arange(table.height)]
    lines = []
    for k, (rows, colour) in enumerate(zip(groups, canvas.colours(len(groups)), strict=True)):
        if isinstance(x, Factor):
            places = x.codes[rows] + 0.6 * ((k + 0.5) / len(groups) - 0.5)
            lines.append(marks.bars(ax, Band(places, *(values[rows] for values in figures)), colour))
        else:
            rows = rows[x[rows].argsort()]
            draw = marks.curve if np.ptp(x[rows]) else marks.bars
            lines.append(draw(ax, Band(x[rows], *(values[rows] for values in figures)), colour))
    if by:
        canvas.legend(ax, list(zip(lines, by.labels, strict=True)), by.name)


def _data_of(fit: Any, options: dict[str, Any]) -> Table:
    return fit.rows.frame.table if isinstance(fit, Fit) else as_table(options["data"])


def _suits_legend(values: Floats | Factor) -> int:
    """A rank: levels suit a legend best, then one number, then a few, and many not at all."""
    if isinstance(values, Factor):
        return 3
    count = len(np.unique(values))
    return (count == 1) + (count <= _MOST_CURVES)


@sampling()
@forwarding(dependence_table)
def partial_dependence(
    fit: Any, x: str | Sequence[str], grid: Any = None, *, ax: Axes | None = None, **options: Any
) -> Figure:
    """The mean prediction as one predictor varies, or two: a curve for each level, or a contour map.

    The arguments are those of `bh.partial_dependence`.
    """
    if grid is None and isinstance(fit, Fit) and isinstance(x, str) and x in fit.predictors:
        values = reading.values_of(fit, x)
        # An even grid would be coarse at the low end of a log axis.
        if reading.on_log_axis(fit, x, values) and slices.as_drawn(fit, x, values) is None:
            grid = slices.grid_over(fit, x, np.asarray(values), is_log=True, points=50)
    table = as_table(
        dependence_table(
            replace(fit, sample=None) if getattr(fit, "sample", None) else fit, x, grid=grid, **options
        )
    )
    names = list(table.names[: 1 if isinstance(x, str) else len(x)])
    data = _data_of(fit, options)
    axes = {
        name: reading.as_modelled(fit, name, _in_table_order(_drawn(table, name, data.clock(name))))
        for name in names
    }
    names.sort(key=lambda name: _suits_legend(axes[name]))
    first, *rest = (axes[name] for name in names)
    ax, title = canvas.panel(ax), "Mean prediction"
    if isinstance(fit, Fit):
        title = f"Mean predicted {slices.response_name(fit)}"
        if reading.on_log_axis(fit, names[0], first):
            ax.set_xscale("log")
    if rest and not isinstance(rest[0], Factor) and len(distinct := np.unique(rest[0])) > _MOST_CURVES:
        _draw_surface(ax, np.asarray(first), rest[0], column(table.column("estimate")), title)
        title = names[1]
        canvas.time_ticks(ax.yaxis, data.clock(title))
    else:
        clock = data.clock(names[-1])
        chosen = (
            None
            if not rest or isinstance(rest[0], Factor)
            else clock.as_result(distinct)
            if clock
            else distinct
        )
        by = facets.split(names[1], rest[0], chosen, clock=clock) if rest else None
        _draw_curves(ax, table, first, by)
    if isinstance(first, Factor):
        canvas.level_ticks(ax, first.levels)
    else:
        if isinstance(fit, Fit) and not rest and "data" not in options and names[0] in fit.rows.frame.table:
            seen = np.asarray(reading.values_of(fit, names[0]))
            marks.rug(ax, seen[(first.min() <= seen) & (seen <= first.max())])
        canvas.ticks(ax.xaxis, data.clock(names[0]))
    canvas.label(ax, names[0], title)
    return canvas.figure_of(ax)


class _Residuals(NamedTuple):
    """What is drawn of a table of partial residuals, and the weight of each point."""

    x: Floats | Factor
    x_residual: Floats
    values: Floats
    name: str
    weights: Floats | None = None


def _read_residuals(fit: Any, x: str, options: dict[str, Any]) -> _Residuals:
    if not isinstance(x, str):
        raise BetahatError(f"This plot takes the name of one predictor; got {x!r}.")
    table = as_table(residual_table(fit, x, **options))
    values = _drawn(table, "x", _data_of(fit, options).clock(x))
    x_residual = column(table.column("x_residual"))
    # A result holds levels as text, which has lost their order.
    if isinstance(values, Factor) and isinstance(source := _data_of(fit, options).column(x), Factor):
        values = values.with_levels(source.levels)
    values, weights = (
        reading.as_modelled(fit, x, values),
        fit.rows.weights if isinstance(fit, Fit) else None,
    )
    if isinstance(fit, Fit) and reading.has_other_errors(fit):
        # These have equal variances, so they need no further weights.
        root = 1.0 if weights is None else np.sqrt(weights)
        pearson = column(table.column("standardized")) * root
        return _Residuals(values, x_residual, pearson, f"Pearson residual without {x}")
    return _Residuals(values, x_residual, column(table.column("residual")), f"Residual without {x}", weights)


@forwarding(residual_table)
@sampling(refit=True)
def partial_residuals(fit: Fit | Any, x: str, *, ax: Axes | None = None, **options: Any) -> Figure:
    """The residuals of the model without `x`, and their trend, against `x`.

    The options, such as `folds` and `seed`, are those of `bh.partial_residuals`.
    """
    read, ax = _read_residuals(fit, x, options), canvas.panel(ax)
    if isinstance(fit, Fit) and reading.on_log_axis(fit, x, read.x):
        ax.set_xscale("log")
    marks.scatter_with_trend(ax, read.x, read.values, read.weights)
    if not isinstance(read.x, Factor):
        canvas.time_ticks(ax.xaxis, _data_of(fit, options).clock(x))
    marks.zero_line(ax)
    canvas.label(ax, x, read.name)
    return canvas.figure_of(ax)


@forwarding(residual_table)
@sampling(refit=True)
def added_variable(fit: Fit | Any, x: str, *, ax: Axes | None = None, **options: Any) -> Figure:
    """The residuals of the model without `x` against those of `x` on the rest, with their line and trend.

    The options, such as `folds` and `seed`, are those of `bh.partial_residuals`.
    """
    values, own, residual, name, weights = _read_residuals(fit, x, options)
    if np.isnan(own).all():
        raise BetahatError(f"{x} has several columns, and so no one residual. Use plot.partial_residuals.")
    size = 1.0 if isinstance(values, Factor) else np.std(values)
    if not size or np.nanmax(np.abs(own)) < 1e-7 * size:
        raise DataError(f"The other predictors determine {x}, so it has no residual to draw against.")
    ax, x_name = canvas.panel(ax), "Residual"
    if isinstance(fit, Fit) and reading.has_other_errors(fit) and fit.rows.weights is not None:
        # Scaled as the Pearson residuals are, so that grouping the rows leaves the slope as it was.
        own, x_name = own * np.sqrt(fit.rows.weights), "Weighted residual"
    marks.scatter_with_trend(ax, own, residual, weights)
    key = [(ax.lines[-1], "Trend")]
    weighted = own if weights is None else own * weights
    if spread := np.nansum(weighted * own):
        slope, ends = np.nansum(weighted * residual) / spread, np.array([np.nanmin(own), np.nanmax(own)])
        key.append(
            (marks.curve(ax, Band(ends, slope * ends), style="--"), f"Slope {slope:.3g}".replace("-", "−"))
        )
    marks.zero_line(ax)
    canvas.legend(ax, key)
    canvas.label(ax, f"{x_name} of {x} on the rest", name)
    return canvas.figure_of(ax)
