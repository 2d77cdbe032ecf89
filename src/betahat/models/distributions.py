"""Tail areas and quantiles. Infinite degrees of freedom stand for a known dispersion.

SciPy is imported on first use, because that takes longer than a small fit.
"""

import numpy as np
from numpy.typing import ArrayLike

from betahat.arrays import Floats
from betahat.errors import probability


def two_sided_p(statistic: Floats, df: float) -> Floats:
    from scipy import special

    below = -np.abs(statistic)
    return np.asarray(2 * (special.ndtr(below) if df == np.inf else special.stdtr(df, below)))


def critical_value(level: float, df: float) -> float:
    """How many standard errors either side of an estimate give an interval of this level."""
    from scipy import special

    tail = (1 - probability("level", level)) / 2
    return -float(special.ndtri(tail) if df == np.inf else special.stdtrit(df, tail))


def joint_test(chi_square: ArrayLike, df: ArrayLike, df_residual: ArrayLike) -> tuple[Floats, Floats]:
    """The statistic and p-value: chi-square for a known dispersion, else F. NaN where `df` is zero."""
    from scipy import special

    df = np.where(np.equal(df, 0), np.nan, df)
    statistic = np.maximum(np.asarray(chi_square) / df, 0.0)
    if np.all(np.equal(df_residual, np.inf)):
        return statistic * np.abs(df), special.chdtrc(np.abs(df), statistic * np.abs(df))
    return statistic, special.fdtrc(np.abs(df), df_residual, statistic)
