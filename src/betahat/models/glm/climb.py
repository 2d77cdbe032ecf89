"""The search for a likelihood's maximum from one start, also on the edge of the valid region."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from betahat.arrays import Floats
from betahat.errors import ConvergenceError
from betahat.models.glm.likelihood import Likelihood
from betahat.solvers.newton import Iterate, Point, Subspace, iterates

MOST_ITERATIONS = 200
# A search that is still going after this many steps in a bounded region is probably stuck at its edge.
_ITERATIONS_BEFORE_BARRIER = 12
_BARRIER_WEIGHTS = 10.0 ** -np.arange(1, 10)
EDGE_NOTE = (
    "The maximum lies on the edge of what the link allows: some fitted means are at the end of their "
    "range. Standard errors and Wald tests are unreliable there."
)


class Stuck(ConvergenceError):
    """A search that ended short of a maximum, at `coefficients`."""

    def __init__(self, message: str, coefficients: Floats) -> None:
        super().__init__(message)
        self.coefficients = coefficients

    def __reduce__(self) -> tuple[type[ConvergenceError], tuple[str]]:
        return ConvergenceError, (str(self),)


class Climb(NamedTuple):
    last: Iterate
    coefficients: Floats
    deviance: float
    iterations: int
    on_edge: bool = False


def climb(
    likelihood: Likelihood,
    start: Point,
    subspace: Subspace,
    stop: Callable[[Iterate], bool] = lambda _: False,
) -> Climb:
    """Search from `start` until it converges or `stop` says so. Anything else is an error."""
    family = likelihood.family
    has_edge = bool(family.edges)
    count, reached = 0, start.coefficients

    def run(objective: Likelihood, point: Point, most: int) -> tuple[Iterate | None, bool]:
        """The last iterate if the search ended well, and whether it was `stop` that ended it."""
        nonlocal count, reached
        for last in islice(iterates(objective, point, subspace), most):
            count, reached = count + 1, last.point.coefficients
            if (stopped := stop(last)) or last.converged:
                return last, stopped
        return None, False

    last, stopped = run(likelihood, start, _ITERATIONS_BEFORE_BARRIER if has_edge else MOST_ITERATIONS)
    on_edge = False
    if last is None and has_edge:
        coefficients, unit = start.coefficients, likelihood.dispersion_near(start.deviance)
        for weight in _BARRIER_WEIGHTS:
            barrier = replace(likelihood, barrier=weight * unit, tolerance=weight / 100)
            last, stopped = run(barrier, barrier.at(coefficients, observed=True), MOST_ITERATIONS)
            if last is None or stopped:
                break
            coefficients = last.point.coefficients
        else:
            inside, stopped = run(likelihood, likelihood.at(coefficients, observed=True), 4)
            last, on_edge = inside or last, inside is None
    if last is None:
        raise Stuck(
            f"The {family.name} model with the {family.link.name} link did not converge in {count} steps. "
            "Its likelihood may have no maximum. Try another link, fewer terms, or start=.",
            reached,
        )
    coefficients, deviance = last.point.coefficients + last.step, last.point.deviance - last.gain
    if family.is_constrained and not stopped:  # The last step may leave the region.
        final = likelihood.at(coefficients, observed=True)
        if final.deviance == np.inf:
            final, on_edge = likelihood.at(last.point.coefficients, observed=True), has_edge
        coefficients, deviance = final.coefficients, final.deviance
    return Climb(last, coefficients, max(deviance, 0.0), count, on_edge)
