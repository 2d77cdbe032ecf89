"""Profile-likelihood intervals for a mixed model.

A limit is the furthest that a quantity goes while -2 log-likelihood stays within a critical value of its
minimum. One constrained search finds it, in the roots of the covariances, where a boundary is no obstacle.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import exp, log
from typing import NamedTuple

import numpy as np

from betahat.errors import ConvergenceError
from betahat.estimation.least_squares import Solution
from betahat.estimation.mixed.estimate import FittedBlock
from betahat.estimation.mixed.laplace import estimate_laplace
from betahat.estimation.mixed.linear import LinearPoint, LinearProblem
from betahat.estimation.mixed.random_effects import RandomEffects
from betahat.estimation.profile import warn_of_failed_profile
from betahat.estimation.response import Response
from betahat.linalg.blocked import BlockedCholesky
from betahat.support import progress
from betahat.support.arrays import Floats
from betahat.support.lazy import cached_property

_NUDGE, _MOST_STEPS = 1e-5, 200
# A variance below this share of its upper limit is zero.
_ZERO = 1e-7


class Variance(NamedTuple):
    """A block's variance or, with two places, its correlation. Without a block it is the residual's."""

    block: int | None = None
    places: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Surface:
    """-2 log-likelihood by the variances' parameters, the fixed effects' shift, and any others."""

    random: RandomEffects
    solution: Solution
    best: Floats
    # About the Hessian there.
    curvature: Floats
    # The value and the gradient.
    evaluate: Callable[[Floats], tuple[float, Floats]]
    dispersion: Callable[[Floats], float]
    # The size of a unit shift.
    unit: float = 1.0

    @property
    def _count(self) -> int:
        return int(self.random.spans[-1].stop)

    @cached_property
    def _least(self) -> float:
        return self.evaluate(self.best)[0]

    @cached_property
    def _axes(self) -> Floats:
        """Steps of about a standard error, and no longer than a variance's parameter where that is flat."""
        floor = np.zeros(len(self.best))
        floor[: self._count] = 1 / (1 + self.best[: self._count] ** 2)
        floor[self._count + self.solution.orthonormal.shape[1] :] = 1.0
        scale = 1 / np.sqrt(np.abs(self.curvature.diagonal()) + floor)
        curvatures, axes = np.linalg.eigh((self.curvature + np.diag(floor)) * scale * scale[:, None])
        return np.asarray(scale[:, None] * axes * np.sqrt(2 / np.maximum(np.abs(curvatures), 1e-4)))

    def _highest(self, quantity: Callable[[Floats], float], critical: float, *, is_linear: bool) -> float:
        """NaN if no search converges."""
        from scipy.optimize import minimize

        axes, each = self._axes, np.eye(len(self.best))

        def height(u: Floats) -> float:
            return quantity(self.best + axes @ u)

        def slope(u: Floats) -> Floats:
            return np.asarray(
                np.array([height(u + step) - height(u - step) for step in _NUDGE * each]) / (2 * _NUDGE)
            )

        @lru_cache(1)
        def room(u: tuple[float, ...]) -> tuple[float, Floats]:
            try:
                value, gradient = self.evaluate(self.best + axes @ u)
            except (ConvergenceError, np.linalg.LinAlgError, OverflowError):  # The step was too long.
                return -1e6, -np.array(u)
            return (critical**2 + self._least - value) / critical, -gradient @ axes / critical

        # At a variance of zero every derivative by its root is zero, so each search starts a little aside.
        aside = np.linalg.solve(axes, np.linalg.norm(axes, axis=1) * np.cos(np.arange(len(each))))
        aside *= 0.2 / np.linalg.norm(aside)
        found = []
        for start in (aside, -aside):
            if not (size := float(np.linalg.norm(way := slope(start)))) > 0:
                found.append(height(start))
                continue
            size = max(size, *(abs(height(start + step) - height(start)) for step in each))
            result = minimize(
                lambda u, size=size: -height(u) / size,
                start + critical / 2 * way / np.linalg.norm(way),
                jac=lambda u, size=size: -slope(u) / size,
                method="SLSQP",
                constraints={
                    "type": "ineq",
                    "fun": lambda u: room(tuple(u))[0],
                    "jac": lambda u: room(tuple(u))[1],
                },
                options={"ftol": 1e-9, "maxiter": _MOST_STEPS},
            )
            if result.success and room(tuple(result.x))[0] > -1e-5:
                found.append(height(result.x))
                if is_linear:
                    break
        return max(found, default=np.nan)

    def _limits(
        self, quantity: Callable[[Floats], float], critical: float, *, is_linear: bool = False
    ) -> Floats:
        with np.errstate(all="ignore"):
            low = -self._highest(lambda x: -quantity(x), critical, is_linear=is_linear)
            return np.array([low, self._highest(quantity, critical, is_linear=is_linear)])

    def of_fixed(self, names: Sequence[str], critical: float) -> Floats:
        """The lower and the upper limit of each fixed effect."""
        solution, limits = self.solution, np.full((2, len(names)), np.nan)
        slopes = self.unit * solution.basis.to_model(solution.orthonormal)
        shift = slice(self._count, self._count + slopes.shape[1])
        with progress.task("profile") as task:
            for done, column in enumerate(np.flatnonzero(solution.decomposition.kept[:-1]).tolist()):
                task.show(done, slopes.shape[1])

                def change(x: Floats, row: Floats = slopes[column]) -> float:
                    return float(row @ (x - self.best)[shift])

                limits[:, column] = solution.coefficients[column] + self._limits(
                    change, critical, is_linear=True
                )
                if np.isnan(limits[:, column]).any():
                    warn_of_failed_profile(names[column])
        return limits

    def _value(self, which: Variance, x: Floats) -> float:
        if which.block is None:
            return self.dispersion(x)
        root = self.random.roots(x[: self._count])[which.block]
        rows = self.random.blocks[which.block].whitening[list(which.places)] @ root
        if len(rows) == 1:
            return self.dispersion(x) * float(rows[0] @ rows[0])
        return float(rows[0] @ rows[1] / np.prod(np.linalg.norm(rows, axis=1)))

    def of_variances(self, wanted: dict[Variance, str], critical: float) -> Floats:
        """The same for standard deviations and correlations, each of which follows its two deviations."""
        found: dict[Variance, Floats] = {}
        ends = np.array([-1.0, 1.0])
        with progress.task("profile") as task:
            for done, (which, name) in enumerate(wanted.items()):
                task.show(done, len(wanted))
                is_correlation = len(which.places) == 2
                if is_correlation and any(found[Variance(which.block, (a,))][0] == 0 for a in which.places):
                    found[which] = ends  # With no variance, any correlation fits as well.
                    continue
                limits = self._limits(lambda x, which=which: self._value(which, x), critical)  # type: ignore[misc]
                if is_correlation:
                    found[which] = np.where(np.abs(limits - ends) < _ZERO, ends, limits)
                else:
                    found[which] = np.sqrt(np.where(limits < _ZERO * limits[1], 0.0, limits))
                if np.isnan(limits).any():
                    warn_of_failed_profile(name)
        return np.transpose(list(found.values()))


