"""A plot of the prediction along each predictor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from betahat.design.expressions.plan import columns_read
from betahat.errors import BetahatError, listing, warn
from betahat.models.fit import BandedFit, ModelFit
from betahat.models.glm import GeneralizedLinearFit
from betahat.models.linear import LinearPredictorFit
from betahat.plot import canvas, marks, reading, sampling, slices
from betahat.plot.curves import effect
from betahat.report import numbers
from betahat.report.blocks import Block, Gallery, Picture, Text, absent, hint, warnings_of
from betahat.report.diagnostics import how_shown
from betahat.report.pictures import picture
from betahat.support.arrays import Ints

_MOST_PLOTS = 12
_MOST_HELD = 30
_MOST_COLOURED = 500


def _terms(fit: ModelFit) -> list[tuple[list[str], Ints]]:
    """For each term, the predictors that it reads and its columns."""
    if not isinstance(fit, LinearPredictorFit):
        return []
    design, known = fit._model.design, set(fit._predictors)
    reads = {
        label: [name for name in columns_read(own.plan) if name in known]
        for label, own in design.variables.items()
    }
    return [
        ([name for label in term for name in reads[label]], design.columns([term]))
        for term in design.terms.terms
    ]


def _chosen(fit: ModelFit) -> tuple[list[str], str]:
    """The predictors that there is room for, and how they were picked."""
    names = fit._predictors
    if len(names) <= _MOST_PLOTS or not isinstance(fit, LinearPredictorFit):
        return names[:_MOST_PLOTS], "the first"
    strength, statistic = dict.fromkeys(names, 0.0), np.nan_to_num(np.abs(fit._tests()["statistic"]))
    for read, columns in _terms(fit):
        for name in read:
            strength[name] = max(strength[name], statistic[columns].max(initial=0.0))
    rows = numbers.first_rows(-np.array(list(strength.values())), _MOST_PLOTS)
    return [names[row] for row in rows], "those with the most significant coefficients"


def _level_count(view: ModelFit, name: str) -> int:
    levels = slices.as_drawn(view, name, reading.values_of(view, name))
    return len(levels.labels) if levels else 0


def _draw_aliased(draw: Callable[[], object], ax: Axes) -> None:
    """Prediction's own warning would count the points of the curve as if they were the user's rows."""
    if not warnings_of(draw):
        return
    if not any(np.isfinite(line.get_xydata()).all(axis=1).any() for line in ax.lines):
        raise BetahatError("Some columns are aliased, so the data cannot tell this effect from the others.")
    warn("Some predictions are missing, because they would need an aliased column.")


def _commonest(view: ModelFit, name: str) -> tuple[dict[str, list[Any]], str]:
    """The levels to draw, if there are too many, and a sentence that says so."""
    levels = slices.as_drawn(view, name, reading.values_of(view, name))
    if levels is None or len(levels.labels) <= canvas.CARD_LEVELS:
        return {}, ""
    kept = numbers.first_rows(-np.bincount(levels.codes[levels.codes >= 0]), canvas.CARD_LEVELS)
    words = f" Only the {len(kept)} commonest of the {len(levels.labels):,} levels are shown."
    return {name: [levels.settings[k] for k in kept]}, words


def _has_offset(fit: ModelFit) -> bool:
    return bool(fit._model.design.terms.offsets)


def _picture(fit: ModelFit, view: ModelFit, name: str, terms: list[list[str]]) -> Picture | Text:
    partners = [*dict.fromkeys(own for read in terms if name in read for own in read if own != name)]
    # One curve would hide an interaction, so a partner with few enough levels gives the colours.
    by = next((own for own in partners if _level_count(view, own) <= len(canvas.PALETTE)), None)
    at, cut = _commonest(view, name)
    # Rows with different offsets cannot be compared, and a crowd of coloured points hides intervals.
    is_crowded = by and _level_count(view, name) and _MOST_COLOURED < len(view._frame) <= marks.MOST_POINTS
    data = None if _has_offset(fit) or is_crowded else "points"

    def draw(ax: Axes) -> None:
        plot = partial(effect, fit, name, by=by, at=at, data=data, ax=ax)
        if isinstance(fit, LinearPredictorFit) and not fit._kept.all():
            _draw_aliased(plot, ax)
        else:
            plot()
        ax.set_title("")  # The values held are listed once, above the plots.

    title = f"{slices.response_of(view).name} by {name}" + (f" and {by}" if by else "")
    caption = f"Predicted {title}.{cut}"
    if others := [own for own in partners if own != by]:
        caption += f" The effect also depends on {listing(others, 4)}."
    return picture(f"the effect of {name}", draw, f"Plot of the predicted {title}.", caption)


def effects(fit: ModelFit) -> list[Block]:
    if not (names := fit._predictors):
        return [absent("The model has no predictor, so there is no effect to draw.")]
    fit._model.require_rows()
    if isinstance(fit, GeneralizedLinearFit) and not fit._overlap:
        return [absent("Under complete separation many curves fit equally well, so none is drawn.")]
    view, (shown, which) = sampling.in_sample(fit), _chosen(fit)
    words = "Each plot shows the prediction as one predictor changes"
    words += ", with a 95% confidence interval for the mean." if isinstance(fit, BandedFit) else "."
    if (response := fit._model.design.terms.response) and reading.logged(response):
        words += " The response is shown in its own units, in which that is a geometric mean."
    if len(names) > 1:
        held = (
            slices.setting_text(own, slices.typical(view, own), view._frame.table.clock(own)) for own in names
        )
        words += f" The others stay at their median or commonest level: {listing(held, _MOST_HELD)}."
        if not _has_offset(fit):
            words += " The data shown is not adjusted for them, so it need not centre on the prediction."
    draw = partial(_picture, fit, view, terms=[read for read, _ in _terms(fit)])
    return [
        hint(words),
        *numbers.cut(len(shown), len(names), "predictors", which),
        *how_shown(view, has_rows=not _has_offset(fit)),
        Gallery([draw(name) for name in shown]),
    ]
