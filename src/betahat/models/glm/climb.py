"""The search for a likelihood's maximum from one start, also on the edge of the valid region."""

from collections.abc import Callable, Iterator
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
    has_edge = family.is_constrained and family.distribution.is_discrete
    count = 0

    def run(objective: Likelihood, point: Point, most: int) -> tuple[Iterate | None, bool]:
        """The last iterate if the search ended well, and whether it was `stop` that ended it."""
        nonlocal count
        for last in islice(iterates(objective, point, subspace), most):
            count += 1
            if (stopped := stop(last)) or last.converged:
                return last, stopped
        return None, False

    last, stopped = run(likelihood, start, _ITERATIONS_BEFORE_BARRIER if has_edge else MOST_ITERATIONS)
    on_edge = False
    if last is None and has_edge:
        coefficients = start.coefficients
        for barrier in _barriers(likelihood):
            last, stopped = run(barrier, barrier.at(coefficients, observed=True), MOST_ITERATIONS)
            if last is None or stopped:
                break
            coefficients = last.point.coefficients
        else:
            inside, stopped = run(likelihood, likelihood.at(coefficients, observed=True), 4)
            last, on_edge = inside or last, inside is None
    if last is None:
        raise ConvergenceError(
            f"The {family.name} model with the {family.link.name} link did not converge in {count} steps. "
            "Its likelihood may have no maximum. Try another link, fewer terms, or start=."
        )
    coefficients, deviance = last.point.coefficients + last.step, last.point.deviance - last.gain
    if family.is_constrained and not stopped:  # The last step may leave the region.
        final = likelihood.at(coefficients, observed=True)
        if final.deviance == np.inf:
            final, on_edge = likelihood.at(last.point.coefficients, observed=True), has_edge
        coefficients, deviance = final.coefficients, final.deviance
    return Climb(last, coefficients, max(deviance, 0.0), count, on_edge)


def _barriers(likelihood: Likelihood) -> Iterator[Likelihood]:
    """Likelihoods with their maxima inside the region, which approach the given one.

    Moving a response a little way in from the end of its range adds a logarithmic barrier there.
    """
    family, response = likelihood.family, likelihood.response
    distribution = family.distribution
    at_end = ((response.y == distribution.low) | (response.y == distribution.high)) & (
        family.escapes(response.y) == 0
    )
    inward = at_end * ((0.5 if distribution.high < np.inf else response.average or 1.0) - response.y)
    for weight in _BARRIER_WEIGHTS:
        yield replace(
            likelihood, response=replace(response, y=response.y + weight * inward), tolerance=weight / 100
        )
