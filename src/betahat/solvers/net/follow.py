"""The path from one lambda to the next, each warm-started from the last. `_methods` says how it is solved."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from betahat.errors import ConvergenceError
from betahat.solvers.net import ridge
from betahat.solvers.net.active_set import BARRED, ActiveSet, Penalty
from betahat.solvers.net.columns import Columns
from betahat.solvers.net.elimination import MOST_REFACTORED
from betahat.solvers.net.loss import Loss, Solved, Squares
from betahat.solvers.net.newton import NOT_CONVERGED
from betahat.solvers.net.strong_rule import UNSCREENED, StrongRulePath
from betahat.solvers.net.working_set import LINEAR_TOLERANCE, GramSet, RowsSet
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

if TYPE_CHECKING:
    from betahat.solvers.net.lambda_batch import SparseLoss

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
_LAMBDAS_AT_ONCE = 50

# From falling lambdas and a warm start, it yields solutions for as long as it suits the problem.
Method = Callable[[Floats, Floats], Iterator[Solved]]


@dataclass(frozen=True, eq=False)
class GramProblem:
    """Least squares, from the Gram matrix."""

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

    def working_set(self) -> GramSet:
        return GramSet(self.squares)


@dataclass(frozen=True, eq=False)
class RowsProblem:
    """Any family, from the rows."""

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
        return self.at_start[1] if np.array_equal(b, self.start) else self.at(b)[1]

    def gram(self, columns: Ints) -> Floats:
        return self.columns.take(columns).gram(self.loss.weights)

    @cached_property
    def at_start(self) -> tuple[Floats, Floats]:
        return self.at(self.start)

    @cached_property
    def size(self) -> float:
        """The root mean square of the rows' scores at the start: the unit of the KKT conditions."""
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

    def working_set(self) -> RowsSet:
        value, score = self.at_start
        return RowsSet(self.columns, self.loss, float(value), score, self.size)


Problem = GramProblem | RowsProblem


def follow(problem: Problem, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
    """The solution at each of the falling `lams`."""
    return _in_turn([*_methods(problem, penalty), _give_up], lams, start)


def _methods(problem: Problem, penalty: Penalty) -> list[Method]:
    """The methods that suit a problem, in order. Each takes over at the lambda where the last one stops."""
    width, has_ridge = len(problem.start), bool(penalty.l2.any())
    is_penalised = has_ridge or bool(penalty.l1[penalty.l1 < BARRED].any())
    is_large_ridge = problem.is_linear and width > MOST_REFACTORED and ridge.is_ridge(penalty)
    if isinstance(problem, GramProblem):
        is_small_gram = width <= (MOST_REFACTORED if has_ridge else UNSCREENED)
        is_sparse = is_compiled = False
    else:
        # Coordinate descent crawls near as many non-zeros as rows. With few rows the active set stays small
        # in the lasso, which has no more than that, and wherever there are not many more columns.
        is_bounded = len(problem.loss.y) <= _FEW_ROWS and (width <= 2 * _FEW_ROWS or not has_ridge)
        is_sparse, is_compiled = problem.columns.is_sparse and not is_bounded, problem.columns.is_compiled
        is_small_gram = False
    descends = is_sparse and is_penalised and width > MOST_REFACTORED
    active_set, descent = partial(_screened, problem, penalty), _Descent(cast(RowsProblem, problem), penalty)

    table: list[tuple[bool, Method]] = [
        (is_large_ridge, lambda lams, _: ridge.follow(problem.at, penalty, lams)),
        (is_small_gram, partial(_unscreened, cast(GramProblem, problem), penalty)),
        (not is_sparse, partial(active_set, np.inf)),
        (descends and not is_compiled, partial(active_set, FEW_ACTIVE)),  # It may finish without Numba.
        (descends, descent.where_sweeps_are_cheap),
        (descends, partial(active_set, FEW_ACTIVE)),
        (descends, descent.alternating_with_active_set),
        (is_sparse, partial(active_set, _MOST_EXACT)),
        (is_sparse, descent.to_the_end),
    ]
    return [method for applies, method in table if applies]


def _in_turn(methods: list[Method], lams: Floats, start: Floats) -> Iterator[Solved]:
    for method in methods:
        for found in method(lams, start) if len(lams) else ():
            yield found
            lams, start = lams[1:], found.coefficients


def _give_up(lams: Floats, start: Floats) -> Iterator[Solved]:
    raise ConvergenceError(NOT_CONVERGED.format(lams[0]))


def _unscreened(problem: GramProblem, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
    """The active-set method on the whole Gram matrix."""
    solver = ActiveSet()
    solver.extend(problem.squares.gram, start)
    for first in range(0, len(lams), _LAMBDAS_AT_ONCE):
        b = solver.minimise(problem.squares.target, penalty, lams[first : first + _LAMBDAS_AT_ONCE])
        yield from map(Solved, b, problem.at(b)[0].tolist())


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
        from betahat.solvers.net.lambda_batch import SparseLoss

        return SparseLoss(self._problem.columns, self._problem.loss, *self._problem.at_start)

    @property
    def _is_narrow(self) -> bool:
        return self._problem.is_linear and len(self._problem.columns) <= MOST_GRAM_COLUMNS + 1

    def _tolerance(self, active: int) -> float:
        """The largest KKT residual allowed with so many non-zero coefficients."""
        problem = self._problem
        if active > FEW_ACTIVE and not self._is_narrow:
            return _DESCENT_TOLERANCE * problem.size
        if problem.is_linear:
            return float(LINEAR_TOLERANCE * np.abs(problem.at_start[1]).max() + 1e-14 * problem.size)
        return _TIGHT_TOLERANCE * problem.size

    def _descend(self, lams: Floats, start: Floats, *, is_last: bool = False) -> Iterator[Solved]:
        from betahat.solvers.net import lambda_batch

        size = self._problem.size
        tolerance = (lambda _: _DESCENT_TOLERANCE * size) if is_last else self._tolerance
        most_exact = -1 if is_last else _MOST_EXACT
        return lambda_batch.follow(self._loss, size, tolerance, most_exact, self._penalty, lams, start)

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
                lams, start = lams[1:], found.coefficients

    def where_sweeps_are_cheap(self, lams: Floats, start: Floats) -> Iterator[Solved]:
        """The same, if the Gram matrix is sparse, as a large factor's is, or least squares is narrow."""
        if self._loss.has_gram or self._is_narrow:
            yield from self.alternating_with_active_set(
                lams[lams > _LEAST_LAMBDA * self._tolerance(0)], start
            )

    def to_the_end(self, lams: Floats, start: Floats) -> Iterator[Solved]:
        return self._descend(lams, start, is_last=True)
