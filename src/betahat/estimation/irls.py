"""Iteratively reweighted least squares (IRLS), as Newton's method on a deviance and any penalty.

One pass over the rows gives the deviance D, the score X'u and the information X'WX. Each iteration then

1. solves X'WX step = X'u, which is the weighted least squares problem of IRLS. It uses the observed
   information, or the expected (Fisher scoring) where that would not lead to a maximum;
2. stops if the fall in D that the step promises, Newton's decrement squared, is negligible;
3. shortens the step until D falls (Armijo's rule), and damps it if that fails.

See McCullagh and Nelder (1989, section 2.5), and Boyd and Vandenberghe (2004, chapters 9 and 11).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from betahat.errors import ConvergenceError, worded
from betahat.families.family import Family
from betahat.linalg.absorbed import Absorbed
from betahat.support.arrays import Array, Floats

MOST_ITERATIONS = 200
_MOST_SHORTENINGS = 60
_SHORTENINGS_BEFORE_DAMPING = 4
# A search that is still going after this many steps in a bounded region is probably stuck at its edge.
_ITERATIONS_BEFORE_BARRIER = 12
_BARRIER_WEIGHTS = 10.0 ** -np.arange(1, 10)
EDGE_NOTE = (
    "The maximum lies on the edge of what the link allows: some fitted means are at the end of their "
    "range. Standard errors and Wald tests are unreliable there."
)


class Point(NamedTuple):
    """The deviance, which is infinite outside the valid region, and the log-likelihood's derivatives."""

    coefficients: Floats
    deviance: float
    score: Floats
    # A matrix or, for the `IMPLICIT` subspace, anything that can `solve` for a step.
    information: Any
    least_row_information: float
    # The same without any penalty, which a huge one would swamp.
    unpenalised: "Point | None" = None


class Tolerances(NamedTuple):
    """The changes in a deviance that matter."""

    # A gain below this ends the search. Its step is still taken, and convergence is quadratic.
    enough: float
    # A gain below this may be rounding, if it has stopped shrinking.
    stall: float
    # How far rounding can move the deviance.
    noise: float


class Objective(Protocol):
    """A deviance, with any penalty, as a function of the coefficients."""

    @property
    def family(self) -> Family: ...

    def at(self, coefficients: Floats, *, observed: bool) -> Point: ...

    def tolerances(self, deviance: float) -> Tolerances: ...

    def with_barrier(self, weight: float, deviance: float) -> "Objective":
        """The same with a logarithmic barrier at the family's edges."""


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
            if isinstance(span, slice) or span.ndim == 1:
                kept = np.zeros(information.width, dtype=bool)
                kept[span] = True
                if not kept[-1] and (free := information.keeping(kept)) and free.root is not None:
                    return free.solve(point.score)
            information = np.asarray(information)
        if isinstance(span, np.ndarray) and span.ndim == 2:
            matrix, score = span.T @ information @ span, point.score @ span
        else:
            square = information[span, span] if isinstance(span, slice) else information[span][:, span]
            matrix, score = square.copy(), point.score[span]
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


class _Implicit(Subspace):
    """All directions, for an information that is too large to be formed."""

    def solve(self, point: Point, check: bool) -> Floats | None:
        step: Floats | None = point.information.solve(point.score)
        return step


IMPLICIT = _Implicit(slice(None), np.empty((0, 0)))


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
        """Near an ordinary maximum the gains shrink much faster."""
        return self.ratio > 0.05


class Optimum(NamedTuple):
    last: Iterate
    coefficients: Floats
    deviance: float
    iterations: int
    on_edge: bool = False


class Stuck(ConvergenceError):
    """A search that ended short of a maximum, at `coefficients`."""

    def __init__(self, message: str, coefficients: Floats) -> None:
        super().__init__(message)
        self.coefficients = coefficients

    def __reduce__(self) -> tuple[type[ConvergenceError], tuple[str]]:
        return ConvergenceError, (str(self),)


