"""The tail of a weighted sum of chi-squares, by inverting its moment generating function.

The contour leaves the real axis at the saddlepoint of the smaller tail (Rice, 1980), so a tiny tail keeps
its relative accuracy. It leans to the side where the integrand dies without ringing.
"""

import numpy as np

from betahat.support.arrays import Array, Floats

_GRID, _REFINEMENTS = np.linspace(-1.0, 1.0, 33), 3
# The double exponential rule on a half line (Takahasi and Mori, 1974).
_STEP = 1 / 32
_NODES = np.arange(-3.5, 3.75, _STEP)
_ANGLES = (1.2, np.pi / 2, np.pi - 1.2)
_RAYS = np.exp(np.pi / 2 * np.sinh(_NODES) + 1j * np.array(_ANGLES)[:, None])
_RAY_WEIGHTS = _RAYS * (np.pi / 2 * np.cosh(_NODES) * _STEP)


def _log(z: Array) -> Array:
    """NumPy's complex logarithm is several times slower."""
    return np.log(z) if z.dtype.kind == "f" else np.log(np.abs(z)) + 1j * np.arctan2(z.imag, z.real)


def _log1p(z: Array) -> Array:
    return np.log1p(z) if z.dtype.kind == "f" else _log(1 + z)


def weighted_tail(weights: Floats, statistic: float, df: float) -> float:
    """P(Σ weights × χ²₁ > statistic × χ²_df / df), for positive weights. `df` may be infinite."""
    if not 0 < statistic < np.inf:
        return float(statistic <= 0) if statistic == statistic else np.nan
    statistic, weights = statistic / weights.max(), weights / weights.max()
    distinct, counts = np.unique(weights, return_counts=True)
    is_lower, share = bool(statistic < weights.sum()), statistic / df

    def log_integrand(s: Array) -> Array:
        """With s doubled, so that the singularities nearest to zero are at 1 and -1 / share."""
        scale = s * statistic / 2 if df == np.inf else df / 2 * _log1p(s * share)
        pole = _log(-s if is_lower else s)
        return np.asarray(-(counts / 2) @ _log1p(-distinct[:, None] * s) - scale - pole)

    with np.errstate(all="ignore"):
        centre, reach = 10.0, 25.0
        for _ in range(_REFINEMENTS):
            logits = centre + reach * _GRID
            places = -1 / (share + np.exp(-logits)) if is_lower else 1 / (1 + np.exp(-logits))
            best = np.fmin(log_integrand(places), np.inf).argmin()
            saddle, centre, reach = places[best], logits[best], logits[1] - logits[0]
        curvature = counts @ (distinct / (1 - distinct * saddle)) ** 2
        curvature += statistic * share / (1 + share * saddle) ** 2
        width, found = 1 / np.sqrt(curvature / 2 + 1 / saddle**2), []
        for ray, ray_weights in zip(_RAYS, _RAY_WEIGHTS, strict=True):
            parts = np.exp(log_integrand(saddle + width * ray)) * ray_weights
            odd, even = parts[::2].sum(), parts[1::2].sum()
            # Ringing shows as a difference between the odd nodes and the even ones.
            error = np.fmin(abs(odd - even), np.inf)
            found.append((error, tail := (odd + even).imag))
            if error <= 1e-7 * tail:
                break
    tail = min(max(min(found)[1] * width / np.pi, 0.0), 1.0)
    return float(1 - tail if is_lower else tail)
