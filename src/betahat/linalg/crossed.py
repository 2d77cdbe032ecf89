"""Least squares on the indicators of several crossed factors, from tables by level alone.

The largest factor is eliminated exactly. The rest are solved for by preconditioned conjugate gradients
(Correia, 2017), which is quick if the factors are well connected. If they are not, as in a chain, the
system is sparse enough to be factorised.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.errors import ConvergenceError
from betahat.linalg.kernels import add_round_trip, add_to_cells
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints, spans
from betahat.support.jit import Kernel
from betahat.support.lazy import cached_property

_STEPS_BEFORE_FACTORISING = 80
_MOST_STEPS = 20_000
_MOST_FACTOR_ENTRIES = 200_000_000
# Up to this many levels besides the largest factor's, the rank is found exactly.
_MOST_DENSE_LEVELS = 600
_SLAB_ENTRIES = 250_000
_FUSED_FROM_ENTRIES = 50_000


def too_weakly_connected() -> ConvergenceError:
    return ConvergenceError(
        "The absorbed effects are too weakly connected to be told apart accurately: few rows, or rows of "
        "very little weight, link their levels. Absorb fewer of them, or merge levels."
    )


def _padded(columns: Floats) -> Floats:
    four = np.zeros((len(columns), 4))
    four[:, : columns.shape[1]] = columns
    return four


@dataclass(frozen=True, eq=False)
class _Slab:
    """A run of the border's rows B, for one thread."""

    levels: slice
    ends: Ints
    cells: Ints
    values: Floats
    # Of each row's total.
    inverse: Floats
    width: int

    @cached_property
    def _matrices(self) -> tuple[Any, Any]:
        from scipy.sparse import csr_array

        return (
            rows := csr_array((self.values, self.cells, self.ends), (len(self.inverse), self.width))
        ), rows.T

    def taken(self) -> Floats:
        """What the run takes from the diagonal of the Schur complement."""
        taken, shares = np.zeros(self.width), self.inverse.repeat(np.diff(self.ends))
        shares *= self.values
        add_to_cells(taken, self.cells.astype(np.intp), shares, self.values[None])
        return taken

    def round_trip(self, x: Floats, effects: Floats) -> Floats:
        """Take the rows' means of B x from `effects`, and give B' effects. If empty, they stand for zeros.

        The kernel does the same operations in the same order as SciPy, in one pass.
        """
        if len(self.values) < _FUSED_FROM_ENTRIES or not Kernel.numba_pays():
            there, back = self._matrices
            change = -self.inverse[:, None] * (there @ x)
            return np.asarray(back @ (np.add(effects, change, out=effects) if len(effects) else change))
        result, matrix = np.empty_like(x), (self.ends, self.cells, self.values, self.inverse)
        for some in (slice(start, start + 4) for start in range(0, x.shape[1], 4)):
            out, moved, count = np.zeros((len(x), 4)), _padded(effects[:, some]), x[:, some].shape[1]
            add_round_trip.compiled(out.ravel(), moved.ravel(), *matrix, _padded(x[:, some]).ravel())
            result[:, some], effects[:, some] = out[:, :count], moved[:, :count]
        return result


