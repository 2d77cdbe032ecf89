"""Powers of x, and polynomials that are orthonormal over the data, as R's `poly` gives them."""

from dataclasses import dataclass

import numpy as np

from betahat.design.bases.numbers import Numbers
from betahat.errors import BetahatError, whole_number
from betahat.support.arrays import Floats

MAX_DEGREE = 100


@dataclass(frozen=True)
class Polynomial:
    """The recurrence p[k+1] = ((x - centres[k]) p[k] - norms[k] p[k-1]) / norms[k+1], p[0] = 1 / norms[0].

    Raw powers have neither centres nor norms.
    """

    width: int
    centres: tuple[float, ...] = ()
    norms: tuple[float, ...] = ()

    @property
    def extent(self) -> tuple[int, int]:
        return 1, self.width

    @property
    def mixing(self) -> None:
        """Unlike a spline, it needs no matrix to turn the values of `locate` into columns."""

    def locate(self, x: Floats) -> tuple[None, Floats]:
        return None, self.columns(x)

    def columns(self, x: Floats) -> Floats:
        out = np.empty((self.width, len(x)))
        if not self.norms:
            out[0] = x
            for power in range(1, self.width):
                np.multiply(out[power - 1], x, out=out[power])
            return out
        before, current = np.zeros(1), np.array([1 / self.norms[0]])
        for k, centre in enumerate(self.centres):
            out[k] = ((x - centre) * current - self.norms[k] * before) / self.norms[k + 1]
            before, current = current, out[k]
        return out


def learn_polynomial(x: Numbers, name: str, *, degree: float, raw: bool) -> Polynomial:
    """Find the recurrence for `x`, which has only finite values."""
    degree = whole_number("degree", degree)
    if degree > MAX_DEGREE:
        raise BetahatError(f"degree may be {MAX_DEGREE} at most")
    if raw:
        return Polynomial(degree)
    origin, points, weights = x.quadrature(degree)
    if (distinct := distinct_up_to(points, degree)) is not None:
        raise BetahatError(
            f"degree must be below the number of distinct values of {name}, which is {len(distinct)}"
        )
    centres, norms = recurrence(points, weights, degree, origin)
    return Polynomial(degree, tuple(centres), tuple(norms))


def distinct_up_to(x: Floats, most: int) -> Floats | None:
    """The distinct values, unless there are more than `most`."""
    if len(np.unique(x[: 50 * most])) <= most and len(distinct := np.unique(x)) <= most:
        return distinct
    return None


def recurrence(
    x: Floats, weights: Floats | None, degree: int, origin: float = 0.0
) -> tuple[list[float], list[float]]:
    """The centres and norms for the points `origin + x`, by Stieltjes's procedure."""
    mean = float(np.average(x, weights=weights))
    centred = x - mean
    centres, norms = [], [float(len(x) if weights is None else weights.sum()) ** 0.5]
    before, current = np.zeros(1), (np.ones(len(x)) if weights is None else np.sqrt(weights)) / norms[0]
    for _ in range(degree):
        centres.append(origin + (mean + float(np.sum(centred * current * current))))
        following = (x - (centres[-1] - origin)) * current - norms[-1] * before
        norms.append(float(np.sqrt(np.sum(following * following))))
        before, current = current, following / norms[-1]
    return centres, norms
