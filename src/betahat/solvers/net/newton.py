"""Newton's method on a working set of columns.

`chord_steps` is the fast form, for a batch of lambdas. `proximal_newton` is the safe one, for a lambda at
which that fails.
"""

from typing import NamedTuple

import numpy as np

from betahat.errors import ConvergenceError
from betahat.solvers.net.active_set import Penalty
from betahat.solvers.net.elimination import NewtonStep, keeps_sign
from betahat.solvers.net.working_set import WorkingSet
from betahat.support.arrays import Floats

_MOST_STEPS = 200
# One Hessian serves as long as the steps with it shrink the error by this much on average.
_CONTRACTION = 0.55
# An error within the tolerance may be this many times what that rate asks.
_GRACE = 100
# Rough steps are counted on to shrink it this much at least, so they end before their rounding shows.
_ROUGH_CONTRACTION = 0.05

NOT_CONVERGED = (
    "The elastic net did not converge at lambda = {:.6g}. The unpenalised columns may separate the "
    "response, or the link may have no valid minimum. Use larger lambdas, or penalise every column."
)


class Found(NamedTuple):
    """The coefficients, the loss and the scores, with a row for each lambda."""

    b: Floats
    values: Floats
    scores: Floats


def _along_last_move(here: Floats, last: Floats, residual: Floats, ridge: Floats) -> Floats:
    """The minimum on the line through two points, each of which is coefficients and scores."""
    move = here - last
    length = np.vecdot(residual, move[0]) / (np.vecdot(move[0], ridge * move[0] - move[1]) + 1e-300)
    return np.asarray(here + length.clip(-1, 1)[:, None] * move)


def chord_steps(working: WorkingSet, newton: NewtonStep, lams: Floats, b: Floats) -> Found:
    """Step from each row of `b` with one fixed Hessian, so that a pass over the rows is a matrix product.

    There is no line search. It returns the first few lambdas, those that converged.
    """
    if working.has_rough and len(lams) > 1:
        near = _chord_steps(working, newton, lams, b, is_rough=True).b
        b = np.concatenate([near, b[len(near) :]])
    return _chord_steps(working, newton, lams, b, is_rough=False)


def _chord_steps(working: WorkingSet, newton: NewtonStep, lams: Floats, b: Floats, is_rough: bool) -> Found:
    """Rough steps end where the next error is likely to be within the tolerance. They give only `b`."""
    penalty, count = newton.penalty, len(lams)
    found, unsolved = Found(np.empty(b.shape), np.empty(count), np.empty(b.shape)), np.arange(count)
    # The most that the next error may be, the last one, and where the last step went from.
    limit, before, point = np.full(count, np.inf), np.zeros(count), None
    while True:
        b = b.astype(np.float32).astype(np.float64) if is_rough else b
        values, scores = working.at(b, is_rough)
        found.b[unsolved], found.values[unsolved], found.scores[unsolved] = b, values, scores
        residual, tolerance = penalty.kkt_residual(b, scores, lams[:, None]), working.tolerance(b)
        error = np.abs(residual).max(axis=1)
        # Within the tolerance the error may stall for a few more steps, while they get short enough.
        is_hopeful = error < np.maximum(limit, np.minimum(tolerance, _GRACE * limit))
        is_left = np.logical_and.accumulate((values < np.inf) & is_hopeful)
        count = count if is_left[-1] else int(unsolved[is_left.argmin()])
        if not is_left[0] or (working.is_linear and (error <= tolerance).all()):
            break
        here = np.array([b, scores])
        point = here if point is None else _along_last_move(here, point, residual, lams[:, None] * penalty.l2)
        moved = b.copy()
        moved[is_left] = newton.step(lams[is_left], *point[:, is_left])
        if is_rough:
            found.b[unsolved] = moved
            is_left &= error * np.fmin(error / before, _ROUGH_CONTRACTION) > tolerance / 3
        else:
            is_left &= (error > tolerance) | (np.abs(moved - b).max(axis=1) > working.longest_last_step)
        b, limit, before = moved, np.minimum(_CONTRACTION * limit, 2 * error), error
        if not is_left.any():
            break
        if not is_left.all():
            unsolved, lams, b = unsolved[is_left], lams[is_left], b[is_left]
            limit, before, point = limit[is_left], before[is_left], point[:, is_left]
    return Found(*(part[:count] for part in found))


def proximal_newton(working: WorkingSet, whole: Penalty, lams: Floats, b: Floats) -> Found:
    """Proximal Newton steps with a line search, for one lambda (Lee, Sun and Saunders, 2014)."""
    penalty, lam = whole.of(working.members), float(lams[0])
    values, scores = working.at(b)
    for steps in range(_MOST_STEPS if values[0] < np.inf else 0):
        working.reweigh(b[0], 0.0)
        core = keeps_sign(b[0], b, penalty)
        # If rounding holds least squares up, the active-set method takes all of it.
        core &= steps < 3 or not working.is_linear or working.is_wider_than_tall(int(core.sum()))
        newton = NewtonStep(working, whole, lam, b[0], core)
        moved = newton.step(lams, b, scores)
        step, objective = moved - b, values[0] + penalty.value(b[0], lam)
        is_near = np.abs(penalty.kkt_residual(b, scores, lam)).max() <= working.tolerance(b[0])
        if newton.is_exact(lams) or (is_near and np.abs(step).max() <= working.longest_last_step):
            return Found(moved, *working.at(moved))
        for length in 0.5 ** np.arange(40):
            trial = b + length * step
            values, scores = working.at(trial)
            if working.is_linear or values[0] + penalty.value(trial[0], lam) <= objective * (1 + 1e-12):
                break
        else:
            break
        b = trial
    raise ConvergenceError(NOT_CONVERGED.format(lam))
