"""The two forms in which the loss reaches the solver."""

from dataclasses import dataclass

import numpy as np

from betahat.errors import ConvergenceError
from betahat.solvers.net.columns import Columns
from betahat.solvers.net.loss import Loss, Squares
from betahat.solvers.net.working_set import GramSet, RowsSet
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property


@dataclass(frozen=True, eq=False)
class GramProblem:
    """Least squares, from the Gram matrix."""

    squares: Squares
    is_linear = starts_at_null = True

    @property
    def start(self) -> Floats:
        return np.zeros(len(self.squares.target))

    def at(self, b: Floats) -> tuple[Floats, Floats]:
        return self.squares.at(b)

    @property
    def at_start(self) -> tuple[Floats, Floats]:
        return np.array(self.squares.square / 2), self.squares.target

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

    @property
    def starts_at_null(self) -> bool:
        """Whether the start's intercept is already the best, as it usually is without an offset."""
        return bool(1e-13 * self.size >= abs(self.at_start[1][0]))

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
