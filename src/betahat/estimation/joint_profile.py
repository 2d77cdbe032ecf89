"""Many profile limits at once, where the log-likelihood is concave.

A limit is the furthest that a coefficient can go before the deviance rises too much (Venzon and Moolgavkar,
1988). Each step goes to that point of a quadratic model, which starts as Wald's and learns by BFGS updates.
So a pass needs only deviances and scores, and matrix products give those for many limits together.
"""

import operator
from collections.abc import Callable

import numpy as np

from betahat.estimation.likelihood import Likelihood
from betahat.estimation.maximum import Maximum
from betahat.support import parallel, progress
from betahat.support.arrays import Floats

_LIMITS_AT_ONCE = 64
_NUMBERS_IN_CACHE = 16_000
_MOST_STEPS = 30
# A step of this share of the interval's arm is the last, since it leaves an error below its square.
_SHORT_STEP = 1e-4


def joint_limits(maximum: Maximum, rise: float) -> Floats:
    """Each coefficient's two values at which the deviance is higher by `rise`. NaN for those not found."""
    likelihood, optimum = maximum.likelihood, maximum.optimum
    limits = np.full((2, likelihood.model.design.width), np.nan)
    if not (maximum.is_plain and likelihood.family.is_concave and rise > 0):
        return limits
    if not (found := maximum.structure.decomposition.reweighted(optimum.last.point.information)):
        return limits
    # In these coordinates the information at the maximum is the identity.
    kept = np.flatnonzero(found.kept[:-1])
    root = found.inverse[:, kept]

    def at(points: Floats) -> tuple[Floats, Floats]:
        coefficients = optimum.coefficients[:, None] + root @ points.T
        sums = likelihood.over(lambda part: _deviances_and_scores(part, coefficients), operator.add)
        return rise - (sums[:, 0] - optimum.deviance), sums[:, 1:] @ root

    gradients = found.basis.to_model(root)[kept]
    std_errors = np.linalg.norm(gradients, axis=1)
    directions = np.vstack([-gradients, gradients]) / np.tile(std_errors, 2)[:, None]
    # An edge of the valid means can cut a step short anywhere.
    short = _SHORT_STEP**2 if likelihood.family.is_constrained else _SHORT_STEP
    distances = np.empty(len(directions))
    with progress.task("profile") as task:
        for some in parallel.runs(len(directions), _LIMITS_AT_ONCE):
            task.show(some.start, len(directions))
            distances[some] = _furthest(at, directions[some], np.sqrt(rise), short)
    limits[:, kept] = maximum.coefficients[kept] + distances.reshape(2, -1) * [-std_errors, std_errors]
    return limits


def _deviances_and_scores(likelihood: Likelihood, coefficients: Floats) -> Floats:
    """A row for each column of `coefficients`. It is NaN outside the valid region."""
    family, response, offset = likelihood.family, likelihood.response, likelihood.model.frame.offset

    def work(run: slice) -> Floats:
        block, y, weights = likelihood.rows.block(run), response.y[run], response.full_weights[run]
        table, deviances = block.dot(coefficients), np.empty(coefficients.shape[1])
        for some in parallel.runs(len(table), _NUMBERS_IN_CACHE // (len(y) + 1) + 1):
            eta = table[some] if offset is None else table[some] + offset[run]
            mean = family.link.mean(eta)
            deviances[some] = 2 * (family.half_deviances(y, eta, mean) @ weights)
            if family.is_constrained:
                deviances[some][[not family.accepts(*one) for one in zip(eta, mean.value, strict=True)]] = (
                    np.nan
                )
            np.multiply(family.derivatives(y, None, eta, mean).score, weights, out=table[some])
        return np.column_stack([deviances, block.weighted_sums(table)])

    return likelihood.model.total(work)


def _furthest(
    at: Callable[[Floats], tuple[Floats, Floats]], directions: Floats, arm: float, short: float
) -> Floats:
    """How far each unit direction leads. `at` gives how much more the deviances may rise, and the scores."""
    distances, unknown = np.full(len(directions), np.nan), np.arange(len(directions))
    point, step, score = np.zeros_like(directions), arm * directions, np.zeros_like(directions)
    # The inverse information is the identity plus left' right, which gain two rows from each update.
    left = right = np.empty((len(directions), 0, directions.shape[1]))

    def solved(vectors: Floats) -> Floats:
        return np.asarray(vectors + (vectors[:, None] @ left.mT @ right)[:, 0])

    def inner(these: Floats, those: Floats) -> Floats:
        return np.asarray(np.vecdot(these, those)[:, None])

    for _ in range(_MOST_STEPS):
        earlier, (room, score) = score, at(point := point + step)
        fall = earlier - score
        expected, curvature = solved(fall), inner(step, fall)
        partner = ((1 + inner(fall, expected) / curvature) / 2 * step - expected) / curvature
        pair = np.stack([step, partner], axis=1)
        left, right = np.hstack([left, pair]), np.hstack([right, pair[:, ::-1]])
        newton, tangent = solved(score), solved(directions)
        # At a limit the score points straight back along the direction, and this is its length.
        pull = np.sqrt(np.maximum(room[:, None] + inner(score, newton), 0.0) / inner(directions, tangent))
        step = newton + pull * tangent
        miss = np.linalg.norm(np.hstack([step, score + pull * directions]), axis=1) / arm
        distances[unknown] = np.where(miss <= short, np.vecdot(directions, point + step), np.nan)
        if not (is_open := miss > short).any():
            break
        state = unknown, directions, point, step, score, left, right
        unknown, directions, point, step, score, left, right = (array[is_open] for array in state)
    return distances
