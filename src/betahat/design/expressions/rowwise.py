"""R's operators and the functions whose value for a row depends on that row alone.

A function's Python parameters are R's arguments, in lower case with underscores for dots.
"""

import operator
from collections.abc import Callable
from functools import reduce
from math import comb
from typing import Any

import numpy as np

from betahat.data.clock import DAY, Clock
from betahat.data.factor import MISSING, Factor, logical, merged
from betahat.design.expressions import times
from betahat.design.expressions.distributions import DISTRIBUTIONS
from betahat.design.expressions.text import OF_LABELS
from betahat.design.expressions.values import (
    NamedColumns,
    Value,
    as_factor,
    column,
    flag,
    is_logical,
    is_na,
    is_number,
    is_text,
    labels,
    length,
    numeric,
    scalar,
    width,
)
from betahat.errors import DataError
from betahat.support.arrays import Array, Floats

MAX_SEQUENCE = 1_000_000
MAX_BOUND_COLUMNS = 10_000

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def _of_one(function: Callable[[Floats], Floats]) -> Callable[[Value], Value]:
    return lambda x: function(numeric(x))


def _of_two(function: Callable[[Floats, Floats], Floats]) -> Callable[[Value, Value], Value]:
    return lambda x, y: function(numeric(x), numeric(y))


def _minus(x: Value, y: Value | None = None) -> Value:
    return -numeric(x) if y is None else numeric(x) - numeric(y)


def _plus(x: Value, y: Value | None = None) -> Value:
    return numeric(x) if y is None else numeric(x) + numeric(y)


def _power(x: Value, y: Value) -> Value:
    exponent = numeric(y)
    return numeric(x) ** (exponent.item() if exponent.size == 1 else exponent)


def _log(x: Value, base: Value | None = None) -> Value:
    if base is None:
        return np.log(numeric(x))
    if length(base) == 1 and (exact := {2.0: np.log2, 10.0: np.log10}.get(scalar(base, "base"))):
        return np.asarray(exact(numeric(x)))
    return np.log(numeric(x)) / np.log(numeric(base))


def _round(x: Value, digits: Value | None = None) -> Value:
    values = numeric(x)
    places = 0 if digits is None else scalar(digits, "digits")
    if not abs(places) <= 100:
        raise DataError("digits must lie between -100 and 100")
    places = round(places)
    rounded = np.round(values, places)
    if places > 0:
        # Scaling can make a false tie: R takes whichever neighbour is nearer in float arithmetic.
        scale = 10.0**places
        down, up = np.floor(values * scale) / scale, np.ceil(values * scale) / scale
        below, above = values - down, up - values
        rounded = np.where(below < above, down, np.where(above < below, up, rounded))
    return rounded


def _extreme(keeping_na: np.ufunc, skipping_na: np.ufunc) -> Callable[..., Value]:
    def function(x: Value, *others: Value, na_rm: Value | None = None) -> Value:
        return reduce(skipping_na if flag(na_rm, "na.rm") else keeping_na, map(numeric, (x, *others)))

    return function


def _on_common_levels(*values: Value) -> list[Factor]:
    factors = [as_factor(value) for value in values]
    every = [level for factor in factors for level in factor.levels]
    levels = merged(np.empty(0, np.intp), every, "text").levels
    return [factor.with_levels(levels) for factor in factors]


def _any_days(x: Value) -> Value:
    """What as.Date was in saved format 1, where text kept its time of day."""
    return Clock("timestamp").adopt(x, None) if isinstance(x, Factor) and is_text(x) else np.floor(numeric(x))


def _alike(x: Value, y: Value) -> tuple[Value, Value]:
    """Quoted text that meets numbers stands for a number or, in saved format 1, for a date."""

    def read(one: Value, other: Value) -> Value:
        if isinstance(one, Factor) and is_text(one) and not isinstance(other, Factor) and one.is_literal:
            if all(map(is_number, one.levels)):
                return one.spread([float(level) for level in one.levels], np.nan)
            return _any_days(one)
        return one

    return read(x, y), read(y, x)


