"""Nonlinear least squares within bounds, by Levenberg-Marquardt steps in a trust region (Moré, 1978).

The solver sees only the triangle of [J r], so its own work does not grow with the number of rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat.support import progress
from betahat.support.arrays import Floats, Mask

MOST_STEPS = 2_000
_MOST_KINKS = 10


class Linearised(NamedTuple):
    """Near `parameters`, a step d leaves the sum of squares |triangle @ (-d, 1)|²."""

    parameters: Floats
    triangle: Floats

    @property
    def rss(self) -> float:
        return float(self.triangle[:, -1] @ self.triangle[:, -1])

    @property
    def jacobian(self) -> Floats:
        return self.triangle[:, :-1]

    @property
    def downhill(self) -> Floats:
        """Minus half the gradient of the sum of squares."""
        return self.triangle[:, -1] @ self.jacobian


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
    response_norm: float
    # The gain that ends the search, as a share of the residual variance.
    tolerance: float = 1e-15

    def noise(self, rss: float) -> float:
        """How much rounding can change this sum of squares."""
        rounding = 2e-15 * self.response_norm
        return float(1e-14 * rss + rounding * (np.sqrt(rss) + rounding))


def column_norms(jacobian: Floats) -> Floats:
    """One for a column of zeros. Nothing is squared, since a derivative may be as small as 1e-300."""
    norms = np.hypot.reduce(jacobian, axis=0, initial=0.0)
    return np.where(norms > 0, norms, 1.0)


def _free_parameters(problem: Problem, at: Linearised) -> Mask:
    """The parameters that no bound holds back."""
    is_held = np.where(at.downhill < 0, at.parameters <= problem.lower, at.parameters >= problem.upper)
    return np.asarray(~is_held)


def _gauss_newton(jacobian: Floats, residual: Floats) -> tuple[Floats, float]:
    """The undamped step and its gain, judged with each column at unit length."""
    norms = column_norms(jacobian)
    step = np.linalg.lstsq(jacobian / norms, residual, rcond=1e-13)[0] / norms
    return step, float(np.sum((jacobian @ step) ** 2))


def _damped_step(jacobian: Floats, residual: Floats, radius: float) -> Floats:
    """The best step of about this length, by Newton's method on the reciprocal of the length."""
    left, values, right = np.linalg.svd(jacobian, full_matrices=False)
    gradient = values * (residual @ left)
    damping = max(float(np.max(np.abs(gradient) / radius - values**2)), 1e-300)
    for _ in range(30):
        step = gradient / (values**2 + damping)
        if (length := np.linalg.norm(step)) <= 1.05 * radius:
            break
        damping += (length / radius - 1) * length**2 / np.sum(step**2 / (values**2 + damping))
    return np.asarray(step @ right)


