"""The minimum of a mixed model's criterion, from its exact gradient.

A covariance is the square of a symmetric root, so no bounds are needed, and a variance of zero is an ordinary
minimum. Scoring steps come first, and BFGS refines them. The search ends only where the true Hessian, from
differences of the gradient, shows a minimum with nothing left to gain.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from betahat.errors import ConvergenceError
from betahat.support.arrays import Floats

_MOST_STEPS, _MOST_HALVINGS = 500, 40
# The promised gains below which BFGS takes over, and the search ends.
_NEAR, _ENOUGH = 3.0, 1e-8
# A curvature below this share of its parameters' own is taken as none.
_FLAT = 1e-5
# The steps for forward differences, and for central ones where rounding would swamp those.
_SHORT, _LONG = 3e-4, 2e-2
_MOST_ROUNDING = 1e-3
# A rival is searched from if it is within three standard errors.
_PLAUSIBLE = 9.0
_FAILED = (
    "The search for the variances did not converge. The likelihood may have no maximum, as when the "
    "random effects fit every row exactly, or all but exactly. Let fewer terms vary."
)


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


class _Secant(NamedTuple):
    """A step, and the change in the gradient over it."""

    moved: Floats
    turned: Floats


def _differences(
    evaluate: Evaluate[Point], here: Point, length: float, last: _Secant | None = None
) -> tuple[Floats, float]:
    """The Hessian from steps of `length` standard errors, and the rounding seen in the criterion."""
    x = here.parameters
    sizes = length * np.minimum(
        1 / np.sqrt(np.abs(here.curvature.diagonal()) + 1e-12), np.maximum(abs(x), 1) / 3
    )
    steps, turns, rounding, needed = np.diag(sizes), np.empty((len(x),) * 2), 0.0, list(range(len(x)))
    # The search's last step serves as one difference, if it is about as short. The others show the rounding.
    if last and len(x) > 1 and (abs(last.moved) <= np.maximum(sizes, length * abs(x) / 3)).all():
        shares = abs(last.moved) / sizes
        if shares[i := int(shares.argmax())] > 0.3:
            steps[i], turns[i] = last
            needed.remove(i)
    for i in needed:
        there = evaluate(x + (step := steps[i]), here)
        turns[i] = there.gradient - here.gradient
        # Over a short step the trapezoid rule is exact, but for rounding.
        rounding = max(rounding, abs(there.value - here.value - (there.gradient + here.gradient) @ step / 2))
    rows = np.linalg.solve(steps / sizes, turns) / sizes[:, None]
    return (rows + rows.T) / 2, rounding


def _hessian(
    evaluate: Evaluate[Point], here: Point, noise: float, last: _Secant | None
) -> tuple[Floats, float]:
    """With the criterion's noise, which is larger than expected where a variance dwarfs the residual's."""
    hessian, rounding = _differences(evaluate, here, _SHORT, last)
    if rounding <= max(noise, _ENOUGH / 10):
        return hessian, noise
    if rounding > _MOST_ROUNDING:
        raise ConvergenceError(_FAILED)
    ahead, behind = (_differences(evaluate, here, length)[0] for length in (_LONG, -_LONG))
    return (ahead + behind) / 2, 30 * rounding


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


def minimise(
    evaluate: Evaluate[Point],
    here: Point,
    noise: float,
    rivals: Callable[[Floats], Iterable[Floats]] = lambda _: (),
) -> Minimum[Point]:
    """`noise` is how far rounding can move the criterion. `rivals` says where a minimum may have another."""
    best = None
    with suppress(np.linalg.LinAlgError):
        best = _descend(evaluate, here, noise)
    if best is None:
        raise ConvergenceError(_FAILED)
    first, hessian = best
    for start in rivals(first.parameters):
        if (start - first.parameters) @ hessian @ (start - first.parameters) / 2 < _PLAUSIBLE:
            with suppress(ConvergenceError, np.linalg.LinAlgError):
                found = _descend(evaluate, evaluate(start, first), noise)
                if found and found.point.value < best.point.value - 10 * max(_ENOUGH, noise):
                    best = found
    return best


def _descend(evaluate: Evaluate[Point], here: Point, expected_noise: float) -> Minimum[Point] | None:
    inverse, is_checked, noise = _convex(here.curvature), False, expected_noise
    last = None
    for _ in range(_MOST_STEPS):
        step = -inverse @ here.gradient
        gain, trial = -float(here.gradient @ step) / 2, None
        if gain > _ENOUGH / 10:
            longest = np.max(
                np.abs(step) / (3 + 3 * np.abs(here.parameters)) * (np.abs(inverse.diagonal()) > 1)
            )
            # Close to the minimum, a step that must be cut often shows a poor Hessian, or rounding.
            halvings = _MOST_HALVINGS if is_checked or gain > _MOST_ROUNDING else 3
            trial = _along(evaluate, here, step / max(longest, 1.0), noise, halvings)
        if trial is None:
            if is_checked:
                break
            (hessian, noise), is_checked = _hessian(evaluate, here, expected_noise, last), True
            inverse, (curvatures, axes) = _convex(hessian), _axes(hessian)
            if curvatures[0] < -_FLAT:  # A saddle, as where a variance of zero should grow.
                way = axes[:, 0] * (-1 if here.gradient @ axes[:, 0] > 0 else 1)
                trial = _along(evaluate, here, way / max(np.abs(way).max(), 1.0), -_ENOUGH - noise, 12)
            if trial is None:
                if here.gradient @ inverse @ here.gradient / 2 <= max(_ENOUGH, noise**2):
                    return Minimum(here, hessian)
                continue
            gain = np.inf
        moved, turned = last = _Secant(trial.parameters - here.parameters, trial.gradient - here.gradient)
        if gain > _NEAR:
            inverse = _convex(trial.curvature)
        elif (product := moved @ turned) > 0:
            keep = np.eye(len(moved)) - np.outer(moved, turned) / product
            inverse = keep @ inverse @ keep.T + np.outer(moved, moved) / product
        else:
            inverse = 2 * inverse
        here, is_checked = trial, False
    return None
