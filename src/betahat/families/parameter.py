"""Distributions whose variance has a parameter, which is given or estimated."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from math import factorial
from typing import Any, ClassVar, Self

import numpy as np

from betahat.families.distributions import Distribution, Sums
from betahat.support.arrays import Floats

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


@dataclass(frozen=True)
class WithParameter(Distribution):
    """Its one field is the parameter, which is None until it has been estimated.

    A search moves the parameter's `position`, a scale on which the log-likelihood is nearly a parabola.
    """

    # The name of the field, and of the argument that gives it.
    parameter: ClassVar[str]
    first_value: ClassVar[float]
    # A value at the end of the range where the likelihood may have a second maximum.
    limit: ClassVar[float | None] = None
    # The positions that an estimate may take.
    bounds: ClassVar[tuple[float, float]]

    @property
    def value(self) -> float:
        value: float = getattr(self, self.parameter)
        return value

    def with_value(self, value: float | None) -> Self:
        changes: dict[str, Any] = {self.parameter: value}
        return replace(self, **changes)

    @abstractmethod
    def checked(self, value: object) -> float:
        """A value that a user gave, or an error."""

    @property
    @abstractmethod
    def position(self) -> float: ...

    @abstractmethod
    def at(self, position: float) -> Self: ...

    @abstractmethod
    def parameter_sums(self, y: Floats, means: Floats, weights: Floats) -> Sums:
        """What `parameter_derivatives` needs from some rows. `add_sums` joins those of several parts."""

    @abstractmethod
    def parameter_derivatives(self, sums: Sums) -> tuple[float, float]:
        """The log-likelihood's first and second derivative by the position, with the means held."""

    @property
    def estimate_notes(self) -> list[str]:
        """What is amiss, if this value is an estimate."""
        return []