def _numbers(value: Value) -> Array:
    """Integers stay as they are, so that long identifiers compare exactly."""
    return value if isinstance(value, np.ndarray) and value.dtype.kind in "iu" else column(value)


def _comparison(test: Callable[[Any, Any], Any]) -> Callable[[Value, Value], Value]:
    def function(x: Value, y: Value) -> Value:
        x, y = _alike(x, y)
        if not (is_text(x) or is_text(y)):
            return logical(test(_numbers(x), _numbers(y)), is_na(x) | is_na(y))
        kinds = {value.kind if isinstance(value, Factor) else "number" for value in (x, y)}
        if test not in (operator.eq, operator.ne) and kinds != {"text"}:
            raise DataError("only numbers, text and ordered factors have an order, each among their own kind")
        left, right = _on_common_levels(x, y)
        return logical(test(left.codes, right.codes), left.missing | right.missing)

    return function


def _connective(decisive: bool) -> Callable[[Value, Value], Value]:
    """& and |. One side that is `decisive` (FALSE for &, TRUE for |) settles it even if the other is NA."""

    def function(x: Value, y: Value) -> Value:
        settled = np.logical_or(*(((column(v) != 0) == decisive) & ~is_na(v) for v in (x, y)))
        return logical(settled == decisive, ~settled & (is_na(x) | is_na(y)))

    return function


def _is_in(x: Value, table: Value) -> Value:
    x, table = _alike(x, table)
    if not (is_text(x) or is_text(table)):
        return logical(np.isin(column(x), column(table)) | (is_na(x) & is_na(table).any()))
    factor, wanted = as_factor(x), set(labels(table))
    return logical(factor.spread([level in wanted for level in factor.levels], is_na(table).any()))


def _ifelse(test: Value, yes: Value, no: Value) -> Value:
    condition = column(test)
    if not (is_text(yes) or is_text(no)):
        chosen = np.where(np.isnan(condition), np.nan, np.where(condition != 0, numeric(yes), numeric(no)))
        return logical(chosen == 1, np.isnan(chosen)) if is_logical(yes) and is_logical(no) else chosen
    first, second = _on_common_levels(yes, no)
    codes = np.where(np.isnan(condition), MISSING, np.where(condition != 0, first.codes, second.codes))
    return Factor(codes, first.levels, "text")


def _as_character(x: Value) -> Value:
    factor = as_factor(x)
    return merged(factor.codes, factor.levels, "text")


def _combine(*parts: Value) -> Value:
    if not any(map(is_text, parts)):
        return np.concatenate([np.empty(0), *map(column, parts)])
    factors = _on_common_levels(*parts)
    return Factor(
        np.concatenate([factor.codes for factor in factors]), factors[0].levels, "text", is_literal=True
    )


def _seq(
    from_: Value, to: Value | None = None, by: Value | None = None, length_out: Value | None = None
) -> Value:
    start = scalar(from_, "from")
    if to is None and length_out is None:
        return _seq(np.ones(1), from_, by)
    stop = start if to is None else scalar(to, "to")
    step = scalar(by, "by") if by is not None else 1.0 if stop >= start else -1.0
    if length_out is not None:
        count = scalar(length_out, "length.out")
    else:  # The allowance keeps the end of seq(0, 0.3, 0.1).
        count = float(np.floor(np.divide(stop - start, step) + 1e-10)) + 1
    if not 1 <= count <= MAX_SEQUENCE:
        raise DataError(f"a sequence must lead to its end in at most {MAX_SEQUENCE:,} steps")
    if length_out is not None and to is not None:
        return np.linspace(start, stop, int(count))
    return start + step * np.arange(int(count))


