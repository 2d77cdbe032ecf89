"""The loss of sparse columns and its Hessians, for a table of coefficients. Importing this loads Numba."""

import operator
from typing import Any

import numpy as np

from betahat.solvers.net.columns import Columns
from betahat.solvers.net.coordinate_descent import Hessian
from betahat.solvers.net.loss import Loss, Squares
from betahat.solvers.net.sparse_gram import Lines, SparseGram
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.jit import Kernel
from betahat.support.jit.lanes import LANES, load, store, table
from betahat.support.lazy import cached_property

# So many rows, for each lambda, stay in the cache while the family works on them.
_ROWS_AT_ONCE = 4_000
_FEWEST_THREADED = 50_000


@Kernel
def _predict(starts: Ints, columns: Ints, values: Floats, b: Floats, out: Floats) -> None:
    for i in range(len(out)):
        total = load(b, 0) * 0
        for k in range(starts[i], starts[i + 1]):
            total = total + load(values, k) * load(b, columns[k])
        store(out, i, total)


@Kernel
def _add_scores(starts: Ints, columns: Ints, values: Floats, of_rows: Floats, out: Floats) -> None:
    for i in range(len(of_rows)):
        score = load(of_rows, i)
        for k in range(starts[i], starts[i + 1]):
            j = columns[k]
            store(out, j, load(out, j) + load(values, k) * score)


class SparseLoss:
    """It works from the Gram matrix if that is sparse too, or else from the rows."""

    def __init__(self, columns: Columns, loss: Loss, value: Floats, score: Floats) -> None:
        """It is given the loss and the scores at the start, where a linear model's coefficients are zero."""
        self._columns, self._loss, self.is_linear, self.first = columns, loss, loss.family.is_linear, value
        self._rows = Lines.of(columns.by_rows)
        # Outside least squares each lambda has its own Gram matrix, made again at every step.
        # That must be very sparse to beat the active-set method on a narrow model.
        self.gram = SparseGram.of(
            columns, columns.matrix.nnz // (2 if self.is_linear or len(columns) > 1_000 else 10)
        )
        self._squares = None
        if self.gram and self.is_linear:
            self._squares = Squares(self.gram.matrix(loss.weights), score, 2 * float(value))
            self._fixed_hessian = Hessian.of_gram(self._squares.gram)

    @property
    def is_worth_threads(self) -> bool:
        """Whether sweeps take most of the time. They cannot share one batch among threads."""
        return not self.gram and len(self._rows.values) >= _FEWEST_THREADED

    def new_curvature(self) -> Floats:
        """Room for the rows' IRLS weights."""
        return self._loss.weights if self.is_linear else np.empty((LANES, len(self._loss.y)))

    def at(self, b: Floats, curvature: Floats) -> tuple[Floats, Floats]:
        """The loss at each lambda, and the table of scores. It brings `curvature` up to date."""
        if self._squares:
            values, scores = self._squares.at(b.T)
            return values, np.ascontiguousarray(scores.T)
        starts, places, entries = self._rows

        def work(run: slice) -> Floats:
            sums: Floats = table(len(b) + 1, np.float64)
            for part in parallel.runs(run.stop - run.start, _ROWS_AT_ONCE):
                rows = slice(run.start + part.start, run.start + part.stop)
                linear = np.empty((LANES, part.stop - part.start))
                _predict.compiled(starts[rows.start :], places, entries, b, linear.T)
                values, scores = self._loss.at(linear, rows, curvature)
                _add_scores.compiled(starts[rows.start :], places, entries, scores.T, sums)
                sums[-1] += values
            return sums

        # A run must be worth the sum over every column that follows it.
        sums = parallel.fold(
            work, parallel.runs(len(starts) - 1, max(2 * _ROWS_AT_ONCE, len(b))), operator.iadd
        )
        return sums[-1], sums[:-1]

    @cached_property
    def _order(self) -> Ints:
        """With columns in order of length, the processor foresees where each one's loop ends."""
        return np.argsort(np.diff(self._columns.matrix.indptr), kind="stable")

    @cached_property
    def _single(self) -> Any:
        return self._columns.matrix.astype(np.float32)

    def hessian(self, is_wanted: Mask, curvature: Floats) -> Hessian:
        """Of at least the columns that are wanted."""
        if self.gram:
            return self._fixed_hessian if self._squares else Hessian.of_grams(self.gram, curvature)
        return Hessian.of_rows(self._single, self._order[is_wanted[self._order]], curvature)

    def patience(self, active: int, hessian: Hessian) -> float:
        """About how many sweeps take as long as the active-set method would over one batch."""
        # Outside least squares, it may factor the Hessian several times for each lambda.
        exact = active**3 / (100 if self.is_linear else 3) + 300 * len(self._loss.y)
        return 60 + exact / (len(hessian.lines.places) + 2 * len(self._columns))
