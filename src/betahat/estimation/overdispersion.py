"""Whether counts vary more than the Poisson or binomial distribution allows.

Pearson's statistic is far from chi-square when means are small, so the evidence is a score test (Dean and
Lawless, 1989; Dean, 1992). Each row gives the second orthogonal polynomial of its distribution, which is
zero for a single trial. Dividing that by one plus the row's variance makes the sum Pearson's where means are
large, and keeps tiny means from ruling it. Its tail is that of the gamma with the same three cumulants.
"""

from collections.abc import Callable

import numpy as np

from betahat.estimation.fitted_rows import FittedRows
from betahat.support.arrays import Floats

LEVEL = 0.001
# Below this, standard errors are out by less than a tenth.
LEAST_DISPERSION = 1.2


def _screening_sums(rows: FittedRows) -> Floats:
    """Pearson's statistic, and how many rows have a count, or a response, that is not whole."""
    counts = rows.y * rows.response.full_weights
    broken = (np.count_nonzero(np.abs(values - np.rint(values)) > 1e-3) for values in (counts, rows.y))
    is_reweighted = rows.response.trials is not None and rows.frame.weights is not None
    return np.array(
        [np.sum(rows.residuals("pearson") ** 2), *broken, is_reweighted, rows.weights is not None]
    )


def _score_sums(rows: FittedRows) -> Floats:
    """The score, with its variance and third cumulant, each corrected for the rows' leverage."""
    size, mean = rows.response.full_weights, rows.means
    residual, leverage = size * (rows.y - mean), np.nan_to_num(np.asarray(rows.leverage))
    # A Poisson count is the limit of many trials, each with little chance.
    is_binomial = rows.response.family.distribution.name == "binomial"
    chance, per_trial = is_binomial * mean, is_binomial / size
    variance, skew, pairs = size * mean * (1 - chance), 1 - 2 * chance, 1 - per_trial
    score = (residual**2 - skew * residual - variance * (1 - pairs * leverage)) / (1 + variance)
    second = 2 * pairs * (1 - leverage) * (variance / (1 + variance)) ** 2
    third = second * (2 * skew**2 + 4 * (1 - 2 * per_trial) * variance) / (1 + variance)
    return np.array([score.sum(), second.sum(), third.sum()])


def overdispersion(
    total: Callable[[Callable[[FittedRows], Floats]], Floats], df_residual: float
) -> float | None:
    """Pearson's dispersion, if it is well above one and beyond chance. `total` sums over the fit's rows."""
    from scipy.special import gammaincc

    pearson, broken_counts, shares, is_reweighted, is_weighted = total(_screening_sums)
    # Weights on whole responses, as on zeros and ones, may be frequencies, and then are not trials.
    are_counts = not (broken_counts or is_reweighted) and (shares or not is_weighted)
    if not (are_counts and df_residual > 0 and pearson > LEAST_DISPERSION * df_residual):
        return None
    score, second, third = total(_score_sums)
    if not (score > 0 and second > 1e-8 and third > 0):
        return None
    scale = third / (2 * second)
    shape = second / scale**2
    return float(pearson / df_residual) if gammaincc(shape, shape + score / scale) < LEVEL else None
