"""Coefficients and their intervals."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.design.design import INTERCEPT
from betahat.errors import BetahatError, did_you_mean
from betahat.inference.requirements import has_coefficients
from betahat.models.fit import Fit
from betahat.plot import canvas, reading
from betahat.support.calls import public

_MOST_ROWS = 50


@public
def coefficients(
    fit: Fit, terms: Sequence[str] | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> Figure:
    """Estimates with their Wald intervals: those named in `terms`, or all but the intercept.

    Of more than fifty, those with the largest test statistics are shown.
    """
    if not has_coefficients(fit := reading.require_fit(fit)):
        raise BetahatError("This fit has no coefficients to draw. Use plot.effects.")
    names = list(fit.coef)
    table = np.array(reading.numbers(fit.tidy(level), "estimate", "conf_low", "conf_high", "statistic"))
    if terms is None:
        terms = [name for name in names if name != INTERCEPT] or names
    terms = list(terms) if np.iterable(terms) and not isinstance(terms, str) else [str(terms)]
    places = {name: place for place, name in enumerate(names)}
    for name in terms:
        if name not in places:
            raise BetahatError(f"There is no coefficient {name!r}.{did_you_mean(str(name), names)}")
    rows, title = np.array([places[name] for name in terms], dtype=np.intp), ""
    if not len(rows):
        raise BetahatError("There is no coefficient to draw. Name at least one.")
    if len(rows) > _MOST_ROWS:
        title = f"The {_MOST_ROWS} most significant of {len(rows):,}"
        rows = np.sort(rows[np.argsort(-np.abs(table[3, rows]))[:_MOST_ROWS]])
    (estimate, low, high, _), heights = table[:, rows], np.arange(len(rows))
    labels = [canvas.shortened(names[row]) for row in rows]
    ax = canvas.panel(ax, 4.4 + 0.06 * max(map(len, labels)), 1.2 + 0.22 * len(rows))
    ax.axvline(0, color="black", linewidth=0.7, linestyle=":")
    ax.hlines(heights, low, high, color=canvas.BLUE, linewidth=1.4)
    ax.plot(np.where(np.isinf(estimate), np.nan, estimate), heights, "o", color=canvas.BLUE, markersize=4.5)
    for k in np.flatnonzero(~np.isfinite(estimate)).tolist():
        labels[k] += " (aliased)" if np.isnan(estimate[k]) else " (+∞)" if estimate[k] > 0 else " (−∞)"
    ax.set_yticks(heights, labels)
    ax.set_ylim(len(rows) - 0.4, -0.6)
    canvas.compact_ticks(ax.xaxis)
    canvas.label(ax, f"Estimate and {100 * level:g}% interval", "", title)
    return canvas.figure_of(ax)
