"""Nonlinear least squares within bounds, by Levenberg-Marquardt steps in a trust region (Moré, 1978).

The solver sees only the triangle of [J r], so its own work does not grow with the number of rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat import progress
from betahat.arrays import Floats, Mask

MOST_STEPS = 2_000


class Linearised(NamedTuple):
    """Near `parameters`, a step d leaves the sum of squares |triangle @ (-d, 1)|²."""

    parameters: Floats
    triangle: Floats

    @property
    def rss(self) -> float:
        return float(self.triangle[:, -1] @ self.triangle[:, -1])


class Outcome(NamedTuple):
    parameters: Floats
    rss: float
    jacobian: Floats
    steps: int
    converged: bool


@dataclass(frozen=True)
class Problem:
    # None where the model or its gradient is not finite.
    linearise: Callable[[Floats], Linearised | None]
    lower: Floats
    upper: Floats
    rows: int
    # The response's norm, against which the residuals are rounded.
    size: float
    # The gain that ends the search, as a share of the residual variance.
    tolerance: float = 1e-15

    def noise(self, rss: float) -> float:
        rounding = 2e-15 * self.size
        return float(1e-14 * rss + rounding * (np.sqrt(rss) + rounding))


def _free(problem: Problem, at: Linearised) -> Mask:
    """The parameters that no bound holds back."""
    downhill = at.triangle[:, -1] @ at.triangle[:, :-1]
    is_held = np.where(downhill < 0, at.parameters <= problem.lower, at.parameters >= problem.upper)
    return np.asarray(~is_held)


def _gauss_newton(jacobian: Floats, residual: Floats) -> tuple[Floats, float]:
    """The undamped step and its gain, judged with each column at unit length."""
    norms = np.linalg.norm(jacobian, axis=0)
    norms[norms == 0] = 1.0
    step = np.linalg.lstsq(jacobian / norms, residual, rcond=1e-13)[0] / norms
    return step, float(np.sum((jacobian @ step) ** 2))


def _damped(jacobian: Floats, residual: Floats, radius: float) -> Floats:
    """The best step of about this length, by Newton's method on the reciprocal of the length."""
    left, values, right = np.linalg.svd(jacobian, full_matrices=False)
    pulls = values * (residual @ left)
    damping = max(float(np.max(np.abs(pulls) / radius - values**2)), 1e-300)
    for _ in range(30):
        step = pulls / (values**2 + damping)
        if (length := np.linalg.norm(step)) <= 1.05 * radius:
            break
        damping += (length / radius - 1) * length**2 / np.sum(step**2 / (values**2 + damping))
    return np.asarray(step @ right)


def minimise(problem: Problem, at: Linearised, scale: Floats | None, most_steps: int = MOST_STEPS) -> Outcome:
    """Search from `at`. Steps are measured in units of 1 / `scale`, or else by the Jacobian's columns."""
    units = np.linalg.norm(at.triangle[:, :-1], axis=0) if scale is None else scale
    units = np.where(units > 0, units, 1.0)
    radius, earlier, steps = float(np.linalg.norm(units * at.parameters)) or 1.0, np.inf, 0
    with progress.task("nls") as task:
        while steps < most_steps:
            task.show(steps := steps + 1, None)
            free, rss = _free(problem, at), at.rss
            jacobian, residual, step = at.triangle[:, :-1], at.triangle[:, -1], np.zeros(len(units))
            step[free], gain = _gauss_newton(jacobian[:, free], residual)
            enough, noise = problem.tolerance * rss / problem.rows, problem.noise(rss)
            # The gains shrink by a steady ratio, which tells what the last step will leave.
            if gain <= enough or (
                earlier < np.inf and gain * gain <= enough * earlier and gain <= 1e8 * enough
            ):
                last = (at.parameters + step).clip(problem.lower, problem.upper)
                return Outcome(last, max(rss - gain, 0.0), jacobian, steps, converged=True)
            if earlier <= gain <= noise:
                return Outcome(at.parameters, rss, jacobian, steps, converged=True)

            if is_damped := np.linalg.norm(units * step) > 1.05 * radius:
                step[free] = _damped(jacobian[:, free] / units[free], residual, radius) / units[free]
            length = float(np.linalg.norm(units * step))
            target = (at.parameters + step).clip(problem.lower, problem.upper)
            change = jacobian @ (target - at.parameters)
            promised = float(change @ (2 * residual - change))
            if not np.isfinite(target).all() or np.array_equal(target, at.parameters):
                return Outcome(at.parameters, rss, jacobian, steps, converged=gain <= 1e3 * noise)
            trial = problem.linearise(target)
            fall = -np.inf if trial is None else rss - trial.rss
            # A fall that rounding hides cannot be checked, and the gradient is then the better guide.
            quality = 1.0 if gain <= noise and fall >= -noise else fall / promised if promised > 0 else -1.0
            radius = length / 4 if quality < 0.25 else max(radius, 2 * length) if quality > 0.75 else radius
            if trial is not None and quality > 1e-4:
                at, earlier = trial, np.inf if is_damped and gain > noise else gain
                if scale is None:
                    units = np.maximum(units, np.linalg.norm(at.triangle[:, :-1], axis=0))
    return Outcome(at.parameters, at.rss, at.triangle[:, :-1], steps, converged=False)
