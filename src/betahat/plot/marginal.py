"""Figures of marginal means, their contrasts, and slopes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from betahat.data.factor import Factor
from betahat.data.opening import as_table
from betahat.data.results import DataFrame
from betahat.errors import BetahatError, listing
from betahat.inference.marginal.means import MarginalMeans
from betahat.inference.marginal.slopes import slopes as slopes_table
from betahat.inference.predictors import factor_columns
from betahat.models.fit import Fit
from betahat.plot import canvas, categories, marks, reading, slices
from betahat.plot.arguments import require_fit
from betahat.plot.summaries import Band
from betahat.support.arrays import Floats
from betahat.support.calls import public

_MOST_ROWS = 60
_MOST_PANELS = 12
_MOST_APART = 6
_LABEL_WIDTH = 52


def _tick(name: str) -> str:
    """Each level in a long name is cut alone, since a cut across two would hide which they are."""
    parts = re.split(r"( [-/] |[,:] )", name)
    if len(name) <= 44 or not 1 < len(parts) <= 7:
        return canvas.shortened(name)
    return "".join(canvas.shortened(part, 24) for part in parts)


class _Intervals(NamedTuple):
    """Estimates, each with the name of its row and that of its colour."""

    rows: list[str]
    groups: list[str]
    # The estimates, their lower limits and their upper ones.
    figures: Floats
    colours: dict[str, str]
    legend: str
    # The columns that name the rows.
    naming: list[str]

    def where(self, is_kept: Sequence[bool]) -> "_Intervals":
        kept = np.flatnonzero(is_kept)
        rows, groups = ([names[k] for k in kept] for names in (self.rows, self.groups))
        return self._replace(rows=rows, groups=groups, figures=self.figures[:, kept])

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.rows))

    @property
    def inches(self) -> float:
        return min(len(self.names), _MOST_ROWS) * (0.14 + 0.08 * len(self.colours))

    @property
    def width(self) -> float:
        return 4.4 + 0.06 * max(len(_tick(name)) for name in self.names[:_MOST_ROWS])


def _read(fit: Fit, table: DataFrame, naming: int) -> _Intervals:
    """The first `naming` columns name the rows. The other settings give colours while there are enough."""
    labels = reading.settings_of(table)
    rows, colouring = list(labels)[:naming], list(labels)[naming:]
    read = as_table(table)

    def joined(names: Sequence[str]) -> list[str]:
        parts = [
            labels[name] if isinstance(read.column(name), Factor) else [f"{name} = {x}" for x in labels[name]]
            for name in names
        ]
        return [", ".join(part[k] for part in parts) for k in range(len(table))]

    # Of outcomes and groups together, the outcomes keep the colours.
    outcome = ["outcome"] * bool(fit.levels)
    if (outcome and colouring != outcome) or len(set(joined(colouring))) > len(canvas.PALETTE):
        kept = outcome if len(fit.levels) <= len(canvas.PALETTE) else []
        rows, colouring = rows + [name for name in colouring if name not in kept], kept
    groups = [", ".join(labels[name][k] for name in colouring) for k in range(len(table))]
    names, is_outcome = list(dict.fromkeys(groups)), bool(outcome and colouring)
    colours = categories.colours(fit) if is_outcome else canvas.colours(len(names))
    return _Intervals(
        joined(rows),
        groups,
        np.array(reading.numbers(table, "estimate", "conf_low", "conf_high")),
        dict(zip(names, colours, strict=True)),
        reading.outcome_name(fit) if is_outcome else ", ".join(colouring),
        rows,
    )


def _draw_rows(ax: Axes, found: _Intervals, null: float | None) -> None:
    """A row of intervals for each name, under a title that counts any that are left out."""
    names = found.names
    places = {name: place for place, name in enumerate(names[:_MOST_ROWS])}
    found = found.where([row in places for row in found.rows])
    if null is not None:
        ax.axvline(null, **marks.DOTTED)
    for place, (group, colour) in enumerate(found.colours.items()):
        part = found.where([one == group for one in found.groups])
        heights = np.array([places[row] for row in part.rows]) + marks.dodge(place, len(found.colours))
        # The axis cannot hold an infinite limit, or a ratio of zero, so words stand in for it.
        is_shown = np.isfinite(ax.xaxis.get_transform().transform(part.figures.ravel())).reshape(3, -1)
        is_shown &= (part.figures > 0) | (ax.get_xscale() != "log")
        marks.ranges(ax, heights, np.where(is_shown, part.figures, np.nan), colour)
        style: dict[str, Any] = {"color": colour, "fontsize": canvas.SMALL - 1.5, "va": "center"}
        for k in np.flatnonzero(~is_shown.all(axis=0) & ~(is_shown[0] & np.isnan(part.figures[1]))).tolist():
            words = "cannot be estimated" if np.isnan(part.figures[0, k]) else "unbounded"
            words = canvas.shortened(f"{group}: " * bool(group) + words)
            ax.text(0.01, heights[k], words, transform=ax.get_yaxis_transform(), **style)
    canvas.row_ticks(ax, [_tick(name) for name in places])
    if len(found.colours) > 1:  # A line through the middle of a row would seem to belong to one colour.
        ax.grid(False, axis="y")
        for place in range(1, len(places), 2):
            ax.axhspan(place - 0.5, place + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    canvas.ticks(ax.xaxis)
    canvas.title(ax, f"The first {len(places)} of {len(names):,} rows" * (len(places) < len(names)))


def _add_legend(owner: Axes | Figure, found: _Intervals) -> None:
    if found.legend:
        entries = [(Line2D([], [], color=c, marker="o", ms=4.5), name) for name, c in found.colours.items()]
        canvas.legend(owner, entries, found.legend)


def _with_interval(words: str, found: _Intervals, level: float) -> str:
    return words + f" and {100 * level:g}% interval" * bool(np.isfinite(found.figures[1:]).any())


def _require_means(given: object, caller: str) -> MarginalMeans:
    if not isinstance(given, MarginalMeans):
        raise BetahatError(
            f'{caller} needs the result of emmeans, as in {caller}(emmeans(fit, "group")); '
            f"got {type(given).__name__}."
        )
    return given


def _along(result: MarginalMeans, table: DataFrame, found: _Intervals) -> Floats | None:
    """The values of a lone number, if there are enough of them for a curve."""
    name, *others = result.variables
    x = as_table(table).column(reading.column_names(table)[0])
    if others or isinstance(x, Factor) or name in factor_columns(result.fit):
        return None
    return np.asarray(x) if _MOST_APART < len(np.unique(x)) == len(found.names) else None


@public
def means(result: MarginalMeans, *, ax: Axes | None = None) -> Figure:
    """Plot marginal means with their intervals, in a colour for each level of `by`.

    Intervals that overlap do not show that two means are alike. `contrasts` compares them.

    Args:
        result: The result of `emmeans`.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> fit = bh.glm("survived ~ sex * passengerClass", bh.datasets.load("titanic"), "binomial")
    >>> bh.plot.means(bh.emmeans(fit, "passengerClass", by="sex")).axes[0].get_ylabel()
    'passengerClass'
    """
    fit, table = _require_means(result, "plot.means").fit, result.tidy()
    found = _read(fit, table, len(result.variables))
    words, notes = _with_interval(slices.target_name(fit), found, result.level), result.notes
    if (x := _along(result, table, found)) is None:
        ax = canvas.panel(ax, found.width, 1.5 + found.inches)
        _draw_rows(ax, found, None)
        canvas.label(ax, words, ", ".join(found.naming), width=_LABEL_WIDTH)
    else:
        ax, whole = canvas.panel(ax), Band(x, *found.figures)
        bands = [whole.at(np.flatnonzero(np.array(found.groups) == group)) for group in found.colours]
        marks.estimates(ax, bands, list(found.colours.values()), at_levels=False)
        canvas.ticks(ax.xaxis, as_table(table).clock(reading.column_names(table)[0]))
        canvas.ticks(ax.yaxis)
        canvas.label(ax, result.variables[0], words)
        if lost := found.where(np.isnan(found.figures[0]).tolist()).names:
            notes = [f"Cannot be estimated at {listing(lost, 3)}.", *notes]
    if notes:
        canvas.footnote(ax, " ".join(notes))
    _add_legend(ax, found)
    return canvas.figure_of(ax)


@public
def contrasts(
    result: MarginalMeans,
    kind: str | Mapping[str, Any] = "pairwise",
    adjust: str | None = None,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Plot contrasts among marginal means, with their adjusted intervals. Ratios have a log axis.

    Args:
        result: The result of `emmeans`.
        kind: Which means are compared, as in its `contrast`.
        adjust: How the intervals allow for one another, as in its `contrast`.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> fit = bh.glm("survived ~ sex + passengerClass", bh.datasets.load("titanic"), "binomial")
    >>> bh.plot.contrasts(bh.emmeans(fit, "passengerClass")).axes[0].get_xlabel()
    'Odds ratio and 95% interval'
    """
    fit = _require_means(result, "plot.contrasts").fit
    found, link = _read(fit, result.contrast(kind, adjust), 1), fit.family_instance.link.name
    ax = canvas.panel(ax, found.width, 1.5 + found.inches)
    if result.is_ratio:
        ax.set_xscale("log")
        words = "Odds ratio" if link == "logit" else "Ratio"
    elif fit.levels:
        words = "Difference in probability"
    else:
        words = "Difference" + f" on the {link} scale" * (link != "identity")
    _draw_rows(ax, found, float(result.is_ratio))
    naming = ", ".join([*result.variables, *found.naming[1:]])
    canvas.label(ax, _with_interval(words, found, result.level), naming, width=_LABEL_WIDTH)
    if result.notes:
        canvas.footnote(ax, " ".join(result.notes))
    _add_legend(ax, found)
    return canvas.figure_of(ax)


