"""The path for sparse columns, without a dense Gram matrix. Importing this module loads Numba.

A batch of lambdas slides down the path. Each round takes a Newton step for all of them, by
coordinate descent, and those that meet the KKT conditions make way for new ones.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.solvers.net.active_set import Penalty
from betahat.solvers.net.columns import Columns
from betahat.solvers.net.coordinate_descent import Hessian, descend, leading
from betahat.solvers.net.loss import Loss, Solved, Squares
from betahat.solvers.net.sparse_gram import SparseGram
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.jit.lanes import LANES, table

_MOST_ROUNDS, _MOST_SWEEPS = 200, 1_500
_FEW_ROUNDS = 20
_MOST_HALVINGS = 30

# A column is swept if its score comes this near its penalty.
_NEARLY = 0.9
# A step shrinks the error as far as its quadratic model deserves, and single precision allows.
_LEAST_GAIN, _MOST_GAIN = 0.03, 1e-5
_DESERVED = 300
# New lambdas start on the line through two solutions this far apart. Nearer ones would magnify their errors.
_BASELINE = 3


class _Batch(NamedTuple):
    """The present coefficients, loss, scores and penalised loss, with a row for each lambda."""

    b: Floats
    values: Floats
    scores: Floats
    objectives: Floats


class SparseLoss:
    """The loss and its Hessians: from the Gram matrix if that is sparse too, or else from the rows."""

    def __init__(self, columns: Columns, loss: Loss, value: Floats, score: Floats) -> None:
        """It is given the loss and the scores at the start, where a linear model's coefficients are zero."""
        self._columns, self._loss, self.is_linear, self.first = columns, loss, loss.family.is_linear, value
        # Outside least squares each lambda has its own Gram matrix, made again at every step.
        # That must be very sparse to beat the active-set method on a narrow model.
        self._gram = SparseGram.of(
            columns, columns.matrix.nnz // (2 if self.is_linear or len(columns) > 1_000 else 10)
        )
        self._squares = None
        if self._gram and self.is_linear:
            self._squares = Squares(self._gram.matrix(loss.weights), score, 2 * float(value))
            self._fixed_hessian = Hessian.of_gram(self._squares.gram)
        # The rows' IRLS weights, where the loss was last taken.
        self._curvature = loss.weights if self.is_linear else table(len(loss.y), np.float64)
        # With columns in order of length, the processor foresees where each one's loop ends.
        self._order = np.argsort(np.diff(columns.matrix.indptr), kind="stable")

    @property
    def has_gram(self) -> bool:
        return self._gram is not None

    def at(self, b: Floats) -> tuple[Floats, Floats]:
        if self._squares:
            return self._squares.at(b)
        if self.is_linear:
            return self._loss.with_gradient(self._columns, b)
        return self._loss.with_gradient(self._columns, b, self._curvature)

    def swept(self, is_wanted: Mask) -> Ints:
        return np.arange(len(is_wanted)) if self._gram else self._order[is_wanted[self._order]]

    def hessian(self, swept: Ints) -> Hessian:
        """Where the loss was last taken."""
        if self._squares:
            return self._fixed_hessian
        if self._gram:
            return Hessian.of_grams(self._gram, self._curvature)
        return Hessian.of_rows(self._columns.matrix[swept], self._curvature)

    def patience(self, active: int, hessian: Hessian) -> float:
        """About how many sweeps take as long as the active-set method would over one batch."""
        # Outside least squares, it may factor the Hessian several times for each lambda.
        exact = active**3 / (100 if self.is_linear else 3) + 300 * len(self._loss.y)
        return 60 + exact / (len(hessian.lines.places) + 2 * len(self._columns))


