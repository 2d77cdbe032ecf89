"""Coordinate descent on sparse columns, with momentum between sweeps.

Momentum cuts the sweeps from about the condition number to its square root, and is dropped whenever
it points uphill (O'Donoghue and Candès, 2015). Unlike conjugate gradients, it loses nothing when a
coefficient reaches zero.
"""

from typing import Any

import numpy as np

from betahat.arrays import Floats, Ints
from betahat.jit import Kernel
from betahat.solvers.net.quadratic import Penalty

_MOST_SWEEPS = 5_000


@Kernel
def _sweep(
    starts: Ints,
    rows: Ints,
    values: Floats,
    weighted: Floats,
    diagonal: Floats,
    penalty: Penalty,
    b: Floats,
    score: Floats,
) -> float:
    """Minimise along each column in turn, updating the rows' `score`. Returns the largest pull met."""
    largest = 0.0
    # There and back makes the iteration symmetric. With momentum, one way alone can spiral outward.
    for turn in range(2 * len(b) - 1):
        j = min(turn, 2 * len(b) - 2 - turn)
        pull = diagonal[j] * b[j]
        for k in range(starts[j], starts[j + 1]):
            pull += values[k] * score[rows[k]]
        new = np.sign(pull) * max(abs(pull) - penalty.l1[j], 0.0) / (diagonal[j] + penalty.l2[j])
        change = new - b[j]
        if change != 0:
            b[j], largest = new, max(largest, abs(change) * (diagonal[j] + penalty.l2[j]))
            for k in range(starts[j], starts[j + 1]):
                score[rows[k]] -= change * weighted[k]
    return largest


def descend(
    matrix: Any, curvature: Floats, score: Floats, penalty: Penalty, start: Floats, tolerance: float
) -> Floats:
    """Minimise the quadratic that has the rows' `score` and `curvature` at `start`, plus the penalty."""
    weighted = matrix.data * curvature[matrix.indices]
    columns = np.repeat(np.arange(len(start)), np.diff(matrix.indptr))
    diagonal = np.bincount(columns, weighted * matrix.data, len(start)) + 1e-300
    # Unsigned indices spare the compiled loop its test for negative ones.
    starts, rows = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32)
    # The loop is too fine for NumPy to help, so there is no point in waiting to compile it.
    sweep = _sweep.compiled
    now, before, run = np.append(start, score), np.append(start, score), 0
    for _ in range(_MOST_SWEEPS):
        b = now[: len(start)]
        ahead = b.copy()
        if sweep(starts, rows, matrix.data, weighted, diagonal, penalty, b, now[len(start) :]) <= tolerance:
            return b
        np.subtract(now, before, out=before)
        run = 0 if np.einsum("i,i", ahead - b, before[: len(start)]) > 0 else run + 1
        before *= run / (run + 3)
        before += now
        now, before = before, now
    return before[: len(start)]
