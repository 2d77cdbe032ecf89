"""A fit's predictors as the user knows them: columns of the data, whatever terms are made of them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from betahat.data.columns import Column
from betahat.data.factor import Factor
from betahat.design.design import Design
from betahat.design.expressions.learners import Categorize
from betahat.design.expressions.plan import Apply, Learned, Read, columns_read, steps
from betahat.errors import BetahatError, already_warned, did_you_mean, listing
from betahat.models.fit import Fit
from betahat.support.arrays import Floats


def factor_columns(fit: Fit) -> set[str]:
    """The columns that the formula turns straight into factors, so that only their levels can be set."""
    arguments = (
        step.argument
        for plan in fit.model.plans
        for step in steps(plan)
        if isinstance(step, Learned) and isinstance(step.transform, Categorize)
    )
    groupings = (fit.model.design.variables[label].plan for label in fit.model.design.terms.groupings)
    return {argument.name for argument in (*arguments, *groupings) if isinstance(argument, Read)}


def columns_in(design: Design, terms: Iterable[Iterable[str]]) -> set[str]:
    """The columns of the data that some terms read."""
    return {name for term in terms for label in term for name in columns_read(design.variables[label].plan)}


def absorbed_columns(fit: Fit) -> set[str]:
    return columns_in(fit.model.design, fit.model.design.terms.absorbed)


def require_unabsorbed(fit: Fit, names: object) -> None:
    """For a predictor's name, or a list of them, between whose values the predictions are compared."""
    given = names if isinstance(names, list | tuple) else [names]
    if absorbed := sorted(name for name in absorbed_columns(fit) if name in given):
        raise BetahatError(
            f"The effects of {listing(absorbed)} are absorbed, so they have no standard errors. fixef() "
            f"lists them. To compare them, write + factor({absorbed[0]}) before the bar instead."
        )


def without_random_effects(fit: Fit, *names: object) -> Fit:
    """A mixed model's effects are those in a typical group, to which its covariance applies."""
    if not fit.model.design.terms.random:
        return fit
    given = [name for one in names for name in (one if isinstance(one, list | tuple) else [one])]
    if random := [name for name in fit.predictors if name in given and name not in fit.population.predictors]:
        raise BetahatError(
            f"{listing(random)} is only in the random effects, so it has no effect in a typical group. "
            "ranef() lists the groups' effects."
        )
    return fit.population


def check_predictors(names: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """The one or more names that a user gave, as a list."""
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
    """The column as floats, or as a factor with only the levels that occur in it."""
    return column.with_levels(column.occurring()) if isinstance(column, Factor) else column.astype(float)


def nearest_values(grid: Floats, values: Floats) -> Floats:
    """The distinct values that lie nearest to the points of a grid."""
    distinct = np.unique(values[np.isfinite(values)])
    return np.unique(distinct[np.searchsorted((distinct[1:] + distinct[:-1]) / 2, grid)])


def plausible_grid(fit: Fit, name: str, grid: Floats, values: Floats) -> Floats:
    """The grid or, if the formula has no meaning between a predictor's values, all or some of those."""
    frame, plans = fit.rows.frame, fit.predictor.plans(fit.model)
    reading = (step for plan in plans for step in steps(plan) if name in columns_read(step))
    # A term such as I(x == 3) can be computed anywhere, but an even grid would miss the 3.
    if not any(isinstance(step, Apply) and step.function in ("==", "!=", "%in%") for step in reading):
        rows = np.full(len(grid), frame.position(0))
        with suppress(BetahatError), already_warned():
            if not np.isnan(fit.predict(frame.table.edited(fit.predictors, rows, {name: grid}))).any():
                return grid
    # A sample of the values could step over part of a cycle, such as the weekends.
    distinct = np.unique(values[np.isfinite(values)])
    return distinct if len(distinct) <= 10 * len(grid) else nearest_values(grid, distinct)
