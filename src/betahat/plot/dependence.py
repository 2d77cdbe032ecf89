"""The figure of the mean prediction as one or two predictors vary."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.data.factor import Factor
from betahat.data.opening import as_table
from betahat.data.table import ColumnsTable, Table
from betahat.design.expressions.values import as_factor, column
from betahat.errors import BetahatError
from betahat.inference.dependence.partial_dependence import partial_dependence as dependence_table
from betahat.models.fit import Fit
from betahat.plot import canvas, categories, facets, marks, reading, slices, summaries
from betahat.plot.arguments import refuse_other_results
from betahat.plot.sampling import as_fit, is_sample, sampling
from betahat.plot.summaries import Band
from betahat.support.arrays import Floats
from betahat.support.calls import forwarding

_MOST_CURVES = 7
# A legend's entries and its title.
_Key = tuple[list[tuple[Artist, str]], str] | None


def _draw_surface(ax: Axes, x: Floats, y: Floats, estimate: Floats, name: str) -> None:
    (across, columns), (up, rows) = (np.unique(values, return_inverse=True) for values in (x, y))
    surface = np.full((len(up), len(across)), np.nan)
    surface[rows, columns] = estimate
    marks.surface(ax, across, up, surface, name, cmap="viridis")


def _draw_curves(
    ax: Axes, table: Table, x: Floats | Factor, by: facets.Split | None, colours: Sequence[str] = ()
) -> _Key:
    """Draw them, and return their legend."""
    figures = [column(table.column(name)) for name in ("estimate", "conf_low", "conf_high") if name in table]
    groups = summaries.groups(by.codes, len(by.labels)) if by else [np.arange(table.height)]
    whole = Band(np.asarray(x.codes if isinstance(x, Factor) else x, np.float64), *figures)
    bands = [whole.at(rows) for rows in groups]
    lines = marks.estimates(ax, bands, colours or canvas.colours(len(bands)), isinstance(x, Factor))
    return (list(zip(lines, by.labels, strict=True)), by.name) if by else None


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
    table = as_table(dependence_table(whole, x, grid=grid, **options))
    count = 1 if isinstance(x, str) else len(x)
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
        part = ColumnsTable(columns, len(rows), clocks=table.clocks(table.names))
        key = _draw_dependence(panel, model, part, count, options)
        panel.set_title(canvas.shortened(f"{outcomes.name} = {model.levels[k]}", 32), fontsize=canvas.SMALL)
    if key:
        canvas.legend(canvas.figure_of(panels[0]), *key)
    return canvas.figure_of(panels[0])


def _outcomes(fit: Fit, table: Table) -> facets.Split:
    codes = as_factor(table.column("outcome")).with_levels(fit.levels).codes.astype(np.intp)
    return facets.Split(reading.outcome_name(fit), fit.levels, fit.levels, codes)


def _draw_dependence(ax: Axes, model: Fit | None, table: Table, count: int, options: dict[str, Any]) -> _Key:
    """Draw a table whose first `count` columns are predictors."""
    axes, data, key = {}, reading.data_of(model, options), None
    for name in table.names[:count]:
        if isinstance(values := reading.result_column(table, name, data.clock(name)), Factor):
            # The table lists levels in the model's order, which reading them as text has lost.
            values = values.with_levels(tuple(dict.fromkeys(values.labels())))
        axes[name] = reading.as_modelled(model, name, values)
    name, *others = sorted(axes, key=lambda name: _suits_legend(axes[name]))
    first = axes[name]
    title = f"Mean predicted {slices.response_name(model)}" if model else "Mean prediction"
    if reading.on_log_axis(model, name, first):
        ax.set_xscale("log")
    if model and model.levels and not others:
        key = _draw_curves(ax, table, first, _outcomes(model, table), categories.colours(model))
    elif not others:
        _draw_curves(ax, table, first, None)
    elif _suits_legend(second := axes[others[0]]):
        clock, chosen = data.clock(others[0]), None if isinstance(second, Factor) else np.unique(second)
        chosen = clock.as_result(chosen) if clock and chosen is not None else chosen
        key = _draw_curves(ax, table, first, facets.split(others[0], second, chosen, clock=clock))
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
