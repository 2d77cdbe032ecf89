"""Figures of how the response depends on one predictor, given the rest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.data.clock import Clock
from betahat.data.factor import Factor
from betahat.data.opening import as_table
from betahat.data.table import ColumnsTable, Table
from betahat.design.expressions.values import as_factor, column
from betahat.errors import BetahatError, DataError
from betahat.inference.dependence.partial_dependence import partial_dependence as dependence_table
from betahat.inference.dependence.residual_dependence import partial_residuals as residual_table
from betahat.models.fit import Fit
from betahat.plot import canvas, categories, facets, marks, reading, slices, summaries
from betahat.plot.arguments import refuse_other_results
from betahat.plot.checks import largest, names_of_rows
from betahat.plot.sampling import as_fit, is_sample, sampling
from betahat.plot.summaries import Band
from betahat.support.arrays import Floats, Ints
from betahat.support.calls import forwarding

_MOST_CURVES = 7


def _drawn(result: Table, name: str, clock: Clock | None) -> Floats | Factor:
    """A column of a result, with any times counted as in the data."""
    return clock.adopt(result.column(name), result.clock(name)) if clock else result.column(name)


def _draw_surface(ax: Axes, x: Floats, y: Floats, estimate: Floats, name: str) -> None:
    (across, columns), (up, rows) = (np.unique(values, return_inverse=True) for values in (x, y))
    surface = np.full((len(up), len(across)), np.nan)
    surface[rows, columns] = estimate
    filled = ax.contourf(across, up, surface, levels=12, cmap="viridis")
    scale = canvas.figure_of(ax).colorbar(filled, ax=ax)
    scale.set_label(canvas.plain(name, 34), fontsize=canvas.SMALL + 1)
    scale.ax.tick_params(labelsize=canvas.SMALL)


def _draw_curves(
    ax: Axes, table: Table, x: Floats | Factor, by: facets.Split | None, colours: Sequence[str] = ()
) -> list[tuple[Artist, str]]:
    """Draw them, and return the entries of their legend."""
    figures = [column(table.column(name)) for name in ("estimate", "conf_low", "conf_high") if name in table]
    groups = summaries.groups(by.codes, len(by.labels)) if by else [np.arange(table.height)]
    lines = []
    for k, (rows, colour) in enumerate(zip(groups, colours or canvas.colours(len(groups)), strict=True)):
        if isinstance(x, Factor):
            places = x.codes[rows] + marks.dodge(k, len(groups), 0.6)
            lines.append(marks.bars(ax, Band(places, *(values[rows] for values in figures)), colour))
        else:
            rows = rows[x[rows].argsort()]
            draw = marks.curve if np.ptp(x[rows]) else marks.bars
            lines.append(draw(ax, Band(x[rows], *(values[rows] for values in figures)), colour))
    return list(zip(lines, by.labels, strict=True)) if by else []


def _data_of(fit: Fit | None, options: dict[str, Any]) -> Table:
    return fit.rows.frame.table if fit else as_table(options["data"])


def _suits_legend(values: Floats | Factor) -> int:
    """How well a predictor suits a legend: 3 for levels, 2 for one number, 1 for a few and 0 for many."""
    if isinstance(values, Factor):
        return 3
    count = len(np.unique(values))
    return (count == 1) + (count <= _MOST_CURVES)


@sampling()
@forwarding(dependence_table)
def partial_dependence(
    fit: Any, x: str | Sequence[str], grid: Any = None, *, ax: Axes | None = None, **options: Any
) -> Figure:
    """Plot the mean prediction as one predictor varies or, for two, several curves or a contour map.

    Each level of a response of categories gets a curve or, for two predictors, a panel.

    Args:
        fit: A fitted model, or a scikit-learn estimator.
        x: A predictor, or a pair of them.
        grid: The values to try, as in `bh.partial_dependence`.
        ax: The axes to draw in. The default is a new figure.
        **options: Those of `bh.partial_dependence`, such as `level`.

    Returns:
        The figure.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.plot.partial_dependence(fit, "Murder").axes[0].get_ylabel()
    'Mean predicted Life.Exp'
    """
    refuse_other_results(fit, "plot.partial_dependence")
    model = as_fit(fit)
    if grid is None and model and isinstance(x, str) and x in model.predictors:
        values = reading.values_of(model, x)
        # An even grid would be coarse at the low end of a log axis.
        if reading.on_log_axis(model, x, values) and slices.as_drawn(model, x, values) is None:
            grid = slices.grid_over(model, x, np.asarray(values), is_log=True, points=50)
    # The mean is over all the rows, not over a sample.
    whole = replace(model, sample=None) if model and is_sample(model) else fit
    table, count = (
        as_table(dependence_table(whole, x, grid=grid, **options)),
        1 if isinstance(x, str) else len(x),
    )
    if model and len(model.levels) > facets.MOST_COLOURS:
        raise BetahatError(
            f"The response has {len(model.levels)} levels, too many to tell apart. "
            "bh.partial_dependence gives the table."
        )
    if not (model and model.levels and count == 2):
        ax = canvas.panel(ax)
        if key := _draw_dependence(ax, model, table, count, options):
            canvas.legend(ax, *key)
        return canvas.figure_of(ax)
    if ax is not None:
        raise BetahatError("With two predictors, each level of the response gets a panel. Leave out ax.")
    panels, outcomes = canvas.panels(len(model.levels), share_y=True), _outcomes(model, table)
    for k, panel in enumerate(panels):
        rows = np.flatnonzero(outcomes.codes == k)
        columns = {name: table.column(name)[rows] for name in table.names}
        key = _draw_dependence(
            panel, model, ColumnsTable(columns, len(rows), clocks=table.clocks(table.names)), count, options
        )
        panel.set_title(
            canvas.shortened(f"{outcomes.name} = {outcomes.labels[k]}", 32), fontsize=canvas.SMALL
        )
    if key:
        canvas.legend(canvas.figure_of(panels[0]), *key)
    return canvas.figure_of(panels[0])


def _outcomes(fit: Fit, table: Table) -> facets.Split:
    codes = as_factor(table.column("outcome")).with_levels(fit.levels).codes.astype(np.intp)
    return facets.Split(reading.outcome_name(fit), fit.levels, fit.levels, codes)


def _draw_dependence(
    ax: Axes, model: Fit | None, table: Table, count: int, options: dict[str, Any]
) -> tuple[list[tuple[Artist, str]], str] | None:
    """Draw a table whose first `count` columns are predictors. Return any legend's entries and title."""
    axes, data, key = {}, _data_of(model, options), None
    for name in table.names[:count]:
        if isinstance(values := _drawn(table, name, data.clock(name)), Factor):
            # The table lists levels in the model's order, which reading them as text has lost.
            values = values.with_levels(tuple(dict.fromkeys(values.labels())))
        axes[name] = reading.as_modelled(model, name, values)
    name, *others = sorted(axes, key=lambda name: _suits_legend(axes[name]))
    first = axes[name]
    title = f"Mean predicted {slices.response_name(model)}" if model else "Mean prediction"
    if reading.on_log_axis(model, name, first):
        ax.set_xscale("log")
    if model and model.levels and not others:
        by = _outcomes(model, table)
        key = _draw_curves(ax, table, first, by, categories.colours(model)), by.name
    elif not others:
        _draw_curves(ax, table, first, None)
    elif _suits_legend(second := axes[others[0]]):
        clock, chosen = data.clock(others[0]), None if isinstance(second, Factor) else np.unique(second)
        chosen = clock.as_result(chosen) if clock and chosen is not None else chosen
        key = _draw_curves(ax, table, first, facets.split(others[0], second, chosen, clock=clock)), others[0]
    else:
        _draw_surface(ax, np.asarray(first), np.asarray(second), column(table.column("estimate")), title)
        canvas.ticks(ax.yaxis, data.clock(title := others[0]))
    if isinstance(first, Factor):
        canvas.level_ticks(ax, first.levels)
    else:
        if model and not others and "data" not in options and name in data:
            seen = np.asarray(reading.values_of(model, name))
            marks.rug(ax, seen[(first.min() <= seen) & (seen <= first.max())])
        canvas.ticks(ax.xaxis, data.clock(name))
    canvas.label(ax, name, title)
    return key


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
    model = as_fit(fit)
    data, weights = _data_of(model, options), model.rows.weights if model else None
    values, x_residual = _drawn(table, "x", data.clock(x)), column(table.column("x_residual"))
    # A result holds levels as text, which has lost their order.
    if isinstance(values, Factor) and isinstance(source := data.column(x), Factor):
        values = values.with_levels(source.levels)
    values = reading.as_modelled(model, x, values)
    if model and reading.has_other_errors(model):
        # Pearson residuals have equal variances, so they need no further weights.
        pearson = column(table.column("standardized")) * (1.0 if weights is None else np.sqrt(weights))
        return _Residuals(values, x_residual, pearson, f"Pearson residual without {x}")
    return _Residuals(values, x_residual, column(table.column("residual")), f"Residual without {x}", weights)


