"""From the data's units to a network's, and back."""

from math import isfinite
from typing import NamedTuple

import numpy as np

from betahat.linalg.constant import is_constant
from betahat.solvers.network.activations import Activation
from betahat.support.arrays import Floats


def mean_and_spread(values: Floats, weights: Floats | None) -> tuple[float, float]:
    """The weighted mean and standard deviation, with the total weight as divisor."""
    if is_constant(values):
        return float(values[0]), 0.0
    # Dividing by the size first keeps the squares from overflowing or vanishing.
    size = max(-values.min(), values.max())
    relative = values / size
    mean = np.average(relative, weights=weights)
    return float(mean * size), float(np.sqrt(np.average((relative - mean) ** 2, weights=weights)) * size)


class InputScaling(NamedTuple):
    centres: Floats
    # Infinite for a constant column, which the network then never sees.
    spreads: Floats

    @classmethod
    def learn(cls, columns: Floats, weights: Floats | None) -> "InputScaling":
        centres, spreads = np.array([mean_and_spread(column, weights) for column in columns]).T
        return cls(centres.copy(), np.where(spreads > 0, spreads, np.inf))

    def inputs(self, columns: Floats) -> Floats:
        """The standardised columns, and a row of ones."""
        inputs = np.ones((len(columns) + 1, columns.shape[1]))
        np.subtract(columns, self.centres[:, None], out=inputs[:-1])
        inputs[:-1] /= self.spreads[:, None]
        return inputs


class OutputScaling(NamedTuple):
    """The prediction is `origin` + `unit` × the output node's value."""

    origin: float
    unit: float

    @classmethod
    def learn(cls, y: Floats, mean: float, spread: float, output: Activation) -> "OutputScaling":
        if not isfinite(output.high):
            # Centring would move the zero that a positive output stays above.
            return cls(0.0 if isfinite(output.low) else mean, spread)
        low, high = float(y.min()), float(y.max())
        if output.low <= low and high <= output.high:
            return cls(0.0, 1.0)
        unit = (high - low) / (output.high - output.low)
        return cls(low - unit * output.low, unit)
