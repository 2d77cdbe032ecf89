"""The path from one lambda to the next, each warm-started from the last. `_methods` says how it is solved."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from betahat.errors import ConvergenceError
from betahat.solvers.net import ridge
from betahat.solvers.net.active_set import BARRED, ActiveSet, Penalty
from betahat.solvers.net.elimination import MOST_REFACTORED
from betahat.solvers.net.loss import Solved
from betahat.solvers.net.newton import NOT_CONVERGED
from betahat.solvers.net.problems import GramProblem, Problem, RowsProblem
from betahat.solvers.net.strong_rule import UNSCREENED, StrongRulePath
from betahat.solvers.net.working_set import LINEAR_TOLERANCE
from betahat.support.arrays import Floats
from betahat.support.lazy import cached_property

if TYPE_CHECKING:
    from betahat.solvers.net.sparse_loss import SparseLoss

# Least squares is solved to `LINEAR_TOLERANCE` up to this width, however its columns are stored.
MOST_GRAM_COLUMNS = 2_000
# For sparse columns, the non-zeros up to which the active-set method is quickest, and is affordable.
FEW_ACTIVE, _MOST_EXACT = 600, 3_000
# Coordinate descent meets the KKT conditions to this share of the residuals' size. With few non-zeros it can
# afford the second, which makes up for the active-set method's test of its last step.
_DESCENT_TOLERANCE, _TIGHT_TOLERANCE = 1e-7, 1e-9
# Where only the penalty holds a coefficient, its error is the tolerance over lambda. So descent goes first
# only at lambdas of this many tolerances.
_LEAST_LAMBDA = 1_000
_FEW_ROWS = 1_000
# With no more values in a row, a pass over all the columns costs little more than the family's work does.
_SHORT_ROW = 20
_LAMBDAS_AT_ONCE = 50

# From falling lambdas and a warm start, it yields solutions for as long as it suits the problem.
Method = Callable[[Floats, Floats], Iterator[Solved]]


def follow(problem: Problem, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
    """The solutions at the falling `lams`, a few at a time."""
    return _in_turn([*_methods(problem, penalty), _give_up], lams, start)


def _methods(problem: Problem, penalty: Penalty) -> list[Method]:
    """The methods that suit a problem, in order. Each takes over at the lambda where the last one stops."""
    width, has_ridge = len(problem.start), bool(penalty.l2.any())
    is_penalised = has_ridge or bool(penalty.l1[penalty.l1 < BARRED].any())
    active_set = partial(_screened, problem, penalty)
    methods: list[Method] = []
    if problem.is_linear and width > MOST_REFACTORED and ridge.is_ridge(penalty):
        methods.append(lambda lams, _: ridge.follow(problem.at, penalty, lams))
    if isinstance(problem, GramProblem):
        is_small = width <= (MOST_REFACTORED if has_ridge else UNSCREENED)
        return [*methods, partial(_unscreened, problem, penalty) if is_small else partial(active_set, np.inf)]

    # Coordinate descent crawls near as many non-zeros as rows. With few rows the active set stays small
    # in the lasso, which has no more than that, and wherever there are not many more columns.
    is_bounded = len(problem.loss.y) <= _FEW_ROWS and (width <= 2 * _FEW_ROWS or not has_ridge)
    if is_bounded or not problem.columns.is_sparse:
        return [*methods, partial(active_set, np.inf)]
    descent, while_few = _Descent(problem, penalty), partial(active_set, FEW_ACTIVE)
    if width > MOST_REFACTORED and is_penalised:
        if not problem.columns.is_compiled:  # It may finish without Numba.
            methods.append(while_few)
        methods += [descent.where_sweeps_are_cheap, while_few, descent.alternating_with_active_set]
    return [*methods, partial(active_set, _MOST_EXACT), descent.to_the_end]


def _in_turn(methods: list[Method], lams: Floats, start: Floats) -> Iterator[Solved]:
    for method in methods:
        for found in method(lams, start) if len(lams) else ():
            yield found
            lams, start = lams[len(found.losses) :], found.coefficients[-1]


def _give_up(lams: Floats, start: Floats) -> Iterator[Solved]:
    raise ConvergenceError(NOT_CONVERGED.format(lams[0]))


def _unscreened(problem: GramProblem, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
    """The active-set method on the whole Gram matrix."""
    solver = ActiveSet()
    solver.extend(problem.squares.gram, start)
    for first in range(0, len(lams), _LAMBDAS_AT_ONCE):
        b = solver.minimise(problem.squares.target, penalty, lams[first : first + _LAMBDAS_AT_ONCE])
        yield Solved(b, problem.at(b)[0])


def _screened(
    problem: Problem, penalty: Penalty, most: float, lams: Floats, start: Floats
) -> Iterator[Solved]:
    """The active-set method behind a strong rule, while at most `most` coefficients are non-zero."""
    return StrongRulePath(problem.working_set(), penalty, start, problem.score(start), most).follow(lams)


class _Descent:
    """The methods that use coordinate descent on sparse columns. Only calling one loads Numba."""

    def __init__(self, problem: RowsProblem, penalty: Penalty) -> None:
        self._problem, self._penalty = problem, penalty

    @cached_property
    def _loss(self) -> "SparseLoss":
        from betahat.solvers.net.sparse_loss import SparseLoss

        return SparseLoss(self._problem.columns, self._problem.loss, *self._problem.at_start)

    @property
    def _is_narrow(self) -> bool:
        return self._problem.is_linear and len(self._problem.columns) <= MOST_GRAM_COLUMNS + 1

    @cached_property
    def _tolerances(self) -> tuple[float, float]:
        """The largest KKT residual allowed with up to `FEW_ACTIVE` non-zero coefficients, and with more."""
        problem, tight = self._problem, _TIGHT_TOLERANCE * self._problem.size
        if problem.is_linear:
            tight = float(LINEAR_TOLERANCE * np.abs(problem.at_start[1]).max() + 1e-14 * problem.size)
        return tight, tight if self._is_narrow else _DESCENT_TOLERANCE * problem.size

    def _descend(self, lams: Floats, start: Floats, *, is_last: bool = False) -> Iterator[Solved]:
        from betahat.solvers.net import lambda_batch

        size = self._problem.size
        tolerances = (_DESCENT_TOLERANCE * size,) * 2 if is_last else self._tolerances
        limits = lambda_batch.Limits(
            size, lambda active: np.where(active <= FEW_ACTIVE, *tolerances), -1 if is_last else _MOST_EXACT
        )
        return lambda_batch.follow(self._loss, limits, self._penalty, lams, start)

    def _relieve(self, lams: Floats, start: Floats) -> Iterator[Solved]:
        """The active-set method, until its steps have grown about twice as costly."""
        most = min(1.25 * int(np.count_nonzero(start)) + 100, _MOST_EXACT)
        return _screened(self._problem, self._penalty, most, lams, start)

    def alternating_with_active_set(self, lams: Floats, start: Floats) -> Iterator[Solved]:
        """Descent hands over where it crawls, and takes over again, for as long as either gets further."""
        left = np.inf
        while 0 < len(lams) < left:
            left = len(lams)
            for found in _in_turn([self._descend, self._relieve], lams, start):
                yield found
                lams, start = lams[len(found.losses) :], found.coefficients[-1]

    def where_sweeps_are_cheap(self, lams: Floats, start: Floats) -> Iterator[Solved]:
        """The same, for narrow least squares, many columns in short rows, or a sparse Gram matrix."""
        matrix = self._problem.columns.matrix
        is_scattered = matrix.shape[0] > MOST_GRAM_COLUMNS and matrix.nnz <= _SHORT_ROW * matrix.shape[1]
        if self._is_narrow or is_scattered or self._loss.gram:
            yield from self.alternating_with_active_set(
                lams[lams > _LEAST_LAMBDA * self._tolerances[0]], start
            )

    def to_the_end(self, lams: Floats, start: Floats) -> Iterator[Solved]:
        return self._descend(lams, start, is_last=True)
