"""Limited-memory BFGS, on all the rows at once."""

from collections import deque
from collections.abc import Callable, Iterator
from math import inf, isfinite

import numpy as np

from betahat.solvers.network.objective import Objective, Sample
from betahat.support.arrays import Floats

Function = Callable[[Floats], tuple[float, Floats]]

# It has converged when this many steps together gain less than the tolerance.
_RECENT_STEPS = 20
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-8, 1e-13
_MOST_TRIALS = 50
# A combination of standardised inputs with less variance than this is aliased, and gets no weight.
_LEAST_VARIANCE = 1e-20


class _InverseHessian:
    """The latest steps and changes of gradient, in a ring.

    The two-loop recursion solves with the triangle of their products. Keeping its inverse
    turns the loops into a few matrix products, so that a long memory is cheap.
    """

    def __init__(self, size: int) -> None:
        memory = min(max(200_000 // size, 10), 5 * size, 100)
        self._steps, self._gradient_changes = np.zeros((2, memory, size))
        self._inverse, self._diagonal = np.zeros((memory, memory)), np.zeros(memory)
        self._scale, self.count = 1.0, 0

    def add(self, step: Floats, change: Floats) -> None:
        if not (product := float(step @ change)) > 0:
            return
        slot = self.count % len(self._steps)
        self._steps[slot], self._gradient_changes[slot], self._diagonal[slot] = step, change, product
        self._inverse[slot] = self._inverse[:, slot] = 0
        self._inverse[:, slot] = self._inverse @ (self._steps @ change) / -product
        self._inverse[slot, slot] = 1 / product
        self._scale = product / float(change @ change)
        self.count += 1

    def direction(self, gradient: Floats) -> Floats:
        first = self._inverse @ (self._steps @ gradient)
        rest = self._scale * (gradient - first @ self._gradient_changes)
        second = (self._diagonal * first - self._gradient_changes @ rest) @ self._inverse
        return np.asarray(-rest - second @ self._steps)


def _line_search(
    function: Function, point: Floats, value: float, gradient: Floats, direction: Floats
) -> tuple[Floats, float, Floats] | None:
    """A lower point, if there is one. Bisecting for the weak Wolfe conditions copes with relu's kinks."""
    slope, found = float(gradient @ direction), None
    if not -inf < slope < 0:
        return None
    # A long leap can saturate nodes, which then have no gradient to come back by.
    short, long, length = 0.0, inf, min(1.0, max(1.0, np.abs(point).max() / 2) / np.abs(direction).max())
    for _ in range(_MOST_TRIALS):
        trial = point + length * direction
        new_value, new_gradient = function(trial)
        new_slope = float(new_gradient @ direction)
        if new_value < value + 1e-4 * length * slope and isfinite(new_slope):
            short, found = length, (trial, new_value, new_gradient)
            if new_slope >= 0.9 * slope:
                break
        else:
            long = length
        length = 2 * length if long == inf else (short + long) / 2
        if -slope * (length - short) < 1e-16 * value:
            break
    return found


def descend(function: Function, point: Floats) -> Iterator[tuple[Floats, float]]:
    """The start and each later point, with their values. It ends only at a minimum."""
    value, gradient = function(point)
    inverse_hessian, recent = _InverseHessian(len(point)), deque([inf, value], _RECENT_STEPS + 1)
    yield point, value
    while recent[0] - value > _RELATIVE_TOLERANCE * value + _ABSOLUTE_TOLERANCE:
        found = _line_search(function, point, value, gradient, inverse_hessian.direction(gradient))
        if found is None:
            if not inverse_hessian.count:
                return
            inverse_hessian = _InverseHessian(len(point))
            continue
        inverse_hessian.add(found[0] - point, found[2] - gradient)
        point, value, gradient = found
        recent.append(value)
        yield point, value


def _whitener(sample: Sample, decay: float) -> Floats:
    """A symmetric matrix, for the inputs and the row of ones."""
    weighted = sample.inputs * np.sqrt(sample.weights / sample.weights.sum())
    _, deviations, axes = np.linalg.svd(np.linalg.qr(weighted.T, mode="r"), full_matrices=False)
    variances = deviations**2
    # Where decay outweighs the data, stretching further would make the problem harder again.
    stretch = np.where(variances > _LEAST_VARIANCE, (variances + min(100 * decay, 1)) ** -0.5, 0)
    return np.asarray((axes.T * stretch) @ axes)


def descend_whitened(objective: Objective, sample: Sample, start: Floats) -> Iterator[tuple[Floats, float]]:
    """`descend` in coordinates where the inputs are uncorrelated.

    Among nearly collinear inputs, a plain search gains so slowly that it would seem to have converged.
    """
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