def bind_columns(parts: list[Value], names: list[str]) -> Value:
    if sum(map(width, parts)) > MAX_BOUND_COLUMNS:
        raise DataError(f"cbind may make {MAX_BOUND_COLUMNS:,} columns at most")
    rows = next((length(part) for part in parts if length(part) != 1), 1)
    matrices = [np.atleast_2d(numeric(part)) for part in parts]
    suffixes = [
        suffix
        for name, matrix in zip(names, matrices, strict=True)
        for suffix in ([name] if len(matrix) == 1 else map(str, range(1, len(matrix) + 1)))
    ]
    columns = np.vstack([np.broadcast_to(matrix, (len(matrix), rows)) for matrix in matrices])
    return NamedColumns(
        columns, tuple(suffixes) if any(suffixes) else tuple(map(str, range(1, len(columns) + 1)))
    )


def column_names(x: Value) -> tuple[str, ...]:
    return x.names if isinstance(x, NamedColumns) else tuple(map(str, range(1, width(x) + 1)))


def _chosen_columns(x: Value, *places: Value) -> Value:
    chosen, names = [scalar(place, "a column") for place in places], column_names(x)
    if not chosen or not set(chosen) <= set(range(1, len(names) + 1)):
        raise DataError(f"the columns are numbered from 1 to {len(names)}")
    rows = [int(place) - 1 for place in chosen]
    columns = np.atleast_2d(numeric(x))[rows]
    return columns[0] if len(rows) == 1 else NamedColumns(columns, tuple(names[row] for row in rows))


def _poly_products(*bases: Value) -> Value:
    """The products of polynomials whose degrees add up to no more than that of each basis."""
    degree = width(bases[0])
    if comb(degree + len(bases), degree) - 1 > MAX_BOUND_COLUMNS:
        raise DataError(f"poly may make {MAX_BOUND_COLUMNS:,} columns at most")
    products: dict[tuple[int, ...], Floats] = {(): np.ones(length(bases[0]))}
    for basis in bases:
        columns = np.atleast_2d(numeric(basis))
        products = {
            (*powers, power): values * columns[power - 1] if power else values
            for power in range(degree + 1)
            for powers, values in products.items()
            if sum(powers) + power <= degree
        }
    names = tuple(".".join(map(str, powers)) for powers in products)
    return NamedColumns(np.array(list(products.values())[1:]), names[1:])


_ELEMENTARY: dict[str, Callable[[Floats], Floats]] = {
    **{name: getattr(np, name) for name in ("log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sign")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "trunc")},
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "ceiling": np.ceil,
}

# These take whole constants, never columns.
OF_CONSTANTS: dict[str, Callable[..., Value]] = {"c": _combine, "seq": _seq, ":": _seq}

ROWWISE: dict[str, Callable[..., Value]] = {
    **{name: _of_one(function) for name, function in _ELEMENTARY.items()},
    **{name: _comparison(test) for name, test in COMPARISONS.items()},
    **dict.fromkeys(["(", "I"], lambda x: x),
    "offset": lambda object: column(object),
    "+": _plus,
    "-": _minus,
    "*": _of_two(np.multiply),
    "/": _of_two(np.divide),
    "^": _power,
    "%%": _of_two(np.mod),
    "%/%": _of_two(np.floor_divide),
    "&": _connective(decisive=False),
    "|": _connective(decisive=True),
    "!": lambda x: logical(column(x) == 0, is_na(x)),
    "%in%": _is_in,
    "is.na": lambda x: logical(is_na(x)),
    "as.character": _as_character,
    "as.Date": times.as_date,
    "format": times.format_days,
    "weekdays": times.weekdays,
    "months": times.months,
    # No formula names these: they label the levels of times, and serve saved models.
    "format.Date": lambda x: Clock("date").labels(column(x)),
    "format.hms": lambda x: Clock("time").labels(column(x) / DAY),
    "as.Date.1": _any_days,
    # These are the last steps of x[, j] and of poly of several variables.
    "[": _chosen_columns,
    "poly products": _poly_products,
    "ifelse": _ifelse,
    "log": _log,
    "round": _round,
    **DISTRIBUTIONS,
    **OF_LABELS,
    "pmin": _extreme(np.minimum, np.fmin),
    "pmax": _extreme(np.maximum, np.fmax),
}
