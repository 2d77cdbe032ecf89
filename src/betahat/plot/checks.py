"""Figures of residuals, for checking a model."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.data.factor import Factor
from betahat.errors import BetahatError, DataError, already_warned, generator, whole_number
from betahat.formula.syntax import Name, walk
from betahat.inference.requirements import has_coefficients
from betahat.models.fit import Fit
from betahat.plot import canvas, marks, reading, summaries
from betahat.plot.canvas import BLUE, GREY, RED
from betahat.plot.reading import Leverage, Series
from betahat.plot.sampling import sampling
from betahat.support import progress as progress_bar
from betahat.support.arrays import Floats, Ints
from betahat.support.calls import public

_NAMED_ROWS = 3


def _horizontal(ax: Axes, fit: Fit, against: str | None) -> tuple[Floats | Factor, str]:
    if against is None:
        return fit.fitted, "Fitted value"
    values = reading.axis_values(fit, against)
    if reading.on_log_axis(fit, against, values):
        ax.set_xscale("log")
    return values, against


@public
@sampling()
def residuals(fit: Fit, against: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Pearson residuals and their trend, against the fitted values or any column of the data."""
    fit, ax = reading.require_fit(fit), canvas.panel(ax)
    (x, name), residual = _horizontal(ax, fit, against), reading.pearson(fit)
    x = x if against is None else reading.as_modelled(fit, against, x)
    marks.scatter_with_trend(ax, x, residual.values)
    if against is not None and not isinstance(x, Factor):
        canvas.time_ticks(ax.xaxis, fit.rows.frame.table.clock(against))
    marks.zero_line(ax)
    canvas.label(ax, name, residual.name)
    return canvas.figure_of(ax)


def _draw_qq(ax: Axes, residual: Series) -> Floats:
    ordered = np.sort(residual.values[np.isfinite(residual.values)])
    ranks = summaries.telling_ranks(len(ordered))
    scores = summaries.normal_scores(ranks, len(ordered))
    marks.points(ax, scores, ordered[ranks], min(len(ranks), 300))
    ax.plot(scores[[0, -1]], scores[[0, -1]], color=RED, linewidth=1.2)
    canvas.label(ax, "Normal quantile", residual.name)
    return ordered


@public
@sampling()
def qq(fit: Fit, *, ax: Axes | None = None) -> Figure:
    """Standardised residuals against normal quantiles, with the line on which normal ones would lie."""
    fit, ax = reading.require_fit(fit), canvas.panel(ax, 4.4)
    _draw_qq(ax, reading.standardized(fit, fit.influence))
    return canvas.figure_of(ax)


@public
@sampling()
def histogram(fit: Fit, *, bins: int | None = None, ax: Axes | None = None) -> Figure:
    """The distribution of the residuals, with the normal density of the same mean and variance."""
    fit, ax = reading.require_fit(fit), canvas.panel(ax)
    values = fit.residuals("deviance")
    count = int(np.clip(2.5 * len(values) ** (1 / 3), 5, 80)) if bins is None else whole_number("bins", bins)
    heights, edges = np.histogram(values, summaries.bin_edges(values, count), density=True)
    ax.bar(edges[:-1], heights, np.diff(edges), align="edge", color="#b5b5b5", edgecolor="white", lw=0.4)
    if spread := values.std():
        x = np.linspace(edges[0], edges[-1], 200)
        normal = np.exp(-(((x - values.mean()) / spread) ** 2) / 2) / (spread * np.sqrt(2 * np.pi))
        marks.curve(ax, summaries.Band(x, normal), RED)
    name = "Deviance residual" if reading.has_other_errors(fit) else reading.pearson(fit).name
    canvas.label(ax, name, "Density")
    canvas.compact_ticks(ax.xaxis)
    return canvas.figure_of(ax)


def largest(values: Floats, count: int = _NAMED_ROWS) -> Ints:
    sizes = np.nan_to_num(np.abs(values), nan=-1.0)
    rows = np.argpartition(sizes, -min(count, len(sizes)))[-count:]
    return rows[sizes[rows] >= 0]


def _draw_leverage(ax: Axes, leverage: Leverage, name: str) -> None:
    marks.cloud(ax, leverage.hat, leverage.standardized_pearson)
    marks.curve(ax, summaries.Band(*summaries.trend(leverage.hat, leverage.standardized_pearson)[:2]), RED)
    marks.zero_line(ax)
    ax.set(xlim=(0, ax.get_xlim()[1]), ylim=ax.get_ylim())
    canvas.compact_ticks(ax.xaxis)
    hat = np.linspace(0, min(ax.get_xlim()[1], 1), 200)[1:]
    contours = []
    for distance, style in ((0.5, "--"), (1.0, "-.")):
        residual = np.sqrt(distance * leverage.coefficients * (1 - hat) / hat)
        if residual[-1] < np.abs(ax.get_ylim()).max():
            ax.plot(hat, residual, hat, -residual, color=BLUE, linewidth=0.8, linestyle=style)
            contours.append(f"{distance:g}")
    title = f"Leverage, with Cook's distance {' and '.join(contours)}" if contours else "Leverage"
    canvas.label(ax, "Leverage", name, title)


