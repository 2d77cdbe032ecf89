"""The Frisch-Newton interior point method (Portnoy and Koenker, 1997), with Mehrotra's (1992) corrector.

It solves the dual: maximise y'a subject to X'a = (1 - tau) X'w and 0 <= a <= w. The coefficients are the
multipliers of the equations. It only has to come near the optimum, since the simplex method finishes.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from betahat.linalg.gram import weighted_gram
from betahat.support.arrays import Floats

_MAX_ITERATIONS = 60
_TO_BOUNDARY = 0.9995


class _Point(NamedTuple):
    coefficients: Floats
    # a and w - a.
    slacks: Floats
    # The negative and positive parts of the residuals, which are complementary to those.
    parts: Floats


def _step_length(values: Floats, change: Floats) -> float:
    return _TO_BOUNDARY / max(-float((change / values).min()), _TO_BOUNDARY)


def _advanced(x: Floats, point: _Point) -> _Point:
    coefficients, slacks, parts = point
    ratios = parts / slacks
    scaling = 1 / (ratios[0] + ratios[1])
    inverse = np.linalg.inv(weighted_gram(x, scaling, None))

    def newton(wanted: Floats) -> tuple[_Point, float, float]:
        """The direction that changes each slack × part by slack × `wanted`, and how far each can go."""
        pull = wanted[0] - wanted[1]
        move = inverse @ (x @ (scaling * pull))
        change = scaling * (pull - move @ x)
        changes = np.array([change, -change])
        way = _Point(move, changes, wanted - ratios * changes)
        return way, _step_length(slacks, way.slacks), _step_length(parts, way.parts)

    way, primal, dual = newton(-parts)
    gap = np.vdot(slacks, parts)
    predicted = np.vdot(slacks + primal * way.slacks, parts + dual * way.parts)
    barrier = (predicted / gap) ** 3 * gap / slacks.size
    way, primal, dual = newton((barrier - way.slacks * way.parts) / slacks - parts)
    return _Point(
        coefficients + dual * way.coefficients, slacks + primal * way.slacks, parts + dual * way.parts
    )


def interior_point(x: Floats, y: Floats, weights: Floats, tau: float, start: Floats) -> Floats:
    """Coefficients a few vertices from the optimum. `x` has an array row for each column."""
    width, rows = x.shape
    residuals, usual_weight = y - start @ x, np.median(weights)
    margin = np.abs(residuals).mean() * usual_weight / weights
    point = _Point(start, np.outer([1 - tau, tau], weights), np.maximum([-residuals, residuals], 0) + margin)
    nearby = min(2 * width, rows - 1)
    with suppress(np.linalg.LinAlgError):
        for _ in range(_MAX_ITERATIONS):
            # The residuals next to zero show how far apart the vertices are here.
            spacing = np.partition(np.abs(point.parts[1] - point.parts[0]), nearby)[nearby]
            if not np.vdot(point.slacks, point.parts) > spacing * usual_weight:
                break
            if not np.isfinite((following := _advanced(x, point)).coefficients).all():
                break
            point = following
    return point.coefficients
