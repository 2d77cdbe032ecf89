"""Percentile and BCa limits from draws (Efron, 1987; Davison and Hinkley, 1997, chapter 5)."""

import numpy as np
from scipy.special import ndtr, ndtri

from betahat.support.arrays import Floats


def std_error(draws: Floats) -> float:
    if len(draws) < 2:
        return np.nan
    return float(draws.std(ddof=1)) if np.isfinite(draws).all() else np.inf


def limits(draws: Floats, tails: Floats) -> Floats:
    """The draws of rank (R + 1) × tail, interpolated on the normal scale. Infinite ones keep their rank."""
    if (count := len(draws)) < 2 or np.isnan(tails).any():
        return np.full(2, np.nan)
    ranks = np.clip(np.round((count + 1) * tails, 9), 1, count)
    lower = np.minimum(ranks.astype(np.intp), count - 1)
    below, at, above = ndtri(np.array([lower, ranks, lower + 1]) / (count + 1))
    low, high = np.sort(draws)[[lower - 1, lower]]
    share = (at - below) / (above - below)
    with np.errstate(invalid="ignore"):
        between = (1 - share) * low + share * high
    return np.asarray(np.select([(share == 0) | (low == high), share == 1], [low, high], between))


def bca_tails(draws: Floats, estimate: float, jackknife: Floats, tails: Floats) -> Floats:
    """The tails moved for bias and skewness, or NaN where that cannot be done."""
    if not (len(draws) and np.isfinite(jackknife).all()):
        return np.full(2, np.nan)
    # Ties count half, so that a statistic with few values does not seem biased.
    bias = ndtri(np.mean(draws < estimate) + np.mean(draws == estimate) / 2)
    if not np.isfinite(bias):
        return np.full(2, np.nan)
    acceleration = 0.0
    if spread := np.ptp(jackknife):
        influence = (jackknife.mean() - jackknife) / spread
        acceleration = np.sum(influence**3) / (6 * np.sum(influence**2) ** 1.5)
    z = bias + ndtri(tails)
    return np.where(acceleration * z < 1, ndtr(bias + z / (1 - acceleration * z)), np.nan)
