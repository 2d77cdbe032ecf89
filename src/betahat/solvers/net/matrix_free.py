"""The elastic net with too many non-zero sparse columns to hold their Gram matrix.

A window of lambdas slides down the path. Each round takes a Newton step for all of them, by
coordinate descent, and those that meet the optimality conditions make way for new ones.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.arrays import Floats
from betahat.errors import ConvergenceError
from betahat.jit.lanes import LANES
from betahat.solvers.net.columns import Columns
from betahat.solvers.net.coordinates import descend
from betahat.solvers.net.loss import Loss, Solved
from betahat.solvers.net.newton import NOT_CONVERGED
from betahat.solvers.net.quadratic import Penalty
from betahat.solvers.net.working_set import TOLERANCE

_MOST_ROUNDS = 200
_MOST_HALVINGS = 30
# A column is swept if its score comes this near its penalty.
_NEARLY = 0.5
# A step shrinks the error as far as its quadratic model deserves, and single precision allows.
_LEAST_GAIN, _MOST_GAIN = 0.03, 1e-5
_DESERVED = 300
# New lambdas start on the line through two solutions this far apart. Nearer ones would magnify their errors.
_BASELINE = 3


class _Window(NamedTuple):
    """A row for each lambda."""

    b: Floats
    values: Floats
    scores: Floats
    objectives: Floats


def _no_worse(
    columns: Columns, loss: Loss, penalty: Penalty, lams: Floats, b: Floats, safe: Floats, most: Floats
) -> _Window:
    """The window at `b`, with each row drawn back toward `safe` until its objective is at `most` this."""
    values, scores = loss.with_gradient(columns, b)
    for halvings in range(1, _MOST_HALVINGS + 2):
        objectives = values + penalty.value(b, lams)
        worse = np.flatnonzero(~(objectives <= most * (1 + 1e-12)))
        if not len(worse) or halvings > _MOST_HALVINGS:
            break
        back = np.broadcast_to(safe, b.shape)[worse]
        b[worse] = back + (b[worse] - back) / 2 * (halvings < _MOST_HALVINGS)
        values[worse], scores[worse] = loss.with_gradient(columns, b[worse])
    return _Window(b, values, scores, objectives)


def _carried_on(known: Floats, b: Floats, lams: Floats, penalty: Penalty) -> Floats:
    """Starts for `lams`, from the solutions `b` at the `known` ones, but not through zero."""
    back = max(len(b) - 1 - _BASELINE, 0)
    share = np.minimum((known[-1] - lams) / (known[back] - known[-1] or np.inf), LANES / _BASELINE)
    starts = b[-1] + share[:, None] * (b[-1] - b[back])
    starts *= (starts * b[-1] > 0) | (penalty.l1 == 0)
    return np.asarray(starts)


def follow(
    columns: Columns, loss: Loss, penalty: Penalty, lams: Floats, start: Floats, size: float
) -> Iterator[Solved]:
    is_linear, tolerance, rounds = loss.family.is_linear, TOLERANCE * size, 0
    # With columns in order of length, the processor foresees where each one's loop ends.
    order = np.argsort(np.diff(columns.matrix.indptr), kind="stable")
    no_worse = partial(_no_worse, columns, loss, penalty)
    window = no_worse(lams[:LANES], np.tile(start, (len(lams[:LANES]), 1)), start, np.array(np.inf))
    while rounds < _MOST_ROUNDS:
        run, rounds = lams[:LANES], rounds + 1
        is_near = (np.abs(window.scores) / run[:, None]).max(axis=0) > _NEARLY * penalty.l1
        free = order[(window.b.any(axis=0) | is_near)[order]]
        own, b, scores = penalty.of(free), window.b.take(free, axis=1), window.scores.take(free, axis=1)
        errors = np.abs(own.pull(b, scores, run[:, None])).max(axis=1, initial=0.0)
        solved = int(np.append(errors <= tolerance, False).argmin())
        if 2 * solved >= len(run):
            yield from map(Solved, window.b[:solved], window.values.tolist())
            lams, rounds = lams[solved:], 0
            if not len(lams):
                return
            new = _carried_on(run, window.b, lams[len(run) - solved : LANES], penalty)
            starts = np.concatenate([window.b[solved:], new])
            window = no_worse(lams[:LANES], starts, window.b[solved - 1], window.objectives[solved - 1])
            continue
        swept, moved = columns.take(free), np.zeros(window.b.shape)
        gain = np.clip(_DESERVED * errors / size * (not is_linear), _MOST_GAIN, _LEAST_GAIN)
        moved[:, free] = descend(
            swept.matrix,
            loss.weights if is_linear else loss.curvatures(columns, window.b),
            scores,
            Penalty(run[:, None] * own.l1, run[:, None] * own.l2),
            b,
            errors,
            np.maximum(tolerance / 2, gain * errors),
        )
        window = no_worse(run, moved, window.b, window.objectives)
    raise ConvergenceError(NOT_CONVERGED.format(lams[0]))
