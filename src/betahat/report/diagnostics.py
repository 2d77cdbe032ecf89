"""The plots of residuals, and the rows that stand out in them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from betahat.models.fit import Fit
from betahat.plot import canvas, categories, marks, reading, sampling
from betahat.plot.checks import Diagnosis, largest
from betahat.report import rows
from betahat.report.blocks import Block, Column, Gallery, Grid, Text, absent, hint
from betahat.report.numbers import amount, column
from betahat.report.pictures import picture
from betahat.support.arrays import Ints

_OUTSTANDING = 5


def how_shown(view: Fit, *, has_rows: bool = True) -> list[Text]:
    """What the plots of a large fit leave out."""
    parts = []
    if sampling.is_sample(view):
        parts.append(f"The data was read a part at a time, so the plots show {sampling.described(view)}.")
    if has_rows and len(view.rows.frame) > marks.MOST_POINTS:
        parts.append("Rows are drawn as grey cells, darker where there are more.")
    return [absent(" ".join(parts))] if parts else []


def _places(view: Fit, used: Ints) -> list[str]:
    if sampling.is_sample(view):
        return [""] * len(used)
    return rows.places(view.rows.frame.table, np.asarray(view.rows.frame.in_table(used)))


def _outstanding(fit: Fit, diagnosis: Diagnosis) -> Grid:
    standard, distance = diagnosis.standard.values, diagnosis.influence.get("cooksd")
    size = np.abs(standard) if distance is None else distance
    used = largest(size, _OUTSTANDING)
    used = used[np.argsort(-size[used])]
    columns = [
        Column(rows.place_name(fit.rows.frame.table)[0], _places(fit, used)),
        column("Observed", fit.rows.y[used], amount),
        column("Fitted", fit.fitted[used]),
        column("Std. residual", standard[used]),
    ]
    if distance is None:
        return Grid(columns, "The rows farthest from the fit")
    return Grid([*columns, column("Cook's distance", distance[used])], "The rows that pull most on the fit")


def _panels(view: Fit, diagnosis: Diagnosis) -> list[tuple[str, Callable[[Axes], None], str]]:
    normal = "Normal errors lie near the line. Ends that bend away mean skew or outliers."
    level = "The trend should be level. A slope means that the model misjudges how the scatter changes."
    if view.family_instance.distribution.is_discrete:
        level = "The trend should be level if counts are large. With yes-or-no outcomes it never is."
    if reading.has_other_errors(view):
        normal = "Look for stray points. Small counts and yes-or-no outcomes need not follow the line."
    last = ("the distribution of the residuals", "The bars should roughly follow the normal curve.")
    if (target := view.family_instance.target) != "mean":
        normal = f"A model of the {target} needs no normal errors. This shows their skew and tails."
        level = "A slope means that the scatter changes, so that other quantiles have other coefficients."
        last = (last[0], f"Their {target} is zero. They need not follow the normal curve.")
    if diagnosis.leverage is not None:
        last = (
            "residuals against leverage",
            "Rows to the right have unusual predictors. One also far from zero pulls hard on the fit.",
        )
    return [
        (
            "residuals against fitted values",
            diagnosis.against_fitted,
            "The trend should stay near zero. A bend means that the model misses a curve.",
        ),
        ("residuals against normal quantiles", diagnosis.quantiles, normal),
        ("the size of the residuals against fitted values", diagnosis.spread, level),
        (last[0], diagnosis.leverage_or_histogram, last[1]),
    ]


def diagnostics(fit: Fit) -> list[Block]:
    fit.model.require_rows()
    if fit.estimates and fit.estimates.is_perfect:
        return [absent("The fit passes through every row, so its residuals are only rounding.")]
    view = sampling.in_sample(fit)
    is_sample = sampling.is_sample(view)

    def draw(panel: Callable[[Axes], None], ax: Axes) -> None:
        panel(ax)
        if is_sample:
            canvas.footnote(ax, f"The data shown is {sampling.described(view)}")

    def gallery(panels: Sequence[tuple[str, Callable[[Axes], None], str]]) -> Gallery:
        return Gallery([picture(name, partial(draw, panel), caption) for name, panel, caption in panels])

    if fit.levels:
        words = "Each level should occur about as often as the model predicts."
        if len(fit.levels) > categories.MOST_CHECKED:
            words += f" The {categories.MOST_CHECKED} commonest of the {len(fit.levels)} levels are shown."
        return [hint(words), *how_shown(view, has_rows=False), gallery(categories.panels(view))]
    diagnosis = Diagnosis(view, partial(_places, view))
    words = "A residual is what the model misses in a row."
    if not is_sample:
        words += f" The most extreme are marked. {rows.place_name(view.rows.frame.table)[1]}"
    if diagnosis.separated:
        words += f" The {diagnosis.separated:,} separated rows have no place on an axis of fitted values."
    table = [] if is_sample else [_outstanding(view, diagnosis)]
    return [hint(words), *how_shown(view), gallery(_panels(view, diagnosis)), *table]
