"""Figures that come before a fit: means in bins, and a basis's functions."""

from collections.abc import Mapping
from datetime import timedelta
from math import inf
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import stdtrit

from betahat.data.factor import Factor
from betahat.data.opening import as_table
from betahat.data.table import Table
from betahat.design.bases.splines import Spline
from betahat.design.design import make_design
from betahat.design.encoder import Encoder
from betahat.design.evaluation import learn_frame
from betahat.design.expressions.plan import Evaluator, Learned, Read, UserCall, columns_read
from betahat.design.expressions.user import Environment
from betahat.design.expressions.values import column, numeric
from betahat.design.frame import Frame
from betahat.design.inputs import Inputs
from betahat.design.variables import Variable
from betahat.errors import BetahatError, FormulaError, blaming, choose
from betahat.formula.reading import read_terms
from betahat.plot import canvas, facets, marks, reading, summaries
from betahat.plot.arguments import require_positive
from betahat.plot.summaries import Band
from betahat.support.arrays import Floats
from betahat.support.calls import public

_MOST_BINS = 2_000


def _values(variable: Variable, frame: Frame) -> Floats | Factor:
    if frame.table.clock(variable.label):
        return frame.table.column(variable.label)[frame.in_table(slice(None))]
    source = frame.sources[variable.label]
    if source.ndim > 1 or variable.curve is not None:
        raise FormulaError(f"{variable.label} has several columns, so it cannot be binned. Name one column.")
    source = source[frame.in_table(slice(None))]
    return source if variable.levels is None else Factor(source, variable.levels, "factor")


def _length_in_words(days: float) -> str:
    units = ((days, "day"), (24 * days, "hour"), (1440 * days, "minute"))
    size, unit = next((pair for pair in units if pair[0] >= 1), (86_400 * days, "second"))
    return f"{size:.4g} {unit}{'s' * (f'{size:.4g}' != '1')}"


def _bin_means(x: Floats, y: Floats, width: float, is_share: bool) -> Band:
    """The means of x and y in bins that start at multiples of `width`.

    Shares get Wilson's interval, and other means Student's.
    """
    places = np.floor(x / width + 1e-9)
    bins = (places - places.min()).astype(np.intp)
    counts, sums = np.bincount(bins), np.bincount(bins, y)
    means = sums / np.maximum(counts, 1)
    squares, filled = np.bincount(bins, (y - means[bins]) ** 2), np.flatnonzero(counts)
    n, mean = counts[filled], means[filled]
    centres = np.bincount(bins, x)[filled] / n
    if is_share:
        middle, margin = summaries.wilson(mean, n)
    else:
        # With fewer than three rows the interval is so wide that it would flatten the rest.
        df = np.where(n > 2, n - 1, np.nan)
        middle, margin = mean, stdtrit(df, 0.975) * np.sqrt(squares[filled] / (n * df))
    return Band(centres, mean, middle - margin, middle + margin)


def _bin_width(x: Floats, width: float | None) -> float:
    if width is None:
        rough = np.ptp(x) / np.clip(1.5 * len(x) ** (1 / 3), 4, 30) or 1.0
        steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
        return float(steps[np.abs(np.log(steps / rough)).argmin()])
    if not isinstance(width, Real) or not 0 < width < inf:
        raise BetahatError(f"width must be a number above zero; got {width!r}.")
    if np.ptp(x) > _MOST_BINS * width:
        raise BetahatError(f"A width of {width:g} makes more than {_MOST_BINS:,} bins. Choose a larger one.")
    return float(width)


