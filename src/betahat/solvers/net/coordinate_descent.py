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
from betahat.support.arrays import Array, Floats, Ints
from betahat.support.jit import Kernel
from betahat.support.jit.lanes import LANES, greater, lesser, load, store, table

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

    # The numbers of the columns that are swept.
    swept: Ints
    # Those columns with the rows' weights, or else minus the Gram matrix with no weights.
    lines: Lines
    weights: Array
    diagonal: Array
    unit: Floats
    matrix: Any = None

    @staticmethod
    def of_rows(single: Any, swept: Ints, curvature: Floats) -> "Hessian":
        """From the columns in single precision. `curvature` may have a row for each lane."""
        unit = curvature.sum(axis=-1) + 1e-300
        weights, matrix = _in_single(curvature.T, unit), single[swept]
        squares = type(matrix)((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
        return Hessian(swept, Lines.of(matrix), weights, squares @ weights + 1e-20, unit, matrix)

    @staticmethod
    def of_gram(gram: Any) -> "Hessian":
        lines = Lines.of(gram)._replace(values=-gram.data.astype(np.float32))
        diagonal = gram.diagonal().astype(np.float32) + 1e-20
        return Hessian(np.arange(len(diagonal)), lines, _NO_ROWS, diagonal, np.ones(1))

    @staticmethod
    def of_grams(gram: SparseGram, curvature: Floats) -> "Hessian":
        sums, lines = gram.sums(curvature), Lines.of(gram.pattern)
        unit = sums[gram.diagonal].max(axis=0) + 1e-300
        values = _in_single(sums, -unit).take(lines.values, axis=0, out=table(len(lines.values)), mode="clip")
        diagonal = _in_single(sums[gram.diagonal], unit) + 1e-20
        return Hessian(np.arange(len(diagonal)), lines._replace(values=values), _NO_ROWS, diagonal, unit)


def _in_single(values: Floats, unit: Floats) -> Array:
    out = table(len(values)) if values.ndim == 2 else np.empty(len(values), np.float32)
    return np.asarray(np.multiply(values, 1 / unit, out=out, casting="same_kind"))


@Kernel
def _pose(swept: Ints, b: Floats, scores: Floats, l1: Floats, l2: Floats, given: Floats, out: Array) -> None:
    """Write three rows of `out` for each swept column, in units of the tolerance.

    They are its KKT residual if it is to be positive, the same if negative, and its step to zero.
    """
    lam, per_score, per_step = load(given, 0), 1 / load(given, 1), -1 / load(given, 2)
    for place in range(len(swept)):
        j = swept[place]
        smooth, bound = load(scores, j) - lam * load(l2, j) * load(b, j), lam * load(l1, j)
        store(out, 3 * place, (smooth - bound) * per_score)
        store(out, 3 * place + 1, (smooth + bound) * per_score)
        store(out, 3 * place + 2, load(b, j) * per_step)


@Kernel
def _move(swept: Ints, b: Floats, steps: Array, posed: Array, given: Floats, out: Floats) -> None:
    for place in range(len(swept)):
        j, step = swept[place], load(steps, place)
        store(out, j, (load(b, j) + step * load(given, 2)) * (step != load(posed, 3 * place + 2)))


@Kernel
def _sweep(
    starts: Array,
    rows: Array,
    values: Array,
    curvature: Array,
    diagonal: Array,
    with_ridge: Array,
    posed: Array,
    now: Array,
    largest: Array,
) -> None:
    """Minimise along each column in turn. `now` has the change in each row's score, and then the steps."""
    width, height = len(starts) - 1, len(curvature)
    most = load(largest, 0) * 0
    # There and back makes the iteration symmetric. With momentum, one way alone can spiral outward.
    for turn in range(2 * width - 1):
        j = turn if turn < width else 2 * width - 2 - turn
        first, last = starts[j], starts[j + 1]
        old, bend = load(now, height + j), load(with_ridge, j)
        score, scale = load(diagonal, j) * old, 1 / bend
        part = old * 0
        for k in range(first, last):
            part = part + load(values, k) * load(now, rows[k])
            if k % _TERMS == 0:  # In one long sum, the rounding would keep the sweeps from settling.
                score, part = score + part, old * 0
        score = score + part
        low, high = (load(posed, 3 * j) + score) * scale, (load(posed, 3 * j + 1) + score) * scale
        new = greater(low, lesser(load(posed, 3 * j + 2), high))
        store(now, height + j, new)
        change = new - old
        most = greater(most, (abs(change) - _NOISE * abs(new)) * bend)
        for k in range(first, last if height else first):
            store(now, rows[k], load(now, rows[k]) - change * (load(values, k) * load(curvature, rows[k])))
    store(largest, 0, most)


@Kernel
def _add_momentum(now: Array, before: Array, ahead: Array, runs: Array) -> None:
    """Add momentum to `now`, which the last sweep reached from `ahead`. It becomes `before`."""
    height, uphill = len(now) - len(ahead), load(runs, 0) * 0
    for j in range(len(ahead)):
        step = load(now, height + j)
        uphill = uphill + (load(ahead, j) - step) * (step - load(before, height + j))
    run = (load(runs, 0) + 1) * (1 - (greater(uphill, 0) != 0))
    store(runs, 0, run)
    share = run / (run + 3)
    for i in range(len(now)):
        here = load(now, i)
        there = here + share * (here - load(before, i))
        store(before, i, here)
        store(now, i, there)
        if i >= height:
            store(ahead, i - height, there)


def descend(
    hessian: Hessian,
    penalty: Penalty,
    lams: Floats,
    b: Floats,
    scores: Floats,
    errors: Floats,
    tolerance: Floats,
    most_sweeps: int,
    urgent: int,
) -> tuple[Floats, int]:
    """Minimise the quadratics that have the table of `scores` at `b`. Returns how many sweeps it took, too.

    `errors`, each lambda's largest KKT residual, are to fall to `tolerance`. That is sure only of the
    first lambdas, which are `urgent`.
    """
    swept, lines, weights, diagonal, unit, matrix = hessian
    width, height, with_ridge = len(swept), len(weights), diagonal
    if penalty.l2.any():
        with_ridge = diagonal.reshape(width, -1) + _in_single(np.outer(penalty.l2[swept], lams), unit)
    given, posed = np.array([lams, tolerance, tolerance / unit]), table(3 * width)
    _pose.compiled(swept, b, scores, *penalty, given, posed)
    now, before, ahead = table(height + width), table(height + width), table(width)
    largest, runs, least, idle = table(1), table(1), np.inf, 0
    for sweeps in range(most_sweeps):
        _sweep.compiled(*lines, weights, diagonal, with_ridge, posed, now, largest)
        met = largest[0]
        if not sweeps:  # Among correlated columns, a sweep understates the KKT residual.
            scale = np.maximum(errors / tolerance / (met + 1e-20), 1.0) * (met > 0)
            first = (met * scale).max()
        error = max((met * scale).tolist()[: LANES if sweeps < _PATIENCE else urgent])
        least, idle = (error, 0) if error < least else (least, idle + 1)
        # Near the goal and far from the start, it may be rounding that stops the progress.
        if not error > 1 or (least < first / 30 and idle > 5 * least + sweeps / 4):
            break
        _add_momentum.compiled(now, before, ahead, runs)
        if height and sweeps % _REFRESH == _REFRESH - 1:
            for state in (now, before):
                state[:height] = -(matrix.T @ state[height:]) * weights.reshape(height, -1)
    moved = table(len(b), np.float64)
    _move.compiled(swept, b, now[height:], posed, given, moved)
    return moved, sweeps + 1
