"""Firth's logistic regression, which `glm` fits with `firth=True`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.design.model import Model
from betahat.errors import BetahatError, setting, warn, worded
from betahat.estimation.estimates import Estimates, critical_value
from betahat.estimation.firth.maximum import FirthMaximum, maximise_penalised
from betahat.estimation.firth.restricted import FirthRestrictions, FirthSubmodels, profile_limits
from betahat.estimation.least_squares import Solution
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.response import read_response
from betahat.estimation.submodels import Submodels
from betahat.families.family import Family, read_family
from betahat.models import saved
from betahat.models.linear import LinearPredictorFit
from betahat.models.parametric import ParametricFit
from betahat.saving.codec import COUNT, NUMBER, Codec
from betahat.support import text
from betahat.support.arrays import Floats
from betahat.support.lazy import cached_property


def takes_firth(family: Family) -> bool:
    return (family.name, family.link.name) == ("binomial", "logit")


class FirthSettings(NamedTuple):
    family: Family
    firth: bool = True

    def fit(self, model: Model, start: Floats | None = None) -> "FirthFit":
        found = maximise_penalised(read_response(model, self.family), start)
        known = {
            "deviance": found.deviance,
            "iterations": found.optimum.iterations,
            "_log_size": found.log_size,
            "_solution": found.solution,
            "_covariance": found.covariance,
        }
        fit = FirthFit(found.likelihood.model, self, found, known=known)
        for note in fit._width_notes:
            warn(note)
        return fit


def firth_settings(family: Family, vcov: str, cluster: Any) -> FirthSettings:
    option = worded("firth=True", "--firth")
    if not takes_firth(family):
        raise BetahatError(
            f"{option} is for logistic regression, with {setting('family', 'binomial')} and the logit link; "
            f"got the {family.name} family with the {family.link.name} link."
        )
    if vcov != "classical" or cluster is not None:
        raise BetahatError(
            f"{option} takes no robust or cluster covariance: near separation the residuals all but vanish, "
            f"so a sandwich would be far too small. If you need one, leave out {option}."
        )
    return FirthSettings(family)


@dataclass(frozen=True, eq=False, repr=False)
class FirthFit(LinearPredictorFit):
    """The result of `glm` with `firth=True`. Its `deviance`, `loglik` and `aic` leave out the penalty."""

    title = "Firth's logistic regression"
    likelihood_name = "Firth's penalised likelihood"
    has_submodels = True
    is_least_squares = False
    _default_residuals = "deviance"

    settings: FirthSettings
    # A loaded fit has none, and knows the figures that would come from it.
    _found: FirthMaximum | None

    @property
    def _maximum(self) -> FirthMaximum:
        self.model.require_rows()
        assert self._found is not None
        return self._found

    @property
    def family_instance(self) -> Family:
        return self.settings.family

    @property
    def iterations(self) -> int:
        """The number of Newton steps in the last search on all the rows."""
        return int(self.known["iterations"])

    @property
    def penalized_loglik(self) -> float:
        """What the fit maximises: `loglik` plus half the log determinant of Fisher's information."""
        return self.loglik + float(self.known["_log_size"]) / 2

    @property
    def test_deviance(self) -> float:
        return self._maximum.optimum.deviance

    def nested_deviance(self, smaller: ParametricFit, both: Model) -> float:
        assert smaller.structure is not None
        return FirthRestrictions.at(self._maximum).of_model(smaller.model, smaller.structure, both)

    @cached_property
    def predictor(self) -> LinearPredictor:
        solution: Solution = self.known["_solution"]
        return LinearPredictor(solution, solution)

    @cached_property
    def estimates(self) -> Estimates:
        return self._estimates_with(self.known["_covariance"], np.inf)

    @property
    def submodels(self) -> Submodels:
        return FirthSubmodels(FirthRestrictions.at(self._maximum))

    def _profile_limits(self, level: float) -> dict[str, Floats]:
        values, std_errors = self.estimates.values, self.estimates.std_errors
        low, high = profile_limits(self._maximum, values, std_errors, critical_value(level, np.inf))
        return {"conf_low": low, "conf_high": high}

    @property
    def details(self) -> list[str]:
        tests = worded('drop1() and confint(method="profile") use', "betahat anova uses")
        return [
            f"Tests of coefficients are Wald's; {tests} the penalised likelihood.",
            f"Penalised log-likelihood: {text.number(self.penalized_loglik, 5)}",
        ]

    @property
    def notes(self) -> list[str]:
        return self._width_notes + super().notes

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        return saved.form(
            lambda known: cls(model, FirthSettings(read_family("binomial", None)), None, known=known),
            {},
            {
                **saved.OF_FAMILY,
                "deviance": NUMBER,
                "iterations": COUNT,
                "log_determinant": ("_log_size", NUMBER),
                "solution": ("_solution", saved.solution(model)),
                "covariance": ("_covariance", saved.SQUARE),
            },
        )
