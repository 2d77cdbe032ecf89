"""Laplace's approximation to a generalised linear mixed model's likelihood, with its exact gradient.

For given variances and fixed effects, IRLS finds the conditional modes b = Σ a. It works on a, in which a
singular Σ is no obstacle. The gradient follows the modes, and through them the weights in the determinant.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from betahat.errors import ConvergenceError, listing
from betahat.estimation.irls import IMPLICIT, Point, irls
from betahat.estimation.least_squares import Solution
from betahat.estimation.likelihood import Likelihood
from betahat.estimation.maximum import maximise
from betahat.estimation.mixed.estimate import FittedBlock, fixed_solution
from betahat.estimation.mixed.random_effects import RandomEffects, RandomRows
from betahat.estimation.mixed.search import covariance_root, minimise
from betahat.estimation.response import Response
from betahat.families.family import Family
from betahat.linalg.blocked import BlockedCholesky
from betahat.support.arrays import Floats, unflattened
from betahat.support.lazy import cached_property

_NUDGE = 1e-3
# A negative binomial whose variance is within this share of the Poisson's in every row is the Poisson.
_AS_POISSON = 1e-6


@dataclass(frozen=True, eq=False)
class _Problem:
    """Its parameters are the variances', the fixed effects' shift from the plain fit, and any family's."""

    random: RandomEffects
    likelihood: Likelihood
    z: RandomRows
    # The orthonormal fixed columns, and the plain fit's linear predictor.
    x: Floats
    eta: Floats

    def split(self, parameters: Floats) -> list[Floats]:
        return np.split(parameters, [count := self.random.spans[-1].stop, count + len(self.x)])

    def response(self, position: Floats) -> Response:
        response, distribution = self.likelihood.response, self.likelihood.family.with_parameter
        return response.under(distribution.at(position[0])) if distribution and len(position) else response


def _flat(blocks: list[Floats]) -> Floats:
    return np.concatenate([block.ravel() for block in blocks])


@dataclass(frozen=True, eq=False)
class _Conditional(Likelihood):
    """The deviance plus the effects' penalty, as a function of a."""

    z: RandomRows = field(kw_only=True)
    roots: list[Floats] = field(kw_only=True)
    fixed: Floats = field(kw_only=True)

    def blocks(self, flat: Floats) -> list[Floats]:
        return unflattened(flat, list(zip(self.z.pattern.widths, self.z.pattern.levels, strict=True)))

    def modes(self, coefficients: Floats) -> list[Floats]:
        return [root @ root @ its for root, its in zip(self.roots, self.blocks(coefficients), strict=True)]

    def at(self, coefficients: Floats, *, observed: bool) -> Point:
        family, y, prior = self.family, self.response.y, self.response.weights
        modes = self.modes(coefficients)
        mean = family.link.mean(eta := self.fixed + self.z.dot(modes))
        deviance = family.deviance(y, prior, eta, mean) + float(coefficients @ _flat(modes))
        if not (deviance < np.inf and family.accepts(eta, mean.value)):
            return Point(coefficients, np.inf, coefficients, None, 0.0)
        score, weights = family.derivatives(y, prior, eta, mean, observed=observed)
        excess = _flat(self.z.sums(score[None])) - coefficients
        information = _Information(self, eta, score, weights, excess)
        return Point(coefficients, deviance, _flat(self.modes(excess)), information, 0.0)


@dataclass(frozen=True, eq=False)
class _Information:
    conditional: _Conditional
    eta: Floats
    score: Floats
    weights: Floats
    # Z' score - a, which is zero at the modes.
    excess: Floats

    @cached_property
    def factor(self) -> BlockedCholesky:
        z = self.conditional.z
        return BlockedCholesky(z.pattern, z.gram(self.weights), self.conditional.roots)

    def solve(self, score: Floats) -> Floats | None:
        try:
            step = _flat(
                self.factor.solve([its[:, None] for its in self.conditional.blocks(self.excess)]).pulls
            )
        except np.linalg.LinAlgError:
            return None
        return step if np.isfinite(self.factor.log_determinant) else None


