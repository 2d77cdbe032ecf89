"""What is drawn for a response of categories: observed shares, and the panels that check its model."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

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


def commonest(fit: Fit, count: int) -> Ints:
    return summaries.commonest(fit.rows.y, fit.rows.weights, len(fit.levels), count)


def shares(x: Floats, y: Floats, weights: Floats, places: Sequence[int], is_level: bool) -> list[Band]:
    """Some levels' shares at each value of x or, of many, in bins of equal counts, with Wilson's interval."""
    usable = np.isfinite(x)
    x, y, weights = x[usable], y[usable], weights[usable]
    if not len(x):
        return [Band(x, x, x, x)] * len(places)
    count = int(np.clip(max(weights.sum(), len(x)) // 25, 2, _BINS))
    is_few = is_level or summaries.few_values(x, _BINS) is not None
    total = partial(np.bincount, summaries.equal_bins(x, weights, len(x) if is_few else count))
    cases, bands = total(weights), []
    centres = total(weights * x) / cases
    for place in places:
        middle, margin = summaries.wilson(share := total(weights * (y == place)) / cases, cases)
        bands.append(Band(centres, share, middle - margin, middle + margin))
    return bands


def quantile_residuals(fit: Fit) -> tuple[Floats, Floats]:
    """Each case's expected level, from 1, and its randomised quantile residual (Dunn and Smyth, 1996)."""
    # Cases are taken at even steps through the weights, so a row of counts is repeated that many times.
    ends = np.cumsum(fit.rows.response.full_weights)
    count = min(max(round(ends[-1]), len(ends)), _MOST_CASES)
    rows = np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)
    chances, at = fit.rows.means[:, rows], (fit.rows.y[rows].astype(np.intp), np.arange(count))
    uniform = chances.cumsum(axis=0)[at] - np.random.default_rng(0).random(count) * chances[at]
    return np.arange(1, len(chances) + 1) @ chances, ndtri(uniform.clip(1e-15, 1 - 1e-15))


def _draw_shares(fit: Fit, place: int, ax: Axes) -> None:
    rows = fit.rows
    # Rounding keeps together the rows whose probabilities differ only in the last digits.
    (band,) = shares(rows.means[place].round(12), rows.y, rows.response.full_weights, [place], is_level=False)
    marks.bars(ax, band, colours(fit)[place])
    ends = np.clip([band.x.min() - 0.02, band.x.max() + 0.02], 0, 1)
    ax.plot(ends, ends, **marks.DOTTED)
    canvas.ticks(ax.xaxis)
    canvas.ticks(ax.yaxis)
    canvas.label(ax, "Predicted probability", "Observed share")
    canvas.title(ax, f"{reading.outcome_name(fit)} = {fit.levels[place]}")


def panels(fit: Fit) -> list[Panel]:
    """The calibration of the commonest levels and, if they are ordered, two plots of residuals."""
    caption = "Rows are grouped by their predicted probability. Most 95% intervals should cross the line."
    found = [
        Panel(f"observed against predicted shares of {fit.levels[k]}", partial(_draw_shares, fit, k), caption)
        for k in commonest(fit, MOST_CHECKED).tolist()
    ]
    residuals, name = cache(partial(quantile_residuals, fit)), "Quantile residual"

    def against_fitted(ax: Axes) -> None:
        expected, values = residuals()
        marks.scatter_with_trend(ax, expected.round(10), values)
        marks.zero_line(ax)
        canvas.label(ax, "Expected level", name)
        canvas.title(ax, "Residuals against fitted")

    def quantiles(ax: Axes) -> None:
        marks.normal_quantiles(ax, residuals()[1], name)
        canvas.title(ax, "Normal Q–Q")

    ordinal = [
        Panel("quantile residuals against fitted values", against_fitted, "The trend should stay near zero."),
        Panel("quantile residuals against normal quantiles", quantiles, "They should lie near the line."),
    ]
    return found + ordinal if fit.family_instance.is_ordered else found
