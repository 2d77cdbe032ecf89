"""A plot of the prediction along each predictor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from betahat.errors import BetahatError, already_warned, listing, warn
from betahat.inference.requirements import has_linear_predictor, has_random_effects
from betahat.models.fit import Fit
from betahat.plot import canvas, categories, marks, rates, reading, sampling, slices, summaries
from betahat.plot.curves import effect
from betahat.report import numbers
from betahat.report.blocks import Block, Gallery, Picture, Text, absent, hint
from betahat.report.diagnostics import how_shown
from betahat.report.pictures import picture

_MOST_PLOTS = 12
_MOST_HELD = 30
_MOST_COLOURED = 500


def _chosen(fit: Fit) -> tuple[list[str], str]:
    """The predictors that there is room for, and how they were picked."""
    names = slices.effective_predictors(fit)
    if len(names) <= _MOST_PLOTS or not has_linear_predictor(fit):
        return names[:_MOST_PLOTS], "the first"
    strength, statistic = dict.fromkeys(names, 0.0), np.nan_to_num(np.abs(fit.estimates.tests()["statistic"]))
    for read, columns in reading.term_columns(fit):
        for name in read:
            strength[name] = max(strength[name], statistic[columns].max(initial=0.0))
    rows = numbers.first_rows(-np.array(list(strength.values())), _MOST_PLOTS)
    return [names[row] for row in rows], "those with the most significant coefficients"


def _level_count(view: Fit, name: str) -> int:
    levels = slices.as_drawn(view, name, reading.values_of(view, name))
    return len(levels.labels) if levels else 0


def _draw_aliased(draw: Callable[[], object], ax: Axes) -> None:
    """Draw an effect of a fit with aliased columns, where some predictions may be undefined."""
    with already_warned() as held:  # That warning would count the curve's points as the user's rows.
        draw()
    if not held:
        return
    points = np.concatenate([np.empty((0, 2)), *(np.asarray(line.get_xydata()) for line in ax.lines)])
    # The one value that agrees with the predictors held fixed can be predicted, but it shows no effect.
    if len(np.unique(points[np.isfinite(points).all(axis=1), 0])) < 2:
        raise BetahatError("Some columns are aliased, so the data cannot tell this effect from the others.")
    warn("Some predictions are missing, because they would need an aliased column.")


def _commonest(view: Fit, name: str) -> tuple[dict[str, list[Any]], str]:
    """The levels to draw, if there are too many, and a sentence that says so."""
    levels = slices.as_drawn(view, name, reading.values_of(view, name))
    if levels is None or len(levels.labels) <= canvas.CARD_LEVELS:
        return {}, ""
    kept = summaries.commonest(levels.codes[levels.codes >= 0], None, len(levels.labels), canvas.CARD_LEVELS)
    words = f" Only the {len(kept)} commonest of the {len(levels.labels):,} levels are shown."
    return {name: [levels.settings[k] for k in kept]}, words


def _hides_rows(fit: Fit) -> bool:
    """Rows with different offsets can be compared only as rates."""
    return bool(fit.model.design.terms.offsets) and not rates.has_rate(fit)


def _picture(fit: Fit, view: Fit, name: str, partners: list[str]) -> Picture | Text:
    # One curve would hide an interaction, so a partner with few enough levels gives the colours.
    by = next((other for other in partners if _level_count(view, other) <= len(canvas.PALETTE)), None)
    at, cut = _commonest(view, name)
    if fit.levels:
        by, kept = None, categories.commonest(view, len(canvas.PALETTE)).tolist()
        at[reading.outcome_name(view)] = [fit.levels[place] for place in kept]
        if len(kept) < len(fit.levels):
            cut += f" Only the {len(kept)} commonest of the {len(fit.levels)} outcomes are shown."
    # A crowd of coloured points hides intervals.
    count = len(view.rows.frame)
    is_crowded = by and _level_count(view, name) and _MOST_COLOURED < count <= marks.MOST_POINTS
    data = None if _hides_rows(fit) or is_crowded else "points"

    def draw(ax: Axes) -> None:
        plot = partial(effect, fit, name, by=by, at=at, data=data, ax=ax)
        if has_linear_predictor(fit) and not fit.predictor.kept.all():
            _draw_aliased(plot, ax)
        else:
            plot()
        ax.set_title("")  # The values held are listed once, above the plots.

    response = slices.response_of(view, as_rate=name not in rates.exposures(fit))
    title = f"{response.name} by {name}" + (f" and {by}" if by else "")
    caption = f"Predicted {title}.{cut}"
    if others := [other for other in partners if other != by]:
        caption += f" The effect also depends on {listing(others, 4)}."
    return picture(f"the effect of {name}", draw, caption, f"Plot of the predicted {title}.")


def effects(fit: Fit) -> list[Block]:
    if not (names := slices.effective_predictors(fit)):
        return [absent("The model has no predictor, so there is no effect to draw.")]
    fit.model.require_rows()
    view, (shown, which) = sampling.in_sample(fit), _chosen(fit)
    if np.isinf(view.rows.link).all() and not fit.deviance:
        return [absent("Under complete separation many curves fit equally well, so none is drawn.")]
    words = "Each plot shows the prediction as one predictor changes"
    target = "each probability" if fit.levels else f"the {fit.family_instance.target}"
    words += f", with a 95% confidence interval for {target}." if fit.population.has_bands else "."
    words += " The absorbed effects are at their mean." * bool(fit.model.design.terms.absorbed)
    words += " It is for a typical group, whose random effects are zero." * has_random_effects(fit)
    if reading.logged_response(fit) and not fit.levels:
        words += " The response is shown in its own units"
        words += ", in which that is a geometric mean." if target == "the mean" else "."
    if rates.has_rate(fit) and names[0] not in rates.exposures(fit):
        words += " The offset is taken out of both the data and the prediction."
    if len(names) > 1:
        held = (slices.setting_text(view, other, slices.typical(view, other)) for other in names)
        words += f" The others stay at their median or commonest level: {listing(held, _MOST_HELD)}."
        if not _hides_rows(fit):
            words += " The data shown is not adjusted for them, so it need not centre on the prediction."
    partners = reading.partners(fit)
    return [
        hint(words),
        *numbers.cut(len(shown), len(names), "predictors", which),
        *how_shown(view, has_rows=not (_hides_rows(fit) or fit.levels)),
        Gallery([_picture(fit, view, name, partners[name]) for name in shown]),
    ]
