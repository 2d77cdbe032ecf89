"""Figures of how the response depends on one predictor, given the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.analysis.dependence.partial_dependence import partial_dependence as dependence_table
from betahat.analysis.dependence.residual_dependence import partial_residuals as residual_table
from betahat.analysis.predictors import predictor_names
from betahat.arrays import Floats
from betahat.data.factor import Factor
from betahat.data.table import Table, as_table
from betahat.design.expressions.values import column
from betahat.errors import BetahatError
from betahat.models.fit import Fit
from betahat.models.model_fit import ModelFit
from betahat.plot import canvas, facets, marks, reading, slices, summaries
from betahat.plot.summaries import Band

_MOST_CURVES = 7


def _in_table_order(values: Floats | Factor) -> Floats | Factor:
    """A result lists levels in the model's order, which sorting its text would lose."""
    return values.with_levels(tuple(dict.fromkeys(values.labels()))) if isinstance(values, Factor) else values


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
            lines.append(marks.curve(ax, Band(x[rows], *(values[rows] for values in figures)), colour))
    if by:
        canvas.legend(ax, list(zip(lines, by.labels, strict=True)), by.name)


def partial_dependence(
    fit: Any, x: str | Sequence[str], grid: Any = None, *, ax: Axes | None = None, **options: Any
) -> Figure:
    """The mean prediction as one predictor varies, or two: a curve for each level, or a contour map.

    The arguments are those of `bh.partial_dependence`.
    """
    if grid is None and isinstance(fit, ModelFit) and isinstance(x, str) and x in predictor_names(fit):
        values = reading.values_of(fit, x)
        # An even grid would be coarse at the low end of a log axis.
        if reading.on_log_axis(fit, x, values) and slices.as_drawn(fit, x, values) is None:
            grid = np.geomspace(np.nanmin(np.asarray(values)), np.nanmax(np.asarray(values)), 50)
    table = as_table(dependence_table(fit, x, grid=grid, **options))
    names = list(table.names[: 1 if isinstance(x, str) else len(x)])
    names.sort(key=lambda name: isinstance(table.column(name), Factor))
    first, *rest = (_in_table_order(table.column(name)) for name in names)
    ax, title = canvas.panel(ax), "Mean prediction"
    if isinstance(fit, ModelFit):
        title = f"Mean predicted {slices.response_name(fit)}"
        if reading.on_log_axis(fit, names[0], first):
            ax.set_xscale("log")
    if rest and not isinstance(rest[0], Factor) and len(distinct := np.unique(rest[0])) > _MOST_CURVES:
        _draw_surface(ax, np.asarray(first), rest[0], column(table.column("estimate")), title)
        title = names[1]
    else:
        chosen = None if not rest or isinstance(rest[0], Factor) else distinct
        _draw_curves(ax, table, first, facets.split(names[1], rest[0], chosen) if rest else None)
    if isinstance(first, Factor):
        canvas.level_ticks(ax, first.levels)
    else:
        if isinstance(fit, ModelFit) and not rest and "data" not in options and names[0] in fit._frame.table:
            seen = np.asarray(reading.values_of(fit, names[0]))
            marks.rug(ax, seen[(first.min() <= seen) & (seen <= first.max())])
        canvas.compact_ticks(ax.xaxis)
    canvas.label(ax, names[0], title)
    return canvas.figure_of(ax)


def _read_residuals(fit: Any, x: str, options: dict[str, Any]) -> tuple[Table, Floats, str]:
    """The table of partial residuals, the column to draw, and its name."""
    if not isinstance(x, str):
        raise BetahatError(f"This plot takes the name of one predictor; got {x!r}.")
    table = as_table(residual_table(fit, x, **options))
    if isinstance(fit, ModelFit) and reading.has_other_errors(fit):
        return table, column(table.column("standardized")), f"Standardised residual without {x}"
    return table, column(table.column("residual")), f"Residual without {x}"


def partial_residuals(fit: Fit | Any, x: str, *, ax: Axes | None = None, **options: Any) -> Figure:
    """The residuals of the model without `x`, and their trend, against `x`."""
    table, residual, name = _read_residuals(fit, x, options)
    ax = canvas.panel(ax)
    values = table.column("x")
    if isinstance(fit, ModelFit):
        values = reading.values_of(fit, x) if isinstance(values, Factor) and not options else values
        if reading.on_log_axis(fit, x, values):
            ax.set_xscale("log")
    marks.scatter_with_trend(ax, values, residual)
    marks.zero_line(ax)
    canvas.label(ax, x, name)
    return canvas.figure_of(ax)


def added_variable(fit: Fit | Any, x: str, *, ax: Axes | None = None, **options: Any) -> Figure:
    """The residuals of the model without `x` against those of `x` on the rest, with their line and trend."""
    table, residual, name = _read_residuals(fit, x, options)
    if np.isnan(column(table.column("x_residual"))).all():
        raise BetahatError(f"{x} has several columns, and so no one residual. Use plot.partial_residuals.")
    own, ax = column(table.column("x_residual")), canvas.panel(ax)
    weights = fit._prior_weights if isinstance(fit, ModelFit) and not reading.has_other_errors(fit) else None
    marks.scatter_with_trend(ax, own, residual)
    key = [(ax.lines[-1], "Trend")]
    weighted = own if weights is None else own * weights
    if spread := np.nansum(weighted * own):
        slope, ends = np.nansum(weighted * residual) / spread, np.array([np.nanmin(own), np.nanmax(own)])
        key.append(
            (marks.curve(ax, Band(ends, slope * ends), style="--"), f"Slope {slope:.3g}".replace("-", "−"))
        )
    marks.zero_line(ax)
    canvas.legend(ax, key)
    canvas.label(ax, f"Residual of {x} on the rest", name)
    return canvas.figure_of(ax)
