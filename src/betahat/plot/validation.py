"""Actual against expected responses, in rows that a fit has not seen."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri, stdtrit

from betahat.data.factor import Factor
from betahat.design.expressions.values import is_na
from betahat.errors import BetahatError, DataError, whole_number
from betahat.inference.checking.validation import Scored, Weights, score
from betahat.models.fit import Fit
from betahat.plot import canvas, marks, rates, reading, summaries
from betahat.plot.arguments import require_fit
from betahat.support.arrays import Floats
from betahat.support.calls import public

_MOST_LEVELS = 40
_MOST_OUTCOMES = len(canvas.PALETTE)


class _Groups(NamedTuple):
    places: Floats
    actual: Floats
    expected: Floats
    # How far from the expected value 95% of actual ones lie, if the predictions are right.
    margins: Floats


@public
def calibration(
    fit: Fit,
    data: Any,
    against: str | None = None,
    *,
    bins: int = 10,
    weights: Weights = None,
    unseen: str = "error",
    ax: Axes | None = None,
) -> Figure:
    """Draw the actual mean response against the expected one, in groups of new rows.

    With a log link and an offset, both are rates: the group's total over its exposure.

    Args:
        fit: Any fit of the mean, also a loaded one.
        data: A table or a file's path, with the response and the predictors.
        against: A column of `data` by which to group the rows. By default they are grouped by prediction.
        bins: The number of groups, of about equal weight or exposure. Each level of a factor is one group.
        weights: As in `validate`.
        unseen: As in `validate`.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    >>> people = bh.datasets.load("titanic")
    >>> fit = bh.glm("survived ~ sex + age", people[::2], "binomial")
    >>> bh.plot.calibration(fit, people[1::2], "age").axes[0].get_xlabel()
    'age'
    """
    family, bins = require_fit(fit, "plot.calibration").family_instance, whole_number("bins", bins)
    if family.target != "mean":
        raise BetahatError(
            f"plot.calibration compares means, but this fit predicts the {family.target}. Use validate."
        )
    if not isinstance(against, str | None):
        raise BetahatError(f"against must be the name of a column; got {type(against).__name__}.")
    rows, name = score(fit, data, weights, unseen, against), fit.model.response_label
    exposure = np.ones(len(rows.y))
    if rates.has_rate(fit) and family.link.name == "log":
        exposure, name = np.exp(rows.offset), rates.rate_name(fit, name)
    x, levels = _axis(rows, against)
    outcomes = _outcomes(fit, rows)
    # The panel is wide enough to name every level.
    ax, key = canvas.panel(ax, max(canvas.WIDTH, len(levels) / 4.5)), list[tuple[Artist, str]]()
    for k, (outcome, (y, means)) in enumerate(outcomes.items()):
        colour = canvas.PALETTE[k]
        along = means / exposure if x is None else x
        groups = _grouped(fit, rows, y, means, exposure, along, len(along) if levels else bins)
        if levels:
            groups = groups._replace(places=groups.places + marks.dodge(k, len(outcomes)))
        line = "-" if x is not None and not levels else "none"
        shade = colour if fit.levels else canvas.GREY
        ends = groups.expected + np.outer([-1, 1], groups.margins)
        ends = ends.clip(*((0, 1) if fit.levels else (family.distribution.low, family.distribution.high)))
        ax.vlines(groups.places, ends[0], ends[1], color=shade, alpha=0.3, linewidth=4)
        (expected,) = ax.plot(groups.places, groups.expected, color=shade, marker="_", linestyle=line, lw=1)
        (actual,) = ax.plot(groups.places, groups.actual, "o", color=colour, markersize=4.5)
        key += [(actual, outcome)] if fit.levels else [(actual, "Actual"), (expected, "Expected")]
    if x is None:
        ax.axline((groups.places[0], groups.places[0]), slope=1, color=canvas.GREY, linewidth=0.8)
    name = f"share of {reading.outcome_name(fit)}" if fit.levels else name
    canvas.label(ax, against or f"Expected {name}", name if against else f"Actual {name}")
    if levels:
        canvas.level_ticks(ax, levels)
    else:
        canvas.ticks(ax.xaxis, rows.clock)
    if fit.levels or against:
        canvas.legend(ax, key)
    left_out = f" The {_MOST_OUTCOMES} commonest levels." * (len(fit.levels) > _MOST_OUTCOMES)
    canvas.footnote(ax, f"Bars: where 95% of points fall if the predictions are right.{left_out}")
    return canvas.figure_of(ax)


def _axis(rows: Scored, against: str | None) -> tuple[Floats | None, tuple[str, ...]]:
    """Each row's value, or its place among the levels."""
    if (values := rows.column) is None:
        return None, ()
    if is_na(values).all():
        raise DataError(f"{against} is missing in all the rows, so there is nothing to draw by it.")
    if not isinstance(values, Factor):
        return np.asarray(values, dtype=np.float64), ()
    if (count := len(levels := values.occurring())) > _MOST_LEVELS:
        raise BetahatError(f"{against} has {count:,} levels, and the limit is {_MOST_LEVELS}. Merge some.")
    return np.where(values.missing, np.nan, values.with_levels(levels).codes), levels


def _outcomes(fit: Fit, rows: Scored) -> dict[str, tuple[Floats, Floats]]:
    """The response and its prediction: for categories, of each of the commonest."""
    if not fit.levels:
        return {"": (rows.y, rows.means)}
    chosen = summaries.commonest(rows.y, rows.weights, len(fit.levels), _MOST_OUTCOMES)
    return {fit.levels[k]: (1.0 * (rows.y == k), rows.means[k]) for k in chosen}


def _grouped(
    fit: Fit, rows: Scored, y: Floats, means: Floats, exposure: Floats, x: Floats, count: int
) -> _Groups:
    family, weights, known = fit.family_instance, rows.weights, np.isfinite(x)
    codes = summaries.equal_bins(x[known], (weights * exposure)[known], count)

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(codes, values[known]), dtype=np.float64)

    with np.errstate(all="ignore"):
        if fit.levels or not family.estimates_dispersion:
            variance_at = family.distribution.variance
            each = means * (1 - means) if fit.levels else variance_at(family.link.mean(rows.link))
            spread = ndtri(0.975) * np.sqrt(total(weights * each))
        else:
            # The group's own scatter, so that no variance function is assumed.
            size, errors = total(np.ones(len(y))), weights * (y - means)
            variance = (total(errors**2) - total(errors) ** 2 / size) * size / (size - 1)
            spread = stdtrit(size - 1, 0.975) * np.sqrt(variance)
    sums = (total(weights * exposure * x), total(weights * y), total(weights * means), spread)
    return _Groups(*(one / total(weights * exposure) for one in sums))
