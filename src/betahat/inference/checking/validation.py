"""How well a fit predicts rows that it has not seen."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from betahat.data.clock import Clock
from betahat.data.columns import Column, joined, library_of
from betahat.data.results import DataFrame, make_table
from betahat.data.table import Table
from betahat.design import new_data
from betahat.design.evaluation import with_responses
from betahat.design.expressions.learners import treating_unseen
from betahat.design.expressions.plan import columns_read, require_columns
from betahat.design.inputs import names_read
from betahat.errors import BetahatError, DataError, choose, row_name, warn
from betahat.estimation.predictor import group_totals
from betahat.models.fit import Fit, require_fit
from betahat.support.arrays import Floats
from betahat.support.calls import public
from betahat.support.text import count, r_number

Weights = str | Literal[1] | None


class Scored(NamedTuple):
    """New rows that have a response, a weight above zero and a prediction."""

    y: Floats
    link: Floats
    # With `levels`, a row for each.
    means: Floats
    weights: Floats
    offset: Floats
    # A further column that was asked for.
    column: Column | None
    clock: Clock | None
    library: str


def _weights(fit: Fit, given: Weights) -> str | None:
    if isinstance(given, int | float) and given == 1:
        return None
    if not isinstance(given, str | None):
        raise BetahatError("weights must be a column of the new rows, an expression in their columns, or 1.")
    if given is not None or not fit.model.counts.is_weighted:
        return given
    if not isinstance(fitted := fit.model.inputs.weights, str):
        raise DataError(
            "The fit's weights came as an array, so the new rows' are unknown. Name their column in "
            "weights=, or pass weights=1 to count the rows equally."
        )
    return fitted


def score(fit: Fit, data: Any, weights: Weights, unseen: str, column: str | None = None) -> Scored:
    model, predictor, family, label = fit.model, fit.predictor, fit.family_instance, fit.model.response_label
    choose("unseen", unseen, fit.unseen_choices)
    if (plan := model.response_plan) is None:
        raise DataError(f"The model cannot compute its response, {label}, for new rows. Fit it by a formula.")
    inputs = replace(model.inputs, weights=_weights(fit, weights))
    opened = new_data.open_new(model, data, [*predictor.plans(model), plan.plan], inputs.weights)
    names = [*fit.predictors, *(name for name in columns_read(plan.plan) if name not in inputs.env)]
    names += [name for name in names_read(inputs.weights) if name in opened]
    names += [] if column is None else [column]
    require_columns(names := list(dict.fromkeys(names)), opened)
    library = opened.library if library_of(data) else model.library

    def work(table: Table) -> list[Scored]:
        with treating_unseen(unseen):
            new = predictor.on(model, table)
        new = new.with_frame(frame := with_responses(new.frame, plan, label, inputs))
        if not len(frame):
            return []
        response, link = fit.response.on(new), predictor.link(new)
        if not fit.levels and (outside := family.distribution.outside(response.y)).any():
            raise DataError(
                f"The response {label} must be {family.distribution.support}, but "
                f"{row_name(frame.position(row := int(outside.argmax())))} has {r_number(response.y[row])}."
            )
        means, has_trials = family.checked_means(link), response.full_weights > 0
        if (lacking := np.isnan(np.atleast_2d(means)).any(axis=0) & has_trials).any():
            warn(f"The fit has no prediction for {count(int(lacking.sum()), 'row')}, which the scores omit.")
        kept = has_trials & ~lacking
        arrays = (x[..., kept] for x in (response.y, link, means, response.full_weights, frame.full_offset))
        y, link, means, cases, offset = arrays
        if column is None:
            return [Scored(y, link, means, cases, offset, None, None, library)]
        values = table.column(column)[frame.in_table(np.flatnonzero(kept))]
        return [Scored(y, link, means, cases, offset, values, table.clock(column), library)]

    parts = work(opened) if isinstance(opened, Table) else opened.fold(names, work, list.__iadd__) or []
    if not any(len(part.y) for part in parts):
        raise DataError("The new data has no row with all that the model uses.")
    y, link, means, cases, offset = (np.concatenate([part[k] for part in parts], axis=-1) for k in range(5))
    values = None if column is None else joined([part.column for part in parts if part.column is not None])
    return Scored(y, link, means, cases, offset, values, parts[0].clock, library)


@public
def validate(fit: Fit, data: Any, *, weights: Weights = None, unseen: str = "error") -> DataFrame:
    """How well a fit predicts other rows. Those with a missing value are left out.

    Args:
        fit: Any fit, also a loaded one.
        data: A table or a file's path, with the response and the predictors.
        weights: A column, an expression, or 1 for none. By default they are computed as the fit's were.
        unseen: For a level that the fit has never seen, "error", or "missing" to leave its rows out.
            A mixed model also takes "population", which gives a new group effects of zero.

    Returns:
        A table of one row: `nobs deviance rmse mae`, and `auc` for a binary response. For a response of
        categories, `brier` and `accuracy` take the place of `rmse` and `mae`.

    >>> fit = bh.lm("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 7]})
    >>> bh.validate(fit, {"x": [0, 4], "y": [0, 10]})["rmse"].round(2).item()
    0.67
    """
    family = require_fit(fit, "validate").family_instance
    rows = score(fit, data, weights, unseen)
    y, means, cases = rows.y, rows.means, rows.weights
    losses = family.losses(y, rows.link)
    if fit.levels:
        errors = (y == np.arange(len(means))[:, None]) - means
        found = {
            "deviance": cases @ losses,
            "brier": np.average((errors**2).sum(axis=0), weights=cases),
            "accuracy": np.average(means.argmax(axis=0) == y, weights=cases),
        }
        is_binary, means = len(means) == 2, means[-1]
    else:
        found = {
            "deviance": cases @ (losses + 2 * family.distribution.saturated_gain(y)),
            "rmse": np.sqrt(np.average((y - means) ** 2, weights=cases)),
            "mae": np.average(np.abs(y - means), weights=cases),
        }
        is_binary = family.distribution.high == 1 or (family.is_linear and bool(np.isin(y, (0, 1)).all()))
    if is_binary:
        found["auc"] = _auc(means, cases * y, cases * (1 - y))
    return make_table(rows.library, {name: np.array([x]) for name, x in ({"nobs": len(y)} | found).items()})


def _auc(predictions: Floats, successes: Floats, failures: Floats) -> float:
    """The chance that a success is predicted above a failure. A tie counts a half."""
    distinct, ranks = np.unique(predictions, return_inverse=True)
    successes, failures = (group_totals(cases, ranks, len(distinct)) for cases in (successes, failures))
    pairs = successes.sum() * failures.sum()
    return float(successes @ (failures.cumsum() - failures / 2) / pairs) if pairs else np.nan
