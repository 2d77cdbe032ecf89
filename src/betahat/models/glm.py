"""The generalised linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from betahat.data.table import read_vector
from betahat.design.inputs import read_serial
from betahat.design.model import Model
from betahat.design.preparing import prepare
from betahat.errors import BetahatError, SeparationWarning, listing, setting, warn, worded
from betahat.estimation import sandwich
from betahat.estimation.estimates import Coefficients
from betahat.estimation.family_parameter import maximise_with_parameter
from betahat.estimation.irls import EDGE_NOTE
from betahat.estimation.least_squares import Solution
from betahat.estimation.linear_predictor import LinearPredictor, reported
from betahat.estimation.maximum import Maximum, maximise, maximise_again
from betahat.estimation.overdispersion import overdispersion
from betahat.estimation.profile import profile_limits
from betahat.estimation.response import Response, read_response
from betahat.estimation.restricted import GeneralizedSubmodels
from betahat.estimation.separation import Separation
from betahat.estimation.starts import NoValidStart
from betahat.estimation.submodels import RefittedSubmodels, Submodels
from betahat.families.family import Family, read_family
from betahat.models import family_parameters, saved
from betahat.models.firth import FirthFit, firth_settings, takes_firth
from betahat.models.linear import LinearPredictorFit
from betahat.saving.codec import COUNT, FLAG, NUMBER, Codec, optional, record
from betahat.support import progress as progress_bar, text
from betahat.support.arrays import Floats
from betahat.support.calls import public
from betahat.support.lazy import cached_property, figure

if TYPE_CHECKING:
    from betahat.models.panel import PanelFit


@public
def glm(
    formula: Any,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    firth: bool = False,
    theta: float | None = None,
    power: float | None = None,
    weights: Any = None,
    subset: Any = None,
    vcov: str = "classical",
    cluster: Any = None,
    lag: int | None = None,
    time: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    env: Mapping[str, Any] | None = None,
    start: ArrayLike | None = None,
    progress: bool = True,
) -> "GeneralizedLinearFit | FirthFit | PanelFit":
    """Fit a generalised linear model by maximum likelihood, as R's `glm` does.

    Args:
        formula: As in `lm`. A binomial response is 0/1, a factor of two levels, a share with its trials as
            weights, or cbind(successes, failures).
        data: As in `lm`.
        family: "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "negative_binomial",
            "tweedie", "quasibinomial" or "quasipoisson".
        link: "identity", "log", "logit", "probit", "cloglog", "cauchit", "inverse", "inverse_squared" or
            "sqrt". The default is the family's usual one.
        firth: Whether to use Firth's penalised likelihood, whose estimates are finite under separation
            and less biased in small samples. It needs the binomial family with the logit link.
        theta: For the negative binomial, whose variance is μ + μ² / theta. By default it is estimated.
        power: For Tweedie's variance φ μ^power, between 1 and 2. By default it is estimated.
        weights: Prior weights: a column, an expression or an array.
        subset: As in `lm`.
        vcov: "classical", a sandwich covariance from "HC0" to "HC3", or Newey and West's "HAC".
        cluster: A column or an array of groups, within which responses may be correlated; or a list of them.
        lag: As in `lm`.
        time: As in `lm`.
        contrasts: As in `lm`.
        env: As in `lm`.
        start: A first value for each coefficient, which is seldom needed.
        progress: Whether a long call shows a bar.

    Returns:
        The fit. Under separation some coefficients are infinite, and a warning names them.

    >>> bh.glm("survived ~ sex", bh.datasets.load("titanic"), "binomial").coef
    (Intercept)  0.981813
    sexmale      -2.42544
    """
    settings = GeneralizedSettings(read_family(family, link, theta=theta, power=power), vcov)
    fitter = firth_settings(settings.family, vcov, cluster) if firth else settings
    with progress_bar.task("glm", progress):
        model = prepare(
            formula,
            data,
            weights,
            subset,
            cluster=cluster,
            serial=read_serial(vcov, lag, time),
            contrasts=contrasts,
            env=env,
            streams=True,
            allowed=() if firth else ("absorbed",),
        )
        if model.design.terms.parts:
            from betahat.models.panel import PanelSettings

            if start is not None:
                raise BetahatError("A model with absorbed effects takes no start.")
            return PanelSettings(settings.family, vcov, True).fit(model)
        if start is None:
            return fitter.fit(model)
        first = read_vector(list(start.values()) if isinstance(start, Mapping) else start, "start")
        if len(first) != model.design.width:
            raise BetahatError(f"start needs one number for each of: {listing(model.design.names)}.")
        return fitter.fit(model, np.nan_to_num(first))


class GeneralizedSettings(NamedTuple):
    family: Family
    vcov: str = "classical"

    def fit(self, model: Model, start: Floats | None = None) -> "GeneralizedLinearFit":
        response = read_response(model, self.family)
        sandwich.check_kind(self.vcov, response.model)
        return self.at(self._maximum(response, start))

    def _maximum(self, response: Response, start: Floats | None = None) -> Maximum:
        return (maximise_with_parameter if self.family.estimates_parameter else maximise)(response, start)

    def misfit(self, model: Model) -> tuple[int, float]:
        """The rank and -2 log-likelihood of a model's fit, which is NaN if it has no valid means."""
        try:
            found = self._maximum(read_response(model, self.family))
        except NoValidStart:
            return model.design.width, np.nan
        loglik = found.likelihood.response.loglik(np.array(found.finite.optimum.deviance))
        return found.structure.decomposition.rank, -2 * float(loglik)

    def at(self, maximum: Maximum) -> "GeneralizedLinearFit":
        finite = maximum.finite
        known = {
            "deviance": finite.optimum.deviance,
            "iterations": maximum.optimum.iterations,
            "_on_edge": finite.optimum.on_edge,
            "_separation": maximum.separation,
            "_overlapping_rows": len(finite.likelihood.model.data),
        }
        settings = self._replace(family=maximum.likelihood.family)
        fit = GeneralizedLinearFit(maximum.likelihood.model, settings, maximum, known=known)
        for note in fit._width_notes + [EDGE_NOTE] * fit._on_edge + settings.family.notes:
            warn(note)
        for note in fit._separation_notes:
            warn(note, SeparationWarning)
        if fit.model.is_streamed:  # It may take a pass, and the data may be gone when it is asked for.
            _ = fit.predictor
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedLinearFit(LinearPredictorFit):
    """The result of `glm`."""

    title = "Generalised linear model"
    has_submodels = True
    is_least_squares = False
    _default_residuals = "deviance"
    theta = cached_property(family_parameters.theta)
    power = cached_property(family_parameters.power)

    settings: GeneralizedSettings
    # A loaded fit has none, and knows the figures that would come from it.
    _found: Maximum | None

    @property
    def _maximum(self) -> Maximum:
        self.model.require_rows()
        assert self._found is not None
        return self._found

    @property
    def family_instance(self) -> Family:
        return self.settings.family

    @cached_property
    def response(self) -> Response:
        return self._found.likelihood.response.on(self.model) if self._found else super().response

    @property
    def iterations(self) -> int:
        """The number of IRLS steps taken on all the rows."""
        return int(self.known["iterations"])

    @property
    def _on_edge(self) -> bool:
        return bool(self.known["_on_edge"])

    @figure
    def _solution(self) -> Solution:
        return self._maximum.finite.solution

    @figure
    def _structure(self) -> Solution | None:
        """Only if the solution lacks some column, and so may not show why."""
        return None if self._solution.decomposition.kept[:-1].all() else self._maximum.structure

    @cached_property
    def predictor(self) -> LinearPredictor:
        return LinearPredictor(self._solution, self._structure or self._solution, self.known["_separation"])

    # The solution may take a pass, which these two can do without.

    @property
    def rank(self) -> int:
        return self._found.structure.decomposition.rank if self._found else super().rank

    @cached_property
    def coef(self) -> Coefficients:
        if (found := self._found) is None:
            return super().coef
        return Coefficients(self._names, reported(found.coefficients, found.structure, found.separation))

    @figure
    def dispersion(self) -> float:
        """1 where the family fixes it, as the binomial and Poisson do; otherwise Pearson's estimate."""
        family = self.family_instance
        if family.is_linear or not (family.estimates_dispersion and self.df_residual > 0):
            return super().dispersion
        return self._maximum.finite.pearson / self.df_residual

    @property
    def submodels(self) -> Submodels:
        if not self.family_instance.estimates_parameter:
            return GeneralizedSubmodels.of(self._maximum)
        whole = self.rank, self.test_deviance
        return RefittedSubmodels(
            self._maximum.likelihood.model, self.settings.misfit, whole, self._parameters - self.rank
        )

    def refit(self, y: ArrayLike) -> Self:
        if self.family_instance.estimates_parameter:
            return super().refit(y)
        response = read_response(self.response.replaced(y), self.family_instance)
        is_alike = len(response.model.frame) == self.nobs
        return self.settings.at(maximise_again(self._maximum, response) if is_alike else maximise(response))  # type: ignore[return-value]

    def _profile_limits(self, level: float) -> dict[str, Floats]:
        critical = self.estimates.profile_critical_value(level)
        low, high = profile_limits(self._maximum, self.estimates.std_errors, critical, self.dispersion)
        return {"conf_low": low, "conf_high": high}

    @property
    def _separation_notes(self) -> list[str]:
        if self.known["_separation"] is None:
            return []
        rest, infinite = self.known["_overlapping_rows"], self.model.design.named(np.isinf(self.coef))
        tests = worded('drop1() and confint(method="profile")', "The tests of betahat anova")
        # A robust fit has only Wald tests, which an infinite coefficient defeats.
        advice = f"{tests} still apply. " if self._vcov_kind == "classical" else ""
        can_penalise = takes_firth(self.family_instance) and self._vcov_kind == "classical"
        firth = f"use {worded('firth=True', '--firth')}, or " if can_penalise else ""
        return [
            f"{'Quasi-complete' if rest else 'Complete'} separation: {self.nobs - rest:,} of the "
            f"{self.nobs:,} rows are fitted exactly, so these coefficients are infinite: "
            f"{listing(infinite, 20)}. {advice}"
            f"To get finite ones, {firth}merge levels or drop terms."
        ]

    @figure
    def _overdispersion(self) -> float | None:
        """A robust covariance does not rest on the family's variance, so it is not tested."""
        if self.family not in ("poisson", "binomial") or self._vcov_kind != "classical":
            return None
        return overdispersion(self._total, self.df_residual)

    @property
    def _overdispersion_notes(self) -> list[str]:
        if (ratio := self._overdispersion) is None:
            return []
        is_usual = self.link == self.family_instance.distribution.links[0]
        names = [f"quasi{self.family}"] + ["negative_binomial"] * (self.family == "poisson")
        others = (setting("family", name if is_usual else f"{name}({self.link})") for name in names)
        return [
            f"The counts are overdispersed: Pearson's statistic is {text.number(ratio, 3)} times its degrees "
            "of freedom, so the standard errors and p-values are too small. "
            f"Look for a missing term, or use {' or '.join(others)}."
        ]

    @property
    def notes(self) -> list[str]:
        of_maximum = self._separation_notes + [EDGE_NOTE] * self._on_edge
        return of_maximum + self._overdispersion_notes + self._width_notes + super().notes

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        separation = optional(record(Separation, direction=saved.EACH, threshold=NUMBER))
        return saved.form(
            lambda family, vcov, known: cls(model, GeneralizedSettings(family, vcov), None, known=known),
            {"family": ("family_instance", saved.FAMILY), **saved.VCOV},
            {
                **saved.OF_FAMILY,
                "deviance": NUMBER,
                "iterations": COUNT,
                "overdispersion": ("_overdispersion", optional(NUMBER)),
                "on_edge": ("_on_edge", FLAG),
                "separation": ("_separation", separation),
                "rows_not_separated": ("_overlapping_rows", COUNT),
                "solution": ("_solution", saved.solution(model)),
                "structure": ("_structure", optional(saved.solution(model))),
            },
        )
