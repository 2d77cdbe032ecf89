"""Maximum likelihood for a family's parameter, such as the negative binomial's theta.

Newton's method in the parameter, with the means held, alternates with IRLS from the last coefficients. The
two are orthogonal (Cox and Reid, 1987), so few rounds are needed, and the fewer the more rows there are.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import copysign, inf, isfinite
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from betahat.design.model import Model
from betahat.errors import ConvergenceError, spelled
from betahat.estimation.irls import irls
from betahat.estimation.likelihood import Likelihood, WorkingRows
from betahat.estimation.maximum import Maximum, all_columns, finished, from_sample, resume, search
from betahat.estimation.response import Response
from betahat.families.distributions import Sums, add_sums
from betahat.families.parameter import WithParameter
from betahat.support import parallel
from betahat.support.arrays import Floats

Found = TypeVar("Found")

_MOST_ROUNDS = 200
_MOST_STEPS = 100
# The search ends when the parameter's position is known to within this.
_PRECISION = 1e-7
# A lead in log-likelihood that a sample of the rows does not show by chance.
_CLEAR_LEAD = 50.0
_RUN = 32_768


@dataclass(frozen=True, eq=False)
class Round(Generic[Found]):
    """The coefficients' fit at one value of the parameter."""

    found: Found
    likelihood: Likelihood
    # Of the likelihood's working columns.
    coefficients: Floats
    # With any penalty.
    deviance: float

    @property
    def distribution(self) -> WithParameter:
        distribution = self.likelihood.family.with_parameter
        assert distribution is not None
        return distribution

    @property
    def loglik(self) -> float:
        return float(self.likelihood.response.loglik(np.array(self.deviance)))


# Fits the coefficients under another value of the parameter, from an earlier fit.
Refit: TypeAlias = Callable[[Found, WithParameter], Round[Found]]


def _failure(distribution: WithParameter) -> ConvergenceError:
    return ConvergenceError(
        f"The {distribution.name} family's {distribution.parameter} cannot be estimated: the likelihood has "
        f"no maximum in it, as when every response is fitted exactly. Give {spelled(distribution.parameter)}."
    )


def best_parameter(fit: Round[Found]) -> WithParameter:
    """The distribution at the nearest maximum in its parameter, with the fit's means held."""
    likelihood, coefficients, distribution = fit.likelihood, fit.coefficients, fit.distribution
    model, link = likelihood.model, likelihood.family.link
    means = model.remembered(lambda part: link.mean(likelihood.on(part).eta(coefficients)).value)

    def sums(part: Model) -> Sums:
        response, fitted = likelihood.response.on(part), means(part)
        y, weights = response.y, response.full_weights
        runs = parallel.runs(len(y) or 1, _RUN)
        with np.errstate(all="ignore"):
            return parallel.fold(
                lambda run: distribution.parameter_sums(y[run], fitted[run], weights[run]), runs, add_sums
            )

    negligible = _PRECISION**2 * likelihood.response.totals.weight
    below, above, stride, earlier = -inf, inf, 1.0, inf
    for _ in range(_MOST_STEPS):
        position = distribution.position
        score, curvature = distribution.parameter_derivatives(model.over(sums, add_sums))
        if not isfinite(score):
            break
        step = -score / curvature if curvature < 0 else copysign(inf, score)
        if not score * step > negligible:
            return distribution
        below, above = (position, above) if score > 0 else (below, position)
        # Steps that do not shrink are crossing a plateau, as on the way to an infinite theta.
        is_crawling = abs(step) >= abs(earlier) / 2 and above - below == inf
        stride, earlier = stride * (1 + is_crawling), step
        target = position + copysign(stride if is_crawling else min(abs(step), stride), step)
        target = target if below < target < above else (below + above) / 2
        target = float(np.clip(target, *distribution.bounds))
        distribution = distribution.at(target)
        # Newton's method leaves about the square of its step.
        if step**2 <= _PRECISION or abs(target - position) <= _PRECISION:
            return distribution
    raise _failure(distribution)


def alternate(fit: Round[Found], refit: Refit[Found]) -> Round[Found]:
    """The nearest maximum in both the parameter and the coefficients."""
    earlier = 0.0
    for done in range(_MOST_ROUNDS):
        distribution = best_parameter(fit)
        move = abs(distribution.position - fit.distribution.position)
        if done and move <= _PRECISION:
            return fit
        fit = refit(fit.found, distribution)
        # Each move is about the same share of the last, which tells what is left.
        if move * move <= _PRECISION * earlier / 10 and move < 1e-3:
            return fit
        earlier = move
    raise _failure(fit.distribution)


def _at_limit(fit: Round[Found], refit: Refit[Found]) -> Round[Found] | None:
    distribution = fit.distribution
    if distribution.limit in (None, distribution.value):
        return None
    try:
        return refit(fit.found, distribution.with_value(distribution.limit))
    except ConvergenceError:
        return None


def estimate_parameter(first: Round[Found], refit: Refit[Found]) -> Round[Found]:
    """The nearest maximum, or a better one that lies at or toward the parameter's limit."""
    fit = alternate(first, refit)
    if (rival := _at_limit(fit, refit)) and rival.loglik >= fit.loglik - 1e-12 * abs(fit.loglik):
        return alternate(rival, refit)
    return fit


def _round(maximum: Maximum) -> Round[Maximum]:
    """Separated rows are fitted exactly under any value of the parameter, so they say nothing of it."""
    finite = maximum.finite
    return Round(maximum, finite.likelihood, finite.optimum.coefficients, finite.optimum.deviance)


def _refit(earlier: Maximum, distribution: WithParameter) -> Round[Maximum]:
    found = resume(earlier, earlier.likelihood.response.under(distribution))
    steps = earlier.optimum.iterations + found.optimum.iterations
    return _round(replace(found, optimum=found.optimum._replace(iterations=steps)))


def _head_start(response: Response) -> Round[Maximum] | None:
    """For a large model, one Newton step from the fit to a sample, if that rules out the limit."""
    if not response.family.is_concave or (sampled := from_sample(response)) is None:
        return None
    try:
        rough = _refit(sampled, best_parameter(_round(sampled)))
    except ConvergenceError:
        return None
    distribution, structure = rough.distribution, rough.found.structure
    if distribution.limit is not None:
        rival = _at_limit(rough, _refit)
        if (
            rival is None
            or rough.loglik - rival.loglik < _CLEAR_LEAD * rough.likelihood.response.totals.lightest
        ):
            return None
    if not rough.found.is_plain or distribution.estimate_notes:
        return None
    likelihood = Likelihood(WorkingRows(response.model, structure.basis), response.under(distribution))
    point = likelihood.at(rough.coefficients, observed=True)
    if point.deviance == inf:
        return None
    optimum = irls(likelihood, point, all_columns(structure), lambda _: True)
    # A step that promises much is no sure one.
    is_short = optimum.last.gain < 0.02 * point.deviance
    return _round(Maximum(likelihood, structure, optimum)) if is_short else None


def maximise_with_parameter(response: Response, start: Floats | None = None) -> Maximum:
    """As `maximise`. The estimate of the parameter is in the family of the result's likelihood."""
    with response.model.solving():
        if start is None and (first := _head_start(response)):
            return finished(alternate(first, _refit).found)
        return finished(estimate_parameter(_round(search(response, start)), _refit).found)
