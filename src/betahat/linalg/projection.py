"""Projections of a target on groups of vectors, which price adding or dropping a term without a refit.

With a model's columns as the vectors, the projection is what adding a group gains. With the rows of
its inverse R factor as the vectors and the effects as the target, it is what dropping a group costs.
"""

from dataclasses import dataclass

import numpy as np

from betahat.linalg.factorize import ordered_basis
from betahat.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Groups:
    """Group k is the rows of `vectors` from bounds[k] up to bounds[k + 1]."""

    vectors: Floats
    target: Floats
    bounds: Ints
    # The norm at or below which each vector counts as zero.
    tolerance: Floats

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def are_single(self) -> bool:
        return len(self.vectors) == len(self)

    def directions(self, group: int) -> Floats:
        """Orthonormal rows that span a group."""
        span = slice(*self.bounds[group : group + 2])
        vectors, tolerance = self.vectors[span], self.tolerance[span]
        if len(vectors) == 1:
            norm = np.sqrt(vectors[0] @ vectors[0])
            return vectors / norm if norm > tolerance[0] else vectors[:0]
        basis = ordered_basis(vectors.T, tolerance)
        return basis.T[basis.any(axis=0)]

    def explained(self) -> tuple[Ints, Floats]:
        """Each group's rank, and the sum of squares of the target's projection on it."""
        squares = np.vecdot(self.vectors, self.vectors)
        is_real = squares > self.tolerance**2
        ranks = is_real.astype(np.intp)
        sums = (self.vectors @ self.target) ** 2 / np.where(is_real, squares, np.inf)
        if not self.are_single:
            ranks, sums = ranks[self.bounds[:-1]], sums[self.bounds[:-1]]
            for group in np.flatnonzero(np.diff(self.bounds) > 1).tolist():
                along = self.directions(group) @ self.target
                ranks[group], sums[group] = len(along), along @ along
        return ranks, sums

    def after(self, directions: Floats) -> "Groups":
        """What is left of the vectors and the target, at right angles to some orthonormal rows."""
        vectors = self.vectors - (self.vectors @ directions.T) @ directions
        return Groups(
            vectors, self.target - (directions @ self.target) @ directions, self.bounds, self.tolerance
        )

    def rows(self, groups: Ints) -> Ints:
        """Where the vectors of some groups are."""
        if self.are_single:
            return groups
        widths = np.diff(self.bounds)[groups]
        shifts = np.repeat(self.bounds[groups] - bounds_of(widths)[:-1], widths)
        return np.asarray(shifts + np.arange(len(shifts)))

    def only(self, groups: Ints) -> "Groups":
        rows = self.rows(groups)
        bounds = (
            self.bounds[: len(groups) + 1] if self.are_single else bounds_of(np.diff(self.bounds)[groups])
        )
        return Groups(self.vectors[rows], self.target, bounds, self.tolerance[rows])


def bounds_of(widths: Ints | list[int]) -> Ints:
    bounds = np.zeros(len(widths) + 1, dtype=np.intp)
    bounds[1:] = widths
    return bounds.cumsum()
