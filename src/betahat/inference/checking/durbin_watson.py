"""Durbin and Watson's (1950) test that successive errors are positively correlated.

The statistic is e'Ae / e'e, where A sums the squares of successive differences, and e has covariance I - H.
"""

from typing import Any

import numpy as np
from scipy.special import ndtr

from betahat.inference.checking.hat import Hat, Outcome
from betahat.solvers import scalar
from betahat.support import parallel
from betahat.support.arrays import Floats

# Up to here the distribution is exact, at the cost of two eigendecompositions of this order.
MOST_EXACT_ROWS = 500


def durbin_watson(hat: Hat, residuals: Floats) -> Outcome:
    statistic = float(np.sum(np.diff(residuals) ** 2) / (residuals @ residuals))
    if hat.rows > MOST_EXACT_ROWS:
        return Outcome(statistic, np.nan, _normal(hat, statistic))
    with parallel.blas_for(hat.rows, hat.rows):
        return Outcome(statistic, np.nan, _exact(hat, statistic))


def _exact(hat: Hat, statistic: float) -> float:
    variances, vectors = np.linalg.eigh(hat.residuals(np.eye(hat.rows)))
    root = vectors[:, variances > 1e-7] * np.sqrt(variances[variances > 1e-7])
    steps = np.diff(root, axis=0)
    return _chance_below_zero(np.linalg.eigvalsh(steps.T @ steps - statistic * root.T @ root))


def _chance_below_zero(weights: Floats) -> float:
    """For a weighted sum of squared normals.

    The moment generating function is inverted along the vertical line through its saddle point, where nothing
    cancels, so that a tiny chance keeps its digits.
    """
    from scipy.integrate import quad

    if weights.min() > -1e-12 or weights.max() < 1e-12:
        return float(weights.max() < 1e-12)
    weights = weights / weights.min()
    saddle = scalar.root(lambda s: np.sum(weights / (1 - 2 * s * weights)) - 1 / s, 1e-12, 0.5 - 1e-12, 1e-12)
    tilted = 2 * weights / (1 - 2 * saddle * weights)
    width = (tilted @ tilted / 2 + saddle**-2) ** -0.5

    def integrand(t: float) -> float:
        step = 1j * t * width
        return float((np.exp(-np.log(1 - step * tilted).sum() / 2) / (saddle + step)).real)

    height = np.exp(-np.log1p(-2 * saddle * weights).sum() / 2)
    return float(np.clip(height * width * quad(integrand, 0, np.inf, limit=200)[0] / np.pi, 0, 1))


def _normal(hat: Hat, statistic: float) -> float:
    """With the statistic's own mean and variance, which need only X'X, X'AX and X'AAX."""
    n = hat.rows

    def gram(x: Any) -> Floats:
        product = x.T @ x
        return product if isinstance(product, np.ndarray) else np.asarray(product.toarray())

    def sums(run: slice) -> list[Floats]:
        # Repeating the first and last rows gives them no difference beyond the ends.
        x = hat.matrix(np.arange(run.start - 1, min(run.stop, n) + 1).clip(0, n - 1))
        steps = x[1:] - x[:-1]
        return [gram(x[1:-1]), gram(steps[1:]), gram(steps[1:] - steps[:-1])]

    (plain, once, twice), covariance = hat.totals(sums), hat.covariance
    df = n - np.vdot(covariance, plain)
    mean = (2 * (n - 1) - np.vdot(covariance, once)) / df
    # The trace of the square of (A - mean)(I - H).
    crossed = covariance @ (once - mean * plain)
    trace = 6 * n - 8 - 4 * mean * (n - 1) + n * mean**2 + np.sum(crossed * crossed.T)
    trace -= 2 * np.vdot(covariance, twice - 2 * mean * once + mean**2 * plain)
    return float(ndtr((statistic - mean) / np.sqrt(2 * trace / (df * (df + 2)))))
