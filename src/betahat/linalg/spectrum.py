"""Coordinates in which a sum of squares and a quadratic penalty are both diagonal.

In them the penalised solution for any lambda is a division, so one decomposition serves them all
(Demmler and Reinsch, 1975).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.linalg.factorize import invert_upper
from betahat.support.arrays import Floats, Ints


class Split(NamedTuple):
    """A penalty's null space (`free`), and directions in which it is a plain sum of squares."""

    free: Floats
    penalised: Floats
    # The least eigenvalue, as a share of the largest.
    least: float

    @staticmethod
    def of(penalty: Floats) -> "Split":
        """From the matrix, or the diagonal of one that is zero elsewhere."""
        size, identity = len(penalty), np.eye(len(penalty))
        if penalty.ndim == 1:
            counts = penalty > 0
            return Split(identity[:, ~counts], identity[:, counts] / np.sqrt(penalty[counts]), 0.0)
        # Columns that the penalty leaves out stay exactly as they are.
        touched = penalty.any(axis=0)
        weights = penalty.diagonal()[touched]
        scale = 1 / np.sqrt(np.where(weights > 0, weights, 1.0))
        values, axes = np.linalg.eigh(penalty[np.ix_(touched, touched)] * scale * scale[:, None])
        directions, largest = np.zeros((size, len(values))), np.abs(values).max(initial=1.0)
        directions[touched] = axes * scale[:, None]
        counts = values > 4 * np.finfo(np.float64).eps * np.sqrt(size) * largest
        free = np.hstack([identity[:, ~touched], directions[:, ~counts]])
        return Split(free, directions[:, counts] / np.sqrt(values[counts]), values.min(initial=0.0) / largest)


def restricted(penalty: Floats, columns: Ints) -> Floats:
    """A penalty's matrix or diagonal, for some of its columns."""
    return penalty[columns] if penalty.ndim == 1 else penalty[columns[:, None], columns]


class Freed(NamedTuple):
    """Penalised columns less their regression on the free ones, which leaves the penalty as it was."""

    # The free columns made orthonormal, and the matrix that does so.
    basis: Floats
    whitening: Floats
    residuals: Floats
    slopes: Floats

    @staticmethod
    def of(free: Floats, penalised: Floats) -> "Freed":
        basis, triangle = np.linalg.qr(free)
        whitening, shared = invert_upper(triangle), basis.T @ penalised
        return Freed(basis, whitening, penalised - basis @ shared, whitening @ shared)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The Demmler-Reinsch basis of a penalised least squares problem."""

    # Each coordinate as a combination of the model's columns. The first `free` are not penalised.
    directions: Floats
    free: int
    # For each direction d, the squared length of X d, and the response's component along X d.
    strengths: Floats
    effects: Floats
    least_rss: float

    @staticmethod
    def of(factor: Floats, kept: Ints, split: Split) -> "Spectrum":
        """From a `factor` with the Gram matrix of [X y], and the penalty on the `kept` columns."""
        factor = factor[factor.any(axis=1)]
        x, y, free = factor[:, kept], factor[:, -1], split.free.shape[1]
        image: Floats = x @ split.penalised
        rounding = 1e-15 * np.linalg.norm(image)
        basis, whitening, image, slopes = Freed.of(x @ split.free, image)
        left, values, right = np.linalg.svd(image, full_matrices=len(x) < image.shape[1])
        directions, (strengths, effects) = np.zeros((factor.shape[1], len(kept))), np.zeros((2, len(kept)))
        directions[kept, :free] = split.free @ whitening
        directions[kept, free:] = (split.penalised - split.free @ slopes) @ right.T
        seen = slice(free, free + len(values))
        strengths[:free], strengths[seen] = 1.0, values * values * (values > rounding)
        effects[:free] = y @ basis
        rest: Floats = y - basis @ effects[:free]
        effects[seen] = rest @ left
        rest -= left @ effects[seen]
        return Spectrum(directions, free, strengths, effects, float(rest @ rest))

    def ridge(self, lams: Floats | float) -> Floats:
        """What each lambda adds to each coordinate's strength."""
        return np.where(np.arange(len(self.strengths)) < self.free, 0.0, np.asarray(lams)[..., None])

    def solution(self, ridge: Floats) -> Floats:
        return np.asarray(np.sqrt(self.strengths) * self.effects / (self.strengths + ridge))

    def edf_and_rss(self, lams: Floats) -> tuple[Floats, Floats]:
        # The share of each coordinate's least squares fit that the penalty takes.
        lost = 1 / (1 + self.strengths[self.free :] / lams[:, None])
        misses = lost * self.effects[self.free :]
        return len(self.strengths) - lost.sum(axis=1), self.least_rss + np.vecdot(misses, misses)
