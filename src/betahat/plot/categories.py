"""What is drawn for a response of categories: observed shares, and the panels that check its model."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from betahat.errors import BetahatError
from betahat.models.fit import Fit
from betahat.plot import canvas, marks, reading, summaries
from betahat.plot.summaries import Band
from betahat.support.arrays import Floats, Ints

MOST_CHECKED = 10
_BINS = 10
_MOST_CASES = 50_000


class Panel(NamedTuple):
    name: str
    draw: Callable[[Axes], None]
    # How to read it.
    caption: str


def colours(fit: Fit) -> list[str]:
    """One for each level."""
    return canvas.colours(len(fit.levels), is_ordered=fit.family_instance.is_ordered)


def refuse(fit: Fit, caller: str) -> None:
    if fit.levels:
        raise BetahatError(
            f"{caller} needs one residual for each row, and a response of categories has one for each "
            "level. Use plot.diagnostics, or plot.effect for the observed shares along a predictor."
        )


def commonest(fit: Fit, count: int) -> Ints:
    """The places of the levels with the most cases, in the levels' order."""
    cases = np.bincount(fit.rows.y.astype(np.intp), fit.rows.weights, len(fit.levels))
    return np.sort(np.argsort(-cases, kind="stable")[:count])


def shares(x: Floats, hits: Floats, weights: Floats, *, is_level: bool = False) -> Band:
    """The share of hits at each value of x or, of many, in bins of equal counts, with Wilson's interval."""
    usable = np.isfinite(x)
    x, hits, weights = x[usable], hits[usable], weights[usable]
    if not len(x):
        return Band(x, x, x, x)
    edges = np.unique(x) if is_level else summaries.few_values(x, _BINS)
    if edges is None:
        count = int(np.clip(max(weights.sum(), len(x)) // 25, 2, _BINS))
        edges = np.quantile(x, np.arange(1, count) / count, weights=weights, method="inverted_cdf")
    bins = np.searchsorted(edges, x)
    sums = np.array([np.bincount(bins, weights * values) for values in (1.0, x, hits)])
    cases, across, up = sums[:, sums[0] > 0]
    middle, margin = summaries.wilson(up / cases, cases)
    return Band(across / cases, up / cases, middle - margin, middle + margin)


def quantile_residuals(fit: Fit) -> tuple[Floats, Floats]:
    """Each case's expected level, from 1, and its randomised quantile residual (Dunn and Smyth, 1996)."""
    # Cases are taken at even steps through the weights, so a row of counts is repeated that many times.
    ends = np.cumsum(fit.rows.response.full_weights)
    count = min(max(round(ends[-1]), len(ends)), _MOST_CASES)
    rows = np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)
    chances, at = fit.rows.means[:, rows], (fit.rows.y[rows].astype(np.intp), np.arange(count))
    uniform = chances.cumsum(axis=0)[at] - np.random.default_rng(0).random(count) * chances[at]
    return np.arange(1, len(chances) + 1) @ chances, ndtri(uniform.clip(1e-15, 1 - 1e-15))


def _draw_calibration(fit: Fit, place: int, ax: Axes) -> None:
    rows = fit.rows
    # Rounding keeps together the rows whose probabilities differ only in the last digits.
    band = shares(rows.means[place].round(12), 1.0 * (rows.y == place), rows.response.full_weights)
    marks.bars(ax, band, colours(fit)[place])
    ends = np.clip([band.x.min() - 0.02, band.x.max() + 0.02], 0, 1)
    ax.plot(ends, ends, color="black", linewidth=0.7, linestyle=":")
    canvas.ticks(ax.xaxis)
    canvas.ticks(ax.yaxis)
    canvas.label(
        ax, "Predicted probability", "Observed share", f"{reading.outcome_name(fit)} = {fit.levels[place]}"
    )


def panels(fit: Fit) -> list[Panel]:
    """The calibration of the commonest levels and, if they are ordered, two plots of residuals."""
    caption = "Rows are grouped by their predicted probability. Most 95% intervals should cross the line."
    found = [
        Panel(
            f"observed against predicted shares of {fit.levels[k]}",
            partial(_draw_calibration, fit, k),
            caption,
        )
        for k in commonest(fit, MOST_CHECKED).tolist()
    ]
    residuals, name = cache(partial(quantile_residuals, fit)), "Quantile residual"

    def against_fitted(ax: Axes) -> None:
        expected, values = residuals()
        marks.scatter_with_trend(ax, expected.round(10), values)
        marks.zero_line(ax)
        canvas.label(ax, "Expected level", name, "Residuals against fitted")

    def quantiles(ax: Axes) -> None:
        marks.normal_quantiles(ax, residuals()[1])
        canvas.label(ax, "Normal quantile", name, "Normal Q–Q")

    ordinal = [
        Panel("quantile residuals against fitted values", against_fitted, "The trend should stay near zero."),
        Panel("quantile residuals against normal quantiles", quantiles, "They should lie near the line."),
    ]
    return found + ordinal if fit.family_instance.is_ordered else found
