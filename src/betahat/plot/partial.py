"""Figures of what the model leaves for one predictor to explain."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.data.factor import Factor
from betahat.data.opening import as_table
from betahat.design.expressions.values import column
from betahat.errors import BetahatError, DataError
from betahat.inference.dependence.residual_dependence import partial_residuals as residual_table
from betahat.models.fit import Fit
from betahat.plot import canvas, marks, reading
from betahat.plot.arguments import refuse_other_results
from betahat.plot.checks import largest, names_of_rows
from betahat.plot.sampling import as_fit, sampling
from betahat.plot.summaries import Band
from betahat.support.arrays import Floats, Ints
from betahat.support.calls import forwarding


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
    data, weights = reading.data_of(model, options), model.rows.weights if model else None
    values, x_residual = reading.result_column(table, "x", data.clock(x)), column(table.column("x_residual"))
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
    marks.scatter_with_trend(
        ax, read.x, read.values, read.weights, reading.data_of(as_fit(fit), options).clock(x)
    )
    marks.zero_line(ax)
    canvas.label(ax, x, read.name)
    return canvas.figure_of(ax)


def _names(fit: Fit | None, rows: Ints, total: int, labels: str | None, options: dict[str, Any]) -> list[str]:
    if fit:
        return names_of_rows(fit, rows, labels)
    # If an estimator's data lost rows, the places of the others are not known here.
    data = reading.data_of(None, options)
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
        slope = np.nansum(weighted * residual) / spread
        ends = np.array([np.nanmin(across), np.nanmax(across)])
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
