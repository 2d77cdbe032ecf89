"""Distributions whose variance has a parameter, which is given or estimated."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from betahat.families.distributions import Distribution, Sums
from betahat.support.arrays import Floats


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
