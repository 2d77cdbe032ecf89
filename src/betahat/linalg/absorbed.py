"""A Gram matrix in which the columns of one large factor have no products with each other.

Eliminating those columns first leaves a small system, so coefficients and their variances cost
time in proportion to the number of levels, not its cube (Frisch and Waugh, 1933). The last row and
column belong to the response.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from betahat.linalg.factorize import invert_upper
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property


@dataclass(frozen=True, eq=False)
class Absorbed:
    # The columns of the factor's levels, and all the other columns in rising order.
    levels: Ints
    others: Ints
    # The factor's sums of squares, and the products of the other columns with all.
    level_squares: Floats
    border: Floats
    # Whether any row has none of the factor's columns, as those of a base level do.
    has_base: bool = True
    # The columns of the levels that get no coefficient.
    aliased: Ints = field(default_factory=lambda: np.empty(0, np.intp))

    @property
    def width(self) -> int:
        return int(self.border.shape[1])

    @property
    def is_run(self) -> bool:
        """Whether no other column stands among the factor's."""
        return bool(np.ptp(self.levels) < len(self.levels))

    def __getitem__(self, row: int) -> Floats:
        """Only the other columns' rows are at hand."""
        return np.asarray(self.border[np.flatnonzero(self.others == row % self.width)[0]])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        whole = np.zeros((self.width, self.width))
        whole[self.levels, self.levels] = self.level_squares
        whole[self.others], whole[:, self.others] = self.border, self.border.T
        return whole

    def diagonal(self) -> Floats:
        squares = np.empty(self.width)
        squares[self.levels], squares[self.others] = (
            self.level_squares,
            self.border[:, self.others].diagonal(),
        )
        return squares

    def times(self, matrix: Floats) -> Floats:
        product = self.border.T @ matrix[self.others]
        product[self.levels] += self.level_squares[:, None] * matrix[self.levels]
        product[self.others] = self.border @ matrix
        return product

    def entries(self, rows: Ints, columns: Ints) -> Floats:
        """A block of the matrix, on one side of which there are no levels."""
        if not np.isin(rows, self.others).all():
            return self.entries(columns, rows).T
        return self.border[np.searchsorted(self.others, rows)[:, None], columns]

    def with_aliases(self) -> "Absorbed":
        """Alias the levels without rows and, if the rest add up to the first column, the last of those."""
        is_empty = self.level_squares == 0
        aliased, first = self.levels[is_empty], self.border[0]
        if not self.has_base and self.others[0] == 0 and not is_empty.all():
            sums = np.append(self.level_squares, self.level_squares.sum())
            if np.allclose(first[np.append(self.levels, 0)], sums, rtol=1e-12, atol=0.0):
                aliased = np.append(aliased, self.levels[~is_empty].max())
        return replace(self, aliased=aliased)

    def plus_diagonal(self, amounts: Floats) -> "Absorbed":
        border = self.border.copy()
        border[np.arange(len(border)), self.others] += amounts[self.others]
        return replace(self, level_squares=self.level_squares + amounts[self.levels], border=border)

    def keeping(self, kept: Mask) -> "Absorbed | None":
        """With only the `kept` columns and the response. None unless all that go are levels."""
        if not kept[self.others[:-1]].all():
            return None
        return replace(self, aliased=self.levels[~kept[self.levels]])

    def relations(self, columns: Ints) -> Floats:
        """For each of these columns that `with_aliases` found, the combination that is zero in every row."""
        steps, is_filled = np.zeros((self.width, len(columns))), self.diagonal() > 0
        steps[columns, np.arange(len(columns))] = 1.0
        for place in np.flatnonzero(is_filled[columns]):
            steps[self.levels, place], steps[0, place] = is_filled[self.levels], -1.0
        return steps

    @cached_property
    def _divisors(self) -> Floats:
        return np.where(np.isin(self.levels, self.aliased), np.inf, self.level_squares)

    def without_response(self) -> "Absorbed":
        border = self.border.copy()
        border[-1] = border[:, -1] = 0.0
        border[-1, -1] = 1.0
        return replace(self, border=border)

    @cached_property
    def _eliminated(self) -> tuple[Floats, Floats]:
        """Each other column's regression on the factor, and the Gram matrix of what that leaves."""
        edge = self.border[:, self.levels]
        slopes = edge / self._divisors
        return slopes, self.border[:, self.others] - slopes @ edge.T

    @property
    def within_levels(self) -> Floats:
        """The Gram matrix of the other columns' residuals on the factor."""
        return self._eliminated[1]

    @cached_property
    def root(self) -> Floats | None:
        """T such that the inverse of X'X is T T' + diag(`level_variances`), or None if X'X is singular."""
        if not (self._divisors > 0).all():
            return None
        slopes, reduced = self._eliminated
        try:
            inverse = invert_upper(np.linalg.cholesky(reduced[:-1, :-1]).T)
        except np.linalg.LinAlgError:
            return None
        root = np.zeros((self.width, len(inverse)))
        root[self.others[:-1]], root[self.levels] = inverse, -slopes[:-1].T @ inverse
        return root

    @property
    def level_variances(self) -> Floats:
        variances = np.zeros(self.width)
        variances[self.levels] = 1 / self._divisors
        return variances

    def solve(self, products: Floats) -> Floats:
        """The inverse of X'X times a vector, whose last entry is ignored."""
        assert self.root is not None
        return np.asarray(self.root @ (products @ self.root) + self.level_variances * products)

    @cached_property
    def coefficients(self) -> Floats:
        return self.solve(self[-1])

    @cached_property
    def rss(self) -> float:
        assert self.root is not None
        return float(self._eliminated[1][-1, -1] - np.sum((self[-1] @ self.root) ** 2))

    def inverse_diagonal(self) -> Floats | None:
        """The diagonal of the whole matrix's inverse, response included. None unless positive definite."""
        if self.root is None or not self.rss > 0:
            return None
        diagonal = self.level_variances + np.vecdot(self.root, self.root) + self.coefficients**2 / self.rss
        diagonal[-1] = 1 / self.rss
        return np.asarray(diagonal)