@forwarding(residual_table)
@sampling(refit=True)
def partial_residuals(fit: Any, x: str, *, ax: Axes | None = None, **options: Any) -> Figure:
    """Plot the residuals of the model without a predictor, and their trend, against that predictor.

    Args:
        fit: A fitted model, or a scikit-learn estimator.
        x: The predictor.
        ax: The axes to draw in. The default is a new figure.
        **options: Those of `bh.partial_residuals`, such as `folds` and `seed`.

    Returns:
        The figure.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.plot.partial_residuals(fit, "Frost").axes[0].get_ylabel()
    'Residual without Frost'
    """
    refuse_other_results(fit, "plot.partial_residuals")
    read, ax = _read_residuals(fit, x, options), canvas.panel(ax)
    if reading.on_log_axis(as_fit(fit), x, read.x):
        ax.set_xscale("log")
    marks.scatter_with_trend(ax, read.x, read.values, read.weights, _data_of(as_fit(fit), options).clock(x))
    marks.zero_line(ax)
    canvas.label(ax, x, read.name)
    return canvas.figure_of(ax)


def _names(fit: Fit | None, rows: Ints, total: int, labels: str | None, options: dict[str, Any]) -> list[str]:
    if fit:
        return names_of_rows(fit, rows, labels)
    # If an estimator's data lost rows, the places of the others are not known here.
    data = _data_of(None, options)
    return reading.row_names(data, rows, labels) if data.height == total else [""] * len(rows)


