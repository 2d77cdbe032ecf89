"""Following the elastic net's solution from one lambda to the next, from the rows or from a Gram matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.errors import ConvergenceError
from betahat.solvers.net import ridge
from betahat.solvers.net.columns import Columns
from betahat.solvers.net.elimination import MOST_REFACTORED
from betahat.solvers.net.loss import Loss, Solved, Squares
from betahat.solvers.net.newton import NOT_CONVERGED
from betahat.solvers.net.quadratic import BARRED, Penalty, Quadratic
from betahat.solvers.net.runs import UNSCREENED, Runs
from betahat.solvers.net.working_set import LINEAR_TOLERANCE, GramSet, RowsSet
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

# Least squares is solved to `LINEAR_TOLERANCE` up to this width, however its columns are stored.
MOST_GRAM_COLUMNS = 2_000
# Of sparse columns, the exact method is the quicker up to so many non-zeros, and is affordable up to so many.
FEW_ACTIVE, _MOST_EXACT = 600, 3_000
# Coordinate descent meets the optimality conditions to this share of the residuals' size. With few non-zeros
# it can afford the second, which makes up for the exact method's test of its last step.
_DESCENT_TOLERANCE, _TIGHT_TOLERANCE = 1e-7, 1e-9
_FIRM = 1_000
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

    def gram(self, columns: Ints) -> Floats:
        return np.asarray(self.squares.gram[np.ix_(columns, columns)])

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

    def gram(self, columns: Ints) -> Floats:
        return self.columns.take(columns).gram(self.loss.weights)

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
        width, rows, is_ridged = len(self.columns), len(self.loss.y), bool(penalty.l2.any())
        # Coordinate descent crawls near as many non-zeros as rows. With few rows, the Gram matrix stays
        # small in the lasso, which has no more than that, and wherever there are not many more columns.
        is_bounded = rows <= _FEW_ROWS and (width <= 2 * _FEW_ROWS or not is_ridged)
        if is_bounded or not self.columns.is_sparse:
            return [self._in_runs]
        exact = partial(self._in_runs, most=_MOST_EXACT)
        is_penalised = is_ridged or penalty.l1[penalty.l1 < BARRED].any()
        if width <= MOST_REFACTORED or not is_penalised:
            return [exact, self._in_windows]
        without_numba = [] if self.columns.is_compiled else [partial(self._in_runs, most=FEW_ACTIVE)]
        return [*without_numba, self._as_suits, exact, self._in_windows]

    def _as_suits(self, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
        """Coordinate descent, with turns of the exact method where that is quicker."""
        from betahat.solvers.net import window  # It loads Numba.

        loss, size = window.SparseLoss(self.columns, self.loss, *self._at_start), self._size
        is_narrow = self.is_linear and len(start) <= MOST_GRAM_COLUMNS + 1
        if self.is_linear:
            tight = LINEAR_TOLERANCE * np.abs(self._at_start[1]).max() + 1e-14 * size
        else:
            tight = _TIGHT_TOLERANCE * size

        def tolerance(active: int) -> float:
            return float(tight if is_narrow or active <= FEW_ACTIVE else _DESCENT_TOLERANCE * size)

        descend = partial(window.follow, loss, size, tolerance, _MOST_EXACT)
        in_turns = partial(_again_and_again, [descend, self._for_a_while])
        methods: list[Method] = [partial(self._in_runs, most=FEW_ACTIVE), in_turns]
        if loss.has_gram or is_narrow:
            # Where only the penalty holds a coefficient, its error is the tolerance's share of lambda.
            methods.insert(0, lambda penalty, lams, b: in_turns(penalty, lams[lams > _FIRM * tight], b))
        return _in_turn(methods, penalty, lams, start)

    def _for_a_while(self, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
        """The exact method, until it has grown about twice as costly."""
        return self._in_runs(
            penalty, lams, start, min(1.25 * int(np.count_nonzero(start)) + 100, _MOST_EXACT)
        )

    def _in_runs(
        self, penalty: Penalty, lams: Floats, start: Floats, most: float = np.inf
    ) -> Iterator[Solved]:
        value, score = self._at_start
        working = RowsSet(self.columns, self.loss, float(value), score, self._size)
        return Runs(working, penalty, start, self.score(start), most).follow(lams)

    def _in_windows(self, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
        from betahat.solvers.net import window

        loss = window.SparseLoss(self.columns, self.loss, *self._at_start)
        return window.follow(
            loss, self._size, lambda _: _DESCENT_TOLERANCE * self._size, -1, penalty, lams, start
        )


Problem = GramProblem | RowsProblem


def _in_turn(methods: list[Method], penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
    """Each method takes over where the one before it stops."""
    for method in methods:
        for found in method(penalty, lams, start) if len(lams) else ():
            yield found
            lams, start = lams[1:], found.coefficients


def _again_and_again(
    methods: list[Method], penalty: Penalty, lams: Floats, start: Floats
) -> Iterator[Solved]:
    """`_in_turn`, for as long as some method gets further."""
    left = np.inf
    while 0 < len(lams) < left:
        left = len(lams)
        for found in _in_turn(methods, penalty, lams, start):
            yield found
            lams, start = lams[1:], found.coefficients


def _give_up(penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
    raise ConvergenceError(NOT_CONVERGED.format(lams[0]))


def follow(problem: Problem, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
    """The solution at each of the falling `lams`."""
    methods = problem.methods(penalty)
    if problem.is_linear and len(start) > MOST_REFACTORED and ridge.is_ridge(penalty):
        methods.insert(0, lambda penalty, lams, _: ridge.follow(problem.at, penalty, lams))
    return _in_turn([*methods, _give_up], penalty, lams, start)