def linear_surface(problem: LinearProblem, solution: Solution, blocks: Sequence[FittedBlock]) -> Surface:
    """For a fit by maximum likelihood. Its last parameter is the log of the dispersion, as a share of RSS."""
    from scipy.linalg import block_diag

    random, rows, rss = problem.random, problem.rows, problem.structure.decomposition.rss
    count = random.spans[-1].stop

    def evaluate(x: Floats) -> tuple[float, Floats]:
        roots, residual, precision = random.roots(x[:count]), np.append(-x[count:-1], 1.0), exp(-x[-1])
        factor = BlockedCholesky(random.pattern, problem.gram, roots)
        solved = factor.solve(problem.sums)
        left = precision * (residual - solved.explained @ residual)
        pulls = [residual @ its for its in solved.pulls]
        slopes = [
            its.sum(axis=2) - precision * r @ r.T
            for its, r in zip(factor.inverse.informations, pulls, strict=True)
        ]
        squares = float(residual @ left)
        gradient = np.concatenate([random.gradient(roots, slopes), -2 * left[:-1], [rows - squares]])
        return factor.log_determinant + rows * x[-1] + squares, gradient

    point = LinearPoint(problem, np.concatenate([one.block.parameters(one.root) for one in blocks]))
    of_fixed = 2 * rows / point.share * np.linalg.inv(point.root @ point.root.T)
    return Surface(
        random,
        solution,
        np.concatenate([point.parameters, point.shift, [log(point.share / rows)]]),
        block_diag(point.curvature, of_fixed, rows),
        evaluate,
        lambda x: rss * exp(x[-1]),
        rss**0.5,
    )


def laplace_surface(response: Response, random: RandomEffects) -> Surface:
    found = estimate_laplace(response, random)

    def evaluate(x: Floats) -> tuple[float, Floats]:
        point = found.best.at(x)
        return point.value, point.gradient

    return Surface(
        random, found.solution, found.best.parameters, found.best.curvature, evaluate, lambda _: 1.0
    )
