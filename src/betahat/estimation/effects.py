"""Wald tests of a model's columns, in orthonormal coordinates where nothing cancels."""

from typing import NamedTuple

import numpy as np

from betahat.estimation.estimates import Estimates, wald_distance
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.linalg.triangle import Triangle
from betahat.support.arrays import Floats, Ints


def complement(inner: Floats, kept: Ints) -> Floats:
    """Orthonormal rows that complete the orthonormal rows `inner` to a basis of the `kept` coordinates."""
    rest = np.zeros((len(kept) - len(inner), inner.shape[1]))
    rest[:, kept] = np.linalg.qr(inner[:, kept].T, mode="complete")[0].T[len(inner) :]
    return rest


class Effects(NamedTuple):
    """A fit's linear predictor along its orthonormalised columns, as R's `effects`, with its covariance."""

    triangle: Triangle
    values: Floats
    covariance: Floats
    # The columns whose coefficients are infinite, about which Wald's test can say nothing.
    infinite: Ints

    @staticmethod
    def of(predictor: LinearPredictor, estimates: Estimates) -> "Effects":
        found = predictor.solution.decomposition
        factor = found.factor * found.kept
        infinite = np.flatnonzero(predictor.kept & ~predictor.has_variance)
        values = factor @ predictor.solution.working
        return Effects(found.triangle, values, factor @ estimates.covariance @ factor.T, infinite)

    def along(self, directions: Floats) -> float:
        return wald_distance(directions @ self.values, directions @ self.covariance @ directions.T)

    def beyond(self, columns: Ints) -> tuple[int, float]:
        """The degrees of freedom and chi-square for the hypothesis that these columns suffice."""
        triangle = self.triangle
        if not len(others := np.setdiff1d(np.arange(len(triangle.kept)), columns)):
            return 0, 0.0
        if triangle.kept.all():
            directions = np.pad(triangle.dual([others]).directions(0), ((0, 0), (0, 1)))
        else:
            directions = complement(triangle.groups([columns]).directions(0), np.flatnonzero(triangle.kept))
        return len(directions), np.nan if np.isin(self.infinite, others).any() else self.along(directions)

    def in_turn(self, columns: Ints) -> tuple[int, float]:
        """The same for what some adjacent columns add to those before them."""
        kept = columns[self.triangle.kept[columns]]
        distance = wald_distance(self.values[kept], self.covariance[np.ix_(kept, kept)])
        return len(kept), np.nan if np.isin(self.infinite, columns).any() else distance
