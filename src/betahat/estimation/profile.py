"""Profile-likelihood intervals: where the best fit with a coefficient held becomes too much worse."""

from collections.abc import Callable
from functools import cache

import numpy as np

from betahat.errors import ConvergenceError, warn
from betahat.estimation.irls import Optimum
from betahat.estimation.joint_profile import joint_limits
from betahat.estimation.linear_predictor import reported
from betahat.estimation.maximum import Maximum
from betahat.estimation.restricted import Restrictions
from betahat.solvers.scalar import root
from betahat.support import progress
from betahat.support.arrays import Floats

_MOST_DOUBLINGS = 12
_MOST_HALVINGS = 12
_MOST_CHALLENGES = 5

# From a maximum along a span, the best that other starts reach.
Challenge = Callable[[Optimum, Floats], Optimum]


def root_excess(rise: float, dispersion: float, critical: float) -> float:
    """How far the statistic for a rise in deviance passes its critical value. Its root is nearly linear."""
    return min(float(np.sqrt(max(rise, 0.0) / dispersion)), 1e3) - critical


def warn_of_failed_profile(name: str) -> None:
    warn(f"Some fits with {name} held did not converge, so its profile interval is NaN.")


def profile_limits(maximum: Maximum, std_errors: Floats, critical: float, dispersion: float) -> Floats:
    """The lower and the upper limit of each coefficient."""
    whole = Restrictions.of(maximum)
    finite = whole if maximum.overlap is None else Restrictions.of(maximum.overlap)
    values = reported(maximum.coefficients, maximum.structure, maximum.separation)
    scales = std_errors if maximum.finite.is_plain else None
    with maximum.likelihood.model.solving():
        limits = joint_limits(maximum, dispersion * critical**2)
    # An infinite estimate or limit, or one near an edge, takes a search with brackets.
    rest, least = np.where(np.isnan(limits).any(axis=0), values, np.nan), maximum.finite.optimum.deviance
    searched = limits_within(whole, finite, rest, least, scales, critical, dispersion)
    return np.where(np.isnan(rest), limits, searched)


def limits_within(
    whole: Restrictions,
    finite: Restrictions,
    values: Floats,
    least_deviance: float,
    std_errors: Floats | None,
    critical: float,
    dispersion: float,
    challenge: Challenge | None = None,
) -> Floats:
    """The same from restricted fits: those of `finite` for the finite `values`, and of `whole` for others.

    A value that is NaN is skipped. If there may be several maxima, each limit must stand up to `challenge`.
    """
    kept, model = np.flatnonzero(~np.isnan(values)), whole.likelihood.model
    limits, highest = np.full((2, len(values)), np.nan), least_deviance + dispersion * critical**2

    def search(column: int, value: float) -> None:
        profile = _Profile(finite if np.isfinite(value) else whole, column)
        arm = critical * (profile.unit if std_errors is None else std_errors[column])

        @cache
        def excess(held: float) -> float:
            rise = 0.0 if held == value else profile.deviance(held) - least_deviance
            return root_excess(rise, dispersion, critical)

        limits[:, column] = _limits(excess, value, arm, profile)
        for side, stride in enumerate((-arm / 4, arm / 4)):
            for _ in range(_MOST_CHALLENGES):
                if not (challenge and profile.finds_below(highest - 1e-5, limits[side, column], challenge)):
                    break
                excess.cache_clear()
                limits[side, column] = crossing(excess, limits[side, column], stride)

    with progress.task("profile") as task, model.solving():
        for done, column in enumerate(kept.tolist() if dispersion > 0 else ()):
            task.show(done, len(kept))
            try:
                search(column, values[column])
            except ConvergenceError:
                warn_of_failed_profile(model.design.names[column])
    return limits


def _limits(excess: Callable[[float], float], value: float, arm: float, profile: "_Profile") -> list[float]:
    if np.isfinite(value):
        return [crossing(excess, value, side * arm) for side in (-1, 1)]
    stride, inside = float(np.copysign(profile.unit, value)), profile.origin
    for _ in range(_MOST_DOUBLINGS):
        if excess(inside) < 0:
            return sorted([crossing(excess, inside, -stride), value])
        inside, stride = inside + stride, 2 * stride
    raise ConvergenceError


class _Profile:
    """The least deviance for each value of one coefficient."""

    def __init__(self, restrictions: Restrictions, column: int) -> None:
        structure, whole = restrictions.structure, restrictions.whole
        found = structure.decomposition
        kept = np.flatnonzero(found.kept)
        self._restrictions, self._others = restrictions, kept[kept != column]
        self._span, self._held_column = restrictions.span(self._others), restrictions.columns[:, column]
        # The other coefficients follow this one as they would in a linear model.
        self._slope = self._held_column - restrictions.nearest(self._held_column, self._span, whole)
        start = structure.working if whole is None else whole.coefficients
        self.origin = float(structure.basis.to_model(start)[column])
        self.unit = float(1 / np.linalg.norm(found.factor[:-1] @ self._slope))
        self._solved = {self.origin: start}

    def finds_below(self, highest: float, held: float, challenge: Challenge) -> bool:
        """Whether some fit with this value has a deviance below `highest`. Later fits then start there."""
        if not np.isfinite(held):
            return False
        known = min(self._solved, key=lambda value: abs(value - held))
        found = self._restrictions.quickly(self._solved[known] + (held - known) * self._slope, self._span)
        if found is None or (found := challenge(found, self._span)).deviance >= highest:
            return False
        side = held - self.origin
        self._solved = {value: b for value, b in self._solved.items() if (value - self.origin) * side <= 0}
        self._solved[held] = found.coefficients
        return True

    def deviance(self, held: float) -> float:
        """Infinite where there is no valid fit."""
        target, fits = held, self._restrictions
        for _ in range(_MOST_HALVINGS):
            known = min(self._solved, key=lambda value: abs(value - target))
            start = self._solved[known] + (target - known) * self._slope
            if optimum := fits.quickly(start, self._span):
                self._solved[target] = optimum.coefficients
                if target == held:
                    return optimum.deviance
                target = held
            elif target == held and (afresh := fits.afresh(self._others, held * self._held_column)):
                return afresh.finite.optimum.deviance
            else:  # Approach in shorter steps, which the valid region may allow.
                target = (known + target) / 2
        return np.inf


def crossing(excess: Callable[[float], float], inside: float, stride: float) -> float:
    """Where `excess` turns positive, going from `inside` in the direction of `stride`."""
    for doubling in range(_MOST_DOUBLINGS):
        if excess(inside + stride) > 0:
            return root(excess, inside, inside + stride, 1e-8 * abs(stride))
        if doubling > 4 and abs(excess(inside + stride) - excess(inside)) < 1e-5:
            break  # The deviance has levelled off.
        inside, stride = inside + stride, 2 * stride
    return float(np.copysign(np.inf, stride))