@dataclass(frozen=True, eq=False)
class Crossed:
    """D'WD. Those of several parts of the rows add up. The largest factor comes first."""

    sizes: tuple[int, ...]
    # The total weight at each level of all the factors.
    totals: Floats
    # Sparse arrays: the first factor's levels by the rest, and one triangle of the rest by themselves.
    border: Any
    inner: Any

    def __add__(self, other: "Crossed") -> "Crossed":
        return Crossed(
            self.sizes, self.totals + other.totals, self.border + other.border, self.inner + other.inner
        )

    @cached_property
    def _inverse(self) -> Floats:
        """Of the first factor's totals, as a column."""
        first = self.totals[: self.sizes[0], None]
        return 1 / np.where(first > 0, first, np.inf)

    @cached_property
    def _slabs(self) -> list[_Slab]:
        border, ends = self.border, self.border.indptr

        def slab(levels: slice) -> _Slab:
            its = ends[levels.start : levels.stop + 1]
            entries = border.indices[its[0] : its[-1]], border.data[its[0] : its[-1]]
            return _Slab(levels, its - its[0], *entries, self._inverse[levels, 0], border.shape[1])

        # A slab's product is a whole table, so it must be long enough to pay for one.
        runs = parallel.runs(border.nnz, max(_SLAB_ENTRIES, 4 * border.shape[1]))
        cuts = [*ends.searchsorted([run.start for run in runs]), self.sizes[0]]
        return [slab(slice(*pair)) for pair in pairwise(cuts)]

    def _product(self, x: Floats, first: Floats | None = None) -> Floats:
        """With the Schur complement S: what is left of the other factors once the first is taken out.

        Given the `first` factor's means, it makes them its effects at x, and adds what they contribute.
        """
        effects = x[:0] if first is None else first
        result: Floats = parallel.fold(
            lambda slab: slab.round_trip(x, effects[slab.levels]), self._slabs, operator.iadd
        )
        result += self.totals[self.sizes[0] :, None] * x
        return result + self.inner @ x + self.inner.T @ x if self.inner.nnz else result

    def _complement(self) -> Any:
        from scipy.sparse import diags_array

        unreduced = diags_array(self.totals[self.sizes[0] :]) + self.inner + self.inner.T
        return (unreduced - self.border.T @ diags_array(self._inverse[:, 0]) @ self.border).tocsr()

    @cached_property
    def _diagonal(self) -> Floats:
        """That of S. It is infinite at a level whose rows the first factor already singles out."""
        totals = self.totals[self.sizes[0] :]
        left = totals - parallel.fold(_Slab.taken, self._slabs, operator.iadd)
        return np.where(left > 1e-13 * totals, left, np.inf)

    @cached_property
    def _factorised(self) -> Callable[[Floats], Floats] | None:
        """Nearly the inverse of S, unless its factor might not fit in memory."""
        from scipy.sparse import csgraph, diags_array, linalg

        if np.square(np.diff(self.border.indptr), dtype=np.float64).sum() > _MOST_FACTOR_ENTRIES:
            return None
        scale = 1 / np.sqrt(self._diagonal)
        matrix = diags_array(scale) @ self._complement() @ diags_array(scale)
        ridge = np.where(scale > 0, 1e-10, 1.0)
        # Holding the heaviest level of each set keeps the factor from magnifying rounding along its shift.
        for sets, span in zip(self._shifting_sets, spans(self.sizes[1:]), strict=True):
            order = np.argsort(np.where(scale[span] > 0, scale[span], np.inf))
            ridge[span][order[np.unique(sets[order], return_index=True)[1]]] = 1.0
        matrix = (matrix + diags_array(ridge)).tocsr()
        places = np.argsort(csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True))
        if (
            places - np.minimum.reduceat(places[matrix.indices], matrix.indptr[:-1])
        ).sum() > _MOST_FACTOR_ENTRIES:
            return None
        factor = linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        return lambda x: scale[:, None] * factor.solve(scale[:, None] * x)

    @property
    def was_slow(self) -> bool:
        """Whether the diagonal has failed as a preconditioner, which shows that S is ill-conditioned."""
        return "_factorised" in vars(self)

    def loses_links(self) -> bool:
        """Whether a level that seems singled out has links to others, too light to survive rounding."""
        for span in spans(self.sizes[1:]):
            if (is_singled_out := np.isinf(self._diagonal[span])).any():
                cells = self.border[:, span] > 0
                if (cells.T @ (np.diff(cells.indptr) > 1))[is_singled_out].any():
                    return True
        return False

    def explained(self, sums: Floats) -> Floats:
        """A stand-in for the sums of squares of columns of which only the `sums` by level are known."""
        return np.asarray(2 / np.where(self.totals > 0, self.totals, np.inf) @ (sums * sums))

    def solve(self, sums: Floats, squares: Floats, precision: float, start: Floats | None = None) -> Floats:
        """Effects as level × column, from columns' weighted `sums` at each level and their sums of `squares`.

        `precision` is the error allowed in the fitted values, as a share of what the first factor leaves.
        """
        first, rest = np.split(sums, [self.sizes[0]])
        means = self._inverse * first
        if not len(rest):
            return means
        left = np.maximum(squares - np.einsum("ij,ij->j", first, means), 1e-8 * squares)
        x = np.zeros_like(rest) if start is None else start[self.sizes[0] :].copy()

        def residual() -> Floats:
            return rest - self._product(x, means.copy())

        # A diagonal preconditioner understates the error, by the condition number at worst.
        diagonal, enough = self._diagonal[:, None], precision**2 * left
        steps = 0 if self.was_slow else _STEPS_BEFORE_FACTORISING
        if not self._iterate(x, residual(), lambda r: r / diagonal, 1e-4 * enough, steps):
            if self._factorised:
                is_solved = self._iterate(x, residual(), self._factorised, enough, _STEPS_BEFORE_FACTORISING)
            else:
                is_solved = self._iterate(x, residual(), lambda r: r / diagonal, 1e-6 * enough, _MOST_STEPS)
            if not is_solved:
                raise too_weakly_connected()
        self._product(x, means)
        return np.vstack([means, x])

    def _iterate(
        self, x: Floats, residual: Floats, precondition: Callable[[Floats], Floats], enough: Floats, most: int
    ) -> bool:
        """Conjugate gradients on each column of x, in place."""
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

    def _components(self, one: int, other: int) -> Ints:
        """For the levels of one factor and then of a later one, which connected set of both each is in."""
        from scipy.sparse import csgraph, csr_array

        places = spans((0, *self.sizes[1:]))
        table = self.border if one == 0 else self.inner[places[one]]
        table = table if len(self.sizes) == 2 else table[:, places[other]]
        (rows, columns), ends = table.shape, table.indptr
        graph = csr_array(
            (table.data, table.indices + rows, np.pad(ends, (0, columns), "edge")),
            shape=(rows + columns,) * 2,
        )
        return np.asarray(csgraph.connected_components(graph, connection="weak")[1])

    @cached_property
    def components(self) -> tuple[Ints, ...]:
        """Those of the first factor with each later one."""
        return tuple(self._components(0, place) for place in range(1, len(self.sizes)))

    @property
    def _shifting_sets(self) -> list[Ints]:
        """For each later factor's levels, sets that can shift while an earlier factor makes up for it."""
        return [
            max([sets, *(self._components(earlier, place) for earlier in range(1, place))], key=np.max)[
                -self.sizes[place] :
            ]
            for place, sets in enumerate(self.components, 1)
        ]

    @property
    def rank(self) -> int:
        """That of D.

        Past two factors it is exact for few levels. Otherwise it may be a little high, which is cautious.
        """
        sizes = self.sizes
        if len(sizes) > 2 and sum(sizes[1:]) <= _MOST_DENSE_LEVELS:
            scale = 1 / np.sqrt(self.totals[sizes[0] :])
            return sizes[0] + int(
                (np.linalg.eigvalsh(self._complement().toarray() * scale * scale[:, None]) > 1e-11).sum()
            )
        return sum(sizes) - sum(int(sets.max()) + 1 for sets in self._shifting_sets)
