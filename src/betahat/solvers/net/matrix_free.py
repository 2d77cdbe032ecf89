"""The elastic net with too many non-zero coefficients to hold their Gram matrix.

Only products with the columns are needed. For dense columns each step fixes the signs, takes a damped
Newton step by conjugate gradients, and sets to zero what changed sign (Keskar, Nocedal, Öztoprak and
Wächter, 2016). For sparse ones it solves the quadratic model by coordinate descent.
"""

from collections.abc import Callable

import numpy as np

from betahat.arrays import Floats
from betahat.errors import ConvergenceError
from betahat.solvers.net.columns import Columns
from betahat.solvers.net.coordinates import descend
from betahat.solvers.net.loss import Loss
from betahat.solvers.net.quadratic import Penalty
from betahat.solvers.net.working_set import NOT_CONVERGED, TOLERANCE, Solved

_MOST_STEPS = 5_000
_MOST_DESCENTS = 100
_MOST_PRODUCTS = 200


def _conjugate_gradients(
    times: Callable[[Floats], Floats], pull: Floats, diagonal: Floats, share: float
) -> Floats:
    step, rest = np.zeros_like(pull), pull.copy()
    direction = rest / diagonal
    size = first = rest @ direction
    for _ in range(_MOST_PRODUCTS):
        image = times(direction)
        length = size / (direction @ image)
        step += length * direction
        rest -= length * image
        scaled = rest / diagonal
        size, before = rest @ scaled, size
        if size <= share * share * first:
            break
        direction = scaled + size / before * direction
    return step


def _on_signs(matrix: Floats, curvature: Floats, ridge: Floats, pull: Floats, is_settled: bool) -> Floats:
    def times(v: Floats) -> Floats:
        return np.asarray(matrix @ (curvature * (v @ matrix)) + ridge * v)

    return _conjugate_gradients(times, pull, curvature.sum() + ridge, 1e-3 if is_settled else 0.1)


def minimise(columns: Columns, loss: Loss, penalty: Penalty, lam: float, b: Floats, size: float) -> Solved:
    linear = b @ columns.matrix
    value, rows_score = loss.at(linear)
    damping = 1e-4
    step: Floats
    for _ in range(_MOST_DESCENTS if columns.is_sparse else _MOST_STEPS):
        score = columns.matrix @ rows_score
        pull = penalty.pull(b, score, lam)
        if (error := float(np.abs(pull).max())) <= TOLERANCE * size:
            return Solved(b, float(value))
        free = np.flatnonzero(
            (b != 0) | (np.abs(score) > (0.8 if columns.is_sparse else 1) * lam * penalty.l1)
        )
        free = np.arange(len(b)) if len(free) >= len(b) - 1 else free
        matrix = columns.matrix if len(free) == len(b) else columns.take(free).matrix
        own, curvature, start = penalty.of(free), loss.curvature(linear), b[free]
        if columns.is_sparse:
            tolerance = max(TOLERANCE * size / 2, 0.0 if loss.family.is_linear else 0.03 * error)
            step = (
                descend(matrix, curvature, rows_score, Penalty(lam * own.l1, lam * own.l2), start, tolerance)
                - start
            )
            signs = np.zeros(len(free))
        else:
            is_settled = not ((start == 0) & (pull[free] != 0) & (own.l1 > 0)).any()
            step = _on_signs(
                matrix, curvature, lam * own.l2 + damping * curvature.sum(), pull[free], is_settled
            )
            signs = np.asarray(np.where(start == 0, np.sign(pull[free]), np.sign(start)) * (own.l1 > 0))
            step[(signs == 0) & (own.l1 > 0)] = 0.0
        objective = value + own.value(start, lam)
        for length in 0.5 ** np.arange(30 if columns.is_sparse else 8):
            trial = start + length * step
            trial[trial * signs < 0] = 0.0
            trial_linear = trial @ matrix
            trial_value, trial_score = loss.at(trial_linear)
            if trial_value + own.value(trial, lam) <= objective * (1 + 1e-12):
                b, linear, value, rows_score = b.copy(), trial_linear, trial_value, trial_score
                b[free] = trial
                break
        damping = max(damping / 4, 1e-10) if length == 1 else damping / length
        if damping > 1e30:
            break
    raise ConvergenceError(NOT_CONVERGED.format(lam))
