"""The R factor of weighted [X y], which answers every question about subsets of X's columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from betahat.linalg.factorize import invert_upper, ordered_basis, r_factor
from betahat.linalg.projection import Groups, bounds_of
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property


@dataclass(frozen=True, eq=False)
class Triangle:
    """An upper triangular R factor. An aliased column's row is zero. The last column is the response."""

    factor: Floats
    # The residual norm at or below which each column of X counts as aliased.
    tolerance: Floats

    @property
    def kept(self) -> Mask:
        return np.asarray(self.factor.diagonal()[:-1] != 0)

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.kept))

    @property
    def rss(self) -> float:
        return float(self.factor[-1, -1] ** 2)

    @property
    def rounding(self) -> float:
        """A residual sum of squares below this is rounding alone."""
        return 1e-28 * float(self.factor[:, -1] @ self.factor[:, -1])

    @property
    def effects(self) -> Floats:
        """Their squares are what each column takes from the residual sum of squares, in order."""
        return self.factor[:-1, -1]

    @cached_property
    def inverse(self) -> Floats:
        """The inverse of X's triangle."""
        return invert_upper(self.factor[:-1, :-1])

    def select(self, columns: Ints) -> "Triangle":
        """The triangle of the model that has only these columns, in this order.

        This needs only that `factor` has the right Gram matrix, so it may be of any shape.
        """
        chosen, tolerance = self.factor[:, np.append(columns, -1)], self.tolerance[columns]
        if len(chosen) > len(columns):
            factor = r_factor(chosen)
            if (np.abs(factor.diagonal()[:-1]) > tolerance).all():
                return Triangle(factor, tolerance)
        basis = ordered_basis(chosen[:, :-1], tolerance)
        factor = np.zeros((len(columns) + 1,) * 2)
        factor[:-1] = np.triu(basis.T @ chosen)
        factor[-1, -1] = np.linalg.norm(chosen[:, -1] - basis @ factor[:-1, -1])
        return Triangle(factor, tolerance)

    def groups(self, groups: Sequence[Sequence[int] | Ints]) -> Groups:
        """Groups of X's columns, with the response as their target."""
        every, bounds = _joined(groups)
        return Groups(self.factor.T[every], self.factor[:, -1], bounds, self.tolerance[every])

    def dual(self, groups: Sequence[Sequence[int] | Ints]) -> Groups:
        """Groups of the inverse's rows, which span what their columns add to all the others."""
        every, bounds = _joined(groups)
        return Groups(self.inverse[every], self.effects, bounds, np.zeros(len(every)))

    def dropping(self, groups: Sequence[Sequence[int] | Ints]) -> tuple[Ints, Floats]:
        """How much the rank falls and the residual sum of squares rises without each group of columns."""
        if self.kept.all():
            return self.dual(groups).explained()
        lost, rise = np.zeros(len(groups), dtype=np.intp), np.zeros(len(groups))
        aliased = np.flatnonzero(~self.kept)
        for place, group in enumerate(groups):
            added = self.dual([group]).directions(0)
            # Aliased columns outside the group may stand in for some of what it adds.
            others = np.setdiff1d(aliased, group)
            restored = ordered_basis(added @ self.factor[:-1, others], self.tolerance[others])
            if count := len(added) - np.count_nonzero(restored.any(axis=0)):
                along = added @ self.effects
                lost[place], rise[place] = count, np.sum((along - restored @ (along @ restored)) ** 2)
        return lost, rise

    def adding(self, groups: Sequence[Sequence[int] | Ints], given: Ints) -> tuple[Ints, Floats]:
        """How much the rank rises and the residual sum of squares falls if each group joins `given`."""
        return self.groups(groups).after(self.groups([given]).directions(0)).explained()


def _joined(groups: Sequence[Sequence[int] | Ints]) -> tuple[Ints, Ints]:
    return np.fromiter(chain.from_iterable(groups), np.intp), bounds_of(list(map(len, groups)))
