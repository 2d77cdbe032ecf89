"""What the fits share whose family may have a parameter."""

from dataclasses import dataclass, replace
from typing import Any

from betahat.models.linear import LinearPredictorFit
from betahat.models.parametric import ParametricFit
from betahat.support import text


class FamilyParameters(ParametricFit):
    """A fit whose function takes `theta` or `power`."""

    @property
    def theta(self) -> float | None:
        """The negative binomial's theta, given or estimated; None for another family."""
        return self.family_instance.parameters.get("theta")

    @property
    def power(self) -> float | None:
        """The power of the mean in Tweedie's variance, given or estimated; None for another family."""
        return self.family_instance.parameters.get("power")

    @property
    def _parameters(self) -> float:
        return super()._parameters + self.family_instance.estimates_parameter

    def _arguments(self, formula: str | None, data: Any, changes: dict[str, Any]) -> dict[str, Any]:
        """A parameter that is changed to None is estimated."""
        arguments, family = super()._arguments(formula, data, changes), self.family_instance
        if changes.keys() & family.parameters.keys():
            arguments["family"] = replace(family, estimates_parameter=True)
        return arguments


@dataclass(frozen=True, eq=False, repr=False)
class FamilyFit(LinearPredictorFit, FamilyParameters):
    """A fit of X b under any of `glm`'s families."""

    is_least_squares = False
    _default_residuals = "deviance"

    @property
    def test_deviance(self) -> float:
        """Deviances under different values of the family's parameter cannot be compared."""
        return -2 * self.loglik if self.family_instance.estimates_parameter else self.deviance

    @property
    def test_dispersion(self) -> float:
        return 1.0 if self.family_instance.estimates_parameter else self.dispersion

    @property
    def details(self) -> list[str]:
        family = self.family_instance
        how = "estimated" if family.estimates_parameter else "given"
        return [
            f"{name.capitalize()}: "
            + (
                f"infinite, {how}: the fit is the Poisson's"
                if value == float("inf")
                else f"{text.number(value)}, {how}"
            )
            for name, value in family.parameters.items()
        ] + super().details

    @property
    def notes(self) -> list[str]:
        return self.family_instance.notes + super().notes

    def _glance(self) -> dict[str, float]:
        return super()._glance() | self.family_instance.parameters
