"""Coordinate descent on sparse columns, for many lambdas at once, with momentum between sweeps.

Each lambda has a lane of a SIMD vector, so one walk through the columns serves them all. A *table* is an
array with a column for each lane. The sweeps read either the data's rows or the Gram matrix. The unknown
is the step from a known point, for which single precision is enough.

Momentum cuts the sweeps from about the condition number to its square root, and is dropped whenever
it points uphill (O'Donoghue and Candès, 2015). Unlike conjugate gradients, it loses nothing when a
coefficient reaches zero.
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.solvers.net.active_set import Penalty
from betahat.solvers.net.sparse_gram import Lines, SparseGram
from betahat.support.arrays import Array, Floats
from betahat.support.jit import Kernel
from betahat.support.jit.lanes import LANES, as_table, greater, lesser, load, store, table

# After this many sweeps the later lambdas, which are the slowest, no longer hold up the others.
_PATIENCE = 25
# Momentum piles up the rounding in the rows' scores, so this often they are worked out from the steps.
_REFRESH = 40
# Rounding keeps a step changing by about this share of itself.
_NOISE = 2e-6
_TERMS = np.uint64(256)
_NO_ROWS = np.empty(0, np.float32)


class Hessian(NamedTuple):
    """The loss's Hessian at each lambda, divided by `unit` so that single precision can hold it."""

    # The columns with the rows' weights, or else minus the Gram matrix with no weights.
    lines: Lines
    weights: Array
    diagonal: Array
    unit: Floats
    rows: Any = None

    @staticmethod
    def of_rows(matrix: Any, curvature: Floats) -> "Hessian":
        """`curvature` is a table or a vector."""
        unit = np.ones(len(curvature)) @ curvature + 1e-300
        weights = _in_single(curvature, unit)
        values = matrix.data.astype(np.float32)
        single, squares = (
            type(matrix)((v, matrix.indices, matrix.indptr), matrix.shape) for v in (values, values**2)
        )
        return Hessian(Lines.of(single), weights, squares @ weights + 1e-20, unit, single.T)

    @staticmethod
    def of_gram(gram: Any) -> "Hessian":
        lines = Lines.of(gram)._replace(values=-gram.data.astype(np.float32))
        return Hessian(lines, _NO_ROWS, gram.diagonal().astype(np.float32) + 1e-20, np.ones(1))

    @staticmethod
    def of_grams(gram: SparseGram, curvature: Floats) -> "Hessian":
        sums = gram.sums(curvature)
        unit = sums[gram.diagonal].max(axis=0) + 1e-300
        lines = Lines.of(gram.pattern)
        values = _in_single(sums, -unit).take(lines.values, axis=0, out=table(len(lines.values)), mode="clip")
        return Hessian(
            lines._replace(values=values), _NO_ROWS, _in_single(sums[gram.diagonal], unit) + 1e-20, unit
        )


def _in_single(values: Floats, unit: Floats) -> Array:
    out = table(len(values)) if values.ndim == 2 else np.empty(len(values), np.float32)
    return np.asarray(np.multiply(values, 1 / unit, out=out, casting="same_kind"))


class _Quadratic(NamedTuple):
    """The quadratic to minimise: tables, or vectors where the lambdas do not differ."""

    # One for each data row. The others have one for each column.
    curvature: Array
    # The KKT residual at the known point on a coefficient that is to be positive, or negative.
    if_positive: Array
    if_negative: Array
    to_zero: Array
    diagonal: Array
    with_ridge: Array


@Kernel
def _sweep(starts: Array, rows: Array, values: Array, model: _Quadratic, now: Array, largest: Array) -> None:
    """Minimise along each column in turn. `now` has the change in each row's score, and then the steps."""
    width, height = len(starts) - 1, len(model.curvature)
    curvature, if_positive, if_negative, to_zero, diagonal, with_ridge = model
    most = load(largest, 0) * 0
    # There and back makes the iteration symmetric. With momentum, one way alone can spiral outward.
    for turn in range(2 * width - 1):
        j = min(turn, 2 * width - 2 - turn)
        old, bend = load(now, height + j), load(with_ridge, j)
        score, scale = load(diagonal, j) * old, 1 / bend
        part = old * 0
        for k in range(starts[j], starts[j + 1]):
            part = part + load(values, k) * load(now, rows[k])
            if k % _TERMS == 0:  # In one long sum, the rounding would keep the sweeps from settling.
                score, part = score + part, old * 0
        score = score + part
        low, high = (load(if_positive, j) + score) * scale, (load(if_negative, j) + score) * scale
        new = greater(low, lesser(load(to_zero, j), high))
        store(now, height + j, new)
        change = new - old
        most = greater(most, (greater(change, old - new) - _NOISE * greater(new, 0 - new)) * bend)
        for k in range(starts[j], starts[j + 1] if height else starts[j]):
            store(now, rows[k], load(now, rows[k]) - change * (load(values, k) * load(curvature, rows[k])))
    store(largest, 0, most)


@Kernel
def _add_momentum(now: Array, before: Array, ahead: Array, runs: Array, share: Array) -> None:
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


def leading(lanes: int) -> int:
    """How many of the first lambdas `descend` is sure to work on to the end."""
    return (lanes + 1) // 2


def descend(
    hessian: Hessian,
    score: Floats,
    penalty: Penalty,
    b: Floats,
    errors: Floats,
    tolerance: Floats,
    most_sweeps: int,
) -> tuple[Floats, int]:
    """Minimise the quadratics that have the columns' `score` at `b`. Returns how many sweeps it took, too.

    The arrays have a row for each lambda. `errors`, the largest KKT residuals, are to fall to `tolerance`.
    """
    weights, diagonal, weight = hessian.weights, hessian.diagonal, np.reshape(hessian.unit, (-1, 1))[: len(b)]
    unit = tolerance[:, None] / weight
    smooth, bound = (score - penalty.l2 * b) / tolerance[:, None], penalty.l1 / tolerance[:, None]
    to_zero, width, height = as_table(b / -unit), len(diagonal), len(weights)
    model = _Quadratic(
        weights,
        as_table(smooth - bound),
        as_table(smooth + bound),
        to_zero,
        diagonal,
        diagonal.reshape(width, -1) + as_table(penalty.l2 / weight) if penalty.l2.any() else diagonal,
    )
    now, before, ahead = table(height + width), table(height + width), table(width)
    largest, share, runs = table(1), table(1), np.zeros(LANES)
    least, idle = np.inf, 0
    for sweeps in range(most_sweeps):
        _sweep.compiled(*hessian.lines, model, now, largest)
        met = largest[0, : len(b)]
        if not sweeps:  # Among correlated columns, a sweep understates the KKT residual.
            scale = np.maximum(errors / tolerance / (met + 1e-20), 1.0) * (met > 0)
            first = (met * scale).max()
        error = (met * scale)[: len(b) if sweeps < _PATIENCE else leading(len(b))].max()
        least, idle = (error, 0) if error < least else (least, idle + 1)
        # Near the goal and far from the start, it may be rounding that stops the progress.
        if not error > 1 or (least < first / 30 and idle > 5 * least + sweeps / 4):
            break
        _add_momentum.compiled(now, before, ahead, runs, share)
        if height and sweeps % _REFRESH == _REFRESH - 1:
            for state in (now, before):
                state[:height] = -(hessian.rows @ state[height:]) * weights.reshape(height, -1)
    steps = now[height:]
    moved = b + np.nan_to_num(steps.T[: len(b)]) * unit
    return np.where((steps == to_zero).T[: len(b)], 0.0, moved), sweeps + 1
