"""Figures with a row for each estimate: the coefficients, and a caterpillar of random effects."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from betahat.data.opening import as_table
from betahat.data.table import Table
from betahat.design.design import INTERCEPT
from betahat.design.expressions.values import as_factor, column
from betahat.errors import BetahatError, choose, did_you_mean, probability
from betahat.inference.requirements import has_random_effects, require_coefficients
from betahat.models.fit import Fit
from betahat.plot import canvas, categories, marks, reading
from betahat.plot.arguments import refuse_other_results, require_fit
from betahat.support.arrays import Ints
from betahat.support.calls import public

if TYPE_CHECKING:
    from betahat.models.mixed.fit import MixedFit

MOST_PANELS = 12
_MOST_COEFFICIENTS = 50
_MOST_NAMED = 40
# More lines than this would merge into a block that shows only the widest.
_MOST_INTERVALS = 120


@public
def coefficients(
    fit: Fit, terms: Sequence[str] | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> Figure:
    """Plot estimates with their Wald intervals. Of more than fifty, the most significant are shown.

    Args:
        fit: A fit that has `coef`.
        terms: The names of the coefficients. The default is all but intercepts and thresholds.
        level: The confidence level of the intervals.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.plot.coefficients(fit, level=0.9).axes[0].get_xlabel()
    'Estimate and 90% interval'
    """
    refuse_other_results(fit, "plot.coefficients")
    fit = require_coefficients(fit, "plot.coefficients")
    tidy = fit.tidy(level)
    # The columns of smooths come last, and mean nothing singly.
    names = list(fit.coef)[: len(tidy)]
    table = np.array(reading.numbers(tidy, "estimate", "conf_low", "conf_high", "statistic"))
    if terms is None:
        columns = [fit.model.design.names[k] for k in fit.owners] if fit.levels else names
        terms = [name for name, column in zip(names, columns, strict=True) if column != INTERCEPT] or names
    terms = list(terms) if np.iterable(terms) and not isinstance(terms, str) else [str(terms)]
    places = {name: place for place, name in enumerate(names)}
    for name in terms:
        if name not in places:
            raise BetahatError(f"There is no coefficient {name!r}.{did_you_mean(str(name), names)}")
    rows, title = np.array([places[name] for name in terms], dtype=np.intp), ""
    if not len(rows):
        raise BetahatError("There is no coefficient to draw. Name at least one.")
    if len(rows) > _MOST_COEFFICIENTS:
        title = f"The {_MOST_COEFFICIENTS} most significant of {len(rows):,}"
        rows = np.sort(rows[np.argsort(-np.abs(table[3, rows]))[:_MOST_COEFFICIENTS]])
    figures, heights = table[:3, rows], np.arange(len(rows))
    labels = [canvas.shortened(names[row]) for row in rows]
    ax = canvas.panel(ax, 4.4 + 0.06 * max(map(len, labels)), 1.2 + 0.22 * len(rows))
    ax.axvline(0, **marks.DOTTED)
    groups = [(heights, canvas.BLUE)]
    if "outcome" in reading.column_names(tidy):
        outcomes = as_factor(as_table(tidy).column("outcome")).with_levels(fit.levels).codes[rows]
        groups = [(heights[outcomes == k], categories.colours(fit)[k]) for k in np.unique(outcomes).tolist()]
        title = title or f"Log odds against {fit.levels[0]}"
    for group, colour in groups:
        marks.ranges(ax, group, figures[:, group], colour)
    for k in np.flatnonzero(~np.isfinite(estimate := figures[0])).tolist():
        labels[k] += " (aliased)" if np.isnan(estimate[k]) else " (+∞)" if estimate[k] > 0 else " (−∞)"
    canvas.row_ticks(ax, labels)
    canvas.ticks(ax.xaxis)
    canvas.label(ax, f"Estimate and {100 * level:g}% interval", "")
    canvas.title(ax, title)
    return canvas.figure_of(ax)


class Caterpillar(NamedTuple):
    """One term's effects in one grouping: some rows of the table of `ranef`."""

    group: str
    term: str
    table: Table
    rows: Ints

    @property
    def inches(self) -> float:
        """The height that it needs."""
        return max(1.0 + 0.15 * len(self.rows) * (len(self.rows) <= _MOST_NAMED), canvas.CARD_HEIGHT)

    def draw(self, ax: Axes, level: float = 0.95) -> None:
        estimate, error = (column(self.table.column(name)) for name in ("estimate", "std_error"))
        rows = self.rows[np.argsort(estimate[self.rows], kind="stable")]
        estimate, margin, count = estimate[rows], ndtri((1 + level) / 2) * error[rows], len(rows)
        ranks, is_named = np.arange(1, count + 1), count <= _MOST_NAMED
        some = np.linspace(0, count - 1, min(count, _MOST_INTERVALS)).round().astype(np.intp)
        ax.axvline(0, **marks.DOTTED)
        ends = (estimate - margin)[some], (estimate + margin)[some]
        ax.hlines(ranks[some], *ends, color=canvas.BLUE, alpha=0.55, linewidth=1.4 if is_named else 0.6)
        style = "o" if count <= _MOST_INTERVALS else "-"
        ax.plot(estimate, ranks, style, color=canvas.BLUE, markersize=4 if is_named else 1.8)
        if is_named:
            names = reading.row_names(self.table, rows, "level")
            ax.set_yticks(ranks, [canvas.shortened(name, 20) for name in names])
            ax.set_ylim(0.4, count + 0.6)
        else:
            canvas.ticks(ax.yaxis)
        canvas.ticks(ax.xaxis)
        across = f"Effect and {100 * level:g}% interval" if margin.any() else "Effect, whose variance is zero"
        up = "" if is_named else f"Rank among {count:,} levels"
        canvas.label(ax, across, up)
        canvas.title(ax, f"{self.term} by {self.group}", 28)
        if len(some) < count and margin.any():
            canvas.footnote(ax, f"Intervals at {len(some)} evenly spaced ranks")


