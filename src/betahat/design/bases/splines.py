"""B-splines and natural cubic splines, with the columns that R's `bs` and `ns` give.

Between two knots every column is a polynomial, kept here in Bernstein form. So a row is only its
interval and degree + 1 Bernstein values, and the columns are a fixed matrix away. Bernstein form,
unlike powers of x, makes that matrix non-negative for B-splines, so nothing cancels.
"""

from dataclasses import dataclass
from math import comb

import numpy as np

from betahat.design.bases.numbers import Numbers, some
from betahat.errors import BetahatError, listing, warn, whole_number
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property
from betahat.support.text import r_number

MAX_DEGREE = 20
MAX_KNOTS = 2_000
_ROWS_AT_ONCE = 16_384
_COUNT_KNOTS_BELOW = 40


@dataclass(frozen=True)
class Spline:
    """A spline basis whose knots are settled. `knots` are the interior ones."""

    knots: tuple[float, ...]
    boundary: tuple[float, float]
    degree: int
    intercept: bool
    natural: bool

    @property
    def width(self) -> int:
        return len(self.knots) + self.degree + self.intercept - 2 * self.natural

    @cached_property
    def breaks(self) -> Floats:
        low, high = self.boundary
        return np.array([low, *sorted({knot for knot in self.knots if low < knot < high}), high])

    @cached_property
    def coefficients(self) -> Floats:
        """The Bernstein coefficients: interval × Bernstein polynomial × column."""
        table = _b_splines(
            self.breaks, np.sort([*self.boundary * (self.degree + 1), *self.knots]), self.degree
        )
        table = table if self.intercept else table[:, :, 1:]
        if not self.natural:
            return table
        # Keep the combinations whose second derivative vanishes at both ends.
        curvature = np.array([1.0, -2.0, 1.0]) @ np.array([table[0, :3], table[-1, 1:]])
        return np.asarray(table @ np.linalg.qr(curvature.T + 0.0, mode="complete").Q[:, 2:])

    @property
    def extent(self) -> tuple[int, int]:
        """The number of intervals, and of Bernstein polynomials on each."""
        return len(self.breaks) - 1, self.degree + 1

    @property
    def mixing(self) -> Floats:
        """The matrix that turns the Bernstein values into the columns."""
        return self.coefficients.reshape(-1, self.coefficients.shape[2])

    def locate(self, x: Floats) -> tuple[Ints, Floats]:
        """Each x's interval, and the values of the Bernstein polynomials there."""
        breaks, degree = self.breaks, self.degree
        interval: Ints
        if len(breaks) < _COUNT_KNOTS_BELOW:  # Comparisons vectorise; a binary search mispredicts.
            interval = (x >= breaks[1:-1, None]).view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.intp)
        else:
            interval = np.searchsorted(breaks[1:-1], x, side="right")
        u = x - breaks.take(interval)
        u /= (breaks[1:] - breaks[:-1]).take(interval)
        values = _bernstein(u, degree)
        if self.natural and len(u) and not (u.min() >= 0 and u.max() <= 1):
            # Beyond the boundary a natural spline follows its tangent.
            left, right = np.flatnonzero(u < 0), np.flatnonzero(u > 1)
            values[:, left] = np.outer([-3, 3, 0, 0], u[left]) + np.array([[1], [0], [0], [0]])
            values[:, right] = np.outer([0, 0, -3, 3], u[right] - 1) + np.array([[0], [0], [0], [1]])
        return interval, values

    def columns(self, x: Floats) -> Floats:
        columns = np.empty((self.width, len(x)))

        def fill(run: slice) -> None:
            columns[:, run] = self._columns(x[run])

        parallel.each(fill, parallel.runs(len(x), _ROWS_AT_ONCE))
        return columns

    def _columns(self, x: Floats) -> Floats:
        interval, values = self.locate(x)
        terms = (
            table.T.take(interval, axis=1) * row
            for table, row in zip(self.coefficients.swapaxes(0, 1), values, strict=True)
        )
        return np.asarray(sum(terms))

    def warn_if_extrapolated(self, x: Floats, name: str) -> None:
        low, high = self.boundary
        if not self.natural and ((x < low) | (x > high)).any():
            warn(
                f"Some values of {name} lie beyond the boundary knots, {r_number(low)} and {r_number(high)}, "
                "where bs continues its end polynomials. ns extrapolates more safely."
            )


