"""The least value of a criterion within bounds, by Newton's method on the log smoothing parameters.

Newton's method finds only the nearest minimum, and nears an infinite lambda one unit at a time. So it
alternates with a scan of each lambda over its whole range. Where terms compete for the same signal, two
lambdas may have to move at once, so the search also starts again from elsewhere.
"""

from contextlib import suppress

import numpy as np

from betahat.errors import ConvergenceError
from betahat.estimation.smoothing.criteria import Criterion, Solved
from betahat.support.arrays import Floats

_MOST_CYCLES = 100
_STEPS_BETWEEN_SCANS = 10
_MOST_HALVINGS = 30
_LONGEST_STEP = 8.0
_SCAN_STEP = 0.5
# The gains that end the search, and that justify a jump.
_ENOUGH, _WORTH_A_JUMP = 1e-10, 1e-7
# A step that promises more than this, yet gains nothing, is no matter of rounding.
_STUCK = 0.01
# Terms compete if their columns correlate more than this.
_COMPETING = 0.25
# Further starts shift all the log lambdas either way, and then raise a few, one at a time.
_SHIFT, _RAISE, _MOST_RAISED = 4.0, 8.0, 3
_DISTINCT, _NEAR_TIE = 1e-5, 0.1
NOT_CONVERGED = (
    "The search for the smoothing parameters did not converge. "
    "Lower k, drop terms that repeat each other, or fix some of them with sp. REML is steadier than GCV."
)


def noise(criterion: Criterion, solved: Solved) -> float:
    """How far rounding can move the criterion."""
    return 1e-12 * (criterion.size or solved.misfit) + 1e-11


def _scanned(criterion: Criterion, solved: Solved, low: Floats, high: Floats) -> Solved:
    for place, (first, last) in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
        # From the top, so that of equal values the smoothest wins.
        grid = np.arange(last, first - 1e-9, -_SCAN_STEP)
        values, needed = (
            criterion.along(solved, place, grid),
            solved.value - _WORTH_A_JUMP - noise(criterion, solved),
        )
        if values[best := values.argmin()] < needed:
            log_lams = solved.log_lams.copy()
            log_lams[place] = grid[best]
            if (trial := criterion.at(log_lams)).value < needed:
                solved = trial
    return solved


def _step(gradient: Floats, hessian: Floats) -> Floats:
    """Newton's, with negative curvature turned round, and a damping that vanishes with the gradient."""
    damping = np.abs(gradient) / _LONGEST_STEP + 1e-12
    scale = 1 / np.sqrt(np.abs(hessian.diagonal()) + damping)
    curvatures, axes = np.linalg.eigh(hessian * scale * scale[:, None])
    convex = (axes * np.abs(curvatures)) @ axes.T + np.diag(damping * scale * scale + 1e-12)
    return np.asarray(-scale * np.linalg.solve(convex, scale * gradient))


def _descended(criterion: Criterion, solved: Solved, low: Floats, high: Floats) -> tuple[Solved, bool]:
    """The point after a few steps, and whether it is a minimum."""
    for _ in range(_STEPS_BETWEEN_SCANS):
        here, (gradient, hessian) = solved.log_lams, criterion.slopes(solved)
        free = np.flatnonzero(np.where(gradient > 0, here > low, here < high))
        step = np.zeros(len(here))
        step[free] = _step(gradient[free], hessian[free[:, None], free])
        if (gain := -float(gradient @ step)) < _ENOUGH:
            return solved, True
        for _ in range(_MOST_HALVINGS):
            trial = criterion.at((here + step).clip(low, high))
            if trial.value <= solved.value + noise(criterion, solved):
                break
            step /= 2
        if not trial.value < solved.value:
            if not gain < _STUCK:
                raise ConvergenceError(NOT_CONVERGED)
            return (trial if trial.value <= solved.value + noise(criterion, solved) else solved), True
        solved = trial
    return solved, False


def minimum(criterion: Criterion, start: Solved, low: Floats, high: Floats) -> Solved:
    if start.value == np.inf:
        raise ConvergenceError(NOT_CONVERGED)
    solved, is_minimum = start, not len(low)
    for _ in range(_MOST_CYCLES):
        scanned = _scanned(criterion, solved, low, high)
        if is_minimum and scanned is solved:
            return solved
        solved, is_minimum = _descended(criterion, scanned, low, high)
    raise ConvergenceError(NOT_CONVERGED)


def _compete(criterion: Criterion) -> bool:
    """Otherwise the criterion is nearly a sum of a function of each lambda, and the scans suffice."""
    gram, supports = criterion.quadratic.gram, criterion.penalties > 0
    sizes = np.sqrt(np.abs(gram.diagonal()))
    is_close = np.abs(gram) > _COMPETING * sizes * sizes[:, None]
    neighbours = np.array([is_close[support].any(axis=0) for support in supports])
    return bool(np.triu(neighbours @ supports.T, 1).any())


def rival_minimum(
    criterion: Criterion, found: Solved, start: Floats, low: Floats, high: Floats
) -> Solved | None:
    """The least of the other minima that other starts lead to, if it is lower than that found, or may be."""
    if len(start) < 2 or not _compete(criterion):
        return None
    # Where the deviance is only nearly quadratic, a near tie may turn out the other way.
    rival, needed = None, found.value + _NEAR_TIE * bool(criterion.quadratic.tilt.any())
    wiggliest = np.argsort(found.log_lams - start)[:_MOST_RAISED]
    # Raising a lambda that ended higher still would lead to the same place.
    raised = [place for place in wiggliest if found.log_lams[place] < start[place] + _RAISE]
    for shift in (_SHIFT, -_SHIFT, *(_RAISE * np.eye(len(start))[raised])):
        with suppress(ConvergenceError):
            other = minimum(criterion, criterion.at((start + shift).clip(low, high)), low, high)
            if other.value < needed and abs(other.value - found.value) > _DISTINCT + noise(criterion, found):
                rival, needed = other, other.value
    return rival
