"""The path for sparse columns, without a dense Gram matrix. Importing this module loads Numba.

A batch of lambdas slides down the path. Each round takes a Newton step for all of them, by
coordinate descent, and those that meet the KKT conditions make way for new ones. A large problem has
two such *strands*, which take alternate lambdas, however many threads there are.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.solvers.net.active_set import HUGE, Penalty
from betahat.solvers.net.coordinate_descent import descend
from betahat.solvers.net.loss import Solved
from betahat.solvers.net.sparse_loss import SparseLoss
from betahat.support import parallel
from betahat.support.arrays import Floats, Mask
from betahat.support.jit import Kernel
from betahat.support.jit.lanes import LANES, any_positive, greater, lesser, load, store, table

_MOST_ROUNDS, _MOST_SWEEPS = 200, 1_500
_FEW_ROUNDS, _LONG_WAIT = 20, 100
_MOST_HALVINGS = 30

# A column is swept if its score comes this near its penalty.
_NEARLY = 0.9
# A step shrinks the error as far as its quadratic model deserves, and single precision allows.
_LEAST_GAIN, _MOST_GAIN = 0.03, 1e-5
_DESERVED = 300
# New lambdas start on the line through two solutions this far apart. Nearer ones would magnify their errors.
_BASELINE = 3


class _Batch(NamedTuple):
    """Tables of the coefficients and the scores, and what follows from them at each lambda."""

    b: Floats
    scores: Floats
    values: Floats
    objectives: Floats
    # The largest KKT residual, and how many coefficients are not zero.
    errors: Floats
    active: Floats
    # The columns that are non-zero at some lambda, or nearly so.
    is_wanted: Mask


@Kernel
def _assess(b: Floats, scores: Floats, l1: Floats, l2: Floats, lanes: Floats, is_wanted: Mask) -> None:
    """After the lambdas in `lanes`, write `Penalty.value`, the largest `kkt_residual` and the non-zeros."""
    lam = load(lanes, 0)
    value = error = active = lam * 0
    for j in range(len(b)):
        here, bound, ridge = load(b, j), lam * load(l1, j), lam * load(l2, j) * load(b, j)
        smooth = load(scores, j) - ridge
        pushed = smooth + here * HUGE
        residual = smooth - lesser(greater(pushed, 0 - bound), bound)
        value = value + load(l1, j) * abs(here) * lam + ridge * here * 0.5
        error = greater(abs(residual), error) + 0 * residual  # A NaN is kept.
        active = active + (here != 0)
        is_wanted[j] = any_positive(abs(pushed) - _NEARLY * bound)
    store(lanes, 1, value)
    store(lanes, 2, error)
    store(lanes, 3, active)


def _line_search(
    loss: SparseLoss, curvature: Floats, penalty: Penalty, lams: Floats, b: Floats, safe: Floats, most: Floats
) -> _Batch:
    """The batch at `b`, with each lane drawn back toward `safe` until its objective is at `most` this."""
    lanes, is_wanted = np.array([lams] * 4), np.empty(len(b), bool)
    for halvings in range(1, _MOST_HALVINGS + 2):
        values, scores = loss.at(b, curvature)
        _assess.compiled(b, scores, *penalty, lanes, is_wanted)
        worse = np.flatnonzero(~(values + lanes[1] <= most * (1 + 1e-12) + 1e-14 * loss.first))
        if not len(worse) or halvings > _MOST_HALVINGS:
            break
        back = np.broadcast_to(safe, b.shape)[:, worse]
        b[:, worse] = np.where(
            np.isfinite(b[:, worse]) & (halvings < _MOST_HALVINGS), (back + b[:, worse]) / 2, back
        )
    return _Batch(b, scores, values, values + lanes[1], lanes[2], lanes[3], is_wanted)


def _slide(b: Floats, known: Floats, solved: int, lams: Floats, penalty: Penalty) -> Floats:
    """Starts for `lams`: the unsolved lanes of `b`, and then extrapolations, though not through zero."""
    out: Floats = table(len(b), np.float64)
    kept, back, used = len(known) - solved, max(len(known) - 1 - _BASELINE, 0), np.flatnonzero(b[:, -1])
    share = np.minimum((known[-1] - lams[kept:]) / (known[back] - known[-1] or np.inf), LANES / _BASELINE)
    last = b[used, -1]
    starts = last + share[:, None] * (last - b[used, back])
    starts *= (starts * last > 0) | (penalty.l1[used] == 0)
    out[:, :kept], out[used, kept:] = b[:, solved:], starts.T
    return out


class Limits(NamedTuple):
    # The typical score of a row.
    size: float
    # The largest KKT residuals allowed with so many non-zero coefficients.
    tolerance_for: Callable[[Floats], Floats]
    # Up to this many non-zeros, the active-set method can take over.
    most_exact: int


def follow(
    loss: SparseLoss, limits: Limits, penalty: Penalty, lams: Floats, start: Floats
) -> Iterator[Solved]:
    """The solutions, until descent stalls or the active-set method would be quicker."""
    strand = partial(_strand, loss, limits, penalty, start)
    if loss.is_worth_threads and len(lams) > LANES:
        return _interleaved([strand(lams[0::2]), strand(lams[1::2])])
    return (found for found in strand(lams) if len(found.losses))


def _interleaved(strands: list[Iterator[Solved]]) -> Iterator[Solved]:
    """A solution from each strand in turn, until one runs out. The strands advance on threads."""
    queues: list[deque[tuple[Floats, float]]] = [deque() for _ in strands]
    turn = 0
    while True:
        latest, ready = parallel.each(lambda one: next(one, None), strands), []
        for queue, found in zip(queues, latest, strict=True):
            queue.extend(zip(*found, strict=True) if found else ())
        while queues[turn]:
            ready.append(queues[turn].popleft())
            turn = (turn + 1) % len(strands)
        if ready:
            yield Solved(*map(np.array, zip(*ready, strict=True)))
        if latest[turn] is None:
            return


def _strand(
    loss: SparseLoss, limits: Limits, penalty: Penalty, start: Floats, lams: Floats
) -> Iterator[Solved]:
    (size, tolerance_for, most_exact), curvature = limits, loss.new_curvature()
    line_search, rounds, sweeps = partial(_line_search, loss, curvature, penalty), 0, 0
    # The first batch is the cheapest, so it is the short one. Spare lanes repeat the last lambda.
    count, starts = (len(lams) - 1) % LANES + 1, table(len(start), np.float64)
    run, starts[:] = lams[:count].take(range(LANES), mode="clip"), start[:, None]
    batch = line_search(run, starts, start[:, None], np.array(np.inf))
    while (rounds := rounds + 1) <= _MOST_ROUNDS:
        b, errors, tolerance = batch.b, batch.errors, tolerance_for(batch.active)
        solved = int(np.append((errors <= tolerance)[:count], False).argmin())
        found = Solved(b.T[:solved], batch.values[:solved])
        # Half of the lambdas are not kept waiting by the rest, unless there are no more to come.
        urgent = min(count, LANES // 2) if count < len(lams) else count
        if solved >= urgent:
            yield found
            lams, rounds, sweeps = lams[solved:], 0, 0
            if not len(lams):
                return
            known, run = run[:count], lams.take(range(LANES), mode="clip")
            starts, count = _slide(b[:, :count], known, solved, run, penalty), min(len(lams), LANES)
            batch = line_search(run, starts, b[:, solved - 1, None], batch.objectives[solved - 1])
            continue
        hessian, left = loss.hessian(batch.is_wanted, curvature), _MOST_SWEEPS
        if batch.active[0] <= most_exact:
            left = min(left, int(loss.patience(batch.active[0], hessian)) - sweeps)
        if left <= 0 or (rounds > _FEW_ROUNDS and batch.active[0] <= most_exact):
            break
        gain = np.clip(_DESERVED * errors / size * (not loss.is_linear), _MOST_GAIN, _LEAST_GAIN)
        if rounds == 1 and not loss.gram:  # This round finds the columns that were missed.
            gain[:] = _LEAST_GAIN
        goal = np.maximum(tolerance / 2, gain * errors)
        moved, used = descend(hessian, penalty, run, b, batch.scores, errors, goal, left, urgent)
        batch, sweeps = line_search(run, moved, b, batch.objectives), sweeps + used
        if sweeps > _LONG_WAIT:  # Ctrl-C cannot stop a thread, so a slow batch pauses.
            yield Solved(b.T[:0], errors[:0])
    yield found
