"""Figures of residuals, for checking a model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.data.clock import Clock
from betahat.data.factor import Factor
from betahat.errors import BetahatError, DataError, already_warned, generator, whole_number
from betahat.formula.syntax import Name, walk
from betahat.inference.requirements import has_coefficients
from betahat.models.fit import Fit
from betahat.plot import canvas, categories, marks, reading, summaries
from betahat.plot.arguments import require_fit
from betahat.plot.canvas import BLUE, GREY, RED
from betahat.plot.sampling import has_sampled_rows, sampling
from betahat.plot.summaries import Band
from betahat.support import progress as progress_bar
from betahat.support.arrays import Floats, Ints
from betahat.support.calls import public

_NAMED_ROWS = 3


class Series(NamedTuple):
    values: Floats
    name: str


def _require_residuals(given: object, caller: str) -> Fit:
    if (fit := require_fit(given, caller)).levels:
        raise BetahatError(
            f"{caller} needs one residual for each row, and a response of categories has one for each "
            "level. Use plot.diagnostics, or plot.effect for the observed shares along a predictor."
        )
    return fit


def _pearson(fit: Fit) -> Series:
    """Under the model Pearson residuals have mean zero everywhere, which deviance residuals have not."""
    weighted = "Residual" if fit.rows.weights is None else "Weighted residual"
    return Series(fit.residuals("pearson"), "Pearson residual" if reading.has_other_errors(fit) else weighted)


def _standardized(fit: Fit, influence: dict[str, Floats]) -> Series:
    """R's `rstandard` or, for a fit without leverages, the residuals over their root mean square."""
    name = "Standardised deviance residual" if reading.has_other_errors(fit) else "Standardised residual"
    if "std_resid" in influence:
        values = influence["std_resid"]
    else:
        values = fit.residuals("deviance")
        values = values / (np.sqrt(np.mean(values**2)) or np.nan)
    if not np.isfinite(values).any():
        raise BetahatError(
            "The fit passes through every row, so its residuals cannot be standardised. Fit a smaller model."
        )
    return Series(values, name)


def _horizontal(ax: Axes, fit: Fit, against: str | None) -> tuple[Floats | Factor, str, Clock | None]:
    """The values, name and clock of the x axis, which is made logarithmic if the formula calls for it."""
    if against is None:
        return fit.fitted, "Fitted value", None
    values = reading.axis_values(fit, against)
    if reading.on_log_axis(fit, against, values):
        ax.set_xscale("log")
    return values, against, reading.clock_of(fit, against)