class _LaplacePoint:
    def __init__(self, problem: _Problem, parameters: Floats, near: "_LaplacePoint | None") -> None:
        self.problem, self.parameters = problem, parameters
        variances, shift, self._position = problem.split(parameters)
        z, self.roots = problem.z, problem.random.roots(variances)
        self.response = problem.response(self._position)
        fixed = problem.eta + shift @ problem.x
        conditional = _Conditional(problem.likelihood.rows, self.response, z=z, roots=self.roots, fixed=fixed)
        start = None
        if near is not None:  # One step from the modes there, with the weights there.
            rows = near.observed
            sums = z.sums((rows.score + rows.weights * (rows.eta - fixed))[None])
            start = conditional.at(
                _flat(BlockedCholesky(z.pattern, rows.factor.gram, self.roots).solve(sums).pulls),
                observed=True,
            )
        if start is None or not start.deviance < np.inf:
            start = conditional.at(np.zeros(np.dot(z.pattern.widths, z.pattern.levels)), observed=True)
        if start.deviance == np.inf:
            raise ConvergenceError("The fixed effects give means that the family cannot have.")
        optimum = irls(conditional, start, IMPLICIT)
        is_there = optimum.last.gain < 1e-18
        point = optimum.last.point if is_there else conditional.at(optimum.coefficients, observed=True)
        self.observed: _Information = point.information
        self.expected = self.observed
        if not self.family.is_canonical:  # As in lme4, the determinant has the expected information.
            self.expected = replace(self.observed, weights=self.response.information(self.observed.eta))
        self.pulls, self.modes = conditional.blocks(point.coefficients), conditional.modes(point.coefficients)
        self.value = point.deviance + self.expected.factor.log_determinant
        if len(self._position):
            self.value -= 2 * float(self.response.loglik(np.zeros(())))

    def at(self, parameters: Floats) -> "_LaplacePoint":
        return _LaplacePoint(self.problem, parameters, self)

    @property
    def family(self) -> Family:
        return self.response.family

    @cached_property
    def _spread(self) -> Floats:
        """The conditional variance of each row's Z b."""
        return self.problem.z.quadratic(self.expected.factor.inverse.covariance)

    @cached_property
    def _through_modes(self) -> tuple[Floats, Floats, list[Floats]]:
        """The determinant's derivative t by each row's eta; Z C Z' t; and Z'V⁻¹W⁻¹ t."""
        z, rows, response = self.problem.z, self.observed, self.response
        tilt = self._spread * self.family.information_slope(
            response.y, response.weights, rows.eta, observed=False
        )
        solved = rows.factor.solve(z.sums(tilt[None]))
        return tilt, z.dot([its[:, 0] for its in solved.modes]), [its[:, 0] for its in solved.pulls]

    @cached_property
    def _slopes(self) -> list[Floats]:
        informations = self.expected.factor.inverse.informations
        return [
            its.sum(axis=2) - a @ a.T + (a @ e.T + e @ a.T) / 2
            for its, a, e in zip(informations, self.pulls, self._through_modes[2], strict=True)
        ]

    @cached_property
    def _by_position(self) -> tuple[list[float], list[float]]:
        """The first and about the second derivative by a family's parameter, from central differences."""
        if not len(self._position):
            return [], []
        eta, values = self.observed.eta, []
        for nudge in (-_NUDGE, 0.0, _NUDGE):
            response = self.problem.response(self._position + nudge)
            family, mean = response.family, response.family.link.mean(eta)
            score, weights = family.derivatives(response.y, response.weights, eta, mean)
            direct = -2 * float(
                response.loglik(np.array(family.deviance(response.y, response.weights, eta, mean)))
            )
            values.append(direct + float(self._spread @ weights + self._through_modes[1] @ score))
        below, here, above = values
        return [(above - below) / (2 * _NUDGE)], [abs(above - 2 * here + below) / _NUDGE**2 + 1e-6]

    @cached_property
    def gradient(self) -> Floats:
        (tilt, moves, _), rows = self._through_modes, self.observed
        of_fixed = self.problem.x @ (tilt - rows.weights * moves - 2 * rows.score)
        return np.concatenate(
            [self.problem.random.gradient(self.roots, self._slopes), of_fixed, self._by_position[0]]
        )

    @cached_property
    def curvature(self) -> Floats:
        from scipy.linalg import block_diag

        problem, factor, weighted = self.problem, self.expected.factor, self.problem.x * self.expected.weights
        of_fixed = 2 * weighted @ problem.x.T
        if len(of_fixed):
            of_fixed -= 2 * factor.solve(problem.z.sums(weighted)).explained
        of_variances = problem.random.curvature(self.roots, self._slopes, factor.inverse.informations)
        return np.asarray(block_diag(of_variances, of_fixed, np.diag(self._by_position[1])))