def _descend(problem: Problem, at: Linearised, scale: Floats | None, most_steps: int) -> Outcome:
    units = column_norms(at.jacobian) if scale is None else scale
    radius, last_gain, steps = float(np.linalg.norm(units * at.parameters)) or 1.0, np.inf, 0
    with progress.task("nls") as task:
        while steps < most_steps:
            task.show(steps := steps + 1, None)
            free, rss = _free_parameters(problem, at), at.rss
            jacobian, residual, step = at.jacobian, at.triangle[:, -1], np.zeros(len(units))
            step[free], gain = _gauss_newton(jacobian[:, free], residual)
            enough, noise = problem.tolerance * rss / problem.rows, problem.noise(rss)
            # The gains shrink by a steady ratio, which tells what the last step will leave.
            is_last = last_gain < np.inf and gain <= enough * min(last_gain / max(gain, 1e-300), 1e8)
            # The Jacobian is not found again, so that step must hardly change it.
            if gain <= enough or (is_last and (np.abs(step) <= 1e-5 * np.abs(at.parameters)).all()):
                last = (at.parameters + step).clip(problem.lower, problem.upper)
                return Outcome(last, max(rss - gain, 0.0), jacobian, steps, converged=True)
            if last_gain <= gain <= noise:
                return Outcome(at.parameters, rss, jacobian, steps, converged=True)

            if is_damped := np.linalg.norm(units * step) > 1.05 * radius:
                step[free] = _damped_step(jacobian[:, free] / units[free], residual, radius) / units[free]
            length = float(np.linalg.norm(units * step))
            target = (at.parameters + step).clip(problem.lower, problem.upper)
            change = jacobian @ (target - at.parameters)
            predicted_fall = float(change @ (2 * residual - change))
            if not np.isfinite(target).all() or np.array_equal(target, at.parameters):
                return Outcome(at.parameters, rss, jacobian, steps, converged=gain <= 1e3 * noise)
            trial = problem.linearise(target)
            fall = -np.inf if trial is None else rss - trial.rss
            # A fall that rounding hides cannot be checked, and the gradient is then the better guide.
            if gain <= noise and fall >= -noise:
                gain_ratio = 1.0
            else:
                gain_ratio = fall / predicted_fall if predicted_fall > 0 else -1.0
            if gain_ratio < 0.25:
                radius = length / 4
            elif gain_ratio > 0.75:
                radius = max(radius, 2 * length)
            if trial is not None and gain_ratio > 1e-4:
                at, last_gain = trial, np.inf if is_damped and gain > noise else gain
                if scale is None:
                    units = np.maximum(units, np.hypot.reduce(at.jacobian, axis=0))
    return Outcome(at.parameters, at.rss, at.jacobian, steps, converged=False)


def _kink(problem: Problem, at: Outcome) -> tuple[int, Linearised, Linearised] | None:
    """If the gradient jumps here in just one parameter: its place, and the model just below and above."""
    kinks = []
    widths = np.maximum(1e-11 * np.abs(at.parameters), 1e-9 * np.sqrt(at.rss) / column_norms(at.jacobian))
    for place, step in enumerate(np.diag(widths)):
        ends = (at.parameters + np.array([-step, step])).clip(problem.lower, problem.upper)
        below, above = map(problem.linearise, ends)
        if below and above:
            norm = min(column_norms(side.jacobian)[place] for side in (below, above))
            smooth_change = 2 * widths[place] * norm * norm
            if abs(below.downhill[place] - above.downhill[place]) > 100 * smooth_change:
                kinks.append((place, below, above))
    return kinks[0] if len(kinks) == 1 else None


def minimise(problem: Problem, at: Linearised, scale: Floats | None, most_steps: int = MOST_STEPS) -> Outcome:
    """Search from `at`. Steps are measured in units of 1 / `scale`, or else by the Jacobian's columns.

    Steps stall where a breakpoint meets a row of data. That parameter is then held while the others move,
    and the result is a minimum if the sum of squares rises on both sides.
    """
    outcome = _descend(problem, at, scale, most_steps)
    for _ in range(_MOST_KINKS):
        if outcome.converged or outcome.steps >= most_steps or not (kink := _kink(problem, outcome)):
            break
        place, below, above = kink
        # On the steeper side the derivative may be infinite.
        side = min(below, above, key=lambda side: column_norms(side.jacobian)[place])
        lower, upper = problem.lower.copy(), problem.upper.copy()
        lower[place] = upper[place] = side.parameters[place]
        held = _descend(replace(problem, lower=lower, upper=upper), side, scale, most_steps)
        held = held._replace(steps=outcome.steps + held.steps)
        step = (above.parameters - below.parameters) * 1.5
        left, right = problem.linearise(held.parameters - step), problem.linearise(held.parameters + step)
        if not (held.converged and left and right):
            break
        if left.downhill[place] >= 0 >= right.downhill[place]:
            return held
        outcome = _descend(problem, right if right.downhill[place] > 0 else left, scale, most_steps)
        outcome = outcome._replace(steps=held.steps + outcome.steps)
    return outcome
