"""The generalised linear mixed model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.design.model import Model
from betahat.design.preparing import prepare
from betahat.errors import BetahatError, warn
from betahat.estimation.mixed.laplace import estimate_laplace
from betahat.estimation.mixed.learning import learn_random_effects
from betahat.estimation.mixed.profile import Surface, laplace_surface
from betahat.estimation.response import read_response
from betahat.families.family import Family, read_family
from betahat.models import family_parameters, saved
from betahat.models.mixed.fit import MixedFit
from betahat.models.mixed.saved_form import SAVED_FIGURES, saved_fields
from betahat.saving.codec import NUMBER, Codec
from betahat.support import progress as progress_bar, text
from betahat.support.calls import public
from betahat.support.lazy import cached_property

# The error of Laplace's approximation grows with the variance that the rows leave a group's effect, since a
# row's information changes e-fold with each unit of a logit or a log. From here on, estimates are far off.
_MOST_VARIANCE_LEFT = 10.0


@public
def glmer(
    formula: Any,
    data: Any,
    family: str = "binomial",
    *,
    link: str | None = None,
    theta: float | None = None,
    weights: Any = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "GeneralizedMixedFit":
    """Fit a generalised linear mixed model by Laplace's approximation, as lme4's `glmer` does.

    Args:
        formula: As in `lmer`, with a response as in `glm`.
        data: As in `lm`. The rows must fit in memory.
        family: "binomial", "poisson" or "negative_binomial".
        link: As in `glm`, if it gives a valid mean for any value.
        theta: As in `glm`.
        weights: As in `glm`.
        subset: As in `lm`.
        contrasts: As in `lm`.
        env: As in `lm`.
        progress: Whether a long call shows a bar.

    Returns:
        The fit, which adds `variances`, `ranef` and `singular`.

    >>> fit = bh.glmer("survived ~ sex + (1 | passengerClass)", bh.datasets.load("titanic"), "binomial")
    >>> round(fit.coef["sexmale"], 1)
    -2.5
    """
    chosen = read_family(family, link, theta=theta)
    if chosen.estimates_dispersion:
        advice = (
            "Use lmer."
            if chosen.is_linear
            else "For more spread than those have, add (1 | row), a level for each row."
        )
        raise BetahatError(f"glmer takes the binomial, Poisson and negative binomial families. {advice}")
    if chosen.is_constrained:
        raise BetahatError(
            f"A random effect may take any value, for which the {chosen.link.name} link gives no valid mean. "
            f"Use the {chosen.distribution.links[0]} link."
        )
    with progress_bar.task("glmer", progress):
        model = prepare(formula, data, weights, subset, contrasts=contrasts, env=env, allowed=("random",))
        return GeneralizedMixedSettings(chosen).fit(model)


class GeneralizedMixedSettings(NamedTuple):
    family: Family

    def fit(self, model: Model) -> "GeneralizedMixedFit":
        response = read_response(model, self.family)
        with model.solving():
            random = learn_random_effects(response.model, has_residual=False)
        with random.solving(model):
            solution, blocks, family, criterion, _ = estimate_laplace(response, random)
        fit = GeneralizedMixedFit(
            response.model, GeneralizedMixedSettings(family), solution, blocks, criterion
        )
        for note in fit._separation_notes:
            warn(note)
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedMixedFit(MixedFit):
    """The result of `glmer`."""

    title = "Generalised linear mixed model"
    is_least_squares = False
    _default_residuals = "deviance"
    theta = cached_property(family_parameters.theta)
    power = cached_property(family_parameters.power)

    settings: GeneralizedMixedSettings

    @property
    def family_instance(self) -> Family:
        return self.settings.family

    def _surface(self) -> Surface:
        return laplace_surface(self.response, learn_random_effects(self.model, has_residual=False))

    @property
    def details(self) -> list[str]:
        theta = "" if self.theta is None else f", theta: {text.number(self.theta)}"
        return [f"Family: {self.family}, link: {self.link}{theta}; fitted by Laplace's approximation"]

    @property
    def _separation_notes(self) -> list[str]:
        most, link = _MOST_VARIANCE_LEFT, self.family_instance.link
        if self.family == "binomial":  # The logistic curve's slope at one half is 1/4.
            most /= (4 * link.mean(link.eta(np.array([0.5]))).slope.item()) ** 2
        # Whitened columns have no units. The first test is a bound that spares a pass.
        return [
            f"With the other terms, the groups of {one.block.grouping.name} all but separate the outcomes. "
            "Laplace's approximation fails there, so the variance, the coefficients and their tests can be "
            "far off. Drop terms, or merge levels."
            for place, one in enumerate(self._blocks)
            if np.trace(one.conditional_covariance).mean() >= most
            and one.variance_left(self._group_sums.diagonals[place]) >= most
        ]

    @property
    def notes(self) -> list[str]:
        return self._separation_notes + super().notes

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        def opened(
            family: Family, solution: Any, blocks: Any, criterion: float, known: Any
        ) -> GeneralizedMixedFit:
            return cls(model, GeneralizedMixedSettings(family), solution, blocks, criterion, known=known)

        parts: saved.Fields = {"family": ("family_instance", saved.FAMILY), **saved_fields(model)}
        return saved.form(opened, parts, {"deviance": NUMBER, **SAVED_FIGURES})
