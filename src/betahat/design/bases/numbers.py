"""The numbers from which knots, centres and scales are learned, and the few questions asked of them."""

from abc import ABC, abstractmethod

import numpy as np

from betahat.design.bases.quantiles import quantiles
from betahat.errors import DataError
from betahat.support.arrays import Floats


class Numbers(ABC):
    """None of them is NaN."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def extent(self) -> tuple[float, float]: ...

    @abstractmethod
    def mean(self) -> float: ...

    @abstractmethod
    def squares_about(self, centre: float) -> float: ...

    @abstractmethod
    def quantiles(self, probabilities: Floats) -> Floats: ...

    @abstractmethod
    def within(self, low: float, high: float) -> "Numbers": ...

    @abstractmethod
    def quadrature(self, degree: int) -> tuple[float, Floats, Floats | None]:
        """An origin, and weighted points about it that have the same moments up to 2 * degree + 1."""


class HeldNumbers(Numbers):
    def __init__(self, values: Floats) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def extent(self) -> tuple[float, float]:
        return float(self._values.min()), float(self._values.max())

    def mean(self) -> float:
        return float(self._values.mean())

    def squares_about(self, centre: float) -> float:
        return float(np.sum((self._values - centre) ** 2))

    def quantiles(self, probabilities: Floats) -> Floats:
        return quantiles(self._values, probabilities)

    def within(self, low: float, high: float) -> Numbers:
        return HeldNumbers(self._values[(self._values >= low) & (self._values <= high)])

    def quadrature(self, degree: int) -> tuple[float, Floats, Floats | None]:
        return 0.0, self._values, None


def finite(x: Floats) -> Floats:
    return x if np.isfinite(x.sum()) else x[np.isfinite(x)]


def some(x: Numbers, name: str) -> Numbers:
    if not len(x):
        raise DataError(f"{name} has no finite values")
    return x
