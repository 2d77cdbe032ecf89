"""Which levels of a mixed model's groupings share a row, and the products that visit only those pairs.

`blocked.py` explains the blocks, and how their arrays are laid out.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat.support import parallel
from betahat.support.arrays import Floats, Ints, spans, unflattened
from betahat.support.jit import Kernel, add_at, each_row, pick
from betahat.support.lazy import cached_property

Pair: TypeAlias = tuple[int, int]

# A table of levels by levels is held whole if it is this small, or if this share of it is filled.
_SMALL, _FILLED = 100_000, 0.06
# So many entries, and the rows of the dense matrix that they reach, stay in the cache.
_ENTRIES_AT_ONCE = 4_096
# A smaller dense matrix gains little from BLAS's threads, and loses much if a core is busy.
_THREADED = 2_000


class Symmetric(NamedTuple):
    """A matrix such as Z'WZ: each block's diagonal, and the entries at the `Pattern`'s pairs of levels."""

    diagonals: list[Floats]
    links: dict[Pair, Floats]


@dataclass(frozen=True, eq=False)
class Pattern:
    levels: tuple[int, ...]
    widths: tuple[int, ...]
    # For two blocks, each pair of levels that share a row, as the first × the second's levels + the second.
    keys: dict[Pair, Ints]

    @cached_property
    def pairs(self) -> dict[Pair, tuple[Ints, Ints]]:
        return {(k, j): np.divmod(keys, self.levels[j]) for (k, j), keys in self.keys.items()}

    def later(self, block: int) -> range:
        return range(block + 1, len(self.levels))

    @cached_property
    def last_sparse(self) -> int:
        """The first block that is not nested in all the later ones, or else the last."""
        crossed = (k for (k, _), keys in sorted(self.keys.items()) if len(keys) > self.levels[k])
        return next(crossed, len(self.levels) - 1)

    @cached_property
    def shared(self) -> dict[tuple[int, int, int], Ints]:
        """For each level of a nested block, the place of the pair of later levels that hold it."""
        return {
            (k, i, j): self.keys[i, j].searchsorted(
                self.pairs[k, i][1] * self.levels[j] + self.pairs[k, j][1]
            )
            for k in range(self.last_sparse)
            for i, j in combinations(self.later(k), 2)
        }

    @cached_property
    def spans(self) -> dict[int, slice]:
        """The rows of each block after `last_sparse`, in their dense matrix."""
        later = self.later(self.last_sparse)
        return dict(zip(later, spans(self.levels[k] * self.widths[k] for k in later), strict=True))

    @property
    def dense_size(self) -> int:
        return max((span.stop for span in self.spans.values()), default=0)

    def blas_threads(self) -> AbstractContextManager[None]:
        """The limit on BLAS's threads that suits the dense matrix."""
        import_module("scipy.linalg")  # A limit reaches SciPy's BLAS only once that is loaded.
        return parallel.serial_blas if self.dense_size < _THREADED else nullcontext()

    def places(self, k: int, j: int) -> tuple[Ints, Ints]:
        """The row and column of each entry of a diagonal or a link, from `last_sparse` on."""
        one, other = (np.arange(self.levels[k]),) * 2 if k == j else self.pairs[k, j]
        start = self.spans[k].start if k in self.spans else 0
        rows = start + one * self.widths[k] + np.arange(self.widths[k])[:, None, None]
        columns = self.spans[j].start + other * self.widths[j] + np.arange(self.widths[j])[:, None]
        return tuple(np.broadcast_arrays(rows, columns))  # type: ignore[return-value]

    @cached_property
    def crossing(self) -> "_Crossing":
        k = self.last_sparse
        places = [self.places(k, j) for j in self.spans]
        rows, columns = (np.concatenate([one[axis].ravel() for one in places]) for axis in (0, 1))
        return _Crossing(
            rows, columns, (self.levels[k] * self.widths[k], self.dense_size), [x.shape for x, _ in places]
        )


@Kernel
def _add_pairs(
    dense: Floats, starts: Ints, entries: Ints, counts: Ints, columns: Ints, left: Floats, right: Floats
) -> None:
    """For each entry e of a `_Band`, and f from e on in its row, add left × right[f] at their columns."""
    for gap in range(len(counts)):
        for i in each_row(counts[gap]):
            other = entries[i] + gap
            add_at(dense, starts[i] + columns[other], left[i] * pick(right, other))