def iterates(objective: Objective, point: Point, subspace: Subspace) -> Iterator[Iterate]:
    """Each point with the step from it, up to one that has converged or from which no step helps."""
    earlier = np.inf
    while True:
        enough, stall, noise = objective.tolerances(point.deviance)
        # 1. The step. With a canonical link the two informations are the same, and never indefinite.
        step = subspace.solve(point, check=not objective.family.is_canonical)
        if step is None:  # Fisher scoring always points downhill, but converges only linearly.
            step = subspace.solve(objective.at(point.coefficients, observed=False), check=False)
            enough *= 1e-7
        if step is None or not (gain := abs(float(point.score.dot(step)))) < np.inf:
            return
        # 2. The test. Near the maximum each ratio is the square of the last, which tells what will be left.
        ratio = gain / earlier
        leaves_little = 0 < gain * ratio * ratio <= 1e-8 * enough and gain <= 100 * enough
        converged = gain <= enough or leaves_little or earlier <= gain <= stall
        yield (iterate := Iterate(point, step, gain, ratio, converged))
        # 3. The line search.
        if converged or (better := _line_search(objective, iterate, subspace, noise)) is None:
            return
        point, earlier = better, gain


def _line_search(objective: Objective, iterate: Iterate, subspace: Subspace, noise: float) -> Point | None:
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
    for damping in () if subspace is IMPLICIT else 10.0 ** np.arange(-6, 3):
        information = np.asarray(point.information) + damping * subspace.metric
        if (step := subspace.solve(point._replace(information=information), check=True)) is not None:
            trial = objective.at(point.coefficients + step, observed=True)
            if trial.deviance < point.deviance - max(noise, 0.1 * float(point.score @ step)):
                return trial
    return None


def irls(
    objective: Objective, start: Point, subspace: Subspace, stop: Callable[[Iterate], bool] = lambda _: False
) -> Optimum:
    """Iterate from `start` until the search converges or `stop` says so. Anything else is an error.

    Some links let the maximum lie on the edge of the valid means, where plain steps stall. The search then
    follows the central path of a barrier that fades.
    """
    family = objective.family
    has_edge = bool(family.edges)
    count, reached = 0, start.coefficients

    def run(objective: Objective, point: Point, most: int) -> tuple[Iterate | None, bool]:
        """The last iterate if the search ended well, and whether it was `stop` that ended it."""
        nonlocal count, reached
        for last in islice(iterates(objective, point, subspace), most):
            count, reached = count + 1, last.point.coefficients
            if (stopped := stop(last)) or last.converged:
                return last, stopped
        return None, False

    last, stopped = run(objective, start, _ITERATIONS_BEFORE_BARRIER if has_edge else MOST_ITERATIONS)
    on_edge = False
    if last is None and has_edge:
        coefficients = start.coefficients
        for weight in _BARRIER_WEIGHTS:
            barrier = objective.with_barrier(weight, start.deviance)
            last, stopped = run(barrier, barrier.at(coefficients, observed=True), MOST_ITERATIONS)
            if last is None or stopped:
                break
            coefficients = last.point.coefficients
        else:
            inside, stopped = run(objective, objective.at(coefficients, observed=True), 4)
            last, on_edge = inside or last, inside is None
    if last is None:
        raise Stuck(
            f"The {family.name} model with the {family.link.name} link did not converge in {count} steps. "
            "Its likelihood may have no maximum. "
            f"Try another link, fewer terms, or {worded('start=', '--start')}.",
            reached,
        )
    coefficients, deviance = last.point.coefficients + last.step, last.point.deviance - last.gain
    if family.is_constrained and not stopped:  # The last step may leave the region.
        final = objective.at(coefficients, observed=True)
        if final.deviance == np.inf:
            final, on_edge = objective.at(last.point.coefficients, observed=True), has_edge
        coefficients, deviance = final.coefficients, final.deviance
    return Optimum(last, coefficients, max(deviance, 0.0), count, on_edge)
