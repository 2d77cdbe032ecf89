"""The R factor of weighted [X y], which answers every question about subsets of X's columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.arrays import Floats, Ints, Mask
from betahat.linalg.factorize import invert_upper, ordered_basis, r_factor


@dataclass(frozen=True, eq=False)
class Triangle:
    """The row of an aliased column is zero. The last column is the response."""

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
    def effects(self) -> Floats:
        """Their squares are what each column takes from the residual sum of squares, in order."""
        return self.factor[:-1, -1]

    @cached_property
    def inverse(self) -> Floats:
        """The inverse of X's triangle."""
        return invert_upper(self.factor[:-1, :-1])

    def select(self, columns: Ints) -> "Triangle":
        """The triangle of the model that has only these columns, in this order."""
        chosen = self.factor[:, np.append(columns, -1)]
        tolerance = self.tolerance[columns]
        factor = r_factor(chosen)
        if not (np.abs(factor.diagonal()[:-1]) > tolerance).all():
            basis = ordered_basis(chosen[:, :-1], tolerance)
            factor = np.zeros_like(factor)
            factor[:-1] = np.triu(basis.T @ chosen)
            factor[-1, -1] = np.linalg.norm(chosen[:, -1] - basis @ factor[:-1, -1])
        return Triangle(factor, tolerance)

    def cost_of_dropping(self, columns: Ints) -> tuple[int, float]:
        """How much the rank falls and the residual sum of squares rises without these columns."""
        if self.kept.all():
            # The rows of the inverse span what these columns add to the others.
            directions = np.linalg.qr(self.inverse[columns].T).Q
            return len(columns), float(np.sum((self.effects @ directions) ** 2))
        smaller = self.select(np.setdiff1d(np.arange(len(self.tolerance)), columns))
        lost = self.rank - smaller.rank
        return lost, max(smaller.rss - self.rss, 0.0) if lost else 0.0
