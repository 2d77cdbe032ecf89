"""Least squares on the indicators of several crossed factors, from tables by level alone.

The largest factor is eliminated exactly. The rest are solved for by preconditioned conjugate gradients
(Correia, 2017), which is quick if the factors are well connected. If they are not, as in a chain, the
system is sparse enough to be factorised.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from betahat.errors import ConvergenceError
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

_STEPS_BEFORE_FACTORISING = 80
_MOST_STEPS = 20_000
_MOST_FACTOR_ENTRIES = 200_000_000
# Up to this many levels besides the largest factor's, the rank is found exactly.
_MOST_DENSE_LEVELS = 600


@dataclass(frozen=True, eq=False)
class Crossed:
    """D'WD. Those of several parts of the rows add up. The largest factor comes first."""

    sizes: tuple[int, ...]
    # The total weight at each level of all the factors.
    totals: Floats
    # Sparse arrays: the first factor's levels by the rest, and one triangle of the rest by themselves.
    border: Any
    inner: Any

    @staticmethod
    def of(codes: Sequence[Ints], sizes: Sequence[int], weights: Floats) -> "Crossed":
        totals: Any = np.concatenate(
            [np.bincount(x, weights, size) for x, size in zip(codes, sizes, strict=True)]
        )
        if len(sizes) == 1:
            return Crossed(tuple(sizes), totals, 0, 0)
        from scipy.sparse import csr_array

        rest = sum(sizes[1:])
        others = [
            x + start if start else x for x, start in zip(codes[1:], np.cumsum([0, *sizes[1:]]), strict=False)
        ]
        border, *more = (csr_array((weights, (codes[0], x)), shape=(sizes[0], rest)) for x in others)
        inner = (csr_array((weights, pair), shape=(rest, rest)) for pair in combinations(others, 2))
        return Crossed(tuple(sizes), totals, sum(more, border), sum(inner, csr_array((rest, rest))))

    def __add__(self, other: "Crossed") -> "Crossed":
        return Crossed(
            self.sizes, self.totals + other.totals, self.border + other.border, self.inner + other.inner
        )

    @cached_property
    def _inverse(self) -> Floats:
        """Of the first factor's totals, as a column."""
        first = self.totals[: self.sizes[0], None]
        return 1 / np.where(first > 0, first, np.inf)

    def _product(self, x: Floats) -> Floats:
        """With the Schur complement S: what is left of the other factors once the first is taken out."""
        result: Floats = self.totals[self.sizes[0] :, None] * x - self.border.T @ (
            self._inverse * (self.border @ x)
        )
        return result + self.inner @ x + self.inner.T @ x if self.inner.nnz else result

    def _complement(self) -> Any:
        from scipy.sparse import diags_array

        unreduced = diags_array(self.totals[self.sizes[0] :]) + self.inner + self.inner.T
        return (unreduced - self.border.T @ diags_array(self._inverse[:, 0]) @ self.border).tocsr()

    @cached_property
    def _diagonal(self) -> Floats:
        """That of S. It is infinite at a level whose rows the first factor already singles out."""
        totals = self.totals[self.sizes[0] :]
        left = totals - self.border.power(2).T @ self._inverse[:, 0]
        return np.where(left > 1e-13 * totals, left, np.inf)

    @cached_property
    def _factorised(self) -> Callable[[Floats], Floats] | None:
        """Nearly the inverse of S, unless its factor might not fit in memory."""
        from scipy.sparse import csgraph, diags_array, linalg

        if np.square(np.diff(self.border.indptr), dtype=np.float64).sum() > _MOST_FACTOR_ENTRIES:
            return None
        scale = 1 / np.sqrt(self._diagonal)
        matrix = diags_array(scale) @ self._complement() @ diags_array(scale)
        matrix = (matrix + diags_array(np.where(scale > 0, 1e-10, 1.0))).tocsr()
        places = np.argsort(csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True))
        if (
            places - np.minimum.reduceat(places[matrix.indices], matrix.indptr[:-1])
        ).sum() > _MOST_FACTOR_ENTRIES:
            return None
        factor = linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        return lambda x: scale[:, None] * factor.solve(scale[:, None] * x)

    def solve(self, sums: Floats, squares: Floats, precision: float, start: Floats | None = None) -> Floats:
        """Effects as level × column, from columns' weighted `sums` at each level and their sums of `squares`.

        `precision` is the error allowed in the fitted values, as a share of what the first factor leaves.
        """
        first, rest = np.split(sums, [self.sizes[0]])
        means = self._inverse * first
        if not len(rest):
            return means
        target = rest - self.border.T @ means
        left = np.maximum(squares - np.einsum("ij,ij->j", first, means), 1e-8 * squares)
        x = np.zeros_like(target) if start is None else start[self.sizes[0] :].copy()
        # A diagonal preconditioner understates the error, by the condition number at worst.
        diagonal, enough = self._diagonal[:, None], precision**2 * left
        if not self._iterate(x, target, lambda r: r / diagonal, 1e-4 * enough, _STEPS_BEFORE_FACTORISING):
            if self._factorised:
                is_solved = self._iterate(x, target, self._factorised, enough, _STEPS_BEFORE_FACTORISING)
            else:
                is_solved = self._iterate(x, target, lambda r: r / diagonal, 1e-6 * enough, _MOST_STEPS)
            if not is_solved:
                raise ConvergenceError(
                    "The absorbed effects are too weakly connected to be told apart accurately. "
                    "Absorb fewer of them, or merge levels."
                )
        return np.vstack([means - self._inverse * (self.border @ x), x])

    def _iterate(
        self, x: Floats, target: Floats, precondition: Callable[[Floats], Floats], enough: Floats, most: int
    ) -> bool:
        """Conjugate gradients on each column of x, in place."""
        residual = target - self._product(x) if x.any() else target.copy()
        direction, earlier = np.zeros_like(x), np.full(x.shape[1], np.inf)
        for _ in range(most):
            scaled = precondition(residual)
            size = np.einsum("ij,ij->j", residual, scaled)
            if not (is_open := size > enough).any():
                return bool(np.isfinite(size).all())
            direction *= np.where(is_open, size / earlier, 0.0)
            direction += scaled
            image = self._product(direction)
            length = np.where(is_open, size / np.einsum("ij,ij->j", direction, image), 0.0)
            x += length * direction
            residual -= length * image
            earlier = np.where(is_open, size, np.inf)
        return False

    def components(self, one: int, other: int) -> Ints:
        """For the levels of one factor and then of a later one, which connected set of both each is in."""
        from scipy.sparse import csgraph, csr_array

        starts = np.cumsum([0, 0, *self.sizes[1:]])
        table = self.border if one == 0 else self.inner[starts[one] : starts[one + 1]]
        table = table if len(self.sizes) == 2 else table[:, starts[other] : starts[other + 1]]
        (rows, columns), ends = table.shape, table.indptr
        graph = csr_array(
            (table.data, table.indices + rows, np.pad(ends, (0, columns), "edge")),
            shape=(rows + columns,) * 2,
        )
        return np.asarray(csgraph.connected_components(graph, connection="weak")[1])

    def rank(self, with_first: Sequence[Ints]) -> int:
        """That of D, given each other factor's `components` with the first.

        Past two factors it is exact for few levels. Otherwise it may be a little high, which is cautious.
        """
        sizes = self.sizes
        if len(sizes) > 2 and sum(sizes[1:]) <= _MOST_DENSE_LEVELS:
            scale = 1 / np.sqrt(self.totals[sizes[0] :])
            return sizes[0] + int(
                (np.linalg.eigvalsh(self._complement().toarray() * scale * scale[:, None]) > 1e-11).sum()
            )
        repeats = (
            max([sets.max(), *(self.components(earlier, place).max() for earlier in range(1, place))]) + 1
            for place, sets in enumerate(with_first, 1)
        )
        return sum(sizes) - int(sum(repeats))
