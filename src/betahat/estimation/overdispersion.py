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

# Sums some work over a fit's rows.
Total = Callable[[Callable[[FittedRows], Floats]], Floats]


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


def pearson_of_counts(total: Total) -> float | None:
    """Pearson's statistic, if the responses are counts."""
    pearson, broken_counts, shares, is_reweighted, is_weighted = total(_screening_sums)
    # Weights on whole responses, as on zeros and ones, may be frequencies, and then are not trials.
    are_counts = not (broken_counts or is_reweighted) and (shares or not is_weighted)
    return float(pearson) if are_counts else None


def score_p_value(total: Total) -> float | None:
    """None if the counts cannot show overdispersion, as single trials cannot."""
    from scipy.special import gammaincc, ndtr

    score, second, third = total(_score_sums)
    if not second > 1e-8:
        return None
    if not third > 1e-8 * second:
        return float(ndtr(-score / np.sqrt(second)))
    scale = third / (2 * second)
    shape = second / scale**2
    return float(gammaincc(shape, max(shape + score / scale, 0.0)))


def overdispersion(total: Total, df_residual: float) -> float | None:
    """Pearson's dispersion, if it is well above one and beyond chance."""
    pearson = pearson_of_counts(total)
    if pearson is None or not (df_residual > 0 and pearson > LEAST_DISPERSION * df_residual):
        return None
    p_value = score_p_value(total)
    return pearson / df_residual if p_value is not None and p_value < LEVEL else None
