"""A trained network in the data's own units, and how to get one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.errors import DataError, setting
from betahat.linalg.constant import is_constant
from betahat.solvers.network.activations import ACTIVATIONS
from betahat.solvers.network.layers import Architecture
from betahat.solvers.network.objective import Objective, Sample
from betahat.solvers.network.scaling import InputScaling, OutputScaling, mean_and_spread
from betahat.solvers.network.training import Trained, train
from betahat.support import parallel, text
from betahat.support.arrays import Floats, Ints, Mask

# With fewer to validate or to train on, the luck of the draw decides the fit.
_LEAST_ROWS = 5


class Observations(NamedTuple):
    # One array row for each input.
    columns: Floats
    y: Floats
    weights: Floats | None

    def take(self, rows: Mask) -> "Observations":
        weights = None if self.weights is None else self.weights[rows]
        return Observations(self.columns.compress(rows, axis=1), self.y[rows], weights)


def hold_out(
    data: Observations, factors: Sequence[Ints], share: float, random: np.random.Generator
) -> tuple[Observations, Observations]:
    """The rows to train on, and a random share to validate on, less any that training cannot spare.

    `factors` has each factor's level codes.
    """
    rows = len(data.y)
    is_held = np.zeros(rows, dtype=bool)
    is_held[random.permutation(rows)[: round(share * rows)]] = True
    # A network learns nothing of a level that it never sees, or from a column that does not vary.
    for codes in factors:
        is_held &= np.isin(codes, codes[~is_held])
    for column in (*data.columns, data.y):
        if len(seen := column[~is_held]) and is_constant(seen) and not is_constant(column):
            is_held &= column == seen[0]
    if min(held := int(is_held.sum()), rows - held) < _LEAST_ROWS:
        raise DataError(
            f"{setting('validation', float(share))} can hold out {held:,} of {text.count(rows, 'row')}, "
            "but early stopping "
            f"needs {_LEAST_ROWS} on each side. Give {setting('validation', None)} to train on every row, "
            "with a larger decay if the response is noisy."
        )
    return data.take(~is_held), data.take(is_held)


class Network(NamedTuple):
    """All that a prediction needs."""

    architecture: Architecture
    parameters: Floats
    input_scaling: InputScaling
    output_scaling: OutputScaling

    def predict(self, columns: Floats) -> Floats:
        matrices, (origin, unit) = self.architecture.matrices(self.parameters), self.output_scaling
        outputs = [
            self.architecture.forward(matrices, self.input_scaling.inputs(columns[:, rows]))[-1][0]
            for rows in self.architecture.chunks(columns.shape[1])
        ]
        return np.asarray(origin + unit * np.concatenate(outputs))


def fit_network(
    architecture: Architecture,
    training: Observations,
    validation: Observations | None,
    *,
    decay: float,
    random: np.random.Generator,
    max_steps: int,
) -> tuple[Network, Trained]:
    """Scale the data and train. Errors about the response are left for `blaming` to complete."""
    output = ACTIVATIONS[name := architecture.activations[-1]]
    mean, spread = mean_and_spread(training.y, training.weights)
    if not spread:
        raise DataError("every row to train on has the same value, so there is nothing to learn")
    input_scaling = InputScaling.learn(training.columns, training.weights)
    origin, unit = output_scaling = OutputScaling.learn(training.y, mean, spread, output)
    if not output.low < (mean - origin) / unit < output.high:
        raise DataError(f'the mean is {mean:g}, which output="{name}" cannot reach. Use output="identity"')

    def scaled(data: Observations) -> Sample:
        weights = np.ones(len(data.y)) if data.weights is None else data.weights / data.weights.max()
        # The error is that of the standardised response, whatever the output's unit.
        weights = weights * ((unit / spread) ** 2 / weights.sum())
        return Sample(input_scaling.inputs(data.columns), (data.y - origin) / unit, weights)

    objective = Objective(architecture, decay, (mean - origin) / unit, spread / unit)
    # Threads in BLAS would make the rounding, and so the whole search, depend on the number of cores.
    with parallel.serial_blas:
        trained = train(objective, scaled(training), validation and scaled(validation), random, max_steps)
    return Network(architecture, trained.parameters, input_scaling, output_scaling), trained
