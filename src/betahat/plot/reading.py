"""What the figures read from a fit, whatever its kind."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from betahat.data.clock import Clock
from betahat.data.factor import Factor, level_name
from betahat.data.opening import as_table
from betahat.data.results import DataFrame
from betahat.design.expressions.learners import Categorize
from betahat.design.expressions.plan import Learned, Read, steps, unknown_column
from betahat.design.expressions.values import as_factor, column, is_na
from betahat.errors import BetahatError, DataError
from betahat.formula.parser import parse_formula
from betahat.formula.syntax import Call, Expression, Name, deparse, walk
from betahat.inference.requirements import has_coefficients
from betahat.models.fit import Fit
from betahat.plot.sampling import is_sample
from betahat.support.arrays import Floats, Ints

LOGARITHMS = ("log", "log2", "log10")


def require_fit(fit: object) -> Fit:
    if not isinstance(fit, Fit):
        raise BetahatError(
            f"This plot takes a fit from lm, glm, penalized, nls, nnet or ksmooth; got {type(fit).__name__}. "
            "A selection holds its fit in .fit; plot.path draws a path, and plot.subsets draws subsets."
        )
    return fit


def numbers(table: DataFrame, *names: str) -> list[Floats]:
    """Columns of a result, from any data-frame library."""
    read = as_table(table)
    return [column(read.column(name)) for name in names]


def column_names(table: DataFrame) -> tuple[str, ...]:
    return as_table(table).names


def values_of(fit: Fit, name: str) -> Floats | Factor:
    """Any column of the fit's data, in the rows used."""
    frame = fit.rows.frame
    if not isinstance(name, str):
        raise BetahatError(f"A variable is given by its column's name; got {name!r}.")
    if name not in frame.table:
        raise unknown_column(name, frame.table)
    values = frame.table.column(name)
    return values if frame.rows is None else values[frame.rows]


def axis_values(fit: Fit, name: str) -> Floats | Factor:
    """The same for a column that is to place or split the rows."""
    if is_na(values := values_of(fit, name)).all():
        raise DataError(f"{name} is missing in all the rows used, so there is nothing to draw by it.")
    return values


def as_modelled(fit: object, name: str, values: Floats | Factor) -> Floats | Factor:
    """Numbers as levels, if the formula makes a factor of them."""
    return as_factor(values) if isinstance(fit, Fit) and name in factor_columns(fit) else values


def row_names(fit: Fit, rows: Ints, labels: str | None) -> list[str]:
    """The rows' entries in the column `labels` or else, as in R, their numbers in the data from 1."""
    if labels is None and is_sample(fit):
        return [""] * len(rows)
    if labels is None:
        return [str(fit.rows.frame.position(row) + 1) for row in rows.tolist()]
    values = values_of(fit, labels)[rows]
    if (clock := fit.rows.frame.table.clock(labels)) and not isinstance(values, Factor):
        return ["NA" if np.isnan(value) else clock.text(value) for value in values.tolist()]
    return [level_name(value) for value in (values.labels() if isinstance(values, Factor) else values)]


def display_name(node: Expression) -> str:
    return node.name if isinstance(node, Name) else deparse(node)


def logged(node: Expression) -> Expression | None:
    """What this is the logarithm of, if it is one."""
    match node:
        case Call(function, (inner,)) if function.removeprefix("np.") in LOGARITHMS:
            return inner
    return None


def _right_side(fit: Fit) -> Iterator[Expression]:
    if fit.model.matrix_names is None:
        yield from walk(parse_formula(fit.formula).predictors)


def on_log_axis(fit: Fit, name: str, values: Floats | Factor) -> bool:
    """Whether the formula takes this column's logarithm, and every value has one."""
    if isinstance(values, Factor) or Name(name) not in map(logged, _right_side(fit)):
        return False
    return not (values <= 0).any() and fit.rows.frame.table.clock(name) in (None, Clock("days"))


def has_other_errors(fit: Fit) -> bool:
    """Whether it is a GLM in earnest, whose kinds of residual differ by more than weights."""
    return not fit.family_instance.is_linear


class Series(NamedTuple):
    values: Floats
    name: str


def pearson(fit: Fit) -> Series:
    """Under the model these have mean zero everywhere, which deviance residuals have not."""
    weighted = "Residual" if fit.rows.weights is None else "Weighted residual"
    return Series(fit.residuals("pearson"), "Pearson residual" if has_other_errors(fit) else weighted)


def standardized(fit: Fit, influence: dict[str, Floats]) -> Series:
    """R's `rstandard` or, for a fit without leverages, the residuals over their root mean square."""
    name = "Standardised deviance residual" if has_other_errors(fit) else "Standardised residual"
    if "std_resid" in influence:
        values = influence["std_resid"]
    else:
        values = fit.residuals("deviance") / (np.sqrt(fit.deviance / fit.nobs) or np.nan)
    if not np.isfinite(values).any():
        raise BetahatError(
            "The fit passes through every row, so its residuals cannot be standardised. Fit a smaller model."
        )
    return Series(values, name)


class Leverage(NamedTuple):
    hat: Floats
    standardized_pearson: Floats
    coefficients: float


def leverage(fit: Fit, influence: dict[str, Floats]) -> Leverage | None:
    if not has_coefficients(fit) or "hat" not in influence:
        return None
    hat = influence["hat"]
    with np.errstate(all="ignore"):
        residual = fit.residuals("pearson") / np.sqrt(fit.dispersion * np.where(hat < 1, 1 - hat, np.nan))
    return Leverage(hat, residual, fit.nobs - fit.df_residual)


def factor_columns(fit: Fit) -> set[str]:
    """The columns that the formula makes factors as they stand, as x in `factor(x)`."""
    learned = (step for plan in fit.model.plans for step in steps(plan) if isinstance(step, Learned))
    factors = (step.argument for step in learned if isinstance(step.transform, Categorize))
    return {plan.name for plan in factors if isinstance(plan, Read)}
