"""P-values and critical values that hold for a family of contrasts at once (Hochberg and Tamhane, 1987)."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import chdtrc, fdtrc, gammaln, ndtr

from betahat.errors import BetahatError
from betahat.estimation.estimates import critical_value, two_sided_p
from betahat.solvers.scalar import root
from betahat.support.arrays import Floats

ADJUSTMENTS = ("tukey", "dunnett", "holm", "bonferroni", "none")
# Trapezoid rules, which are exact to rounding for integrands as smooth as these.
_NORMAL_NODES = np.linspace(-8.0, 8.0, 129)
_SCALE_NODES = np.arange(-4.5, 3.0, 0.06)
_HALF_LINE = np.linspace(0.0, 1.0, 121)
# A tail is a polynomial between each two of these. Past the last, it is too small for a float.
_EDGES = np.append(np.linspace(0.0, 7.0, 21), [8.5, 11, 15, 22, 37])
_CHEBYSHEV_NODES = np.cos(np.pi * (np.arange(11) + 0.5) / 11)
MAX_CORRELATED = 1_000
_DIRECTIONS, _BINS = 65_536, 512

# The chance that the family's largest |t| passes each of a column of values, on some degrees of freedom.
Tail = Callable[[Floats, float], Floats]


def _studentised(exact_tail: Callable[[Floats], Floats]) -> Tail:
    """Averages a tail over the distribution of the estimated scale.

    Its logarithm is smooth, so one table of that serves every contrast.
    """
    middles, halves = (_EDGES[1:] + _EDGES[:-1]) / 2, np.diff(_EDGES) / 2
    table = np.log(exact_tail((middles + halves * _CHEBYSHEV_NODES[:, None]).reshape(-1, 1)))
    polynomials = np.linalg.solve(np.vander(_CHEBYSHEV_NODES), table.reshape(-1, len(middles)))

    def normal_tail(t: Floats) -> Floats:
        pieces = _EDGES[1:-1].searchsorted(t)
        x, log_tail = (t - middles[pieces]) / halves[pieces], np.zeros_like(t)
        for coefficients in polynomials:
            log_tail = log_tail * x + coefficients[pieces]
        return np.where(t < _EDGES[-1], np.exp(log_tail), 0.0)

    def tail(t: Floats, df: float) -> Floats:
        if df > 1e7:
            return normal_tail(t[:, 0])
        # The nodes are the scale's logarithm, and crowd where the integrand peaks.
        width = 1 / np.sqrt(2 * df)
        logs = width * np.sinh(_SCALE_NODES) - np.log1p(t * t / df) / 2
        density = np.log(2) + df / 2 * np.log(df / 2) - gammaln(df / 2) + df * (logs - np.exp(2 * logs) / 2)
        weights = np.exp(density) * width * np.cosh(_SCALE_NODES) * (_SCALE_NODES[1] - _SCALE_NODES[0])
        return np.asarray(np.vecdot(normal_tail(t * np.exp(logs)), weights))

    return tail


def _normal_density(z: Floats) -> Floats:
    return np.asarray(np.exp(-z * z / 2) / np.sqrt(2 * np.pi))


@lru_cache(maxsize=32)
def _range_tail(means: float) -> Tail:
    """Tukey's: the range of so many normal variables."""

    def tail(t: Floats) -> Floats:
        width = np.sqrt(2) * t
        largest = _NORMAL_NODES + width / 2
        below = ndtr(largest)
        some_further = -np.expm1((means - 1) * np.log1p(-ndtr(largest - width) / below))
        terms = means * _normal_density(largest) * below ** (means - 1) * some_further
        return np.asarray(terms.sum(axis=1) * (_NORMAL_NODES[1] - _NORMAL_NODES[0]))

    return _studentised(tail)


