"""A fit's predictors as the user knows them: columns of the data, whatever terms are made of them."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from betahat.arrays import Floats
from betahat.data.columns import Column
from betahat.data.factor import Factor
from betahat.design.expressions.plan import Apply, columns_read, steps
from betahat.errors import BetahatError, already_warned, did_you_mean, listing
from betahat.models.fit import Fit
from betahat.models.model_fit import ModelFit


def require_rows(fit: object, caller: str) -> ModelFit:
    if not isinstance(fit, ModelFit):
        raise BetahatError(f"{caller} needs a fit; got {type(fit).__name__}.")
    return fit


def predictor_names(fit: Fit) -> list[str]:
    """The data columns that the fit's right side reads."""
    return require_rows(fit, "This")._predictors


def check_predictors(names: str | Sequence[str], known: Sequence[str]) -> list[str]:
    wanted = [names] if isinstance(names, str) else list(names) if isinstance(names, list | tuple) else []
    if not wanted or len(set(map(str, wanted))) < len(wanted):
        raise BetahatError(
            f"The predictor must be a column's name, or a list of different ones; got {names!r}."
        )
    for name in wanted:
        if name not in known:
            hint = did_you_mean(str(name), known) or f" Its predictors are: {listing(known) or 'none'}."
            raise BetahatError(f"The model has no predictor named {name!r}.{hint}")
    return wanted


def in_rows(column: Column) -> Column:
    return column.with_levels(column.occurring()) if isinstance(column, Factor) else column.astype(float)


def nearest_values(grid: Floats, values: Floats) -> Floats:
    """The distinct values that lie nearest to the points of a grid."""
    distinct = np.unique(values[np.isfinite(values)])
    return np.unique(distinct[np.searchsorted((distinct[1:] + distinct[:-1]) / 2, grid)])


def plausible_grid(fit: ModelFit, name: str, grid: Floats, values: Floats) -> Floats:
    """The grid or, if the formula has no meaning between a predictor's values, all or some of those."""
    reading = (step for plan in fit._plans for step in steps(plan) if name in columns_read(step))
    # A test of equality accepts any value, but an even grid would never meet it.
    if not any(isinstance(step, Apply) and step.function in ("==", "!=", "%in%") for step in reading):
        rows = np.full(len(grid), fit._frame.position(0))
        with suppress(BetahatError), already_warned():
            if not np.isnan(fit.predict(fit._frame.table.edited(fit._predictors, rows, {name: grid}))).any():
                return grid
    # A sample of the values could step over part of a cycle, such as the weekends.
    distinct = np.unique(values[np.isfinite(values)])
    return distinct if len(distinct) <= 10 * len(grid) else nearest_values(grid, distinct)
