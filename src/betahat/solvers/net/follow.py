"""Following the elastic net's solution from one lambda to the next, from the rows or from a Gram matrix."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from betahat.arrays import Floats
from betahat.errors import ConvergenceError
from betahat.lazy import cached_property
from betahat.solvers.net import matrix_free
from betahat.solvers.net.columns import Columns
from betahat.solvers.net.loss import Loss
from betahat.solvers.net.quadratic import Penalty, Quadratic
from betahat.solvers.net.working_set import Solved, WorkingSet

# Up to this many columns, screening saves less than it costs.
_UNSCREENED = 250
_SPARSE_GRAM_COLUMNS = 600
# A column is admitted if its score, carried on along the path, comes this near its penalty.
_NEARLY = 0.96


@dataclass(frozen=True, eq=False)
class GramProblem:
    """Least squares, given the mean products of the columns and the response."""

    gram: Floats
    target: Floats
    square: float

    @property
    def start(self) -> Floats:
        return np.zeros(len(self.target))

    def score(self, b: Floats) -> Floats:
        return self.target - self.gram @ b

    def follow(self, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
        quadratic, at_once = Quadratic(self.gram, start), 50 if len(start) <= _UNSCREENED else 4
        for first in range(0, len(lams), at_once):
            b = quadratic.minimise(self.target, penalty, lams[first : first + at_once])
            losses = (self.square - np.vecdot(b, 2 * self.target - b @ self.gram)) / 2
            yield from map(Solved, b, np.maximum(losses, 0.0).tolist())


@dataclass(frozen=True, eq=False)
class RowsProblem:
    columns: Columns
    loss: Loss
    intercept: bool

    @property
    def start(self) -> Floats:
        b = np.zeros(len(self.columns))
        b[0] = self.loss.level if self.intercept else 0.0
        return b

    def score(self, b: Floats) -> Floats:
        return np.asarray(self.columns.matrix @ self.loss.at(b @ self.columns.matrix)[1])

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

    def follow(self, penalty: Penalty, lams: Floats, start: Floats) -> Iterator[Solved]:
        if len(self.columns) > _UNSCREENED or self.loss.family.is_linear:
            yield from self._screening(penalty, lams, start)
            return
        every = WorkingSet(self.columns, self.loss, np.arange(len(start)), start, self._size)
        while len(lams):
            found = every.solve(penalty, lams)
            yield from found
            lams = lams[len(found) :]

    def _screening(self, penalty: Penalty, lams: Floats, b: Floats) -> Iterator[Solved]:
        """Solve on the columns likely to be non-zero, then check the others (Tibshirani and others, 2012)."""
        columns, loss, rows = self.columns, self.loss, len(self.loss.y)
        most = _SPARSE_GRAM_COLUMNS if columns.is_sparse else min(max(1_500, 2 * rows), 8_000)
        working: WorkingSet | None = None
        score, trend, before = self.score(b), np.zeros(len(b)), np.inf
        for k, lam in enumerate(lams.tolist()):
            bound = lam * penalty.l1
            expected = score + trend * (lam - before) if k > 1 else score
            wanted = np.abs(expected) / np.maximum(bound, 1e-300) / _NEARLY
            earlier = score
            while True:
                active = np.flatnonzero(b)
                if working is None or len(working.members) > 2 * len(active) + 400:
                    if len(active) + np.count_nonzero((wanted > 1) & (bound == 0)) > most:
                        yield from self._matrix_free(penalty, lams[k:], b)
                        return
                    working = WorkingSet(columns, loss, np.union1d(0, active), b, self._size)
                wanted[working.members] = 0.0
                new = np.flatnonzero(wanted > 1)
                # Among correlated columns most candidates lose their pull once the strongest are in.
                if len(new) > (room := 100 + len(active) + np.count_nonzero(bound[new] == 0)):
                    new = np.sort(new[np.argpartition(-wanted[new], room)[:room]])
                if len(active) + len(new) > most:
                    yield from self._matrix_free(penalty, lams[k:], b)
                    return
                if len(new):
                    working.admit(new)
                b = np.zeros(len(b))
                b[working.members] = own = working.solve(penalty, lams[k : k + 1])[0].coefficients
                value, rows_score = loss.at(own @ working.columns.matrix)
                score, rounding = columns.screen(rows_score, loss.weights)
                wanted = (np.abs(score) + rounding) / np.maximum(bound, 1e-300)
                wanted[working.members] = 0.0
                if not wanted.max() > 1:
                    break
            yield Solved(b, float(value))
            trend, before = (score - earlier) / (lam - before or np.inf), lam

    def _matrix_free(self, penalty: Penalty, lams: Floats, b: Floats) -> Iterator[Solved]:
        earlier = b
        for k, lam in enumerate(lams.tolist()):
            start = b
            if k > 1 and lams[k - 2] > lams[k - 1] and not self.loss.family.is_constrained:
                # Carry on along the path, but not through zero.
                start = b + (b - earlier) * min((lams[k - 1] - lam) / (lams[k - 2] - lams[k - 1]), 1.0)
                start[(start * b <= 0) & (penalty.l1 > 0)] = 0.0
            found = matrix_free.minimise(self.columns, self.loss, penalty, lam, start, self._size)
            earlier, b = b, found.coefficients
            yield found


Problem = GramProblem | RowsProblem