@public
def binned(
    formula: str,
    data: Any,
    *,
    width: float | timedelta | None = None,
    env: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the mean of a response in bins of a predictor, with 95% intervals.

    Args:
        formula: Such as "y ~ x". In "y ~ x + g + h", g gives the colours and h the panels.
        data: A table, a dict of arrays or a file's path.
        width: The width of a bin; for times, in days or a `timedelta`. The default is a round number.
        env: Values and functions that the formula names, besides the data's columns.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> bh.plot.binned("survived ~ age", bh.datasets.load("titanic"), width=10).axes[0].get_xlabel()
    'age, in bins of 10'
    """
    table = as_table(data)
    terms = read_terms(formula, table.names)
    if terms.response is None or not 1 <= len(terms.variables) <= 5:
        raise FormulaError('binned takes a response and one to five variables, as in "y ~ x + group".')
    variables, frame = learn_frame(terms, Inputs(table, Environment(env)))
    names = [reading.display_name(terms.expressions[label]) for label in terms.variables]
    x, *others = (_values(variables[label], frame) for label in terms.variables)
    if isinstance(x, Factor):
        raise FormulaError(f"{names[0]} is a factor, so it cannot be binned. Put a numeric variable first.")
    response, name = frame.response, reading.display_name(terms.response)
    assert response is not None
    y: Floats
    if isinstance(response, Factor):
        levels = response.outcomes()
        if len(levels) != 2:
            raise FormulaError(f'{name} must be numeric or have two levels. Write {name} == "{levels[0]}".')
        y, title = response.with_levels(levels).codes.astype(np.float64), f"Share with {name} = {levels[1]}"
    else:
        with blaming(name):
            y, title = column(response), f"Mean of {name}"
    splits = [
        facets.split(label, values, clock=table.clock(label))
        for label, values in zip(names[1:], others, strict=True)
    ]
    layout = facets.Facets(splits[0] if splits else None, splits[1:])
    clock, is_share = table.clock(names[0]), bool(((y == 0) | (y == 1)).all())
    width = _bin_width(x, width / timedelta(days=1) if isinstance(width, timedelta) else width)
    cells, axes, colours = layout.cells(len(x)), layout.panels(ax), canvas.colours(layout.colour_count)
    key: dict[int, Artist] = {}
    for cell in (cell for cell in cells if len(cell.rows)):
        means = _bin_means(x[cell.rows], y[cell.rows], width, is_share)
        dodged = means._replace(x=means.x + marks.dodge(cell.colour, len(colours), 0.2 * width))
        key[cell.colour] = marks.bars(axes[cell.panel], dodged, colours[cell.colour])
    canvas.ticks(axes[0].xaxis, clock)
    size = f"{width:g}" if clock is None else _length_in_words(width)
    facets.label_outer(axes, f"{names[0]}, in bins of {size}", title)
    figure = canvas.figure_of(axes[0])
    if layout.by:
        entries = [(key[k], layout.by.labels[k]) for k in sorted(key)]
        canvas.legend(figure if layout.splits else axes[0], entries, layout.by.name)
    return figure


def _grid(name: str, seen: Floats, is_log: bool) -> Floats:
    if is_log:
        require_positive(name, seen)
    return (np.geomspace if is_log else np.linspace)(np.nanmin(seen), np.nanmax(seen), 300)


def _user_basis(
    variable: Variable, table: Table, env: Environment, is_log: bool
) -> tuple[str, Floats, Floats]:
    """The column that a user's function reads, a grid over it, and the function's columns there."""
    names = columns_read(variable.plan)
    if len(names) != 1 or variable.levels or isinstance(seen := table.column(names[0]), Factor):
        raise FormulaError(f"To be drawn, {variable.label} must read one numeric column and give numbers.")
    x = _grid(names[0], seen, is_log)
    grid = table.edited(names, np.zeros(len(x), np.intp), {names[0]: x})
    return names[0], x, np.atleast_2d(numeric(variable.evaluate(Evaluator(grid, env))))


@public
def basis(
    term: str, data: Any, *, log: str = "", env: Mapping[str, Any] | None = None, ax: Axes | None = None
) -> Figure:
    """Plot the basis functions of a spline or polynomial over the range of its argument, with any knots.

    Args:
        term: One call of `ns`, `bs` or `poly`, such as "ns(x, df = 5)", or of a function from `env`.
        data: A table, a dict of arrays or a file's path.
        log: "x" for a logarithmic axis.
        env: Values and functions that the term names, besides the data's columns.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> len(bh.plot.basis("ns(Murder, df = 4)", bh.datasets.load("states")).axes[0].lines)
    4
    """
    table = as_table(data)
    terms = read_terms(f"~ 0 + {str(term).strip().removeprefix('~')}", table.names)
    variables, frame = learn_frame(terms, Inputs(table, Environment(env)))
    variable, is_log = next(iter(variables.values()), None), choose("log", log, ("", "x")) == "x"
    if variable is None or len(variables) > 1 or not (variable.curve or isinstance(variable.plan, UserCall)):
        raise FormulaError(
            'basis takes one call of ns, bs or poly, such as "ns(x, df = 5)", or of a function from env; '
            f"got {term!r}."
        )
    if isinstance(variable.plan, UserCall):
        name, x, functions = _user_basis(variable, frame.table, Environment(env), is_log)
        clock = frame.table.clock(name)
        knots: Floats = np.empty(0)
    else:
        name = variable.plan.argument_text if isinstance(variable.plan, Learned) else "Argument"
        x = _grid(name, frame.sources[variable.label], is_log)
        grid = Frame(as_table({"x": x}), {variable.label: x}, None)
        functions = Encoder(make_design(terms, variables, {})).encode(grid, slice(0, len(x))).toarray()[:-1]
        read, curve = getattr(variable.plan, "argument", None), variable.curve
        knots = np.array((*curve.boundary, *curve.knots) if isinstance(curve, Spline) else ())
        if clock := read.clock if isinstance(read, Read) else None:
            x, knots = clock.days(x), clock.days(knots)
    ax, colours = canvas.panel(ax), canvas.colours(len(functions))
    ax.set_xscale("log" if is_log else "linear")
    lines = [marks.curve(ax, Band(x, y), colours[k]) for k, y in enumerate(functions)]
    if len(knots):
        ax.vlines(knots, 0, 0.04, transform=ax.get_xaxis_transform(), color="black", linewidth=1.5)
    canvas.ticks(ax.xaxis, clock)
    canvas.label(ax, name, "Basis function")
    canvas.title(ax, variable.label)
    if len(lines) <= 16:
        canvas.legend(ax, [(line, str(k + 1)) for k, line in enumerate(lines)], "Column")
    return canvas.figure_of(ax)
