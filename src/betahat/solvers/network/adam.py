"""Adam on small batches of rows, for data so long that a step on all of it would be wasteful."""

from collections.abc import Iterator
from math import sqrt

import numpy as np

from betahat.solvers.network.objective import Objective, Sample
from betahat.support.arrays import Floats

_BATCH_ROWS = 512
_LEAST_BATCHES_A_ROUND = 100
# The decay rates of the running means of the gradient and of its square.
_BETA_1, _BETA_2 = 0.9, 0.99
# Decay takes unused weights towards the subnormal numbers, on which arithmetic is very slow.
_NEGLIGIBLE = 1e-10


class Adam:
    def __init__(self, objective: Objective, sample: Sample, random: np.random.Generator) -> None:
        self._objective, self._random = objective, random
        architecture = objective.architecture
        # The logistic function has a quarter of the others' slope, so its weights have further to go.
        base_rate = 0.12 if set(architecture.activations[:-1]) == {"logistic"} else 0.03
        self.learning_rate = base_rate / sqrt(max(*architecture.sizes, 16))
        count = -(-sample.rows // _BATCH_ROWS)
        self._batches = [
            sample.part(rows).in_single_precision()
            for rows in np.array_split(random.permutation(sample.rows), count)
        ]
        for batch in self._batches:
            batch.weights[:] *= count

    def _order(self) -> Iterator[Sample]:
        while True:
            yield from (self._batches[k] for k in self._random.permutation(len(self._batches)))

    def rounds(self, point: Floats) -> Iterator[tuple[Floats, float]]:
        """The start, and then the mean point and mean value of each round of batches, without end.

        The mean point has far less of the batches' noise than the last.
        """
        gradient_at, order = self._objective.with_gradient, self._order()
        # A round should cost more than scoring the validation rows after it.
        length = max(_LEAST_BATCHES_A_ROUND, len(self._batches) // 4)
        yield point, float(np.mean([gradient_at(point, batch)[0] for batch in self._batches[:length]]))
        point, updates = point.copy(), 0
        momentum, second_moment = np.zeros((2, len(point)))
        while True:
            total_point, total_value = np.zeros(len(point)), 0.0
            for _ in range(length):
                value, gradient = gradient_at(point, next(order))
                updates += 1
                momentum += (1 - _BETA_1) * (gradient - momentum)
                second_moment += (1 - _BETA_2) * (gradient * gradient - second_moment)
                # Leaving the momentum's bias uncorrected makes the first steps gentle.
                point -= (
                    self.learning_rate
                    * sqrt(1 - _BETA_2**updates)
                    * momentum
                    / (np.sqrt(second_moment) + 1e-8)
                )
                total_point += point
                total_value += value
            for values in (point, momentum):
                values[np.abs(values) < _NEGLIGIBLE] = 0
            yield total_point / length, total_value / length
