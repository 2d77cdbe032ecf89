"""What an expression can evaluate to. A constant is a value of length one, which broadcasts.

An array has the rows along its last axis, so a matrix and a column broadcast too. Text and
truth values are factors, because they need a mark for "missing".
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import isfinite
from typing import Any, TypeAlias

import numpy as np

from betahat.data.factor import Factor, factor_of_numbers
from betahat.design.bases.public import Curve
from betahat.errors import DataError, listing
from betahat.support.arrays import Array, Floats, Mask


@dataclass(frozen=True, eq=False)
class Expansion:
    """A basis of x, left unevaluated until a block of rows is encoded."""

    curve: Curve
    x: Floats


@dataclass(frozen=True, eq=False)
class NamedColumns:
    columns: Floats
    names: tuple[str, ...]


Value: TypeAlias = Array | Factor | Expansion | NamedColumns


def is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text))) and "_" not in text
    except ValueError:
        return False


def is_text(value: Value) -> bool:
    return isinstance(value, Factor) and value.kind != "logical"


def is_logical(value: Value) -> bool:
    return isinstance(value, Factor) and value.kind == "logical"


def numeric(value: Value) -> Floats:
    if isinstance(value, np.ndarray):
        return value.astype(np.float64, copy=False)
    if isinstance(value, Expansion):
        return value.curve.columns(value.x)
    if isinstance(value, NamedColumns):
        return value.columns
    if value.kind == "logical":
        return value.spread([level == "TRUE" for level in value.levels], np.nan)
    words = [level for level in value.levels if not is_number(level)] or value.levels
    raise DataError(
        f"numbers are needed, but there are text values or categories: {listing(map(repr, words), 5)}"
    )


def column(value: Value) -> Floats:
    """The numbers of a value that has one for each row."""
    if width(value) != 1:
        raise DataError(f"one column is needed, but there are {width(value)}")
    return numeric(value).reshape(-1)


def as_column(value: Value) -> Array | Factor:
    """Labels or numbers, of which integers stay integers."""
    is_one = isinstance(value, Factor) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return value if is_one else column(value)  # type: ignore[return-value]


def as_factor(value: Value) -> Factor:
    return found if isinstance(found := as_column(value), Factor) else factor_of_numbers(found)


def _stored_array(value: Array | Expansion | NamedColumns) -> Array:
    if isinstance(value, Expansion):
        return value.x
    return value.columns if isinstance(value, NamedColumns) else value


def length(value: Value) -> int:
    return len(value) if isinstance(value, Factor) else int(_stored_array(value).shape[-1])


def width(value: Value) -> int:
    """The number of columns, without evaluating a basis."""
    if isinstance(value, Factor):
        return 1
    if isinstance(value, Expansion):
        return value.curve.width
    return len(numbers) if (numbers := _stored_array(value)).ndim == 2 else 1


def size(value: Value) -> int:
    return width(value) * length(value)


def take(value: Value, rows: Array) -> Value:
    if isinstance(value, Factor):
        return value[rows]
    if isinstance(value, Expansion):
        return Expansion(value.curve, value.x[rows])
    return _stored_array(value)[..., rows]


def is_na(value: Value) -> Mask:
    if isinstance(value, Factor):
        return value.missing
    return np.asarray(np.isnan(np.atleast_2d(_stored_array(value))).any(axis=0))


def unusable_rows(value: Value) -> Mask | None:
    """The rows that are missing, undefined or infinite, or None if there are none."""
    if isinstance(value, Factor):
        return value.missing if value.codes.min(initial=0) < 0 else None
    numbers = _stored_array(value)
    flat = numbers.reshape(-1)
    # On a long column, einsum adds twice as fast as sum.
    if numbers.dtype.kind != "f" or isfinite(np.einsum("i->", flat) if len(flat) > 5_000 else flat.sum()):
        return None
    unusable = np.asarray(~np.isfinite(np.atleast_2d(numbers)).all(axis=0))
    return unusable if unusable.any() else None  # The sum may only have overflowed.


def call_with(function: Callable[..., Any], arguments: Iterable[tuple[str, Any]]) -> Any:
    """Call a function with pairs of name and value. A value whose name is "" goes by position."""
    pairs = list(arguments)
    named = {name: value for name, value in pairs if name}
    return function(*(value for name, value in pairs if not name), **named)


def scalar(value: Value, argument: str) -> float:
    if is_text(value) or length(value) != 1:
        raise DataError(f"{argument} must be one number")
    return float(column(value)[0])


def flag(value: Value | None, argument: str, default: bool = False) -> bool:
    return default if value is None else bool(scalar(value, argument))


def labels(value: Value) -> tuple[str, ...]:
    """A constant's values as the labels that they would have as levels."""
    return tuple(label for label in as_factor(value).labels().tolist() if label is not None)
