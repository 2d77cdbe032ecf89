"""A search in coordinates where the inputs are uncorrelated.

Among nearly collinear inputs, a plain search gains so slowly that it would seem to have converged.
"""

from collections.abc import Iterator

import numpy as np

from betahat.arrays import Floats
from betahat.solvers.network.objective import Objective, Sample
from betahat.solvers.network.quasi_newton import descend

# A combination of standardised inputs with less variance than this is aliased, and gets no weight.
_LEAST_VARIANCE = 1e-20


def _whitener(sample: Sample, decay: float) -> Floats:
    """A symmetric matrix, for the inputs and the row of ones."""
    rooted = sample.inputs * np.sqrt(sample.shares / sample.shares.sum())
    _, deviations, axes = np.linalg.svd(np.linalg.qr(rooted.T, mode="r"), full_matrices=False)
    variances = deviations**2
    # Where decay outweighs the data, stretching further would make the problem harder again.
    stretch = np.where(variances > _LEAST_VARIANCE, (variances + min(100 * decay, 1)) ** -0.5, 0)
    return np.asarray((axes.T * stretch) @ axes)


def descend_whitened(objective: Objective, sample: Sample, start: Floats) -> Iterator[tuple[Floats, float]]:
    whitener = _whitener(sample, objective.decay)

    # Being symmetric, the same map takes points out of these coordinates and gradients into them.
    def mapped(vector: Floats) -> Floats:
        first = objective.architecture.matrices(vector := vector.copy())[0]
        first[:] = first @ whitener
        return vector

    def function(point: Floats) -> tuple[float, Floats]:
        value, gradient = objective.with_gradient(mapped(point), sample)
        return value, mapped(gradient)

    return ((mapped(point), value) for point, value in descend(function, start))
