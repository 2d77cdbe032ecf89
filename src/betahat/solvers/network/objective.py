"""The mean squared error of a network, plus its weight decay."""

from typing import NamedTuple

import numpy as np

from betahat.solvers.network.activations import ACTIVATIONS
from betahat.solvers.network.layers import Architecture
from betahat.support import parallel
from betahat.support.arrays import Floats, Rows


class Sample(NamedTuple):
    """Rows in a network's units."""

    inputs: Floats
    targets: Floats
    # Each row's weight in the loss.
    weights: Floats

    @property
    def rows(self) -> int:
        return len(self.targets)

    def part(self, rows: Rows) -> "Sample":
        return Sample(self.inputs[:, rows], self.targets[rows], self.weights[rows])

    def in_single_precision(self) -> "Sample":
        return Sample(*(np.ascontiguousarray(values, np.float32) for values in self))


class Objective:
    """A function of a *point*, which is the parameters with the output layer's shifted and stretched.

    At zero the output is `mean`, and a unit step moves it by about `spread` at most. A search therefore
    meets the same scale whatever the output's activation.
    """

    def __init__(self, architecture: Architecture, decay: float, mean: float, spread: float) -> None:
        self.architecture, self.decay = architecture, decay
        output, count = ACTIVATIONS[architecture.activations[-1]], architecture.parameter_count
        self._output_bias = output.inverse(mean)
        self._step_scale, self._penalties = np.ones(count), np.full(count, decay)
        architecture.matrices(self._step_scale)[-1][:] = min(
            spread / float(output.derivative(np.array(mean))), 1
        )
        for matrix in architecture.matrices(self._penalties):
            matrix[:, -1] = 0
        self._penalties *= self._step_scale**2

    def parameters(self, point: Floats) -> Floats:
        parameters = point * self._step_scale
        parameters[-1] += self._output_bias
        return parameters

    def _matrices(self, point: Floats, sample: Sample) -> list[Floats]:
        return self.architecture.matrices(self.parameters(point).astype(sample.inputs.dtype, copy=False))

    def error(self, point: Floats, sample: Sample) -> float:
        """The mean squared error alone."""
        matrices = self._matrices(point, sample)

        def of_chunk(rows: slice) -> float:
            inputs, targets, weights = sample.part(rows)
            return float((self.architecture.forward(matrices, inputs)[-1][0] - targets) ** 2 @ weights)

        return sum(map(of_chunk, self.architecture.chunks(sample.rows)))

    def with_gradient(self, point: Floats, sample: Sample) -> tuple[float, Floats]:
        matrices = self._matrices(point, sample)

        def of_chunk(rows: slice) -> tuple[float, Floats]:
            inputs, targets, weights = sample.part(rows)
            values = self.architecture.forward(matrices, inputs)
            residuals = values[-1][0] - targets
            output_gradient = residuals * weights
            return float(residuals @ output_gradient), self.architecture.backward(
                matrices, values, output_gradient
            )

        error, half_gradient = parallel.fold(
            of_chunk, self.architecture.chunks(sample.rows), lambda a, b: (a[0] + b[0], a[1] + b[1])
        )
        decay_gradient = self._penalties * point
        return error + float(decay_gradient @ point), 2 * (half_gradient * self._step_scale + decay_gradient)
