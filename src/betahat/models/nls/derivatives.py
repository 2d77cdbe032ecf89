"""The derivatives of the formula's functions, by each of their arguments."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from betahat.support.arrays import Floats

# Given the function's value and then its arguments, the derivative by one of them.
Partial: TypeAlias = Callable[..., Floats | float]


def _by_exponent(value: Floats, x: Floats, y: Floats) -> Floats:
    return value * np.log(np.where(x == 0, 1.0, x))


def _by_base(value: Floats, x: Floats, y: Floats) -> Floats:
    return np.asarray(y * x ** (y.item() - 1 if y.size == 1 else y - 1))


def _flat(*_: Floats) -> float:
    return 0.0


def _same(*_: Floats) -> float:
    return 1.0


def _opposite(*_: Floats) -> float:
    return -1.0


_OF_ONE: dict[str, Partial] = {
    "exp": lambda value, x: value,
    "expm1": lambda value, x: value + 1,
    "log": lambda value, x: 1 / x,
    "log2": lambda value, x: 1 / (x * np.log(2)),
    "log10": lambda value, x: 1 / (x * np.log(10)),
    "log1p": lambda value, x: 1 / (1 + x),
    "sqrt": lambda value, x: 0.5 / value,
    "abs": lambda value, x: np.sign(x),
    "sin": lambda value, x: np.cos(x),
    "cos": lambda value, x: -np.sin(x),
    "tan": lambda value, x: 1 + value * value,
    "asin": lambda value, x: 1 / np.sqrt(1 - x * x),
    "acos": lambda value, x: -1 / np.sqrt(1 - x * x),
    "atan": lambda value, x: 1 / (1 + x * x),
    "sinh": lambda value, x: np.cosh(x),
    "cosh": lambda value, x: np.sinh(x),
    "tanh": lambda value, x: 1 - value * value,
    "asinh": lambda value, x: 1 / np.sqrt(1 + x * x),
    "plogis": lambda value, x: value * (1 - value),
    "qlogis": lambda value, x: 1 / (x * (1 - x)),
}
_OF_ONE.update(dict.fromkeys(["+", "offset"], _same), **{"-": _opposite})
_OF_ONE.update(dict.fromkeys(["sign", "floor", "ceiling", "trunc", "round", "!", "is.na"], _flat))

_OF_TWO: dict[str, Sequence[Partial]] = {
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!=", "&", "|", "%/%", "round"], (_flat, _flat)),
    "+": (_same, _same),
    "-": (_same, _opposite),
    "*": (lambda value, x, y: y, lambda value, x, y: x),
    "/": (lambda value, x, y: 1 / y, lambda value, x, y: value * (-1 / y)),
    "^": (_by_base, _by_exponent),
    "%%": (_same, lambda value, x, y: -np.floor(x / y)),
    "log": (
        lambda value, x, base: 1 / (x * np.log(base)),
        lambda value, x, base: -value / (base * np.log(base)),
    ),
    **dict.fromkeys(
        ["pmin", "pmax"], (lambda value, x, y: 1.0 * (value == x), lambda value, x, y: 1.0 * (value != x))
    ),
}

_IFELSE = (
    _flat,
    lambda value, test, yes, no: 1.0 * (test != 0),
    lambda value, test, yes, no: 1.0 * (test == 0),
)


def partials(function: str, count: int) -> Sequence[Partial] | None:
    """One for each of `count` arguments, or None where they must be found by differences."""
    if count == 1:
        return (_OF_ONE[function],) if function in _OF_ONE else None
    return _IFELSE if function == "ifelse" else _OF_TWO.get(function) if count == 2 else None
