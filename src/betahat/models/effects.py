"""Wald tests of columns, in orthonormal coordinates where nothing cancels."""

from typing import Any, NamedTuple

import numpy as np

from betahat.arrays import Floats, Ints
from betahat.linalg.triangle import Triangle


def wald_distance(departure: Floats, covariance: Floats) -> float:
    """Wald's chi-square, or NaN if the covariance is singular, as it is with too few clusters."""
    if not (len(departure) and (covariance.diagonal() > 0).all()):
        return np.nan if len(departure) else 0.0
    spread = np.sqrt(covariance.diagonal())
    variances, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    if variances[0] <= 1e-13 * variances[-1]:
        return np.nan
    return float(np.sum((departure / spread @ axes) ** 2 / variances))


def complement(inner: Floats, kept: Ints) -> Floats:
    """Orthonormal rows that complete the orthonormal rows `inner` to a basis of the `kept` coordinates."""
    rest = np.zeros((len(kept) - len(inner), inner.shape[1]))
    rest[:, kept] = np.linalg.qr(inner[:, kept].T, mode="complete")[0].T[len(inner) :]
    return rest


class Effects(NamedTuple):
    """A fit's linear predictor along its orthonormalised columns, with its covariance."""

    triangle: Triangle
    values: Floats
    covariance: Floats
    # The columns whose coefficients are infinite, about which Wald's test can say nothing.
    infinite: Ints

    @staticmethod
    def of(fit: Any) -> "Effects":
        found = fit._solution.decomposition
        factor = found.factor * found.kept
        covariance = factor @ fit._working_vcov @ factor.T
        infinite = np.flatnonzero(fit._kept & ~fit._has_std_error)
        return Effects(found.triangle, factor @ fit._solution.working, covariance, infinite)

    def along(self, directions: Floats) -> float:
        return wald_distance(directions @ self.values, directions @ self.covariance @ directions.T)

    def beyond(self, columns: Ints) -> tuple[int, float]:
        """The degrees of freedom and chi-square for the hypothesis that these columns suffice."""
        triangle = self.triangle
        others = np.setdiff1d(np.arange(len(triangle.kept)), columns)
        if triangle.kept.all():
            directions = np.pad(triangle.dual([others]).directions(0), ((0, 0), (0, 1)))
        else:
            directions = complement(triangle.groups([columns]).directions(0), np.flatnonzero(triangle.kept))
        return len(directions), np.nan if np.isin(self.infinite, others).any() else self.along(directions)

    def in_turn(self, columns: Ints) -> float:
        """The chi-square for what some adjacent columns add to those before them."""
        kept = columns[self.triangle.kept[columns]]
        if np.isin(self.infinite, columns).any():
            return np.nan
        return wald_distance(self.values[kept], self.covariance[np.ix_(kept, kept)])
