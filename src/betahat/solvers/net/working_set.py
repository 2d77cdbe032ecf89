"""The working set: the columns that may be non-zero, with the loss and its Hessian as functions of them."""

from abc import ABC, abstractmethod

import numpy as np

from betahat.solvers.net.columns import Columns, product
from betahat.solvers.net.loss import Loss, Squares
from betahat.support.arrays import Floats, Ints, Mask

# Newton's method meets the KKT conditions to this share of the residuals' size.
_TOLERANCE = 3e-8
# For least squares, to this share of the largest score at zero.
LINEAR_TOLERANCE = 1e-11
_LAST_STEP = 1e-5
# The Hessian is made again once the rows' weights have moved by this share.
_DRIFT = 0.02
# With fewer rows, single precision saves too little.
_FEWEST_ROUGH = 1_000


class WorkingSet(ABC):
    """Coefficients and scores have a column for each of the `members`, and a row for each lambda."""

    is_linear = True
    # Whether `at` is much quicker if it may be rough.
    has_rough = False

    def __init__(self, value: float, score: Floats) -> None:
        """Least squares is given its loss and every column's score, where the coefficients are zero."""
        self.members: Ints = np.empty(0, np.intp)
        self._value, self._score, self._largest = value, score, float(np.abs(score).max())
        # The Hessian of the first `_known` members, with room for more.
        self._hessian, self._known = np.empty((0, 0)), 0

    def at(self, b: Floats, is_rough: bool = False) -> tuple[Floats, Floats]:
        """The loss and the members' scores. Rough scores have single precision, and come with no loss."""
        return Squares(self.hessian, self._score[self.members], 2 * self._value).at(b)

    def widened(self, of_members: Floats) -> Floats:
        """The members' values, among zeros for the other columns."""
        whole = np.zeros((len(of_members), len(self._score)))
        whole[:, self.members] = of_members
        return whole

    @abstractmethod
    def screen(self, b: Floats) -> tuple[Floats, Floats | float]:
        """Every column's score, and a bound on its rounding error."""

    @abstractmethod
    def _products(self, first: int) -> Floats:
        """The Hessian's rows, from the member `first` on."""

    def reweigh(self, b: Floats, drift: float = _DRIFT) -> bool:
        """Take the Hessian at `b`, unless it is within `drift` already. Says whether `b` has one."""
        return True

    def tolerance(self, b: Floats) -> Floats | float:
        return np.asarray(LINEAR_TOLERANCE * self._largest + 1e-14 * np.abs(b).sum(axis=-1))

    @property
    def longest_last_step(self) -> float:
        """A small score is not enough if the coefficients are running off to infinity."""
        return np.inf

    def is_wider_than_tall(self, count: int) -> bool:
        """Whether so many columns are better handled by `outer` than by their Hessian."""
        return False

    def admit(self, new: Ints) -> None:
        self.members = np.append(self.members, new)

    def keep(self, is_kept: Mask) -> None:
        known = np.flatnonzero(is_kept[: self._known])
        self._hessian[: len(known), : len(known)] = self._hessian[known, : self._known].take(known, axis=1)
        self.members, self._known = self.members[is_kept], len(known)

    @property
    def hessian(self) -> Floats:
        old, new = self._known, len(self.members)
        if new > len(self._hessian):
            before, self._hessian = self._hessian, np.empty((new + new // 2,) * 2)
            self._hessian[:old, :old] = before[:old, :old]
        if new > old:
            rows = self._products(old)
            self._hessian[old:new, :new], self._hessian[:old, old:new] = rows, rows[:, :old].T
            self._known = new
        return self._hessian[:new, :new]


class GramSet(WorkingSet):
    """For least squares whose whole Gram matrix is known."""

    def __init__(self, squares: Squares) -> None:
        super().__init__(squares.square / 2, squares.target)
        self._squares = squares

    def screen(self, b: Floats) -> tuple[Floats, float]:
        return self._squares.at(self.widened(b))[1], 0.0

    def _products(self, first: int) -> Floats:
        return np.asarray(self._squares.gram[self.members[first:]].take(self.members, axis=1))


class RowsSet(WorkingSet):
    """For any family, with the Hessian summed from the rows as columns are admitted."""

    def __init__(self, columns: Columns, loss: Loss, value: float, score: Floats, size: float) -> None:
        super().__init__(value, score)
        self._all, self._loss, self._size = columns, loss, size
        self.is_linear = loss.family.is_linear
        is_plain = not (self.is_linear or loss.family.is_constrained or columns.is_sparse)
        self.has_rough = is_plain and len(loss.y) >= _FEWEST_ROUGH
        self._columns: Columns | None = None
        self.curvature = loss.weights
        # Each column's weight in the sum of outer products that is kept.
        self._shares = np.zeros(len(columns))
        self._outer: Floats | float = 0.0

    @property
    def columns(self) -> Columns:
        if self._columns is None:
            self._columns = self._all.take(self.members)
        return self._columns

    def at(self, b: Floats, is_rough: bool = False) -> tuple[Floats, Floats]:
        if is_rough:
            return self._loss.rough.with_gradient(self.columns.single, b.astype(np.float32))
        if self.is_linear and len(self.members) <= len(self.curvature):
            return super().at(b)
        return self._loss.with_gradient(self.columns, b)

    def screen(self, b: Floats) -> tuple[Floats, Floats | float]:
        row_scores = self._loss.at(product(b, self.columns.matrix))[1]
        return self._all.screen(row_scores, self._loss.weights)

    def _products(self, first: int) -> Floats:
        return self.columns.gram(self.curvature, first)

    def reweigh(self, b: Floats, drift: float = _DRIFT) -> bool:
        if self.is_linear:
            return True
        curvature = self._loss.curvature(b @ self.columns.matrix)
        moved = np.abs(curvature - self.curvature).sum()
        if not (moved < np.inf and curvature.min() >= 0):
            return False
        if moved > drift * self.curvature.sum():
            self.curvature, self._known = curvature, 0
        return True

    def tolerance(self, b: Floats) -> Floats | float:
        return super().tolerance(b) + 1e-14 * self._size if self.is_linear else _TOLERANCE * self._size

    @property
    def longest_last_step(self) -> float:
        return np.inf if self.is_linear else _LAST_STEP * self._size / self.curvature.sum()

    def admit(self, new: Ints) -> None:
        super().admit(new)
        if len(new):
            self._columns = None

    def keep(self, is_kept: Mask) -> None:
        super().keep(is_kept)
        self._columns = None

    def is_wider_than_tall(self, count: int) -> bool:
        return count > len(self.curvature) and not self._all.is_sparse

    def outer(self, shares: Floats) -> Floats:
        """The sum of the members' outer products, rows by rows, each times its share."""
        change, self._shares = -self._shares, np.zeros(len(self._all))
        self._shares[self.members] = shares
        change += self._shares
        for sign in (1, -1):
            if len(changed := np.flatnonzero(sign * change > 0)):
                rooted = self._all.matrix[changed]
                rooted *= np.sqrt(sign * change[changed, None])
                self._outer = self._outer + sign * (rooted.T @ rooted)
        return np.asarray(self._outer)