@public
def slopes(
    fit: Fit,
    variables: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Plot average slopes with their intervals. Their units differ, so each predictor has its own panel.

    Args:
        fit: A fit.
        variables: The name of a column of the data, or a list of them. The first twelve are drawn.
        by: Columns of the data, whose values each get a colour.
        at: For some predictors, a value or several to which all the rows are set first.
        level: The confidence level of the intervals.
        ax: Axes in which to draw all the predictors together. The default is a new figure.

    Returns:
        The figure.

    >>> fit = bh.glm("survived ~ sex * age", bh.datasets.load("titanic"), "binomial")
    >>> len(bh.plot.slopes(fit).axes)
    2
    """
    table = slopes_table(require_fit(fit, "plot.slopes"), variables, by=by, at=at, level=level)
    found, terms = _read(fit, table, 2), reading.settings_of(table)["term"]
    rows = [
        f"{term}: {row.removeprefix(term + ', ').replace('dY/dX', 'per unit', 1)}"
        for term, row in zip(terms, found.rows, strict=True)
    ]
    found, names = found._replace(rows=rows), list(dict.fromkeys(terms))
    if ax is None:
        parts = [found.where([term == name for term in terms]) for name in names[:_MOST_PANELS]]
        axes = canvas.stacked(found.width, [0.1 + part.inches for part in parts], share_x=False)
    else:
        parts, axes = [found], [canvas.panel(ax)]
    for panel, part in zip(axes, parts, strict=True):
        _draw_rows(panel, part, 0.0)
    words = f"Average change in {slices.response_name(fit)}"
    canvas.label(axes[-1], _with_interval(words, found, level), "", width=_LABEL_WIDTH)
    if ax is None and len(names) > _MOST_PANELS:
        canvas.footnote(axes[-1], f"The first {_MOST_PANELS} of {len(names):,} predictors")
    _add_legend(ax or canvas.figure_of(axes[0]), found)
    return canvas.figure_of(axes[0])
