"""Undoing a transformation written around the response."""

from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

from betahat.errors import BetahatError, spelled
from betahat.formula.syntax import Call, Expression, Number, deparse
from betahat.support.arrays import Floats


class Inverse(NamedTuple):
    """The inverse of a transformation, and its derivative for the delta method."""

    value: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]

    def of_band(self, band: dict[str, Floats]) -> dict[str, Floats]:
        with np.errstate(over="ignore", invalid="ignore"):
            std_error = band["std_error"] * self.slope(band["fit"])
            return {name: self.value(values) for name, values in band.items()} | {"std_error": std_error}


def _power_of(base: float) -> Inverse:
    return Inverse(lambda z: base**z, lambda z: base**z * np.log(base))


_INVERSES = {
    "log": Inverse(np.exp, np.exp),
    "log1p": Inverse(np.expm1, np.exp),
    "log2": _power_of(2.0),
    "log10": _power_of(10.0),
    # A band may reach below zero, where no square root lies.
    "sqrt": Inverse(lambda z: np.maximum(z, 0) ** 2, lambda z: 2 * np.maximum(z, 0)),
}


def undo(response: Expression, redefined: Container[str]) -> Inverse:
    """The inverse of the log or sqrt around `response`. `redefined` names the functions from `env`."""
    match response:
        case Call(function) if function in redefined:
            pass
        case Call("(" | "I", (inner,)):
            return undo(inner, redefined)
        case Call("log", (_, Number(base))) if base > 1:
            return _power_of(base)
        case Call(function, (_,)) if function.removeprefix("np.") in _INVERSES:
            return _INVERSES[function.removeprefix("np.")]
    raise BetahatError(
        f"{spelled('back_transform')} undoes a log or sqrt around the response, "
        f"but {deparse(response)} has none."
    )
