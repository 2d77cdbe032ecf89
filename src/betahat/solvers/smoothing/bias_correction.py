"""What a confidence band is built on: an estimate of the curve, and one of the noise, with little bias.

At its best bandwidth a smoother's bias is as large as its standard error, and a local mean's is larger at
the ends. A local quadratic in the same window lacks the bias of slope and curvature, and its variance counts
the cost of removing it: robust bias correction (Calonico, Cattaneo and Farrell, 2018).
"""

from typing import NamedTuple

import numpy as np

from betahat.solvers.smoothing.neighbours import Points, Window, ratio
from betahat.solvers.smoothing.smoother import Sample
from betahat.support import parallel
from betahat.support.arrays import Floats

# Bins this narrow leave about 1% of the bias, and bound the work for each target.
_BINS_PER_REACH = 12
_QUANTILE_BINS = 32
_TARGETS_AT_ONCE = 1_000
# Neighbouring pseudo-residuals are correlated, so each is worth this much of a degree of freedom.
_DF_PER_PSEUDO_RESIDUAL = 18 / 35


class Noise(NamedTuple):
    sigma: float
    df: float


def estimate_noise(sample: Sample) -> Noise:
    """From replicates or from pseudo-residuals (Gasser and others, 1986), whichever tell more.

    The smoother's residuals will not do: they hold its bias, and vanish as it comes to interpolate.
    """
    x, y, weights = sample.points
    replicates, df = len(sample.y) - len(x), _DF_PER_PSEUDO_RESIDUAL * (len(x) - 2)
    if replicates >= df:
        pure_error = sample.weights @ (sample.y - y[sample.point_of_row]) ** 2
        return Noise(float(np.sqrt(pure_error / replicates)), float(replicates))
    # Each point's distance from the line through its two neighbours.
    left, right = (x[2:] - x[1:-1]) / (x[2:] - x[:-2]), (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
    misses = left * (y[:-2] - y[1:-1]) + right * (y[2:] - y[1:-1])
    variances = left**2 / weights[:-2] + 1 / weights[1:-1] + right**2 / weights[2:]
    return Noise(float(np.sqrt(np.mean(misses**2 / variances))), max(df, 1.0))


def _binned(points: Points, reach: float) -> Points:
    """Means of runs of points, cut by width and by count so that no stretch is blurred."""
    x, y, weights = points
    is_first = np.append(True, np.diff(x) > reach / _BINS_PER_REACH)
    # Counted from the last wide gap, the bins are not rounded away by a remote point.
    bins = (x - np.maximum.accumulate(np.where(is_first, x, -np.inf))) // (reach / _BINS_PER_REACH)
    is_first[1:] |= np.diff(bins) > 0
    is_first[np.arange(_QUANTILE_BINS) * len(x) // _QUANTILE_BINS] = True
    bin_of = np.cumsum(is_first) - 1
    totals, firsts = np.bincount(bin_of, weights), x[is_first]
    shares = weights / totals[bin_of]
    means = firsts + np.bincount(bin_of, shares * (x - firsts[bin_of]))
    return Points(means, np.bincount(bin_of, shares * y).astype(np.float64), totals.astype(np.float64))


def local_quadratic(points: Points, window: Window, targets: Floats) -> Floats:
    """A row of estimates, and a row of their variances for errors whose variance is 1 / weight."""
    bins = _binned(points, window.reach)
    degree = min(2, len(bins.x) - 1)
    padded = np.pad(bins.x, 3, constant_values=(-np.inf, np.inf))

    def work(run: slice) -> Floats:
        at = targets[run, None]
        # A window grows until it holds enough points to determine the polynomial.
        nearest = np.sort(np.abs(padded[bins.x.searchsorted(at) + np.arange(6)] - at))
        needed = nearest[:, degree, None]
        reach = np.maximum(window.reach, 1.1 * needed)
        starts, stops = bins.x.searchsorted(at - reach), bins.x.searchsorted(at + reach, "right")
        rows = starts + np.arange((stops - starts).max(initial=0))
        x, y, weights = bins.take(np.minimum(rows, stops - 1))
        u = (x - at) / reach
        is_inside = (rows < stops) & (np.abs(x - at) <= np.maximum(window.reach, needed))
        shares = _equivalent_kernel(u, weights * window.shape(np.abs(u)) * is_inside, degree)
        return np.array([np.vecdot(shares, y), np.vecdot(shares, shares / weights)])

    return np.hstack(parallel.each(work, parallel.runs(len(targets), _TARGETS_AT_ONCE)))


def _equivalent_kernel(u: Floats, weights: Floats, degree: int) -> Floats:
    """For each row, the share of each point's y in a weighted polynomial's value at u = 0."""
    # A last column, of no weight, carries each orthogonal polynomial's value at zero.
    u, weights = np.pad(u, ((0, 0), (0, 1))), np.pad(weights, ((0, 0), (0, 1)))
    polynomial, shares = np.ones(u.shape), np.zeros(u.shape)
    earlier: list[tuple[Floats, Floats]] = []
    for _ in range(degree + 1):
        # Gram-Schmidt runs twice, since the weights may differ by many powers of ten.
        for lower, projector in earlier * 2:
            polynomial -= lower * np.vecdot(projector, polynomial)[:, None]
        projector = weights * polynomial
        projector = ratio(projector, np.vecdot(projector, polynomial)[:, None])
        shares += projector * polynomial[:, -1:]
        earlier.append((polynomial, projector))
        polynomial = polynomial * u
    return shares[:, :-1]
