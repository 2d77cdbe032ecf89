"""The tail of a weighted sum of chi-squares, by inverting its moment generating function.

The contour leaves the real axis at the saddlepoint (Rice, 1980), so a tiny tail keeps its relative accuracy.
It leans to the right, where the integrand dies without ringing.
"""

import numpy as np

from betahat.support.arrays import Array, Floats

_PLACES = 1 / (1 + np.exp(-np.linspace(-8.0, 14.0, 67)))
# The double exponential rule on a half line (Takahasi and Mori, 1974).
_STEP = 1 / 24
_NODES = np.arange(-3.5, 3.75, _STEP)
_RAY = np.exp(np.pi / 2 * np.sinh(_NODES) + 1.2j)
_RAY_WEIGHTS = _RAY * (np.pi / 2 * np.cosh(_NODES) * _STEP)


def weighted_tail(weights: Floats, statistic: float, df: float) -> float:
    """P(Σ weights × χ²₁ > statistic × χ²_df / df), for positive weights. `df` may be infinite."""
    if not 0 < statistic < np.inf:
        return float(statistic <= 0) if statistic == statistic else np.nan
    statistic, weights = statistic / weights.max(), weights / weights.max()
    distinct, counts = np.unique(weights, return_counts=True)

    def log_integrand(s: Array) -> Array:
        """With s doubled, so that the first pole is at one."""
        scale = s * statistic / 2 if df == np.inf else df / 2 * np.log1p(s * (statistic / df))
        return np.asarray(-(counts / 2) @ np.log1p(-distinct[:, None] * s) - scale - np.log(s))

    saddle = _PLACES[log_integrand(_PLACES).argmin()]
    width = 1 / np.sqrt(counts @ (distinct / (1 - distinct * saddle)) ** 2 / 2 + 1 / saddle**2)
    with np.errstate(under="ignore"):
        total = np.exp(log_integrand(saddle + width * _RAY)) @ _RAY_WEIGHTS
    return float(np.clip(total.imag * width / np.pi, 0.0, 1.0))