@forwarding(residual_table)
@sampling(refit=True)
def added_variable(
    fit: Any, x: str, *, labels: str | None = None, ax: Axes | None = None, **options: Any
) -> Figure:
    """Plot the residuals of the model without a predictor against that predictor's residuals on the rest.

    Args:
        fit: A fitted model, or a scikit-learn estimator.
        x: The predictor, which must make one column.
        labels: A column that names the two rows farthest from the line and the two farthest along it.
            The default is as in `diagnostics`.
        ax: The axes to draw in. The default is a new figure.
        **options: Those of `bh.partial_residuals`, such as `folds` and `seed`.

    Returns:
        The figure.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.plot.added_variable(fit, "Frost").axes[0].get_xlabel()
    'Residual of Frost on the rest'
    """
    refuse_other_results(fit, "plot.added_variable")
    values, across, residual, name, weights = _read_residuals(fit, x, options)
    if np.isnan(across).all():
        raise BetahatError(f"{x} has several columns, and so no one residual. Use plot.partial_residuals.")
    size = 1.0 if isinstance(values, Factor) else np.std(values)
    if not size or np.nanmax(np.abs(across)) < 1e-7 * size:
        raise DataError(f"The other predictors determine {x}, so it has no residual to draw against.")
    ax, x_name = canvas.panel(ax), "Residual"
    if as_fit(fit) and reading.has_other_errors(fit) and fit.rows.weights is not None:
        # Scaled as the Pearson residuals are, so that grouping the rows leaves the slope as it was.
        across, x_name = across * np.sqrt(fit.rows.weights), "Weighted residual"
    marks.scatter_with_trend(ax, across, residual, weights)
    key = [(ax.lines[-1], "Trend")]
    weighted = across if weights is None else across * weights
    if spread := np.nansum(weighted * across):
        slope, ends = (
            np.nansum(weighted * residual) / spread,
            np.array([np.nanmin(across), np.nanmax(across)]),
        )
        line = marks.curve(ax, Band(ends, slope * ends), style="--")
        key.append((line, f"Slope {slope:.3g}".replace("-", "−")))
        root = 1.0 if weights is None else np.sqrt(weights)
        rows = np.union1d(largest(root * (residual - slope * across), 2), largest(root * across, 2))
        names = _names(as_fit(fit), rows, len(across), labels, options)
        marks.name_points(ax, across[rows], residual[rows], names)
    marks.zero_line(ax)
    canvas.legend(ax, key)
    canvas.label(ax, f"{x_name} of {x} on the rest", name)
    return canvas.figure_of(ax)