def _largest_tail(correlation: Floats) -> Tail:
    """Dunnett's (1955) integral, for correlations that one common factor explains.

    What such a factor leaves unexplained is corrected for by a fixed sample of directions.
    """
    size, loadings = len(correlation), np.full(len(correlation), 0.7)
    for _ in range(200):  # Least squares on the correlations, by damped coordinate updates.
        fitted = (correlation @ loadings - loadings) / np.maximum(loadings @ loadings - loadings**2, 1e-12)
        loadings = ((loadings + fitted) / 2).clip(-0.97, 0.97)
    sizes, counts = np.unique(np.abs(loadings).round(9), return_counts=True)

    def normal_tail(t: Floats) -> Floats:
        z, log_inside = _HALF_LINE * (t + 7), np.zeros((len(t), len(_HALF_LINE)))
        for loading, count in zip(sizes, counts, strict=True):
            rest = np.sqrt(1 - loading**2)
            outside = ndtr((loading * z - t) / rest) + ndtr((-loading * z - t) / rest)
            log_inside += count * np.log1p(-np.minimum(outside, 1.0))
        return np.asarray(2 * np.trapezoid(-np.expm1(log_inside) * _normal_density(z), z))

    explained, one_factor = np.outer(loadings, loadings) + np.diag(1 - loadings**2), _studentised(normal_tail)
    if np.abs(correlation - explained).max() < 1e-7:
        return one_factor
    directions = np.random.default_rng(0).standard_normal((size, min(_DIRECTIONS, 20_000_000 // size)))
    directions /= np.linalg.norm(directions, axis=0)
    edges, excess = np.linspace(0.0, 1.0, _BINS + 1), np.zeros(_BINS)
    for sign, matrix in ((1, correlation), (-1, explained)):
        values, axes = np.linalg.eigh(matrix)
        reaches = np.abs((axes * np.sqrt(np.maximum(values, 0.0))) @ axes.T @ directions).max(axis=0)
        excess += sign * np.histogram(reaches, edges)[0] / directions.shape[1]

    def tail(t: Floats, df: float) -> Floats:
        radii = (2 * t / (edges[1:] + edges[:-1])) ** 2
        beyond = chdtrc(size, radii) if df == np.inf else fdtrc(size, df, radii / size)
        return np.asarray(one_factor(t, df) + beyond @ excess)

    return tail


def adjusted(
    adjust: str, statistic: Floats, df: Floats, level: float, correlation: Callable[[], Floats]
) -> tuple[Floats, Floats]:
    """One family's p-values and critical values. Holm's method has no intervals, so it takes Bonferroni's."""
    p, count = two_sided_p(statistic, df), len(statistic)
    if adjust == "none" or count <= 1:
        return p, critical_value(level, df)
    bound, widest = np.minimum(count * p, 1.0), critical_value(1 - (1 - level) / count, df)
    if adjust == "holm":
        order = np.argsort(p)
        bound[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(count, 0, -1)), 1.0)
    if adjust in ("holm", "bonferroni"):
        return bound, widest
    if adjust == "dunnett" and count > MAX_CORRELATED:
        raise BetahatError(
            f"Dunnett's adjustment takes {MAX_CORRELATED:,} contrasts at most, and there are {count:,}. "
            'Use "holm".'
        )
    exact, critical, sizes = np.empty(count), np.empty(count), np.minimum(np.abs(statistic), 1e100)[:, None]
    with np.errstate(all="ignore"):
        means = (1 + np.sqrt(1 + 8 * count)) / 2
        tail = _range_tail(means) if adjust == "tukey" else _largest_tail(correlation())
        for its, high in dict(zip(df.tolist(), widest.tolist(), strict=True)).items():
            exact[df == its] = tail(sizes[df == its], its)
            critical[df == its] = _critical_value(tail, its, level, 1.1 * high)
    return np.clip(exact, p, bound), critical


def _critical_value(tail: Tail, df: float, level: float, high: float) -> float:
    def excess(t: float) -> float:  # On this scale it is nearly linear, and so quick to solve.
        return float(np.sqrt(-np.log(tail(np.array([[t]]), df).clip(1e-300, 1.0).item())) - wanted)

    wanted = np.sqrt(-np.log1p(-level))
    return root(excess, critical_value(level, df) / 2, high, 1e-10)
