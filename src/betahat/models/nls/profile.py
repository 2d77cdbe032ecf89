"""Profile intervals for a curve's parameters (Bates and Watts, 1988, section 6.1)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from betahat.errors import ConvergenceError, listing
from betahat.estimation.profile import crossing, root_excess, warn_of_failed_profile
from betahat.solvers.trust_region import Outcome, Problem, column_norms, minimise
from betahat.support import progress
from betahat.support.arrays import Floats

_MOST_STEPS = 200
_MOST_ATTEMPTS = 4
# How near to the critical value the profile's t must be at a limit.
_AT_LIMIT = 1e-3


class _Side:
    """The profile of one parameter on one side of its estimate."""

    def __init__(
        self, problem: Problem, best: Outcome, place: int, dispersion: float, critical: float
    ) -> None:
        self._problem, self._best, self._place = problem, best, place
        self._dispersion, self._critical = dispersion, critical
        # Searches start only from fits inside the interval, so that they stay in the estimate's valley.
        self.inside = [best]

    def _excess(self, outcome: Outcome | None) -> float:
        rise = np.inf if outcome is None else outcome.rss - self._best.rss
        return root_excess(rise, self._dispersion, self._critical)

    def _fit(self, held: float) -> Outcome | None:
        """The best fit with the parameter held, or None where the model is not finite."""
        place, lower, upper = self._place, self._problem.lower.copy(), self._problem.upper.copy()
        lower[place] = upper[place] = held
        problem = replace(self._problem, lower=lower, upper=upper)
        known = min(self.inside, key=lambda outcome: abs(outcome.parameters[place] - held))
        if not (shift := held - known.parameters[place]):
            return known
        # The other parameters follow this one as they would in the tangent plane, unless that is worse.
        norms = column_norms(known.jacobian)
        others = np.where(np.arange(len(norms)) == place, 0.0, known.jacobian / norms)
        slope = -np.linalg.lstsq(others, known.jacobian[:, place])[0] / norms
        points = ((known.parameters + step).clip(lower, upper) for step in (shift * slope, 0.0))
        if not (starts := list(filter(None, map(problem.linearise, points)))):
            return None
        outcome = minimise(problem, min(starts, key=lambda at: at.rss), None, _MOST_STEPS)
        if self._excess(outcome) < 0:
            self.inside.append(outcome)
        return outcome

    def limit(self, stride: float) -> float:
        """NaN if the fits on the way are not to be trusted."""
        low, high = self._problem.lower[self._place], self._problem.upper[self._place]
        fit = cache(self._fit)

        def excess(held: float) -> float:
            return self._excess(fit(min(max(held, low), high)))

        for _ in range(_MOST_ATTEMPTS):
            furthest = max((fitted.parameters[self._place] for fitted in self.inside), key=stride.__mul__)
            if not low < (limit := crossing(excess, furthest, stride)) < high:
                return float(np.clip(limit, low, high))
            if (outcome := fit(limit)) and outcome.converged and abs(excess(limit)) < _AT_LIMIT:
                return limit
            if fit(limit + 1e-6 * stride) is None:  # The model ends here, as sqrt(a) does at 0.
                return limit
            # A long stride led a search astray, so that the profile seemed to jump.
            fit.cache_clear()
            stride /= 4
        return np.nan


def profile_limits(
    problem: Problem, best: Outcome, names: Sequence[str], margins: Floats, dispersion: float, critical: float
) -> Floats:
    """The lower and the upper limit of each parameter. `margins` are those of the Wald intervals."""
    limits = np.empty((2, len(names)))
    least_rss = best.rss - 1e-3 * dispersion - 1e3 * problem.noise(best.rss)
    with progress.task("profile") as task:
        for place, name in enumerate(names):
            task.show(place, len(names))
            for row, sign in enumerate((-1, 1)):
                side = _Side(problem, best, place, dispersion, critical)
                limits[row, place] = side.limit(float(sign * margins[place]))
                if (better := min(side.inside, key=lambda outcome: outcome.rss)).rss < least_rss:
                    at = listing(
                        (f"{n} = {x:.6g}" for n, x in zip(names, better.parameters, strict=True)), 20
                    )
                    raise ConvergenceError(
                        f"The estimate is only a local minimum: its profile found a better fit at {at}. "
                        "Fit again from that start."
                    )
            if np.isnan(limits[:, place]).any():
                limits[:, place] = np.nan
                warn_of_failed_profile(name)
    return limits
