"""The functions that a node can apply to its weighted sum."""

from collections.abc import Callable
from math import atanh, expm1, inf, log
from typing import NamedTuple

import numpy as np

from betahat.support.arrays import Array, Floats


class Activation(NamedTuple):
    # Overwrites the sums with the nodes' values.
    apply: Callable[[Floats], object]
    # The derivative, from the nodes' values, so that the sums need not be kept.
    derivative: Callable[[Floats], Array]
    inverse: Callable[[float], float]
    # The range of the values.
    low: float
    high: float


def _logistic(sums: Floats) -> None:
    np.exp(np.negative(sums, out=sums), out=sums)
    sums += 1
    np.reciprocal(sums, out=sums)


def _softplus(sums: Floats) -> None:
    # np.logaddexp gives the same, but is not vectorised.
    excess = np.log1p(np.exp(-np.abs(sums)))
    np.maximum(sums, 0, out=sums)
    sums += excess


ACTIVATIONS = {
    "logistic": Activation(_logistic, lambda a: a * (1 - a), lambda a: log(a / (1 - a)), 0, 1),
    "softplus": Activation(_softplus, lambda a: -np.expm1(-a), lambda a: a + log(-expm1(-a)), 0, inf),
    "relu": Activation(lambda z: np.maximum(z, 0, out=z), lambda a: a > 0, float, 0, inf),
    "tanh": Activation(lambda z: np.tanh(z, out=z), lambda a: 1 - a * a, atanh, -1, 1),
    "identity": Activation(lambda z: z, np.ones_like, float, -inf, inf),
    "exp": Activation(lambda z: np.exp(z, out=z), lambda a: a, log, 0, inf),
}
HIDDEN_ACTIVATIONS = ("logistic", "softplus", "relu", "tanh")
