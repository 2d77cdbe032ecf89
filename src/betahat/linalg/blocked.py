"""The blocked Cholesky factor of a mixed model, and the parts of its inverse that derivatives need.

Each grouping is a *block* of q effects at each of its levels, with covariance Σ = L L' relative to the
residual's. V = W⁻¹ + Z Σ Z'. Blocks come in order of falling size, and are eliminated in turn (Bates and
others, 2015). One that is nested in all the later ones costs time in proportion to its levels. So does the
first that is not, but what it leaves is dense. The inverse follows backward (Takahashi and others, 1973).

Arrays hold a small matrix for each level, or for each pair of levels that share a row, on their last axis.
The dense matrix is held once, as the upper triangle of an array: the lower one, to LAPACK.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat.support import parallel
from betahat.support.arrays import Floats, Ints
from betahat.support.jit import Kernel, add_at, each_row, pick
from betahat.support.lazy import cached_property

Pair: TypeAlias = tuple[int, int]

# A table of levels by levels is held whole if it is this small, or if this share of it is filled.
_SMALL, _FILLED = 100_000, 0.06
# So many entries, and the rows of the dense matrix that they reach, stay in the cache.
_ENTRIES_AT_ONCE = 4_096
_LEVELS_AT_ONCE = 256
# A smaller dense matrix gains little from BLAS's threads, and loses much if a core is busy.
_THREADED = 2_000


def times(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("abl,bcl->acl", left, right))


def _turned(blocks: Floats) -> Floats:
    return blocks.swapaxes(0, 1)


def _between(left: Floats, blocks: Floats, right: Floats) -> Floats:
    """left @ block @ right, for each block."""
    both = (left[:, None, :, None] * right.T[:, None]).reshape(len(left) * right.shape[1], -1)
    flat = blocks.reshape(both.shape[1], -1)
    return (both * flat if both.size == 1 else both @ flat).reshape(len(left), right.shape[1], -1)


def _gathered(blocks: Floats, places: Ints, count: int) -> Floats:
    sums = [np.bincount(places, row, count) for row in blocks.reshape(-1, len(places))]
    return np.array(sums, np.float64).reshape(*blocks.shape[:2], count)


def _inverted(blocks: Floats) -> tuple[Floats, float]:
    """The inverses of positive definite blocks by Gauss-Jordan sweeps, and the sum of log determinants."""
    log_determinant = 0.0
    for k in range(len(blocks)):
        log_determinant += float(np.log(blocks[k, k]).sum())
        row = blocks[k] * (inverse := 1 / blocks[k, k])
        blocks = blocks - blocks[:, k, None] * row
        blocks[k] = blocks[:, k] = row
        blocks[k, k] = -inverse
    return -blocks, log_determinant


def _flat(blocks: Floats) -> Floats:
    """With a row for each effect at each level in turn."""
    return np.moveaxis(blocks, 2, 0).reshape(-1, blocks.shape[1])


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
        spans, start = {}, 0
        for block in self.later(self.last_sparse):
            spans[block] = slice(start, start := start + self.levels[block] * self.widths[block])
        return spans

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
            found = _symmetric_times(dense, self.matrix(links).T)[self._columns, self._rows]
        else:
            values = self._values(links)
            found = values * dense.diagonal().copy().take(self._columns)
            for band in self._bands:
                firsts, sums = values.take(band.entries), np.zeros(len(band.entries))
                _add_sampled(found, dense.ravel(), *band, self._short_columns, values, firsts, sums)
        in_order = np.empty_like(found)
        in_order[self._order] = found
        pieces = np.split(in_order, np.cumsum([np.prod(shape) for shape in self._shapes]))
        return [piece.reshape(shape) for piece, shape in zip(pieces, self._shapes, strict=False)]


def _symmetric_times(upper: Floats, columns: Floats) -> Floats:
    from scipy.linalg.blas import dsymm

    return np.asarray(dsymm(1.0, upper.T, columns, lower=True))


def _symmetric_at(upper: Floats, rows: Ints, columns: Ints) -> Floats:
    return np.asarray(upper[np.minimum(rows, columns), np.maximum(rows, columns)])


class Solved(NamedTuple):
    """For some columns A, each block's effects as effect × column × level."""

    # Σ Z'V⁻¹A, the conditional modes; and Z'V⁻¹A.
    modes: list[Floats]
    pulls: list[Floats]
    # A'WA - A'V⁻¹A
    explained: Floats


class Inverse(NamedTuple):
    # The effects' conditional covariance, (Z'WZ + Σ⁻¹)⁻¹.
    covariance: Symmetric
    # The diagonal of Z'V⁻¹Z. Its sum over the levels is the derivative of log|V| by Σ.
    informations: list[Floats]


