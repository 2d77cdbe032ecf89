"""Following the elastic net's solution from one lambda to the next, from the rows or from a Gram matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from betahat.arrays import Floats
from betahat.errors import ConvergenceError
from betahat.lazy import cached_property
from betahat.solvers.net import ridge
from betahat.solvers.net.columns import Columns
from betahat.solvers.net.elimination import MOST_REFACTORED
from betahat.solvers.net.loss import Loss, Solved, Squares
from betahat.solvers.net.quadratic import Penalty, Quadratic
from betahat.solvers.net.runs import UNSCREENED, Runs
from betahat.solvers.net.working_set import GramSet, RowsSet

_SPARSE_GRAM_COLUMNS = 600
_FEW_ROWS = 1_000
_AT_ONCE = 50

# It yields the solutions at the first of its lambdas, from a start, for as long as it suits the problem.
Method = Callable[[Penalty, Floats, Floats], Iterator[Solved]]


@dataclass(frozen=True, eq=False)
class GramProblem:
    squares: Squares
    is_linear = True

    @property
    def start(self) -> Floats:
        return np.zeros(len(self.squares.target))

    def at(self, b: Floats) -> tuple[Floats, Floats]:
        return self.squares.at(b)

    def score(self, b: Floats) -> Floats:
        return self.at(b)[1]

    def methods(self, penalty: Penalty) -> list[Method]:
        is_small = len(self.squares.target) <= (MOST_REFACTORED if penalty.l2.any() else UNSCREENED)
        return [self._directly if is_small else self._in_runs]

    def _directly(self, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
        quadratic = Quadratic()
        quadratic.extend(self.squares.gram, start)
        for first in range(0, len(lams), _AT_ONCE):
            b = quadratic.minimise(self.squares.target, penalty, lams[first : first + _AT_ONCE])
            yield from map(Solved, b, self.at(b)[0].tolist())

    def _in_runs(self, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
        return Runs(GramSet(self.squares), penalty, start, self.score(start)).follow(lams)


@dataclass(frozen=True, eq=False)
class RowsProblem:
    columns: Columns
    loss: Loss
    intercept: bool

    @property
    def is_linear(self) -> bool:
        return self.loss.family.is_linear

    @property
    def start(self) -> Floats:
        b = np.zeros(len(self.columns))
        b[0] = self.loss.level if self.intercept and not self.is_linear else 0.0  # There y is centred.
        return b

    def at(self, b: Floats) -> tuple[Floats, Floats]:
        matrix = self.columns.matrix
        value, score = self.loss.at(b @ matrix if b[1:].any() else np.full(matrix.shape[1], b[0]))
        return value, np.asarray(matrix @ score)

    def score(self, b: Floats) -> Floats:
        return self._at_start[1] if np.array_equal(b, self.start) else self.at(b)[1]

    @cached_property
    def _at_start(self) -> tuple[Floats, Floats]:
        return self.at(self.start)

    @cached_property
    def _size(self) -> float:
        """The root mean square of the rows' scores at the start: the unit of the optimality conditions."""
        loss, linear = self.loss, np.full(len(self.loss.y), self.start[0])
        value, score = loss.at(linear)
        if value == np.inf:
            raise ConvergenceError(
                f"With every coefficient at zero the {loss.family.link.name} link gives no valid mean, "
                "so the path has no start. Add an intercept, or use another link."
            )
        typical = np.sqrt(np.sum(score * score / loss.weights))
        if not loss.family.is_linear:  # A few huge residuals may not loosen the conditions for the rest.
            typical = min(typical, 2 * np.abs(score).sum())
        return float(max(typical, 1e-6 * loss.curvature(linear).sum() * (not loss.family.is_linear))) or 1.0

    def methods(self, penalty: Penalty) -> list[Method]:
        return [self._in_runs, self._matrix_free]

    def _in_runs(self, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
        value, score = self._at_start
        working = RowsSet(self.columns, self.loss, float(value), score, self._size)
        # Coordinate descent crawls near as many non-zeros as rows. With few rows, the Gram matrix stays
        # small in the lasso, which has no more than that, and wherever there are not many more columns.
        is_bounded = len(self.loss.y) <= _FEW_ROWS and (len(start) <= 2 * _FEW_ROWS or not penalty.l2.any())
        most = _SPARSE_GRAM_COLUMNS if self.columns.is_sparse and not is_bounded else np.inf
        return Runs(working, penalty, start, self.score(start), most).follow(lams)

    def _matrix_free(self, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
        from betahat.solvers.net import matrix_free  # It loads Numba.

        return matrix_free.follow(self.columns, self.loss, penalty, lams, start, self._size)


Problem = GramProblem | RowsProblem


def follow(problem: Problem, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
    """The solution at each of the falling `lams`. Each method takes over where the one before it stops."""
    methods = problem.methods(penalty)
    if problem.is_linear and len(start) > MOST_REFACTORED and ridge.is_ridge(penalty):
        methods.insert(0, lambda penalty, lams, _: ridge.follow(problem.at, penalty, lams))
    for method in methods:
        for found in method(penalty, lams, start) if len(lams) else ():
            yield found
            lams, start = lams[1:], found.coefficients