@public
@sampling()
def residuals(fit: Fit, against: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Plot the Pearson residuals and their trend, or a box for each level of a factor.

    Args:
        fit: A fitted model.
        against: A column of the data. The default is the fitted values.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.plot.residuals(fit, "Area").axes[0].get_xlabel()
    'Area'
    """
    fit, ax = _require_residuals(fit, "plot.residuals"), canvas.panel(ax)
    (x, name, clock), residual = _horizontal(ax, fit, against), _pearson(fit)
    x = x if against is None else reading.as_modelled(fit, against, x)
    marks.scatter_with_trend(ax, x, residual.values, clock=clock, averaged=fit.rows.misses)
    marks.zero_line(ax)
    canvas.label(ax, name, residual.name)
    return canvas.figure_of(ax)


@public
@sampling()
def qq(fit: Fit, *, ax: Axes | None = None) -> Figure:
    """Plot the standardised residuals against normal quantiles, with the line y = x.

    Args:
        fit: A fitted model.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.plot.qq(fit).axes[0].get_ylabel()
    'Standardised residual'
    """
    fit, ax = _require_residuals(fit, "plot.qq"), canvas.panel(ax, 4.4)
    marks.normal_quantiles(ax, *_standardized(fit, fit.influence))
    return canvas.figure_of(ax)


@public
@sampling()
def histogram(fit: Fit, *, bins: int | None = None, ax: Axes | None = None) -> Figure:
    """Plot the distribution of the residuals, with the normal density of the same mean and variance.

    Args:
        fit: A fitted model.
        bins: About how many bars. The default grows with the number of rows.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> len(bh.plot.histogram(fit, bins=8).axes[0].patches)
    8
    """
    fit, ax = _require_residuals(fit, "plot.histogram"), canvas.panel(ax)
    values = fit.residuals("deviance")
    count = int(np.clip(2.5 * len(values) ** (1 / 3), 5, 80)) if bins is None else whole_number("bins", bins)
    heights, edges = np.histogram(values, summaries.bin_edges(values, count), density=True)
    ax.bar(edges[:-1], heights, np.diff(edges), align="edge", color="#b5b5b5", edgecolor="white", lw=0.4)
    if spread := values.std():
        x = np.linspace(edges[0], edges[-1], 200)
        normal = np.exp(-(((x - values.mean()) / spread) ** 2) / 2) / (spread * np.sqrt(2 * np.pi))
        marks.curve(ax, Band(x, normal), RED)
    name = "Deviance residual" if reading.has_other_errors(fit) else _pearson(fit).name
    canvas.label(ax, name, "Density")
    canvas.ticks(ax.xaxis)
    return canvas.figure_of(ax)


def largest(values: Floats, count: int = _NAMED_ROWS) -> Ints:
    """The positions of the values farthest from zero, leaving out NaN."""
    sizes = np.nan_to_num(np.abs(values), nan=-1.0)
    rows = np.argpartition(sizes, -min(count, len(sizes)))[-count:]
    return rows[sizes[rows] >= 0]


def _draw_leverage(ax: Axes, leverage: Floats, residual: Series, coefficients: float) -> None:
    """Standardised Pearson residuals against leverage, with any contours of Cook's distance in view."""
    marks.cloud(ax, leverage, residual.values)
    marks.curve(ax, Band(*summaries.trend(leverage, residual.values)[:2]), RED)
    marks.zero_line(ax)
    ax.set(xlim=(0, ax.get_xlim()[1]), ylim=ax.get_ylim())
    canvas.ticks(ax.xaxis)
    hat = np.linspace(0, min(ax.get_xlim()[1], 1), 200)[1:]
    contours = []
    for distance, style in ((0.5, "--"), (1.0, "-.")):
        height = np.sqrt(distance * coefficients * (1 - hat) / hat)
        if height[-1] < np.abs(ax.get_ylim()).max():
            ax.plot(hat, height, hat, -height, color=BLUE, linewidth=0.8, linestyle=style)
            contours.append(f"{distance:g}")
    canvas.label(ax, "Leverage", residual.name)
    canvas.title(ax, "Leverage" + f", with Cook's distance {' and '.join(contours)}" * bool(contours))


class Diagnosis:
    """R's four diagnostic panels, each drawn by one method. `names` gives the labels of some rows."""

    def __init__(self, fit: Fit, names: Callable[[Ints], list[str]]) -> None:
        self.separated = int(np.isinf(fit.rows.link).sum())
        if self.separated == len(fit.rows.frame):
            raise DataError(
                "Under complete separation every row is fitted exactly, so there are no residuals to draw. "
                "Merge levels or drop terms."
            )
        self._fit, self._names, self._is_glm = fit, names, reading.has_other_errors(fit)
        self.influence, self._residual = fit.influence, _pearson(fit)
        self.standard = _standardized(fit, self.influence)
        self.leverage = self.influence["hat"] if "cooksd" in self.influence else None
        self._x = Series(fit.fitted, "Fitted value")
        if self._is_glm:
            self._x = Series(fit.predict(scale="link"), "Linear predictor")
        if np.ptp(seen := self._x.values[np.isfinite(self._x.values)]) < 1e-11 * np.abs(seen).max():
            # An axis that spans only rounding would show a false pattern.
            self._x = self._x._replace(values=np.where(np.isfinite(self._x.values), seen[0], np.nan))
        rows = largest(self.standard.values)
        self._extremes = rows[np.argsort(self.standard.values[rows])]

    def against_fitted(self, ax: Axes) -> None:
        x, residual, rows = self._x, self._residual, largest(self._residual.values)
        marks.scatter_with_trend(ax, x.values, residual.values, averaged=self._fit.rows.misses)
        marks.zero_line(ax)
        marks.name_points(ax, x.values[rows], residual.values[rows], self._names(rows))
        canvas.label(ax, x.name, residual.name)
        canvas.title(ax, "Residuals against fitted")

    def quantiles(self, ax: Axes) -> None:
        ordered, extremes = marks.normal_quantiles(ax, *self.standard), self.standard.values[self._extremes]
        scores = summaries.normal_scores(np.searchsorted(ordered, extremes), len(ordered))
        marks.name_points(ax, scores, extremes, self._names(self._extremes))
        canvas.title(ax, "Normal Q–Q")

    def spread(self, ax: Axes) -> None:
        x, root, rows = self._x, np.sqrt(np.abs(self.standard.values)), self._extremes
        marks.scatter_with_trend(ax, x.values, root)
        marks.name_points(ax, x.values[rows], root[rows], self._names(rows))
        canvas.label(ax, x.name, "√|Standardised residual|")
        canvas.title(ax, "Scale and location")

    def leverage_or_histogram(self, ax: Axes) -> None:
        fit, hat = self._fit, self.leverage
        if hat is None or not has_coefficients(fit):
            histogram(fit, ax=ax)
            canvas.title(ax, "Distribution")
            return
        with np.errstate(all="ignore"):
            residual = self._residual.values / np.sqrt(fit.dispersion * np.where(hat < 1, 1 - hat, np.nan))
        name = "Standardised Pearson residual" if self._is_glm else self.standard.name
        _draw_leverage(ax, hat, Series(residual, name), fit.df_model)
        rows = largest(self.influence["cooksd"])
        marks.name_points(ax, hat[rows], residual[rows], self._names(rows))


def names_of_rows(fit: Fit, rows: Ints, labels: str | None) -> list[str]:
    """What to call some of the rows used."""
    if labels is None and has_sampled_rows(fit):
        return [""] * len(rows)
    return reading.row_names(fit.rows.frame.table, np.asarray(fit.rows.frame.in_table(rows)), labels)


@public
@sampling()
def diagnostics(fit: Fit, *, labels: str | None = None) -> Figure:
    """Plot R's four panels for checking a model.

    A response of categories gets each level's observed against its predicted shares and, if the levels
    are ordered, randomised quantile residuals.

    Args:
        fit: A fitted model.
        labels: A column that names the most extreme rows. The default is a pandas table's index, and
            otherwise the rows' numbers from 1.

    Returns:
        The figure.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.plot.diagnostics(fit).axes[2].get_title("left")
    'Scale and location'
    """
    fit = require_fit(fit, "plot.diagnostics")
    if fit.levels:
        if labels is not None:
            raise BetahatError("The panels for a response of categories name no rows. Leave out labels.")
        drawers, most = [panel.draw for panel in categories.panels(fit)], categories.MOST_CHECKED
        note = f"The {most} commonest of the {len(fit.levels)} levels" * (len(fit.levels) > most)
    else:
        found = Diagnosis(fit, lambda rows: names_of_rows(fit, rows, labels))
        drawers = [found.against_fitted, found.quantiles, found.spread, found.leverage_or_histogram]
        note = (
            f"Separated rows ({found.separated:,} of {len(fit.rows.frame):,}) are fitted exactly, "
            "and not in the left panels"
        ) * bool(found.separated)
    for draw, ax in zip(drawers, canvas.panels(len(drawers)), strict=True):
        draw(ax)
    canvas.headnote(figure := canvas.figure_of(ax), note)
    return figure


def _is_response(fit: Fit, name: str) -> bool:
    """Whether a column is part of the response, and is neither a predictor nor the number of trials."""
    response, weights = fit.model.design.terms.response, fit.rows.weights
    if response is None or Name(name) not in walk(response) or name in fit.predictors:
        return False
    values = reading.values_of(fit, name)
    return weights is None or isinstance(values, Factor) or not np.allclose(values, weights)


@public
@sampling(refit=True)
def simulated_residuals(
    fit: Fit,
    nsim: int = 19,
    *,
    against: str | None = None,
    seed: int | np.random.Generator | None = None,
    progress: bool = True,
    ax: Axes | None = None,
) -> Figure:
    """Plot the trend of the residuals among those of refits to responses drawn from the model.

    Args:
        fit: A fit that has `simulate`.
        nsim: How many sets of responses to draw.
        against: A column of the data. The default is the fitted values.
        seed: A whole number or a NumPy generator, for draws that can be repeated.
        progress: Whether a long call shows a bar.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.plot.simulated_residuals(fit, seed=1).axes[0].get_ylabel()
    'Residual, smoothed'
    """
    fit = _require_residuals(fit, "plot.simulated_residuals")
    nsim, random = whole_number("nsim", nsim), generator(seed)
    if not has_coefficients(fit):
        raise BetahatError("This fit has no distribution to simulate from. Use plot.residuals.")
    ax = canvas.panel(ax)
    x, name, clock = _horizontal(ax, fit, against)
    if against is not None and _is_response(fit, against):
        raise BetahatError(
            f"Residuals go with the response {against} even under a correct model. "
            "Leave out against to use the fitted values, or name a predictor."
        )
    if isinstance(x, Factor):
        raise BetahatError(f"{name} is a factor, so there is no trend along it. Use plot.residuals.")

    def trend_of(fitted: Fit) -> Band:
        return marks.trend_on(ax, x if against else fitted.fitted, fitted.residuals("pearson"))

    with progress_bar.task("simulated_residuals", progress) as task, already_warned():
        for k in range(nsim):
            task.show(k, nsim)
            trend = trend_of(fit.refit(fit.simulate(1, random)[0]))
            (simulated,) = ax.plot(trend.x, trend.y, color=GREY, alpha=0.45, linewidth=0.8)
    observed = marks.curve(ax, Band(*trend_of(fit)[:2]), RED)
    marks.zero_line(ax)
    canvas.ticks(ax.xaxis, clock)
    canvas.label(ax, name, f"{_pearson(fit).name}, smoothed")
    canvas.legend(ax, [(observed, "Observed"), (simulated, "Simulated")])
    return canvas.figure_of(ax)