class Factor:
    def __init__(self, pattern: Pattern, gram: Symmetric, roots: Sequence[Floats]) -> None:
        self.pattern, self.gram, self._roots = pattern, gram, roots
        # What is left of Z'WZ at each block's turn, and its covariance given the later blocks.
        diagonals, links = self._left = Symmetric(list(gram.diagonals), dict(gram.links))
        self._given: list[Floats] = []
        # log|V| + log|W|
        self.log_determinant = 0.0
        for k, root in enumerate(roots[: pattern.last_sparse + 1]):
            inner = _between(root.T, diagonals[k], root) + np.eye(len(root))[:, :, None]
            inverse, log_determinant = _inverted(inner)
            self._given.append(given := _between(root, inverse, root.T))
            self.log_determinant += log_determinant
            for j in pattern.later(k) if k < pattern.last_sparse else ():
                half = times(given, links[k, j])
                diagonals[j] = diagonals[j] - _gathered(
                    times(_turned(links[k, j]), half), pattern.pairs[k, j][1], pattern.levels[j]
                )
                for i in range(k + 1, j):
                    links[i, j] = links[i, j] - _gathered(
                        times(_turned(links[k, i]), half), pattern.shared[k, i, j], len(pattern.keys[i, j])
                    )
        if pattern.spans:
            self._factorise_the_rest()

    def _rooted_links(self, roots: Sequence[Floats]) -> list[Floats]:
        k = self.pattern.last_sparse
        return [_between(np.eye(len(roots[k])), self._left.links[k, j], roots[j]) for j in self.pattern.spans]

    def _rest(self, roots: Sequence[Floats]) -> Floats:
        """L' R L, where R is what the sparse blocks leave of Z'WZ."""
        pattern, (diagonals, links), k = self.pattern, self._left, self.pattern.last_sparse
        crossed, taken = self._rooted_links(roots), -self._given[k]
        halves = [
            times(taken.take(pattern.pairs[k, j][0], axis=2), its)
            for j, its in zip(pattern.spans, crossed, strict=True)
        ]
        rest = pattern.crossing.product(crossed, halves)
        for j in pattern.spans:
            for i in range(k + 1, j + 1):
                its = diagonals[j] if i == j else links[i, j]
                rest[pattern.places(i, j)] += _between(roots[i].T, its, roots[j])
        return rest

    def _factorise_the_rest(self) -> None:
        from scipy.linalg.lapack import dpotrf

        pattern, inner = self.pattern, self._rest(self._roots)
        self._crossed = pattern.crossing.matrix(
            [self._left.links[pattern.last_sparse, j] for j in pattern.spans]
        )
        inner.ravel()[:: len(inner) + 1] += 1.0
        self._triangle, failed = dpotrf(inner.T, lower=True, clean=False, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        self.log_determinant += 2 * float(np.log(self._triangle.diagonal()).sum())

    def _rooted(self, rows: Floats, *, turned: bool = False) -> Floats:
        """L or L' times the dense blocks' rows, in place."""
        for j, span in self.pattern.spans.items():
            if len(root := self._roots[j]) == 1:
                rows[span] *= root[0, 0]
            else:
                levels = rows[span].reshape(-1, len(root), rows.shape[1])
                rows[span] = ((root.T if turned else root) @ levels).reshape(-1, rows.shape[1])
        return rows

    def _by_level(self, rows: Floats, block: int) -> Floats:
        return np.moveaxis(rows.reshape(self.pattern.levels[block], self.pattern.widths[block], -1), 0, 2)

    def solve(self, sums: Sequence[Floats]) -> Solved:
        """From each block's Z'WA."""
        pattern, (diagonals, links), last = self.pattern, self._left, self.pattern.last_sparse
        left, explained = list(sums), np.zeros((sums[0].shape[1],) * 2)
        for k, given in enumerate(self._given):
            half = times(given, left[k])
            explained += (left[k] @ half.swapaxes(1, 2)).sum(axis=0)
            for j in pattern.later(k) if k < last else ():
                left[j] = left[j] - _gathered(
                    times(_turned(links[k, j]), half), pattern.pairs[k, j][1], pattern.levels[j]
                )
        modes, pulls = list(left), list(left)
        if pattern.spans:
            from scipy.linalg import cho_solve

            rest = np.vstack([_flat(left[j]) for j in pattern.spans]) - self._crossed.T @ _flat(half)
            found = self._rooted(
                cho_solve((self._triangle, True), self._rooted(rest.copy(), turned=True), check_finite=False)
            )
            explained += rest.T @ found
            left[last] = left[last] - self._by_level(self._crossed @ found, last)
            for j, span in pattern.spans.items():
                modes[j] = self._by_level(found[span], j)
        for k in range(last, -1, -1):
            for j in pattern.later(k) if k < last else ():
                left[k] = left[k] - times(links[k, j], modes[j].take(pattern.pairs[k, j][1], axis=2))
            modes[k] = times(self._given[k], left[k])
            pulls[k] = left[k] - times(diagonals[k], modes[k])
        if pattern.spans:
            through_last = self._crossed.T @ _flat(modes[last])
            for j, span in pattern.spans.items():
                pulls[j] = left[j] - times(diagonals[j], modes[j]) - self._by_level(through_last[span], j)
            for i, j in combinations(pattern.spans, 2):
                one, other = pattern.pairs[i, j]
                there, back = links[i, j], _turned(links[i, j])
                pulls[i] -= _gathered(times(there, modes[j].take(other, axis=2)), one, pattern.levels[i])
                pulls[j] -= _gathered(times(back, modes[i].take(one, axis=2)), other, pattern.levels[j])
        return Solved(modes, pulls, explained)

    def _informations_near_zero(self, block: int, spherical: Floats) -> Floats:
        """The diagonal of R - R L spherical L' R, which does not divide by the variances."""
        pattern, width = self.pattern, self.pattern.widths[block]
        rest, span = self._rest([np.eye(one) for one in pattern.widths]), pattern.spans[block]
        lost, step = [], _LEVELS_AT_ONCE * width
        for start in range(span.start, span.stop, step):
            some = np.arange(start, min(start + step, span.stop))
            columns = self._rooted(_symmetric_at(rest, np.arange(len(rest))[:, None], some), turned=True)
            both = (x.reshape(len(rest), -1, width) for x in (columns, _symmetric_times(spherical, columns)))
            lost.append(np.einsum("nla,nlb->abl", *both))
        diagonal = _symmetric_at(rest, *pattern.places(block, block))
        return np.asarray(diagonal - np.concatenate(lost, axis=2))

    def _invert_the_rest(self, inverse: Inverse, *, overwrite: bool) -> list[Floats]:
        """Fill in the dense blocks, and give the links of `last_sparse` times their covariance."""
        from scipy.linalg.lapack import dpotri

        pattern, (covariance, informations), roots = self.pattern, inverse, self._roots
        dense = dpotri(self._triangle, lower=True, overwrite_c=overwrite)[0].T
        if overwrite:
            del self._triangle
        for j in pattern.spans:
            spherical = _symmetric_at(dense, *pattern.places(j, j))
            covariance.diagonals[j] = _between(roots[j], spherical, roots[j].T)
            for i in range(pattern.last_sparse + 1, j):
                covariance.links[i, j] = _between(roots[i], dense[pattern.places(i, j)], roots[j].T)
            taken = np.eye(pattern.widths[j])[:, :, None] - spherical
            if np.linalg.eigvalsh(taken.mean(axis=2))[0] > 1e-5:
                unroot = np.linalg.inv(roots[j])
                informations[j] = _between(unroot.T, taken, unroot)
            else:
                informations[j] = self._informations_near_zero(j, dense)
        spread = pattern.crossing.sampled(self._rooted_links(roots), dense)
        return [
            _between(np.eye(len(its)), its, roots[j].T) for j, its in zip(pattern.spans, spread, strict=True)
        ]

    @cached_property
    def inverse(self) -> Inverse:
        return self.invert(overwrite=False)

    def invert(self, *, overwrite: bool) -> Inverse:
        """To `overwrite` saves a dense matrix, but then the factor can solve no more."""
        pattern, (diagonals, links), last = self.pattern, self._left, self.pattern.last_sparse
        inverse = Inverse(Symmetric(list(diagonals), {}), list(diagonals))
        covariance = inverse.covariance

        def between(k: int, i: int, j: int) -> Floats:
            """The covariance of the effects of i and j that hold each level of k."""
            if i == j:
                return covariance.diagonals[j].take(pattern.pairs[k, j][1], axis=2)
            return (
                covariance.links[i, j].take(pattern.shared[k, i, j], axis=2)
                if i < j
                else _turned(between(k, j, i))
            )

        for k in range(last, -1, -1):
            later, given = pattern.later(k), self._given[k]
            if k == last and later:
                spread = self._invert_the_rest(inverse, overwrite=overwrite)
            else:
                spread = [
                    np.sum([times(links[k, i], between(k, i, j)) for i in later], axis=0) for j in later
                ]
            kept = np.eye(len(given))[:, :, None] - times(diagonals[k], given)
            covariance.diagonals[k], inverse.informations[k] = given, times(kept, diagonals[k])
            for j, its in zip(later, spread, strict=True):
                owners = pattern.pairs[k, j][0]
                covariance.links[k, j] = -times(given.take(owners, axis=2), its)
                shared = _gathered(times(its, _turned(links[k, j])), owners, pattern.levels[k])
                covariance.diagonals[k] = covariance.diagonals[k] + times(times(given, shared), given)
                inverse.informations[k] = inverse.informations[k] - times(times(kept, shared), _turned(kept))
        return inverse
