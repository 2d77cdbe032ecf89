"""The smoothing kernels. Each is 1 at the target, and a function of the distance as a share of its reach."""

from dataclasses import dataclass
from math import comb, factorial
from typing import NamedTuple

import numpy as np

from betahat.support.arrays import Floats

SCALES = ("quartile", "unit")
# R's standard deviation for a bandwidth of 1, with R's rounding.
_QUARTILE_SD = 0.3706506


class Series(NamedTuple):
    """A kernel as a power series, for the sweep."""

    coefficients: Floats
    is_normal: bool
    # The series' unit of distance, as a share of the reach.
    unit: float
    # About the most by which the terms' absolute values exceed the weights that they sum.
    growth: float


@dataclass(frozen=True)
class Polynomial:
    """(1 - distance ** inner) ** outer."""

    inner: int
    outer: int

    def __call__(self, distance: Floats) -> Floats:
        return np.maximum(1 - distance**self.inner, 0.0) ** self.outer

    @property
    def includes_edge(self) -> bool:
        return not self.outer

    def squared(self) -> "Polynomial":
        return Polynomial(self.inner, 2 * self.outer)

    def series(self) -> Series:
        coefficients = np.zeros(self.inner * self.outer + 1)
        coefficients[:: self.inner] = [(-1) ** k * comb(self.outer, k) for k in range(self.outer + 1)]
        return Series(coefficients, is_normal=False, unit=1.0, growth=2.0**self.outer)

    def reach(self, bandwidth: float, scale: str) -> float:
        return bandwidth if scale == "unit" else bandwidth / (4 * self._quartile())

    def _quartile(self) -> float:
        """By Newton's method, which rises to the root because the area is concave."""
        coefficients = self.series().coefficients
        powers, point = np.arange(1, len(coefficients) + 1), 0.0
        areas = coefficients / powers
        for _ in range(7):
            point += (areas.sum() / 2 - areas @ point**powers) / self(np.array(point))
        return float(point)


@dataclass(frozen=True)
class Normal:
    """The normal density, ending at `sds` standard deviations."""

    sds: float
    includes_edge = True

    def __call__(self, distance: Floats) -> Floats:
        return np.exp(-0.5 * (self.sds * distance) ** 2)

    def squared(self) -> "Normal":
        return Normal(self.sds * 2**0.5)

    def series(self) -> Series:
        """That of exp(-z), long enough to give each weight 12 digits when |z| is at most sds + 1."""
        terms = 28 if self.sds <= 4 else 32
        coefficients = np.array([(-1) ** k / factorial(k) for k in range(terms)])
        return Series(coefficients, is_normal=True, unit=1 / self.sds, growth=64.0)

    def reach(self, bandwidth: float, scale: str) -> float:
        return self.sds * (bandwidth if scale == "unit" else _QUARTILE_SD * bandwidth)


Shape = Polynomial | Normal

SHAPES: dict[str, Shape] = {
    "box": Polynomial(1, 0),
    "normal": Normal(4.0),
    "epanechnikov": Polynomial(2, 1),
    "triangular": Polynomial(1, 1),
    "biweight": Polynomial(2, 2),
    "tricube": Polynomial(3, 3),
}
