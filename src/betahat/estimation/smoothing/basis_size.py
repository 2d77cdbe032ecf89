"""Whether a smooth has left a pattern in the residuals, as one with too small a basis does.

Neighbours' residuals are then alike (Wood, 2017, section 5.9).
"""

from collections.abc import Sequence
from math import ceil, erfc, sqrt

import numpy as np

from betahat.design.frame import Frame
from betahat.design.model import Model
from betahat.design.smooths.points import values_of
from betahat.design.smooths.smooth import SmoothTerm, has_levels
from betahat.support.arrays import Floats, Ints, Mask

_MOST_ROWS, _LEAST_ROWS = 5_000, 10
_NEIGHBOURS = 3


def sample_of(part: Model, rows: int) -> Model:
    """A part's share of a fixed sample of all the `rows`. It is shuffled, so that ties fall in no order."""
    count = len(part.frame)
    size = min(ceil(count * _MOST_ROWS / rows), count)
    return part.subset(np.random.default_rng(count).choice(count, size, replace=False))


def points_and_residuals(term: SmoothTerm, frame: Frame, residuals: Floats) -> Floats:
    """A row for each of the smooth's variables and one of residuals, wherever the smooth has an effect."""
    variable, multiplier = term.variable, np.ones(len(residuals))
    if not variable.smooth.margins:
        return np.empty((1, 0))
    sources = values_of(frame, [one.label for one in variable.inputs])
    for by in variable.multipliers:
        values = sources.pop()
        multiplier *= values == (by.levels or ()).index(term.level) if has_levels(by) else values
    found = np.vstack([*sources, residuals * multiplier])
    return found[:, multiplier != 0]


def _neighbours(points: Floats) -> tuple[Ints, Ints]:
    """Pairs of points: successive ones on a line, or else each with its nearest few."""
    if len(points) == 1:
        order = points[0].argsort(kind="stable")
        return order[:-1], order[1:]
    from scipy.spatial import KDTree

    spread = points.std(axis=1)
    scaled = (points.T - points.mean(axis=1)) / np.where(spread > 0, spread, 1.0)
    # Otherwise all the copies of a point would share the same few neighbours.
    scaled += np.random.default_rng(0).normal(0, 1e-7, scaled.shape)
    nearest = KDTree(scaled).query(scaled, _NEIGHBOURS + 1)[1]
    return np.repeat(nearest[:, 0], _NEIGHBOURS), nearest[:, 1:].reshape(-1)


def pattern_test(found: Floats) -> Sequence[float]:
    """The k-index of some `points_and_residuals`, and the p-value for a low one.

    The products of neighbours' residuals are uncorrelated if there is no pattern. Scaling their sum by
    their own size needs no reshuffling, and allows for unequal variances.
    """
    residuals = found[-1]
    if len(residuals) < _LEAST_ROWS or not residuals.any():
        return np.nan, np.nan
    residuals = residuals / np.abs(residuals).max()
    one, other = _neighbours(found[:-1])
    k_index = np.mean((residuals[one] - residuals[other]) ** 2) / 2 / np.mean(residuals**2)
    pairs = np.unique(np.minimum(one, other) * len(residuals) + np.maximum(one, other))
    products = residuals[pairs // len(residuals)] * residuals[pairs % len(residuals)]
    return k_index, erfc(products.sum() / (sqrt(2 * products @ products) or 1.0)) / 2


def looks_too_small(share_used: Floats, p_value: Floats) -> Mask:
    """A smooth that uses most of its basis needs less evidence. One that cannot follow at all goes flat."""
    return np.asarray(p_value < np.where(share_used > 0.8, 0.01, 0.001))
