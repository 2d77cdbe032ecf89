"""What likelihoods need to stay accurate and quick: Stirling's series, and sums on a grid."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import factorial

import numpy as np

from betahat.support.arrays import Floats, Ints

# A row's weight goes to these nodes around it, by Lagrange's formula. That is good to about nine places.
_STENCIL = np.arange(-3, 5)
SPACING = 0.15
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}
_SERIES_FROM = 15.0


def stirling_error(x: Floats | float, order: int = 0) -> Floats:
    """log Γ(x) less Stirling's formula, or its first or second derivative. It cancels nothing for large x."""
    from scipy.special import digamma, gammaln, zeta

    x = np.atleast_1d(x)
    inverse = 1 / np.maximum(x, _SERIES_FROM)
    square, errors = inverse * inverse, np.zeros(x.shape)
    for n, number in reversed(_BERNOULLI.items()):
        errors = errors * square + number * factorial(n + order - 2) / factorial(n)
    errors *= inverse * (-inverse) ** order
    near = x[(is_near := x < _SERIES_FROM)]
    if order == 0:
        errors[is_near] = gammaln(near) - (near - 0.5) * np.log(near) + near - np.log(2 * np.pi) / 2
    elif order == 1:
        errors[is_near] = digamma(near) - np.log(near) + 0.5 / near
    else:
        errors[is_near] = zeta(2, near) - (1 + 0.5 / near) / near
    return errors


@dataclass(frozen=True, eq=False)
class LogGrid:
    """Weights on multiples of `spacing`, which sum any smooth function of log y as the positive rows do."""

    spacing: float
    nodes: Ints
    weights: Floats

    @staticmethod
    def of(y: Floats, weights: Floats, spacing: float) -> "LogGrid":
        places, weights = np.log(y[y > 0]) / spacing, weights[y > 0]
        cells = np.floor(places).astype(np.intp)
        first, fractions = cells.min(initial=0), places - cells
        cells -= first
        moments = []
        for _ in _STENCIL:
            moments.append(np.bincount(cells, weights))
            weights = weights * fractions
        used = np.flatnonzero(moments[0])
        shares = np.linalg.solve(np.vander(_STENCIL, increasing=True).T, np.array(moments)[:, used])
        return LogGrid._gathered(spacing, (_STENCIL[:, None] + used + first).ravel(), shares.ravel())

    @staticmethod
    def _gathered(spacing: float, nodes: Ints, weights: Floats) -> "LogGrid":
        distinct, which = np.unique(nodes, return_inverse=True)
        return LogGrid(spacing, distinct, np.asarray(np.bincount(which, weights), np.float64))

    def __add__(self, other: "LogGrid") -> "LogGrid":
        nodes, weights = np.append(self.nodes, other.nodes), np.append(self.weights, other.weights)
        return LogGrid._gathered(self.spacing, nodes, weights)


class WithSeries(ABC):
    """A distribution whose saturated likelihood does not vary with the dispersion as the normal's does."""

    @abstractmethod
    def grid(self, y: Floats, weights: Floats) -> LogGrid:
        """What that needs of some rows."""

    @abstractmethod
    def saturated_loglik(self, grid: LogGrid, dispersion: float) -> float: ...