class LaplaceEstimate(NamedTuple):
    solution: Solution
    blocks: list[FittedBlock]
    family: Family
    # -2 log-likelihood.
    criterion: float
    best: _LaplacePoint


def _refuse_separating_groups(response: Response, random: RandomEffects, z: RandomRows) -> None:
    """Laplace's approximation has a maximum there, but it is an artefact: the likelihood has none."""
    y = response.y
    if response.family.name != "binomial" or ((y > 0) & (y < 1)).any():
        return
    for block, codes in reversed(list(zip(random.blocks, z.codes, strict=True))):
        name, sizes, events = block.grouping.name, np.bincount(codes), np.bincount(codes, y)
        if "(Intercept)" in block.names and sizes.max() > 1 and ((events == 0) | (events == sizes)).all():
            raise ConvergenceError(
                f"There is separation: the response never varies within a level of {name}, so the variance "
                f"for {name} would be infinite. Use glm, on one row for each level."
            )


def estimate_laplace(response: Response, random: RandomEffects) -> LaplaceEstimate:
    model, family = response.model, response.family
    frame, plain = model.frame, maximise(response)
    if plain.separation is not None:
        names = listing(model.design.named(plain.separation.direction[:-1] != 0))
        raise ConvergenceError(
            f"There is separation: {names} would be infinite. Merge levels, or drop those terms."
        )
    structure = plain.solution
    span, basis = structure.orthonormal, structure.basis
    x = model.by_row(lambda run: basis.convert(model.block(run)).dot(span), (span.shape[1],))
    eta = plain.likelihood.eta(plain.optimum.coefficients)
    problem = _Problem(random, plain.likelihood, random.rows(frame, slice(0, len(frame))), x, eta)
    _refuse_separating_groups(response, random, problem.z)
    position = (
        [family.with_parameter.position] if family.estimates_parameter and family.with_parameter else []
    )

    def search(problem: _Problem, start: Floats) -> tuple[_LaplacePoint, Floats]:
        noise = 1e-9 + 10 * problem.likelihood.tolerances(plain.optimum.deviance).noise
        return minimise(
            lambda at, near: _LaplacePoint(problem, at, near),
            _LaplacePoint(problem, start, None),
            noise,
            random.faces,
        )

    best, hessian = search(problem, np.concatenate([0.6 * random.identity, np.zeros(len(x)), position]))
    count = len(best.parameters) - len(position)
    constant = 0.0 if position else -2 * float(response.loglik(np.zeros(())))
    final = best.family
    if (
        position
        and (known := final.with_parameter)
        and known.limit
        and response.totals.high < _AS_POISSON * known.value
    ):
        final = replace(final, distribution=known.with_value(known.limit))
    # As in lme4, the fixed effects' covariance allows for the variances, but not for a family's parameter.
    root = covariance_root(hessian[:count, :count])[count - len(x) :]
    blocks = zip(
        random.blocks, best.roots, best.modes, best.expected.factor.inverse.covariance.diagonals, strict=True
    )
    solution = fixed_solution(structure, problem.split(best.parameters)[1], root)
    return LaplaceEstimate(
        solution, [FittedBlock.of(*parts) for parts in blocks], final, best.value + constant, best
    )
