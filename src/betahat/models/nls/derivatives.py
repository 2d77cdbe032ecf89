"""The derivatives of the formula's functions, by each of their arguments."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from betahat.design.expressions.distributions import DISTRIBUTIONS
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


def _of_distribution(function: str, names: Sequence[str]) -> Sequence[Partial]:
    """For pnorm, qnorm, plogis and qlogis, whose arguments have these `names`."""
    roles = [{"q": "x", "p": "x", "mean": "location", "sd": "scale"}.get(name, name) for name in names]

    def slope(role: str, value: Floats, *arguments: Floats) -> Floats | float:
        given = dict(zip(roles, arguments, strict=True))
        is_quantile, scale = function[0] == "q", given.get("scale", 1.0)
        z = ((value if is_quantile else given["x"]) - given.get("location", 0.0)) / scale
        if is_quantile and role != "x":
            return 1.0 if role == "location" else z
        if function.endswith("norm"):
            log_density = -(z * z + np.log(2 * np.pi)) / 2
        else:
            log_density = -np.logaddexp(0, z) - np.logaddexp(0, -z)
        log_p = np.where(given.get("log_p", 0), given["x"] if is_quantile else value, 0.0)
        rate: Floats = np.where(given.get("lower_tail", 1), 1, -1) * np.exp(log_density - log_p) / scale
        return (
            1 / rate if is_quantile else rate if role == "x" else -rate if role == "location" else -z * rate
        )

    return [partial(slope, role) if role in ("x", "location", "scale") else _flat for role in roles]


def partials(function: str, names: Sequence[str]) -> Sequence[Partial] | None:
    """One for each argument in `names`, or None where they must be found by differences."""
    if len(names) == 1 and function in _OF_ONE:
        return (_OF_ONE[function],)
    if function in DISTRIBUTIONS:
        return _of_distribution(function, names)
    return _IFELSE if function == "ifelse" else _OF_TWO.get(function) if len(names) == 2 else None
