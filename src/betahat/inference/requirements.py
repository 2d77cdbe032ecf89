"""What a test needs of a fit, and the message for a fit that lacks it."""

from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from betahat.errors import BetahatError, setting
from betahat.estimation.least_squares import Solution
from betahat.models.fit import Fit, refuse_path, require_fit
from betahat.models.linear import LinearPredictorFit
from betahat.models.parametric import ParametricFit
from betahat.models.registry import noun_for
from betahat.support.arrays import Mask

if TYPE_CHECKING:
    from betahat.models.gam import AdditiveFit
    from betahat.models.mixed.fit import MixedFit
    from betahat.models.panel import PanelFit

_WITHOUT_COEFFICIENTS = (
    "dependence tests a predictor, plot.effects shows its effect, and compare with folds ranks fits."
)


def has_coefficients(fit: object) -> TypeGuard[ParametricFit]:
    return isinstance(fit, ParametricFit)


def has_linear_predictor(fit: Fit) -> TypeGuard[LinearPredictorFit]:
    return isinstance(fit, LinearPredictorFit)


def is_gam(fit: object) -> TypeGuard["AdditiveFit"]:
    return has_coefficients(fit) and fit.takes_smooths


def has_smooths(fit: Fit) -> TypeGuard["AdditiveFit"]:
    return any(variable.inputs for variable in fit.model.design.variables.values())


def has_instruments(fit: Fit) -> TypeGuard["PanelFit"]:
    return bool(fit.model.design.terms.instrumented)


def has_random_effects(fit: Fit) -> TypeGuard["MixedFit"]:
    return bool(fit.model.design.terms.random)


def require_coefficients(given: object, caller: str) -> ParametricFit:
    if not has_coefficients(fit := require_fit(given, caller)):
        raise BetahatError(
            f"{caller} needs a fit with coefficients, and {noun_for(fit)} has none. {_WITHOUT_COEFFICIENTS}"
        )
    return fit


def require_terms(given: object, caller: str) -> ParametricFit:
    """One whose terms can be tested."""
    if not isinstance(given, Fit):
        refuse_path(given, caller)
        raise BetahatError(f"{caller} needs a fit, as from lm or glm; got {type(given).__name__}.")
    if has_smooths(fit := require_coefficients(given, caller)):
        raise BetahatError(
            f"{caller} does not apply to an additive model, whose smoothness changes with its terms. "
            f"anova tests each term, and {setting('select', True)} lets a smooth shrink to nothing."
        )
    if fit.has_submodels or fit.has_wald_tests:
        return fit
    why = (
        "it has parameters in place of terms. Test them with wald, or nested fits with anova(small, large)."
        if fit.structure is None
        else "its deviance has no known distribution. wald gives approximate tests, and compare ranks fits."
    )
    raise BetahatError(f"{caller} cannot test the terms of {noun_for(fit)}, since {why}")


def require_no_bars(given: object, caller: str) -> None:
    if isinstance(given, Fit) and given.model.design.terms.has_bars:
        raise BetahatError(
            f"{caller} does not take absorbed effects or instruments. anova, drop1 and wald test such a "
            "fit's terms. Groups can also be written as a term, as in + factor(firm)."
        )


def require_submodels(given: object, caller: str) -> ParametricFit:
    require_no_bars(given, caller)
    if not (fit := require_terms(given, caller)).has_submodels:
        raise BetahatError(
            f"{caller} does not take {noun_for(fit)}. anova and drop1 test its terms. "
            "To try another, add it with update and test it with anova(small, large)."
        )
    return fit


def structure_of(fit: ParametricFit) -> Solution:
    assert fit.structure is not None
    return fit.structure


def is_aliased(fit: ParametricFit) -> Mask:
    """For each coefficient. With categories, separation too can leave one without a value."""
    if fit.levels:
        return np.asarray(~structure_of(fit).decomposition.kept[fit.owners])
    return np.isnan(fit.predictor.coefficients)


def require_test(fit: ParametricFit, test: str | None) -> None:
    """Accept R's `test=` if it names the test that the fit gets."""
    if test is None:
        return
    family, is_robust = fit.family_instance, fit.estimates.is_robust
    names = ["f"] if family.estimates_dispersion else ["chisq", "chi"] + ["lrt", "lr"] * (not is_robust)
    if str(test).lower() in names + ["wald"] * is_robust:
        return
    kind = "Wald " * is_robust + ("F" if family.estimates_dispersion else "chi-square")
    reason = "estimated" if family.estimates_dispersion else "fixed"
    message = f"test={test!r} does not apply: this fit gets {kind} tests, as its dispersion is {reason}."
    if test == "F" and family.name in ("poisson", "binomial"):
        quasi = f'family="quasi{family.name}({family.link.name})"'
        raise BetahatError(f"{message} Leave test out, or for F tests use fit.update({quasi}).")
    raise BetahatError(f"{message} Leave test out.")
