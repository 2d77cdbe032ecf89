"""The generalised linear model."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from betahat import progress as progress_bar, text
from betahat.arrays import Floats
from betahat.calls import public
from betahat.data.results import DataFrame
from betahat.data.table import read_vector
from betahat.design.frame import Census
from betahat.errors import (
    BetahatError,
    SeparationWarning,
    listing,
    warn,
)
from betahat.lazy import cached_property, figure
from betahat.models import distributions, sandwich
from betahat.models.estimable import broken_relations
from betahat.models.glm.climb import EDGE_NOTE
from betahat.models.glm.estimate import Estimate, estimate, re_estimate
from betahat.models.glm.family_fit import FamilyFit
from betahat.models.glm.profile import profile_limits
from betahat.models.glm.response import read_response
from betahat.models.glm.restricted import Restrictions
from betahat.models.glm.separation import Separation
from betahat.models.model import Model
from betahat.models.preparing import prepare
from betahat.models.solve import Solution
from betahat.solvers.families import Family, read_family


@public
def glm(
    formula: Any,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    weights: Any = None,
    vcov: str = "classical",
    cluster: Any = None,
    contrasts: Mapping[str, str] | None = None,
    env: Mapping[str, Any] | None = None,
    start: ArrayLike | None = None,
    progress: bool = True,
) -> "GeneralizedLinearFit":
    """Fit a generalised linear model by maximum likelihood. `link` defaults to the family's canonical one.

    `start` gives a first value for each coefficient, which is seldom needed. The rest is as in `lm`.
    """
    chosen = read_family(family, link)
    with progress_bar.task("glm", progress):
        model = prepare(
            formula, data, weights=weights, cluster=cluster, contrasts=contrasts, env=env, streams=True
        )
        first = None
        if start is not None:
            first = np.nan_to_num(
                read_vector(list(start.values()) if isinstance(start, Mapping) else start, "start")
            )
            if len(first) != model.design.width:
                raise BetahatError(f"start needs one number for each of: {listing(model.design.names)}.")
        return fit_glm(model, chosen, sandwich.default_kind(vcov, cluster, "HC0"), first)


def fit_glm(model: Model, family: Family, vcov: str, start: Floats | None = None) -> "GeneralizedLinearFit":
    response = read_response(model, family)
    sandwich.check_kind(vcov, response.model)
    return GeneralizedLinearFit(estimate(response, start), vcov)


class GeneralizedLinearFit(FamilyFit):
    """The result of `glm`."""

    _title = "Generalised linear model"
    _own_estimate: Estimate
    _separation: Separation | None
    # The number of rows that are not separated.
    _overlap: int
    _on_edge: bool

    def __init__(self, estimate: Estimate, vcov: str) -> None:
        super().__init__(
            estimate.likelihood,
            vcov,
            _own_estimate=estimate,
            _separation=estimate.separation,
            _overlap=len(estimate.finite.likelihood.model.data),
            _on_edge=estimate.finite.top.on_edge,
        )
        self._warn_if_too_wide()
        if self._separation:
            warn(self._separation_note, SeparationWarning)
        if self._on_edge:
            warn(EDGE_NOTE)
        if self._model.is_streamed:  # It may take a pass, and the data may be gone when it is asked for.
            _ = self._solution

    def _fit(self, model: Model) -> Self:
        return fit_glm(model, self._family, self._vcov_kind)  # type: ignore[return-value]

    def refit(self, y: ArrayLike) -> Self:
        response = read_response(self._with_response(y), self._family)
        if len(response.model.frame) < self.nobs:
            return self._fit(response.model)
        return type(self)(re_estimate(self._estimate, response), self._vcov_kind)

    @property
    def _estimate(self) -> Estimate:
        self._model.require_rows()
        return self._own_estimate

    @figure
    def iterations(self) -> int:
        """The number of Newton steps taken on all the rows."""
        return self._estimate.top.iterations

    @figure
    def _solution(self) -> Solution:
        return self._estimate.finite.solution

    @property
    def _structure(self) -> Solution:
        # This spares `coef` the pass that the solution may take.
        return super()._structure if isinstance(self._model.data, Census) else self._estimate.structure

    @figure
    def _distinct_structure(self) -> Solution | None:
        return None if self._solution.decomposition.kept[:-1].all() else self._estimate.structure

    @figure
    def _estimates(self) -> Floats:
        return self._estimate.coefficients

    @cached_property
    def _restrictions(self) -> Restrictions:
        return Restrictions.of(self._estimate)

    @figure
    def deviance(self) -> float:
        return self._estimate.finite.top.deviance

    def _profile_limits(self, level: float) -> dict[str, Floats]:
        if not self._is_classical:
            raise BetahatError('A profile interval cannot use a robust covariance. Use method="wald".')
        critical = distributions.critical_value(level, self._df_tests)
        low, high = profile_limits(self._estimate, self._std_errors, critical, self.dispersion)
        return {"conf_low": low, "conf_high": high}

    def _take_limits(self, model: Model, link: Floats) -> None:
        if separation := self._separation:
            limits = separation.limits(model)
            # The rows that the overlap cannot estimate have a limit only if the direction moves them.
            link[:, broken_relations(self._solution, model)[0] | (limits != 0)] = np.nan
            link[0, limits != 0] = limits[limits != 0]

    @property
    def _separation_note(self) -> str:
        rest = self._overlap
        infinite = self._model.design.named(np.isinf(self._estimates))
        return (
            f"{'Quasi-complete' if rest else 'Complete'} separation: {self.nobs - rest:,} of the "
            f"{self.nobs:,} rows are fitted exactly, so these coefficients are infinite: "
            f'{listing(infinite, 20)}. drop1() and confint(method="profile") still apply. '
            "To get finite ones, merge levels or drop terms."
        )

    def glance(self) -> DataFrame:
        return self._glance()

    def summary(self) -> text.Report:
        notes = [self._separation_note] if self._separation else []
        return self._summary(notes + [EDGE_NOTE] * self._on_edge)
