"""Coordinate descent on sparse columns, for many lambdas at once, with momentum between sweeps.

Each lambda has a lane of a vector, so one walk through the columns serves them all. The unknown is
the step from a known point, for which single precision is enough.

Momentum cuts the sweeps from about the condition number to its square root, and is dropped whenever
it points uphill (O'Donoghue and Candès, 2015). Unlike conjugate gradients, it loses nothing when a
coefficient reaches zero.
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.arrays import Array, Floats
from betahat.jit import Kernel
from betahat.jit.lanes import LANES, greater, lesser, load, store, table
from betahat.solvers.net.quadratic import Penalty

_MOST_SWEEPS = 1_500
# After this many sweeps the later lambdas, which are the slowest, no longer hold up the others.
_PATIENCE = 25
# Momentum piles up the rounding in the rows' scores, so this often they are worked out from the steps.
_REFRESH = 40
# Rounding keeps a step changing by about this share of itself.
_NOISE = 2e-6


class _Model(NamedTuple):
    """Tables, or vectors where the lambdas do not differ. All but the first have a row for each column."""

    curvature: Array
    # The pull at the known point on a coefficient that is to be positive, or negative.
    if_positive: Array
    if_negative: Array
    to_zero: Array
    diagonal: Array
    with_ridge: Array


@Kernel
def _sweep(starts: Array, rows: Array, values: Array, model: _Model, now: Array, largest: Array) -> None:
    """Minimise along each column in turn. `now` has the change in each row's score, and then the steps."""
    width, height = len(starts) - 1, len(model.curvature)
    curvature, if_positive, if_negative, to_zero, diagonal, with_ridge = model
    most = load(largest, 0) * 0
    # There and back makes the iteration symmetric. With momentum, one way alone can spiral outward.
    for turn in range(2 * width - 1):
        j = min(turn, 2 * width - 2 - turn)
        old, own = load(now, height + j), load(with_ridge, j)
        pull, scale = load(diagonal, j) * old, 1 / own
        for k in range(starts[j], starts[j + 1]):
            pull = pull + values[k] * load(now, rows[k])
        low, high = (load(if_positive, j) + pull) * scale, (load(if_negative, j) + pull) * scale
        new = greater(low, lesser(load(to_zero, j), high))
        store(now, height + j, new)
        change = new - old
        most = greater(most, (greater(change, old - new) - _NOISE * greater(new, 0 - new)) * own)
        for k in range(starts[j], starts[j + 1]):
            store(now, rows[k], load(now, rows[k]) - change * (values[k] * load(curvature, rows[k])))
    store(largest, 0, most)


@Kernel
def _carry_on(now: Array, before: Array, ahead: Array, runs: Array, share: Array) -> None:
    """Add momentum to `now`, which the last sweep reached from `ahead`. It becomes `before`."""
    height, uphill = len(now) - len(ahead), load(share, 0) * 0
    for j in range(len(ahead)):
        step = load(now, height + j)
        uphill = uphill + (load(ahead, j) - step) * (step - load(before, height + j))
    store(share, 0, uphill)
    for lane in range(LANES):
        runs[lane] = 0 if share[0, lane] > 0 else runs[lane] + 1
        share[0, lane] = runs[lane] / (runs[lane] + 3)
    for i in range(len(now)):
        here = load(now, i)
        there = here + load(share, 0) * (here - load(before, i))
        store(before, i, here)
        store(now, i, there)
        if i >= height:
            store(ahead, i - height, there)


def _lanes(values: Floats) -> Array:
    """A row for each lambda, as a table. Spare lanes are zero."""
    out: Array = table(values.shape[1])
    out[:, : len(values)] = values.T
    return out


def descend(
    matrix: Any,
    curvature: Floats,
    score: Floats,
    penalty: Penalty,
    b: Floats,
    errors: Floats,
    tolerance: Floats,
) -> Floats:
    """Minimise the quadratics that have the columns' `score` and the rows' `curvature` at `b`.

    Each argument but `matrix` has a row for each lambda, though one `curvature` may serve them all.
    The `errors` in the optimality conditions are to fall to the `tolerance`.
    """
    # In these units nothing leaves the range of single precision.
    weight = curvature.sum(axis=-1, keepdims=True)
    unit, curvature = tolerance[:, None] / weight, curvature / weight
    weights = _lanes(curvature) if curvature.ndim == 2 else curvature.astype(np.float32)
    values = matrix.data.astype(np.float32)
    single, squares = (
        type(matrix)((v, matrix.indices, matrix.indptr), matrix.shape) for v in (values, values**2)
    )
    diagonal = squares @ weights + 1e-20
    smooth, bound = (score - penalty.l2 * b) / tolerance[:, None], penalty.l1 / tolerance[:, None]
    to_zero = _lanes(b / -unit)
    model = _Model(
        weights,
        _lanes(smooth - bound),
        _lanes(smooth + bound),
        to_zero,
        diagonal,
        diagonal.reshape(len(diagonal), -1) + _lanes(penalty.l2 / weight) if penalty.l2.any() else diagonal,
    )
    # Unsigned indices spare the compiled loop its test for negative ones.
    columns = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), values
    width, height = matrix.shape
    now, before, ahead = table(height + width), table(height + width), table(width)
    largest, share, runs = table(1), table(1), np.zeros(LANES)
    least, idle = np.inf, 0
    for sweeps in range(_MOST_SWEEPS):
        _sweep.compiled(*columns, model, now, largest)
        met = largest[0, : len(b)]
        if not sweeps:  # Among correlated columns, a sweep meets less than the pull that it starts with.
            scale = np.maximum(errors / tolerance / (met + 1e-20), 1.0) * (met > 0)
            first = (met * scale).max()
        error = (met * scale)[: len(b) if sweeps < _PATIENCE else (len(b) + 1) // 2].max()
        least, idle = (error, 0) if error < least else (least, idle + 1)
        # Near the goal and far from the start, it may be rounding that stops the progress.
        if not error > 1 or (least < first / 30 and idle > 5 * least + sweeps / 4):
            break
        _carry_on.compiled(now, before, ahead, runs, share)
        if sweeps % _REFRESH == _REFRESH - 1:
            for state in (now, before):
                state[:height] = -(single.T @ state[height:]) * weights.reshape(height, -1)
    steps = now[height:]
    return np.where((steps == to_zero).T[: len(b)], 0.0, b + np.nan_to_num(steps.T[: len(b)]) * unit)
