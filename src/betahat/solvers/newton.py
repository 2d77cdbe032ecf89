"""Newton's method for a deviance, with a line search, so that every step goes downhill."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from betahat.arrays import Array, Floats
from betahat.linalg.absorbed import Absorbed

_MOST_SHORTENINGS = 60
_SHORTENINGS_BEFORE_DAMPING = 4


class Point(NamedTuple):
    """The deviance, which is infinite outside the valid region, and the log-likelihood's derivatives."""

    coefficients: Floats
    deviance: float
    score: Floats
    information: Floats | Absorbed
    least_row_information: float


class Scales(NamedTuple):
    """The changes in a deviance that matter."""

    # A gain below this ends the search. Its step is still taken, and convergence is quadratic.
    enough: float
    # A gain below this may be rounding, if it has stopped shrinking.
    stall: float
    # How far rounding can move the deviance.
    noise: float


class Objective(Protocol):
    def at(self, coefficients: Floats, *, observed: bool) -> Point: ...

    @property
    def is_canonical(self) -> bool:
        """Whether the observed information is the expected one, and so never indefinite."""

    def scales(self, deviance: float) -> Scales: ...


@dataclass(frozen=True, eq=False)
class Subspace:
    """Where steps may go: along some of the coordinates, or along the columns of a matrix."""

    span: slice | Array
    # An information matrix that is sound in all those directions, or its triangle.
    system: Floats | Absorbed

    @property
    def metric(self) -> Floats:
        if isinstance(self.system, Absorbed):
            return np.asarray(self.system)
        return self.system[:-1].T @ self.system[:-1]

    def solve(self, point: Point, check: bool) -> Floats | None:
        """The Newton step, or None if `check` finds that it would not lead to a maximum."""
        span, information = self.span, point.information
        if isinstance(information, Absorbed):
            if isinstance(span, slice) and span == slice(-1) and information.root is not None:
                return information.solve(point.score)
            information = np.asarray(information)
        if isinstance(span, np.ndarray) and span.ndim == 2:
            matrix, score = span.T @ information @ span, point.score @ span
        else:
            matrix, score = information[span][:, span].copy(), point.score[span]
        # A ridge the size of rounding keeps a direction that has lost its information solvable.
        diagonal = matrix.reshape(-1)[:: len(matrix) + 1]
        diagonal *= 1 + 1e-14
        diagonal += 1e-200
        try:
            if check:
                np.linalg.cholesky(matrix)
            reduced = np.linalg.solve(matrix, score)
        except np.linalg.LinAlgError:
            return None
        if isinstance(span, np.ndarray) and span.ndim == 2:
            return np.asarray(span @ reduced)
        step = np.zeros(len(point.score))
        step[span] = reduced
        return step


class Iterate(NamedTuple):
    point: Point
    step: Floats
    # The fall in deviance that the step promises: the square of Newton's decrement.
    gain: float
    # That over the last step's; zero for the first.
    ratio: float
    converged: bool

    @property
    def is_slow(self) -> bool:
        return self.ratio > 0.05


def iterates(objective: Objective, point: Point, subspace: Subspace) -> Iterator[Iterate]:
    """Each point with the step from it, up to one that has converged or from which no step helps."""
    earlier = np.inf
    while True:
        enough, stall, noise = objective.scales(point.deviance)
        step = subspace.solve(point, check=not objective.is_canonical)
        if step is None:  # Fisher scoring always points downhill, but converges only linearly.
            step = subspace.solve(objective.at(point.coefficients, observed=False), check=False)
            enough *= 1e-7
        if step is None or not (gain := abs(float(point.score @ step))) < np.inf:
            return
        ratio = gain / earlier
        # Near the maximum each ratio is the square of the last, which tells what the step will leave.
        leaves_little = 0 < gain * ratio * ratio <= 1e-8 * enough and gain <= 100 * enough
        converged = gain <= enough or leaves_little or earlier <= gain <= stall
        yield (iterate := Iterate(point, step, gain, ratio, converged))
        if converged or (better := _downhill(objective, iterate, subspace, noise)) is None:
            return
        point, earlier = better, gain


def _downhill(objective: Objective, iterate: Iterate, subspace: Subspace, noise: float) -> Point | None:
    point, step, gain = iterate.point, iterate.step, iterate.gain
    length = 1.0
    for attempt in range(_MOST_SHORTENINGS):
        trial = objective.at(point.coefficients + length * step, observed=True)
        rise = trial.deviance - point.deviance
        if rise <= noise - 1e-4 * length * gain:
            return trial
        # The minimum of the parabola through what is known, kept within safe bounds.
        length *= min(max(length * gain / (rise + 2 * length * gain), 0.1), 0.5) if rise < np.inf else 0.5
        if attempt == _SHORTENINGS_BEFORE_DAMPING and (damped := _damped(objective, point, subspace, noise)):
            return damped
    return None


def _damped(objective: Objective, point: Point, subspace: Subspace, noise: float) -> Point | None:
    """A Levenberg-Marquardt step.

    A direction that has lost its information makes Newton's step so long that shortening it would
    stop all the other directions too. Damping holds back that direction alone.
    """
    for damping in 10.0 ** np.arange(-6, 3):
        step = subspace.solve(
            point._replace(information=np.asarray(point.information) + damping * subspace.metric), check=True
        )
        if step is not None:
            trial = objective.at(point.coefficients + step, observed=True)
            if trial.deviance < point.deviance - max(noise, 0.1 * float(point.score @ step)):
                return trial
    return None
