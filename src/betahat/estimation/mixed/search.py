"""The minimum of a mixed model's criterion, from its exact gradient.

A covariance is the square of a symmetric root, so no bounds are needed, and a variance of zero is an ordinary
minimum. Scoring steps come first, and BFGS refines them. The search ends only where the true Hessian, from
differences of the gradient, shows a minimum with nothing left to gain.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from betahat.errors import ConvergenceError
from betahat.support.arrays import Floats

_MOST_STEPS, _MOST_HALVINGS = 500, 40
# The promised gains below which BFGS takes over, and the search ends.
_NEAR, _ENOUGH = 3.0, 1e-8
# A curvature below this share of its parameters' own is taken as none.
_FLAT = 1e-5


class Evaluated(Protocol):
    @property
    def parameters(self) -> Floats: ...

    @property
    def value(self) -> float:
        """-2 log-likelihood."""

    @property
    def gradient(self) -> Floats: ...

    @property
    def curvature(self) -> Floats:
        """About the Hessian."""


Point = TypeVar("Point", bound=Evaluated)
# The criterion at some parameters, given a point nearby.
Evaluate = Callable[[Floats, Point], Point]


class Minimum(NamedTuple, Generic[Point]):
    point: Point
    hessian: Floats


def _axes(hessian: Floats) -> tuple[Floats, Floats]:
    """The curvatures along conjugate directions, in units of each parameter's own."""
    scale = 1 / np.sqrt(np.abs(hessian.diagonal()) + 1e-12)
    curvatures, axes = np.linalg.eigh(hessian * scale * scale[:, None])
    return curvatures, axes * scale[:, None]


def covariance_root(hessian: Floats) -> Floats:
    """A root of the parameters' covariance. A direction in which nothing changes is left out."""
    curvatures, axes = _axes(hessian)
    return np.asarray(axes[:, curvatures > _FLAT] * np.sqrt(2 / curvatures[curvatures > _FLAT]))


def _convex(hessian: Floats) -> Floats:
    """The inverse, with negative curvature turned round."""
    curvatures, axes = _axes(hessian)
    return np.asarray(axes / np.maximum(np.abs(curvatures), _FLAT) @ axes.T)


def _hessian(evaluate: Evaluate[Point], here: Point) -> Floats:
    x = here.parameters
    steps = np.minimum(
        3e-4 / np.sqrt(np.abs(here.curvature.diagonal()) + 1e-12), 1e-4 * np.maximum(np.abs(x), 1.0)
    )
    rows = (
        np.array([evaluate(x + step, here).gradient - here.gradient for step in np.diag(steps)])
        / steps[:, None]
    )
    return np.asarray((rows + rows.T) / 2)


def _along(evaluate: Evaluate[Point], here: Point, step: Floats, slack: float, most: int) -> Point | None:
    for _ in range(most):
        try:
            trial = evaluate(here.parameters + step, here)
            if trial.value <= here.value + slack + 1e-4 * float(here.gradient @ step):
                return trial
        except (ConvergenceError, np.linalg.LinAlgError):  # The step was too long.
            pass
        step = step / 2
    return None


def minimise(evaluate: Evaluate[Point], here: Point, noise: float) -> Minimum[Point]:
    """`noise` is how far rounding can move the criterion."""
    inverse, is_checked = _convex(here.curvature), False
    for _ in range(_MOST_STEPS):
        step = -inverse @ here.gradient
        gain, trial = -float(here.gradient @ step) / 2, None
        if gain > _ENOUGH / 10:
            longest = np.max(
                np.abs(step) / (3 + 3 * np.abs(here.parameters)) * (np.abs(inverse.diagonal()) > 1)
            )
            trial = _along(evaluate, here, step / max(longest, 1.0), noise, _MOST_HALVINGS)
        if trial is None:
            if is_checked:
                break
            hessian, is_checked = _hessian(evaluate, here), True
            inverse, (curvatures, axes) = _convex(hessian), _axes(hessian)
            if curvatures[0] < -_FLAT:  # A saddle, as where a variance of zero should grow.
                way = axes[:, 0] * (-1 if here.gradient @ axes[:, 0] > 0 else 1)
                trial = _along(evaluate, here, way / max(np.abs(way).max(), 1.0), -_ENOUGH - noise, 12)
            if trial is None:
                if here.gradient @ inverse @ here.gradient / 2 <= _ENOUGH:
                    return Minimum(here, hessian)
                continue
            gain = np.inf
        moved, turned = trial.parameters - here.parameters, trial.gradient - here.gradient
        if gain > _NEAR:
            inverse = _convex(trial.curvature)
        elif (product := moved @ turned) > 0:
            keep = np.eye(len(moved)) - np.outer(moved, turned) / product
            inverse = keep @ inverse @ keep.T + np.outer(moved, moved) / product
        else:
            inverse = 2 * inverse
        here, is_checked = trial, False
    raise ConvergenceError(
        "The search for the variances did not converge. The likelihood may have no maximum, as when the "
        "random effects fit every row exactly. Let fewer terms vary."
    )