def _line_search(
    loss: SparseLoss, penalty: Penalty, lams: Floats, b: Floats, safe: Floats, most: Floats
) -> _Batch:
    """The batch at `b`, with each row drawn back toward `safe` until its objective is at `most` this."""
    values, scores = loss.at(b)
    for halvings in range(1, _MOST_HALVINGS + 2):
        objectives = values + penalty.value(b, lams)
        worse = np.flatnonzero(~(objectives <= most * (1 + 1e-12) + 1e-14 * loss.first))
        if not len(worse) or halvings > _MOST_HALVINGS:
            break
        back = np.broadcast_to(safe, b.shape)[worse]
        b[worse] = back + (b[worse] - back) / 2 * (halvings < _MOST_HALVINGS)
        values, scores = loss.at(b)
    return _Batch(b, values, scores, objectives)


def _warm_starts(known: Floats, b: Floats, lams: Floats, penalty: Penalty) -> Floats:
    """Starts for `lams`, extrapolated from the solutions `b` at the `known` ones, but not through zero."""
    back = max(len(b) - 1 - _BASELINE, 0)
    share = np.minimum((known[-1] - lams) / (known[back] - known[-1] or np.inf), LANES / _BASELINE)
    starts = b[-1] + share[:, None] * (b[-1] - b[back])
    starts *= (starts * b[-1] > 0) | (penalty.l1 == 0)
    return np.asarray(starts)


def follow(
    loss: SparseLoss,
    size: float,
    tolerance_for: Callable[[int], float],
    most_exact: int,
    penalty: Penalty,
    lams: Floats,
    start: Floats,
) -> Iterator[Solved]:
    """The solutions, until descent stalls or the active-set method would be quicker.

    That method is an option up to `most_exact` non-zeros. `tolerance_for` gives the largest KKT residual
    allowed with so many non-zeros, and `size` is the typical score of a row.
    """
    is_linear, rounds, sweeps = loss.is_linear, 0, 0
    line_search = partial(_line_search, loss, penalty)
    batch = line_search(lams[:LANES], np.tile(start, (len(lams[:LANES]), 1)), start, np.array(np.inf))
    while rounds < _MOST_ROUNDS:
        run, rounds = lams[:LANES], rounds + 1
        is_near = (np.abs(batch.scores) / run[:, None]).max(axis=0) > _NEARLY * penalty.l1
        free = loss.swept(batch.b.any(axis=0) | is_near)
        of_free, b, scores = penalty.of(free), batch.b.take(free, axis=1), batch.scores.take(free, axis=1)
        errors = np.abs(of_free.kkt_residual(b, scores, run[:, None])).max(axis=1, initial=0.0)
        active = int(np.count_nonzero(b[0]))
        tolerance = tolerance_for(active)
        solved = int(np.append(errors <= tolerance, False).argmin())
        if solved >= leading(len(run)):
            yield from map(Solved, batch.b[:solved], batch.values.tolist())
            lams, rounds, sweeps = lams[solved:], 0, 0
            if not len(lams):
                return
            new = _warm_starts(run, batch.b, lams[len(run) - solved : LANES], penalty)
            starts = np.concatenate([batch.b[solved:], new])
            batch = line_search(lams[:LANES], starts, batch.b[solved - 1], batch.objectives[solved - 1])
            continue
        hessian, left = loss.hessian(free), _MOST_SWEEPS
        if active <= most_exact:
            left = min(left, int(loss.patience(active, hessian)) - sweeps)
            if left <= 0 or rounds > _FEW_ROUNDS:
                yield from map(Solved, batch.b[:solved], batch.values.tolist())
                return
        moved = np.zeros(batch.b.shape)
        gain = np.clip(_DESERVED * errors / size * (not is_linear), _MOST_GAIN, _LEAST_GAIN)
        scaled = Penalty(run[:, None] * of_free.l1, run[:, None] * of_free.l2)
        goal = np.maximum(tolerance / 2, gain * errors)
        moved[:, free], used = descend(hessian, scores, scaled, b, errors, goal, left)
        batch, sweeps = line_search(run, moved, batch.b, batch.objectives), sweeps + used
