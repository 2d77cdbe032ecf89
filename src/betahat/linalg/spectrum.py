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
        size, weights = len(penalty), penalty.diagonal()
        # Columns that the penalty leaves out stay exactly as they are.
        touched = np.flatnonzero(penalty.any(axis=0))
        scale = 1 / np.sqrt(np.where(weights[touched] > 0, weights[touched], 1.0))
        if np.count_nonzero(penalty) == np.count_nonzero(weights):
            values, axes = np.sign(weights[touched]), np.eye(len(touched))
        else:
            values, axes = np.linalg.eigh(penalty[np.ix_(touched, touched)] * scale * scale[:, None])
        directions, largest = np.zeros((size, len(touched))), np.abs(values).max(initial=1.0)
        directions[touched] = axes * scale[:, None]
        counts = values > 4 * np.finfo(np.float64).eps * np.sqrt(size) * largest
        free = np.hstack([np.delete(np.eye(size), touched, axis=1), directions[:, ~counts]])
        return Split(free, directions[:, counts] / np.sqrt(values[counts]), values.min(initial=0.0) / largest)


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
        x, y = factor[:, kept], factor[:, -1]
        basis, triangle = np.linalg.qr(x @ split.free)
        free, image = split.free @ invert_upper(triangle), x @ split.penalised
        shared, free_effects, rest = basis.T @ image, basis.T @ y, y - basis @ (basis.T @ y)
        left, values, right = np.linalg.svd(image - basis @ shared, full_matrices=len(x) < image.shape[1])
        effects = rest @ left
        directions = np.zeros((factor.shape[1], len(kept)))
        directions[kept] = np.hstack([free, (split.penalised - free @ shared) @ right.T])
        values = np.where(values > 1e-15 * np.linalg.norm(image), values, 0.0)
        unseen = np.zeros(image.shape[1] - len(values))
        return Spectrum(
            directions,
            len(free_effects),
            np.concatenate([np.ones(len(free_effects)), values**2, unseen]),
            np.concatenate([free_effects, effects, unseen]),
            float(np.sum((rest - left @ effects) ** 2)),
        )

    def ridge(self, lams: Floats | float) -> Floats:
        """What each lambda adds to each coordinate's strength."""
        return np.where(np.arange(len(self.strengths)) < self.free, 0.0, np.asarray(lams)[..., None])

    def solution(self, lams: Floats | float) -> Floats:
        return np.asarray(np.sqrt(self.strengths) * self.effects / (self.strengths + self.ridge(lams)))

    def retained(self, lams: Floats | float) -> Floats:
        """The share of each coordinate's least squares fit that the penalty leaves."""
        return self.strengths / (self.strengths + self.ridge(lams))

    def rss(self, lams: Floats | float) -> Floats:
        lost = 1 / (1 + self.strengths / self.ridge(lams))
        return np.asarray(self.least_rss + np.sum((lost * self.effects) ** 2, axis=-1))
