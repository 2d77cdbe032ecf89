"""A panel for each term of a linear predictor, with what it adds on the link scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from betahat.data.clock import Clock
from betahat.data.factor import Factor
from betahat.design.evaluation import new_frame
from betahat.design.expressions.plan import columns_read
from betahat.design.frame import Frame
from betahat.design.labels import matching
from betahat.design.variables import Encodable, Variable
from betahat.design.variations import only_columns
from betahat.errors import BetahatError, already_warned, listing, probability
from betahat.estimation.estimates import critical_value
from betahat.estimation.term_parts import TermPart, contributions, term_parts
from betahat.inference.requirements import has_coefficients, has_smooths, structure_of
from betahat.models.fit import Fit
from betahat.models.parametric import ParametricFit
from betahat.models.registry import noun_for
from betahat.plot import canvas, facets, marks, reading, slices, summaries
from betahat.plot.arguments import require_fit
from betahat.plot.sampling import sampling
from betahat.plot.summaries import Band
from betahat.support.arrays import Floats
from betahat.support.calls import public

MOST_PANELS = 16
_CURVE_POINTS, _SURFACE_POINTS = 200, 60
# A surface is left blank this far from any row, with both axes scaled to one. It is mgcv's `too.far`.
_TOO_FAR = 0.1


class _Axis(NamedTuple):
    """A variable, drawn against the one numeric column that it reads or else against its own values."""

    variable: Variable
    column: str | None
    # In the rows used; a factor's codes.
    values: Floats
    clock: Clock | None = None

    @property
    def name(self) -> str:
        return self.column or self.variable.label

    @property
    def levels(self) -> tuple[str, ...]:
        return self.variable.levels or ()


def _in_rows(fit: Fit, variable: Variable) -> Encodable:
    frame = fit.rows.frame
    return frame.sources[variable.label][..., frame.in_table(slice(None))]


def _axis(fit: Fit, variable: Variable) -> _Axis:
    names = [name for name in dict.fromkeys(columns_read(variable.plan)) if name in fit.predictors]
    if not variable.levels and len(names) == 1:
        values = reading.values_of(fit, names[0])
        if not isinstance(values, Factor) and np.isfinite(values).all():
            return _Axis(variable, names[0], values, reading.clock_of(fit, names[0]))
    return _Axis(variable, None, np.squeeze(_in_rows(fit, variable)))


@dataclass(frozen=True)
class Panel:
    fit: ParametricFit
    part: TermPart
    title: str
    # Numbers come before factors.
    axes: list[_Axis]
    # The `by` variable of a smooth.
    by: Variable | None

    @property
    def is_random(self) -> bool:
        return self.part.smooth is not None and not self.part.smooth.variable.smooth.margins

    @property
    def is_drawable(self) -> bool:
        coefficients = self.fit.predictor.coefficients[self.part.columns]
        if np.isinf(coefficients).any() or np.isnan(coefficients).all():
            return False
        if self.is_random:
            return True
        first, *others = self.axes
        return (
            len(others) < 2
            and all(axis.values.ndim == 1 for axis in self.axes)
            and not any(len(axis.levels) > facets.MOST_COLOURS or axis.name == first.name for axis in others)
        )

    @property
    def _by_value(self) -> float:
        """The code of this curve's level, or else the 1 at which a multiplier is held."""
        level = self.part.smooth.level if self.part.smooth else None
        return self.by.levels.index(level) if self.by and self.by.levels and level is not None else 1

    @property
    def _rows(self) -> Encodable | slice:
        """Those that this term acts on."""
        return _in_rows(self.fit, self.by) == self._by_value if self.by and self.by.levels else slice(None)

    def _grid(self, axis: _Axis, points: int) -> Encodable:
        if axis.levels:
            return np.arange(len(axis.levels))
        if axis.column is None:
            return np.linspace(axis.values.min(), axis.values.max(), points)
        is_log = reading.on_log_axis(self.fit, axis.column, axis.values)
        return slices.grid_over(self.fit, axis.column, axis.values, is_log, points)

    def _source(self, axis: _Axis, values: Floats) -> Encodable:
        if axis.column is None:
            return values
        frame, label = self.fit.rows.frame, axis.variable.label
        table = frame.table.edited([axis.column], np.zeros(len(values), np.intp), {axis.column: values})
        with already_warned():
            return new_frame({label: axis.variable}, (), table, self.fit.model.inputs.env).sources[label]

    def _band(self, settings: Sequence[Floats], level: float) -> Floats:
        """The term and its two limits, with each axis at its settings."""
        fit, columns, count = self.fit, self.part.columns, len(settings[0])
        sources = {
            axis.variable.label: self._source(axis, values)
            for axis, values in zip(self.axes, settings, strict=True)
        }
        if self.by:
            sources[self.by.label] = np.full(count, self._by_value)
        table = fit.rows.frame.table.edited([], np.zeros(count, np.intp), {})
        model = fit.model.with_design(only_columns(fit.model.design, columns))
        block = model.with_frame(Frame(table, sources, None)).block(slice(0, count))
        matrix = block.toarray()[:-1].T - fit.term_centres[columns]
        kept = structure_of(fit).decomposition.kept[columns]
        matrix, columns = matrix[:, kept], columns[kept]
        values = matrix @ fit.predictor.coefficients[columns]
        variances = np.vecdot(matrix @ fit.vcov[np.ix_(columns, columns)], matrix)
        df: Floats | float = fit.estimates.df
        if fit.estimates.find_df:
            gradients = np.zeros((count, fit.model.design.width))
            gradients[:, columns] = matrix
            # Where a centred term crosses zero it has no variance, and so no degrees of freedom.
            df = np.ones(count)
            df[variances > 0] = fit.estimates.df_of(fit.estimates.working_gradients(gradients[variances > 0]))
        margins = critical_value(level, df) * np.sqrt(np.maximum(variances, 0.0))
        return np.array([values, values - margins, values + margins])

    def _partial_residuals(self) -> Floats:
        fit = self.fit
        (values,) = contributions(fit.rows.model, [self.part], fit.predictor.coefficients, fit.term_centres)
        return np.asarray(values + fit.rows.residuals("working"))

    def _draw_random(self, ax: Axes) -> None:
        effects = np.sort(np.nan_to_num(self.fit.predictor.coefficients[self.part.columns]))
        scores = summaries.normal_scores(np.arange(len(effects)), len(effects))
        marks.points(ax, scores, effects, min(len(effects), 300), canvas.BLUE)
        ends = scores[[0, -1]]
        ax.plot(ends, effects.mean() + effects.std() * ends, color=canvas.GREY, linewidth=1)
        canvas.label(ax, "Normal quantile", "Random effect")
        canvas.ticks(ax.xaxis)
        canvas.ticks(ax.yaxis)

    def _draw_surface(self, ax: Axes) -> None:
        from scipy.spatial import KDTree

        mesh = np.array(np.meshgrid(*(self._grid(axis, _SURFACE_POINTS) for axis in self.axes)))
        points = mesh.reshape(2, -1)
        seen = np.array([axis.values[self._rows] for axis in self.axes])
        spans = np.ptp(points, axis=1)
        spans[spans == 0] = 1.0
        distances = KDTree(seen.T / spans, balanced_tree=False).query(points.T / spans)[0]
        surface = np.where(distances > _TOO_FAR, np.nan, self._band(list(points), 0.95)[0])
        if min(mesh.shape[1:]) > 1:
            across, up = mesh
            marks.surface(ax, across, up, surface.reshape(up.shape), cmap="RdBu_r", norm=CenteredNorm())
        across, up = seen[:, :: seen.shape[1] // 1_000 + 1]
        ax.scatter(across, up, s=2, color="black", alpha=0.35, linewidths=0)
        ax.grid(False)
        canvas.label(ax, *(axis.name for axis in self.axes))

    def _draw_curves(self, ax: Axes, level: float, residuals: bool) -> None:
        first, *others = self.axes
        x, labels = self._grid(first, _CURVE_POINTS), others[0].levels if others else ("",)
        settings = ([x, *[np.full(len(x), k)] * len(others)] for k in range(len(labels)))
        bands = [Band(x, *self._band(one, level)) for one in settings]
        lines = marks.estimates(ax, bands, canvas.colours(len(labels)), bool(first.levels))
        if others:
            canvas.legend(ax, list(zip(lines, labels, strict=True)), others[0].name)
        seen, is_multiplied = first.values[self._rows], self.by is not None and not self.by.levels
        if residuals and not (others or is_multiplied):
            values = self._partial_residuals()[self._rows]
            if first.levels:
                marks.boxes(ax, x.astype(float), values, seen.astype(np.intp), 0.6)
            else:
                marks.cloud(ax, seen, values)
        elif not first.levels:
            marks.rug(ax, seen)
        marks.zero_line(ax)
        link = self.fit.family_instance.link.name
        name = "Effect" + f" on the {link} scale" * (link != "identity")
        name += f", per unit of {self.by.label}" if self.by and is_multiplied else ""
        canvas.label(ax, first.name, name)

    def _draw_fixed(self, ax: Axes, level: float, residuals: bool) -> None:
        first, last = self.axes[0], self.axes[-1]
        if is_surface := last is not first and not last.levels:
            self._draw_surface(ax)
        else:
            if first.column and reading.on_log_axis(self.fit, first.column, first.values):
                ax.set_xscale("log")
            self._draw_curves(ax, level, residuals)
        canvas.ticks(ax.yaxis, last.clock if is_surface else None)
        if first.levels:
            canvas.level_ticks(ax, first.levels)
        else:
            canvas.ticks(ax.xaxis, first.clock)

    def draw(self, ax: Axes, level: float = 0.95, residuals: bool | None = None) -> None:
        if self.is_random:
            self._draw_random(ax)
        else:
            is_linear = self.fit.family_instance.is_linear
            self._draw_fixed(ax, level, is_linear if residuals is None else residuals)
        canvas.title(ax, self.title, 36)


def panel_of(fit: ParametricFit, part: TermPart) -> Panel:
    variables, by, title = list(part.variables), None, part.name
    if part.smooth and has_smooths(fit):
        by = variables.pop() if part.smooth.variable.smooth.has_by else None
        by = None if by in variables else by  # In s(x, by = x) it cannot be held, so the product is drawn.
        place = [one.columns[0] for one in term_parts(fit.model.design) if one.smooth].index(part.columns[0])
        title += f", edf {reading.numbers(fit.smooths(), 'edf')[0][place]:.1f}"
    axes = [_axis(fit, variable) for variable in variables]
    # Of two factors, the one with fewer levels takes the colours.
    axes.sort(key=lambda axis: (bool(axis.levels), -len(axis.levels)))
    return Panel(fit, part, title, axes, by)


def _chosen(parts: list[TermPart], names: str | Sequence[str]) -> list[TermPart]:
    by_name = {part.name: part for part in parts}
    wanted = [matching(str(name), by_name) for name in ([names] if isinstance(names, str) else names)]
    if unknown := [name for name in wanted if name not in by_name]:
        raise BetahatError(f"The model has no term {unknown[0]!r}. It has: {listing(by_name, 20)}.")
    return [by_name[name] for name in wanted]


@public
@sampling()
def terms(
    fit: Fit,
    terms: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    residuals: bool | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot what each term adds to the linear predictor, as R's `termplot` and mgcv's `plot` do.

    A term in two numbers is a contour map, blank far from the data. A random smooth is a Q-Q plot.
    A mixed model has its fixed terms drawn, over the residuals within groups.

    Args:
        fit: A fit that has `predict_terms`.
        terms: Some of that table's columns, by name. The default is the first 16, with smooths first.
        level: The confidence level of the bands.
        residuals: Whether to show partial residuals in place of a rug. By default a linear model does.
        ax: The axes to draw one term in. The default is a new figure.

    Returns:
        The figure.

    >>> fit = bh.gam("Life.Exp ~ s(Murder) + Frost", bh.datasets.load("states"))
    >>> bh.plot.terms(fit).axes[0].get_title("left")
    's(Murder), edf 1.0'
    """
    if (fit := require_fit(fit, "plot.terms")).model.design.terms.has_bars:
        raise BetahatError("plot.terms does not take absorbed effects or instruments. Use plot.effects.")
    if not (has_coefficients(fit) and fit.population.predictor.is_additive):
        raise BetahatError(f"{noun_for(fit, is_first=True)} is not one sum of terms. Use plot.effects.")
    probability("level", level)
    fit.model.require_rows()
    parts = sorted(term_parts(fit.model.design), key=lambda part: part.smooth is None)
    parts = parts if terms is None else _chosen(parts, terms)
    panels = [panel_of(fit, part) for part in (parts[:MOST_PANELS] if terms is None else parts)]
    if not (shown := [panel for panel in panels if panel.is_drawable]):
        raise BetahatError(
            "There is no term to draw. One needs finite coefficients and at most two variables. "
            "plot.effect can draw the others."
        )
    if ax is not None and len(shown) > 1:
        raise BetahatError("Each term gets a panel. Name one term, or leave out ax.")
    axes = [canvas.panel(ax)] if len(shown) == 1 else canvas.panels(len(shown), 2 if len(shown) < 7 else 3)
    figure = canvas.figure_of(axes[0])
    if len(shown) > 6:  # Colour bars and titles need more room than a grid's small panels have.
        figure.set_size_inches(1.3 * figure.get_size_inches())
    for panel, one in zip(shown, axes, strict=True):
        panel.draw(one, level, residuals)
    drawn = {panel.part.name for panel in shown}
    if ax is None and (left := [part.name for part in parts if part.name not in drawn]):
        canvas.headnote(figure, canvas.plain(f"Not drawn: {listing(left, 4)}", 80))
    return figure