@Kernel
def _add_sampled(
    out: Floats,
    dense: Floats,
    starts: Ints,
    entries: Ints,
    counts: Ints,
    columns: Ints,
    values: Floats,
    firsts: Floats,
    sums: Floats,
) -> None:
    """For the same pairs but e = f, add to each entry the other's value × dense at their columns.

    `firsts` are the values of the band's entries, and `sums` is a zero for each.
    """
    for gap in range(1, len(counts)):
        for i in each_row(counts[gap]):
            other = entries[i] + gap
            shared = pick(dense, starts[i] + columns[other])
            sums[i] += shared * pick(values, other)
            add_at(out, other, shared * firsts[i])
    for i in each_row(len(entries)):
        add_at(out, entries[i], sums[i])


class _Band(NamedTuple):
    """The entries of a sparse matrix in a few columns. Those with most others after them come first."""

    # Where the dense matrix's row for each entry's column starts.
    starts: Ints
    entries: Ints
    # How many of them have at least 0, 1, 2, ... others after them in their row.
    counts: Ints


class _Crossing:
    """The links of `last_sparse` with the later blocks, as one matrix B."""

    def __init__(self, rows: Ints, columns: Ints, shape: Pair, shapes: list[tuple[int, ...]]) -> None:
        self._order = np.argsort(rows * shape[1] + columns, kind="stable")
        self._rows, self._columns = rows[self._order], columns[self._order]
        self._shape, self._shapes = shape, shapes
        self._starts = self._rows.searchsorted(np.arange(shape[0] + 1))
        self._is_full = shape[0] * shape[1] <= max(_SMALL, len(rows) / _FILLED)

    def _values(self, links: Sequence[Floats]) -> Floats:
        return np.concatenate([link.ravel() for link in links]).take(self._order)

    def matrix(self, links: Sequence[Floats]) -> Any:
        if not self._is_full:
            from scipy.sparse import csr_array

            return csr_array((self._values(links), self._columns, self._starts), shape=self._shape)
        matrix = np.zeros(self._shape)
        matrix[self._rows, self._columns] = self._values(links)
        return matrix

    @cached_property
    def _short_columns(self) -> Any:
        """NumPy sorts short integers by radix, and they leave room in the cache."""
        return self._columns.astype(np.promote_types(np.uint16, np.min_scalar_type(self._shape[1])))

    @cached_property
    def _bands(self) -> list[_Band]:
        by_column, bands = self._short_columns.argsort(kind="stable"), []
        for entries in np.array_split(by_column, len(by_column) // _ENTRIES_AT_ONCE + 1):
            after = self._starts[self._rows[entries] + 1] - 1 - entries
            ranked = entries[after.astype(self._short_columns.dtype).argsort(kind="stable")[::-1]]
            counts = np.bincount(after)[::-1].cumsum()[::-1].copy()
            bands.append(_Band(self._columns[ranked] * self._shape[1], ranked, counts))
        return bands

    def product(self, one: Sequence[Floats], other: Sequence[Floats]) -> Floats:
        """At least the upper triangle of one' other."""
        if self._is_full:
            return np.asarray(self.matrix(one).T @ self.matrix(other))
        dense, left, right = np.zeros((self._shape[1],) * 2), self._values(one), self._values(other)
        for band in self._bands:
            _add_pairs(dense.ravel(), *band, self._short_columns, left.take(band.entries), right)
        return dense

    def sampled(self, links: Sequence[Floats], dense: Floats) -> list[Floats]:
        """The links times a symmetric matrix, at the links' own places."""
        if self._is_full:
            found = symmetric_times(dense, self.matrix(links).T)[self._columns, self._rows]
        else:
            values = self._values(links)
            found = values * dense.diagonal().copy().take(self._columns)
            for band in self._bands:
                firsts, sums = values.take(band.entries), np.zeros(len(band.entries))
                _add_sampled(found, dense.ravel(), *band, self._short_columns, values, firsts, sums)
        in_order = np.empty_like(found)
        in_order[self._order] = found
        return unflattened(in_order, self._shapes)


def symmetric_times(upper: Floats, columns: Floats) -> Floats:
    from scipy.linalg.blas import dsymm

    return np.asarray(dsymm(1.0, upper.T, columns, lower=True))
