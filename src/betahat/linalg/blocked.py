"""The blocked Cholesky factor of a mixed model, and the parts of its inverse that derivatives need.

Each grouping is a *block* of q effects at each of its levels, with covariance Σ = L L' relative to the
residual's. V = W⁻¹ + Z Σ Z'. Blocks come in order of falling size, and are eliminated in turn (Bates and
others, 2015). One that is nested in all the later ones costs time in proportion to its levels. So does the
first that is not, but what it leaves is dense. The inverse follows backward (Takahashi and others, 1973).

Arrays hold a small matrix for each level, or for each pair of levels that share a row, on their last axis.
The dense matrix is held once, as the upper triangle of an array: the lower one, to LAPACK.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from betahat.linalg.pattern import Pattern, Symmetric, symmetric_times
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

_LEVELS_AT_ONCE = 256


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


class BlockedCholesky:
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
            both = (x.reshape(len(rest), -1, width) for x in (columns, symmetric_times(spherical, columns)))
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
            link = covariance.links[pair := (min(i, j), max(i, j))].take(pattern.shared[k, *pair], axis=2)
            return link if i < j else _turned(link)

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
