"""The blocked Cholesky factor of a mixed model, and the parts of its inverse that derivatives need.

Each grouping is a *block* of q effects at each of its levels, with covariance Σ = L L' relative to the
residual's. V = W⁻¹ + Z Σ Z'. Blocks come in order of falling size, and are eliminated in turn (Bates and
others, 2015). One that is nested in all the later ones costs time in proportion to its levels. So does the
first that is not, but what it leaves is dense. The inverse follows backward (Takahashi and others, 1973).

Arrays hold a small matrix for each level, or for each pair of levels that share a row, on their last axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

Pair: TypeAlias = tuple[int, int]

# A table of levels by levels is held whole if it is this small, or if this share of it is filled.
_SMALL, _FILLED = 100_000, 0.06
_PRODUCTS_AT_ONCE = 1_000_000


def times(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("abl,bcl->acl", left, right))


def _turned(blocks: Floats) -> Floats:
    return blocks.swapaxes(0, 1)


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


class _Crossing:
    """The links of `last_sparse` with the later blocks, as one matrix B."""

    def __init__(self, rows: Ints, columns: Ints, shape: Pair, shapes: list[tuple[int, ...]]) -> None:
        self._order = np.argsort(rows * shape[1] + columns)
        self._rows, self._columns, self._shape, self._shapes = (
            rows[self._order],
            columns[self._order],
            shape,
            shapes,
        )
        self._starts = self._rows.searchsorted(np.arange(shape[0] + 1))
        self._is_full = shape[0] * shape[1] <= max(_SMALL, len(rows) / _FILLED)

    def matrix(self, links: Sequence[Floats]) -> Any:
        values = np.concatenate([link.ravel() for link in links])[self._order]
        if not self._is_full:
            from scipy.sparse import csr_array

            return csr_array((values, self._columns, self._starts), shape=self._shape)
        matrix = np.zeros(self._shape)
        matrix[self._rows, self._columns] = values
        return matrix

    def product(self, one: Any, other: Any) -> Floats:
        """one' other, as an array."""
        product = one.T @ other
        return np.asarray(product if self._is_full else product.toarray())

    @cached_property
    def _alike(self) -> list[Ints]:
        """The entries of rows that have equally many, as row × entry."""
        found: list[Ints] = []
        counts = np.diff(self._starts)
        for count in np.unique(counts).tolist():
            entries = self._starts[:-1][counts == count, None] + np.arange(count)
            found += np.array_split(entries, min(entries.size * count // _PRODUCTS_AT_ONCE + 1, len(entries)))
        return found

    def sampled(self, matrix: Any, dense: Floats) -> list[Floats]:
        """matrix @ dense where the matrix has entries, as links."""
        values = np.empty(len(self._order))
        if self._is_full:
            values[self._order] = (matrix @ dense)[self._rows, self._columns]
        for entries in () if self._is_full else self._alike:
            columns = self._columns[entries]
            among = dense.take(columns[:, :, None] * len(dense) + columns[:, None, :])
            values[self._order[entries]] = (among @ matrix.data[entries][:, :, None])[:, :, 0]
        pieces = np.split(values, np.cumsum([np.prod(shape) for shape in self._shapes]))
        return [piece.reshape(shape) for piece, shape in zip(pieces, self._shapes, strict=False)]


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
            both = np.kron(root, root)
            shape = diagonals[k].shape
            inner = (both.T @ diagonals[k].reshape(len(both), -1)).reshape(shape) + np.eye(len(root))[
                :, :, None
            ]
            inverse, log_determinant = _inverted(inner)
            self._given.append(given := (both @ inverse.reshape(len(both), -1)).reshape(shape))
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

    def _factorise_the_rest(self) -> None:
        from scipy.linalg import cholesky

        pattern, (diagonals, links), k = self.pattern, self._left, self.pattern.last_sparse
        crossing = pattern.crossing
        self._crossed = crossing.matrix([links[k, j] for j in pattern.spans])
        halves = [
            times(self._given[k].take(pattern.pairs[k, j][0], axis=2), links[k, j]) for j in pattern.spans
        ]
        self._rest = rest = crossing.product(self._crossed, crossing.matrix([-half for half in halves]))
        for j in pattern.spans:
            rest[pattern.places(j, j)] += diagonals[j]
            for i in range(k + 1, j):
                rest[pattern.places(i, j)] += links[i, j]
                rest.T[pattern.places(i, j)] += links[i, j]
        inner = self._rooted(self._rooted(rest.copy(), turned=True).T, turned=True)
        inner[np.diag_indices_from(inner)] += 1.0
        self._triangle = cholesky(inner, lower=True, overwrite_a=True, check_finite=False)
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
            rest -= self._rest @ found
            left[last] = left[last] - self._by_level(self._crossed @ found, last)
            for j, span in pattern.spans.items():
                modes[j], pulls[j] = self._by_level(found[span], j), self._by_level(rest[span], j)
        for k in range(last, -1, -1):
            for j in pattern.later(k) if k < last else ():
                left[k] = left[k] - times(links[k, j], modes[j].take(pattern.pairs[k, j][1], axis=2))
            modes[k] = times(self._given[k], left[k])
            pulls[k] = left[k] - times(diagonals[k], modes[k])
        return Solved(modes, pulls, explained)

    def _invert_the_rest(self, inverse: Inverse) -> list[Floats]:
        """Fill in the dense blocks, and give the links of `last_sparse` times their covariance."""
        from scipy.linalg.lapack import dpotri

        pattern, (covariance, informations) = self.pattern, inverse
        dense = dpotri(self._triangle, lower=True)[0]
        dense += np.tril(dense, -1).T
        spherical = {j: dense[pattern.places(j, j)] for j in pattern.spans}
        dense = self._rooted(self._rooted(dense).T)
        for j, span in pattern.spans.items():
            covariance.diagonals[j] = dense[pattern.places(j, j)]
            covariance.links.update({(i, j): dense[pattern.places(i, j)] for i in pattern.spans if i < j})
            root, taken = self._roots[j], np.eye(pattern.widths[j])[:, :, None] - spherical[j]
            if np.linalg.eigvalsh(taken.mean(axis=2))[0] > 1e-5:
                unroot = np.linalg.inv(root)
                informations[j] = np.einsum("ba,bcl,cd->adl", unroot, taken, unroot)
            else:  # That quick way divides by the variances.
                rows = self._rest[span]
                shape = (pattern.levels[j], len(root), -1)
                lost = np.einsum("lan,lbn->abl", (rows @ dense).reshape(shape), rows.reshape(shape))
                informations[j] = self._rest[pattern.places(j, j)] - lost
        return pattern.crossing.sampled(self._crossed, np.ascontiguousarray(dense))

    @cached_property
    def inverse(self) -> Inverse:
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
                spread = self._invert_the_rest(inverse)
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
