"""An elastic net problem in the solver's standardised terms, and the way back to the user's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.arrays import Floats, Mask
from betahat.errors import DataError
from betahat.lazy import cached_property
from betahat.solvers.families import Family
from betahat.solvers.net.columns import Scaling, standardised
from betahat.solvers.net.follow import GramProblem, Problem, RowsProblem
from betahat.solvers.net.loss import Loss
from betahat.solvers.net.quadratic import Penalty
from betahat.solvers.net.working_set import Solved

# A penalty weight that holds a coefficient at zero.
_BARRED = 1e200
# R's stand-in for alpha = 0, where no lambda makes every coefficient zero.
_LEAST_ALPHA = 1e-3


class Settings(NamedTuple):
    family: Family
    alpha: float
    # Infinite for a column that is kept out.
    factors: Floats
    standardize: bool
    intercept: bool
    rescale: bool


@dataclass(frozen=True, eq=False)
class Net:
    settings: Settings
    problem: Problem
    scaling: Scaling
    # What the solver's response lacks of the user's.
    y_centre: float = 0.0

    @cached_property
    def _weights(self) -> Floats:
        """What multiplies each solver coefficient to give the one that is penalised."""
        scaling = self.scaling
        return np.append(0.0, (scaling.spread if self.settings.standardize else 1.0) / scaling.scale)

    @cached_property
    def _barred(self) -> Mask:
        return np.append(not self.settings.intercept, ~self.scaling.usable | np.isinf(self.settings.factors))

    @cached_property
    def _factors(self) -> Floats:
        return np.append(0.0, np.where(np.isinf(self.settings.factors), 0.0, self.settings.factors))

    @cached_property
    def penalty(self) -> Penalty:
        settings = self.settings
        l1 = settings.alpha * self._factors * self._weights
        l2 = (1 - settings.alpha) * self._factors * self._weights**2
        if settings.rescale and settings.family.is_linear:
            l2 /= (
                np.sqrt(2 * self.null.loss) or 1.0
            )  # R scales the response, and so in effect the ridge term.
        return Penalty(l1, l2)

    def _follow(self, penalty: Penalty, barred: Mask, lams: Floats, start: Floats) -> Iterator[Solved]:
        # At lambda = 0 a barred column must still stay out.
        l1 = np.where(barred, _BARRED, penalty.l1)
        return self.problem.follow(Penalty(l1, penalty.l2), np.maximum(lams, 1e-150), start)

    def _with_only(self, allowed: Mask, start: Floats) -> Solved:
        none = np.zeros(len(start))
        return next(self._follow(Penalty(none, none), self._barred | ~allowed, np.ones(1), start))

    @cached_property
    def null(self) -> Solved:
        """The fit with the intercept and the offset alone."""
        return self._with_only(np.arange(len(self._factors)) == 0, self.problem.start)

    @cached_property
    def unpenalised(self) -> Solved:
        free = self._factors == 0
        return (
            self._with_only(free, self.null.coefficients) if (free & ~self._barred)[1:].any() else self.null
        )

    @cached_property
    def largest_lambda(self) -> float:
        """The least lambda at which every penalised coefficient is zero."""
        penalised = (self._factors > 0) & ~self._barred
        score = self.problem.score(self.unpenalised.coefficients)[penalised]
        ratios = np.abs(score) / (self._factors * self._weights)[penalised]
        return float(ratios.max(initial=0.0)) / max(self.settings.alpha, _LEAST_ALPHA)

    def follow(self, lams: Floats, start: tuple[float, Floats] | None = None) -> Iterator[Solved]:
        """The solution at each of the falling `lams`, from the top of the path or from another solution."""
        above, b = start or (self.largest_lambda * (1 + 1e-9), self.unpenalised.coefficients)
        # The solvers count on a near start, so a long way down is taken in steps.
        steps, wanted = [], []
        for lam in lams.tolist():
            while 0 < above / 2 > max(lam, 1e-6 * self.largest_lambda) and isinstance(
                self.problem, RowsProblem
            ):
                above /= 2
                steps.append(above)
                wanted.append(False)
            # Rounding may not let a column in at the very lambda that keeps all out.
            steps.append(lam * (1 + 1e-9) if abs(lam - self.largest_lambda) < 1e-12 * lam else lam)
            wanted.append(True)
            above = min(above, lam)
        solutions = self._follow(self.penalty, self._barred, np.array(steps), b)
        return (found for found, is_wanted in zip(solutions, wanted, strict=True) if is_wanted)

    def to_user(self, b: Floats) -> Floats:
        """Coefficients of the user's columns, the intercept first, from one or more rows of the solver's."""
        out = np.array(b)
        out[..., 1:] /= self.scaling.scale
        out[..., 0] += self.y_centre - out[..., 1:] @ self.scaling.centre
        return out + 0.0

    def to_solver(self, coefficients: Floats) -> Floats:
        slopes = coefficients[1:] * np.where(self.scaling.usable, self.scaling.scale, 0.0)
        return np.append(coefficients[0] - self.y_centre + coefficients[1:] @ self.scaling.centre, slopes)


def _require_finite(values: Floats) -> None:
    if not np.isfinite(values).all():
        raise DataError("Some values are too large to be squared. Rescale them.")


def from_moments(settings: Settings, sums: Floats, shift: Floats, whole: Floats) -> Net:
    """A least squares problem from sums of products, which were rounded against the sums `whole`."""
    _require_finite(sums.diagonal())
    offset = sums[0, 1:] / sums[0, 0]
    products = sums[1:, 1:] / sums[0, 0] - np.outer(offset, offset)
    mean, rounding = offset + shift[1:], 1e-13 * whole.diagonal()[1:-1] / sums[0, 0]
    scaling = Scaling.of(mean[:-1], products.diagonal()[:-1], rounding, settings.intercept, centred=True)
    if not settings.intercept:
        products += np.outer(mean, mean)
    gram = np.eye(len(products))
    gram[1:, 1:] = products[:-1, :-1] / scaling.scale / scaling.scale[:, None]
    problem = GramProblem(gram, np.append(0.0, products[-1, :-1] / scaling.scale), float(products[-1, -1]))
    return Net(settings, problem, scaling, float(mean[-1]) * settings.intercept)


def from_rows(settings: Settings, matrix: Any, y: Floats, weights: Floats, offset: Floats) -> Net:
    weights = weights / weights.sum()
    columns, scaling = standardised(matrix, weights, settings.intercept)
    _require_finite(scaling.spread)
    loss, centre = Loss(settings.family, y, weights, offset), 0.0
    if loss.family.is_linear and settings.intercept:  # A response far from zero would drown the tolerances.
        centre = loss.level
        loss = Loss(settings.family, y - centre, weights, offset)
    return Net(settings, RowsProblem(columns, loss, settings.intercept), scaling, centre)
