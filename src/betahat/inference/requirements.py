"""What a test needs of a fit, and the message for a fit that lacks it."""

from typing import TypeGuard

from betahat.errors import BetahatError
from betahat.models.fit import Fit, require_fit
from betahat.models.linear import LinearPredictorFit
from betahat.models.parametric import ParametricFit


def has_coefficients(fit: Fit) -> TypeGuard[ParametricFit]:
    return isinstance(fit, ParametricFit)


def has_linear_predictor(fit: Fit) -> TypeGuard[LinearPredictorFit]:
    return isinstance(fit, LinearPredictorFit)


def require_coefficients(given: object, caller: str) -> ParametricFit:
    if not has_coefficients(fit := require_fit(given, caller)):
        raise BetahatError(f"{caller} needs a fit with coefficients; got {type(fit).__name__}.")
    return fit


def require_terms(fit: object, caller: str) -> LinearPredictorFit:
    if not (isinstance(fit, LinearPredictorFit) and fit.has_submodels):
        raise BetahatError(f"{caller} needs a fit from lm or glm; got {type(fit).__name__}.")
    return fit
