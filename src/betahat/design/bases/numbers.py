"""Summaries of a column, from which knots, centres and scales are learned."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from betahat.errors import DataError
from betahat.support.arrays import Floats, Ints

_SORT_BELOW = 20_000


class Numbers(ABC):
    """A column without NaN: `HeldNumbers` if it is in memory, `ScatteredNumbers` if it is streamed."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def extent(self) -> tuple[float, float]: ...

    @abstractmethod
    def total(self) -> float: ...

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

    def total(self) -> float:
        return float(self._values.sum())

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
    """`x`, or an error if it is empty."""
    if not len(x):
        raise DataError(f"{name} has no finite values")
    return x


def _select(values: Floats, ranks: list[int]) -> None:
    """Partly sort `values`, so that those of `ranks` are in place. NumPy is fast for one rank at a time."""
    if not ranks:
        return
    if len(values) < _SORT_BELOW or len(ranks) > 64:
        values.sort()
        return
    middle = len(ranks) // 2
    rank = ranks[middle]
    if rank in (0, len(values) - 1):
        extreme = int(values.argmax() if rank else values.argmin())
        values[[rank, extreme]] = values[[extreme, rank]]
    else:
        values.partition(rank)
    _select(values[:rank], ranks[:middle])
    _select(values[rank + 1 :], [later - rank - 1 for later in ranks[middle + 1 :]])


def quantiles(values: Floats, probabilities: Floats) -> Floats:
    """The sample quantiles (R's type 7) of one or more values, none of them NaN."""

    def at_ranks(ranks: Ints) -> Floats:
        ordered = values.copy()
        _select(ordered, sorted(set(ranks.tolist())))
        return ordered[ranks]

    return interpolated(len(values), probabilities, at_ranks)


def interpolated(count: int, probabilities: Floats, at_ranks: Callable[[Ints], Floats]) -> Floats:
    """The quantiles of `count` values, from some of their order statistics."""
    place = probabilities * (count - 1)
    below, above = np.floor(place).astype(np.intp), np.ceil(place).astype(np.intp)
    (low, high), share = at_ranks(np.concatenate([below, above])).reshape(2, -1), place - below
    return np.where(low == high, low, (1 - share) * low + share * high)