def caterpillars(fit: "MixedFit") -> list[Caterpillar]:
    table = as_table(fit.ranef())
    groups, terms = (as_factor(table.column(name)) for name in ("group", "term"))
    starts = np.flatnonzero((groups.codes[1:] != groups.codes[:-1]) | (terms.codes[1:] != terms.codes[:-1]))
    return [
        Caterpillar(groups.levels[groups.codes[rows[0]]], terms.levels[terms.codes[rows[0]]], table, rows)
        for rows in np.split(np.arange(table.height), starts + 1)
    ]


@public
def ranef(
    fit: Fit,
    group: str | None = None,
    term: str | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Plot the random effects in order of size, with intervals, in a panel for each of up to 12 terms.

    Up to 40 levels are named. The intervals take the fixed effects and the variances as known.

    Args:
        fit: A fit from `lmer` or `glmer`.
        group: The grouping to draw, as `ranef` names it. The default is all.
        term: The term to draw, such as "(Intercept)". The default is all.
        level: The share of the effects that the intervals are to cover.
        ax: The axes to draw in, if there is one panel. The default is a new figure.

    Returns:
        The figure.

    >>> fit = bh.lmer("y ~ 1 + (1 | g)", {"g": list("aabbcc"), "y": [5, 7, 1, 3, 9, 11]})
    >>> [name.get_text() for name in bh.plot.ranef(fit).axes[0].get_yticklabels()]
    ['b', 'a', 'c']
    """
    fit, level = require_fit(fit, "plot.ranef"), probability("level", level)
    if not has_random_effects(fit):
        raise BetahatError("plot.ranef needs a fit from lmer or glmer. For a smooth of gam, use plot.terms.")
    found = caterpillars(fit)
    if group is not None:
        choose("group", group, list(fit.groups))
        found = [one for one in found if one.group == group]
    if term is not None:
        choose("term", term, list(dict.fromkeys(one.term for one in found)))
        found = [one for one in found if one.term == term]
    shown, inches = found[:MOST_PANELS], max(one.inches for one in found[:MOST_PANELS])
    if len(shown) == 1:
        axes = [canvas.panel(ax, 4.4, inches + 0.5)]
    elif ax is not None:
        raise BetahatError(
            f"There are {len(found)} panels to draw. Pick one by group and term, or leave out ax."
        )
    else:
        axes = canvas.panels(len(shown))
        rows = len({panel.get_position().y0 for panel in axes})
        canvas.figure_of(axes[0]).set_figheight((inches + 0.3) * rows)
    for one, panel in zip(shown, axes, strict=True):
        one.draw(panel, level)
    note = f"The first {len(shown)} of {len(found)} terms. Pick others by group and term"
    canvas.headnote(figure := canvas.figure_of(axes[0]), note * (len(shown) < len(found)))
    return figure