def _bernstein(u: Floats, degree: int) -> Floats:
    values = np.empty((degree + 1, len(u)))
    values[1] = u
    for power in range(2, degree + 1):
        np.multiply(values[power - 1], u, out=values[power])
    values[0] = rest = 1 - u
    for power in range(degree - 1, 0, -1):
        values[power] *= values[0]
        values[power] *= comb(degree, power)
        values[0] *= rest
    return values


def _b_splines(breaks: Floats, knots: Floats, degree: int) -> Floats:
    """Each B-spline's Bernstein coefficients on each interval.

    Coefficient k is the blossom with k arguments at the interval's right end and the others at
    its left end, which is de Boor's recurrence with another argument at each step.
    """
    span = np.searchsorted(knots, breaks[:-1], side="right")[:, None, None]
    which = np.arange(degree + 1)[:, None]
    values = np.zeros((len(span), degree + 1, degree + 1))
    values[..., 0] = 1.0
    near = knots[span + np.arange(-degree, degree)]
    arguments = np.where(which > which.T, breaks[1:, None, None], breaks[:-1, None, None])
    for step in range(1, degree + 1):
        low, high = near[..., degree - step : degree], near[..., degree : degree + step]
        passed_on = values[..., :step] * ((arguments[..., step - 1 : step] - low) / (high - low))
        values[..., :step] -= passed_on
        values[..., 1 : step + 1] += passed_on
    table = np.zeros((len(span), degree + 1, len(knots) - degree - 1))
    table[np.arange(len(span))[:, None, None], which, span - 1 - degree + which.T] = values
    return table


def learn_spline(
    x: Numbers,
    name: str,
    *,
    df: float | None,
    knots: Floats | None,
    boundary: Floats | None,
    degree: float,
    intercept: bool,
    natural: bool,
) -> Spline:
    """Place the knots for `x`, whose values are all finite."""
    degree = whole_number("degree", degree)
    if degree > MAX_DEGREE:
        raise BetahatError(f"degree may be {MAX_DEGREE} at most")
    if boundary is None:
        low, high = some(x, name).extent()
        if low == high:
            raise BetahatError(f"{name} has only one value, {r_number(low)}, so there is no curve to fit")
    elif len(boundary) != 2 or not np.isfinite(boundary).all() or boundary[0] == boundary[1]:
        raise BetahatError("the boundary knots must be two different finite numbers")
    else:
        low, high = sorted(boundary.tolist())
        x = x.within(low, high)

    fewest = degree + intercept - 2 * natural
    count = len(knots) if knots is not None else 0 if df is None else whole_number("df", df) - fewest
    if count > MAX_KNOTS:
        raise BetahatError(f"a spline may have {MAX_KNOTS:,} knots at most")
    if count < 0:
        warn(f"df = {df:g} is too small for this spline of {name}, so it has {fewest} columns.")
    if knots is None:
        knots = _quantile_knots(x, name, count, low, high) if count > 0 else np.empty(0)
    elif not np.isfinite(knots).all():
        raise BetahatError("the knots must be finite numbers")
    elif len(outside := knots[(knots <= low) | (knots >= high)]):
        warn(
            f"The knots at {listing(map(r_number, outside))} are not inside the range of {name}, "
            f"{r_number(low)} to {r_number(high)}, so some of the spline's columns will be aliased."
        )
    return Spline(tuple(sorted(knots.tolist())), (low, high), degree, intercept, natural)


def _quantile_knots(x: Numbers, name: str, count: int, low: float, high: float) -> Floats:
    if not len(x):
        raise BetahatError(f"no value of {name} lies between the boundary knots")
    knots = x.quantiles(np.arange(1, count + 1) * (1 / (count + 1)))
    if knots[0] <= low or knots[-1] >= high:
        warn(f"So many values of {name} are tied at an end that knots fell there; they were moved inside.")
        # R's choice: an eighth of the way to the next knot.
        knots[knots <= low] = low + (knots[knots > low].min(initial=high) - low) / 8
        knots[knots >= high] = high - (high - knots[knots < high].max(initial=low)) / 8
    return knots