class Diagnosis:
    """R's four panels, to be drawn in any axes. `names` labels some of the rows used."""

    def __init__(self, fit: Fit, names: Callable[[Ints], list[str]]) -> None:
        self.separated = int(np.isinf(fit.rows.link).sum())
        if self.separated == len(fit.rows.frame):
            raise DataError(
                "Under complete separation every row is fitted exactly, so there are no residuals to draw. "
                "Merge levels or drop terms."
            )
        self._fit, self._names, self._is_glm = fit, names, reading.has_other_errors(fit)
        self.influence, self._residual = fit.influence, reading.pearson(fit)
        self.standard = reading.standardized(fit, self.influence)
        self.leverage = reading.leverage(fit, self.influence)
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
        marks.scatter_with_trend(ax, x.values, residual.values)
        marks.zero_line(ax)
        marks.name_points(ax, x.values[rows], residual.values[rows], self._names(rows))
        canvas.label(ax, x.name, residual.name, "Residuals against fitted")

    def quantiles(self, ax: Axes) -> None:
        ordered, extremes = _draw_qq(ax, self.standard), self.standard.values[self._extremes]
        scores = summaries.normal_scores(np.searchsorted(ordered, extremes), len(ordered))
        marks.name_points(ax, scores, extremes, self._names(self._extremes))
        canvas.label(ax, "Normal quantile", self.standard.name, "Normal Q–Q")

    def spread(self, ax: Axes) -> None:
        x, root, rows = self._x, np.sqrt(np.abs(self.standard.values)), self._extremes
        marks.scatter_with_trend(ax, x.values, root)
        marks.name_points(ax, x.values[rows], root[rows], self._names(rows))
        canvas.label(ax, x.name, "√|Standardised residual|", "Scale and location")

    def leverage_or_histogram(self, ax: Axes) -> None:
        if (leverage := self.leverage) is None:
            histogram(self._fit, ax=ax)
            canvas.label(ax, self._residual.name, "Density", "Distribution")
            return
        _draw_leverage(ax, leverage, "Standardised Pearson residual" if self._is_glm else self.standard.name)
        rows = largest(self.influence["cooksd"])
        marks.name_points(ax, leverage.hat[rows], leverage.standardized_pearson[rows], self._names(rows))


@public
@sampling()
def diagnostics(fit: Fit, *, labels: str | None = None) -> Figure:
    """R's four panels. The most extreme rows are named by the column `labels`, or numbered from 1.

    A fit without leverages has a histogram in the last panel.
    """
    own = reading.require_fit(fit)
    diagnosis = Diagnosis(own, lambda rows: reading.row_names(own, rows, labels))
    first, second, third, fourth = canvas.panels(4)
    diagnosis.against_fitted(first)
    diagnosis.quantiles(second)
    diagnosis.spread(third)
    diagnosis.leverage_or_histogram(fourth)
    figure = canvas.figure_of(first)
    if diagnosis.separated:
        note = (
            f"Separated rows ({diagnosis.separated:,} of {len(own.rows.frame):,}) are fitted exactly, "
            "and not in the left panels"
        )
        figure.suptitle(note, fontsize=canvas.SMALL, color=GREY)
    return figure


def _is_response(fit: Fit, name: str) -> bool:
    """Whether a column would change with a simulated response, as predictors and trials would not."""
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
    """The residuals' trend, among those of refits to responses drawn from the model."""
    fit, nsim, random = reading.require_fit(fit), whole_number("nsim", nsim), generator(seed)
    if not has_coefficients(fit):
        raise BetahatError(
            "This fit has no distribution to simulate from, as lm, glm, penalized and nls have. "
            "Use plot.residuals."
        )
    ax = canvas.panel(ax)
    x, name = _horizontal(ax, fit, against)
    if against is not None and _is_response(fit, against):
        raise BetahatError(
            f"Residuals go with the response {against} even under a correct model. "
            "Leave out against to use the fitted values, or name a predictor."
        )
    if isinstance(x, Factor):
        raise BetahatError(f"{name} is a factor, so there is no trend along it. Use plot.residuals.")
    scale = ax.xaxis.get_transform()

    def trend_of(own: Fit) -> tuple[Floats, Floats]:
        smooth = summaries.trend(scale.transform(x) if against else own.fitted, own.residuals("pearson"))
        return scale.inverted().transform(smooth.x), smooth.y

    with progress_bar.task("simulated_residuals", progress) as task, already_warned():
        for k in range(nsim):
            task.show(k, nsim)
            trend = trend_of(fit.refit(fit.simulate(1, random)[0]))
            (simulated,) = ax.plot(*trend, color=GREY, alpha=0.45, linewidth=0.8)
    observed = marks.curve(ax, summaries.Band(*trend_of(fit)), RED)
    marks.zero_line(ax)
    canvas.ticks(ax.xaxis, None if against is None else fit.rows.frame.table.clock(against))
    canvas.label(ax, name, f"{reading.pearson(fit).name}, smoothed")
    canvas.legend(ax, [(observed, "Observed"), (simulated, "Simulated")])
    return canvas.figure_of(ax)
