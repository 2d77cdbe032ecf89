"""An elastic net problem in the solver's standardised terms, and the way back to the user's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from betahat.design.preparing import prepare
from betahat.errors import ConvergenceError, DataError
from betahat.estimation.maximum import maximise
from betahat.estimation.response import Response
from betahat.families.family import Family
from betahat.solvers.net.active_set import BARRED, Penalty
from betahat.solvers.net.follow import follow
from betahat.solvers.net.loss import Loss, Solved, Squares
from betahat.solvers.net.problems import GramProblem, Problem, RowsProblem
from betahat.solvers.net.scaling import Scaling, standardised
from betahat.support.arrays import Floats, Mask
from betahat.support.lazy import cached_property

# R's stand-in for alpha = 0, where no lambda makes every coefficient zero.
_LEAST_ALPHA = 1e-3
_MOST_CHECKED = 2_000
# In a column that a wild value swamps, the other rows' pull is below the tolerance. So is a smaller penalty.
_LEAST_FELT = 1e-7


class Settings(NamedTuple):
    """What defines the objective, apart from lambda and the data."""

    family: Family
    alpha: float
    # Infinite for a column that is kept out.
    factors: Floats
    standardize: bool
    intercept: bool
    rescale: bool


@dataclass(frozen=True, eq=False)
class Net:
    """A standardised problem with its penalty, which can be solved at any lambda."""

    settings: Settings
    problem: Problem
    scaling: Scaling
    # What was subtracted from the user's response.
    y_centre: float = 0.0
    # For each of the solver's columns that has a wild value, the message that names it.
    wild: Mapping[int, str] = field(default_factory=dict)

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
            # R scales the response, and so in effect the ridge term.
            l2 /= np.sqrt(2 * self.null.losses[0]) or 1.0
        return Penalty(l1, l2)

    def _follow(self, penalty: Penalty, barred: Mask, lams: Floats, start: Floats) -> Iterator[Solved]:
        for j, message in self.wild.items():
            if not barred[j] and (lams * (penalty.l1[j] + penalty.l2[j]) < _LEAST_FELT).any():
                raise ConvergenceError(message)
        # At lambda = 0 a barred column must still stay out.
        l1 = np.where(barred, BARRED, penalty.l1)
        return follow(self.problem, Penalty(l1, penalty.l2), np.maximum(lams, 1e-150), start)

    def _with_only(self, allowed: Mask, start: Floats) -> Solved:
        none = np.zeros(len(start))
        return next(self._follow(Penalty(none, none), self._barred | ~allowed, np.ones(1), start))

    @cached_property
    def null(self) -> Solved:
        """The fit with the intercept and the offset alone."""
        problem = self.problem
        if problem.starts_at_null:
            return Solved(problem.start[None], np.maximum(problem.at_start[0], [0.0]))
        return self._with_only(np.arange(len(self._factors)) == 0, problem.start)

    @cached_property
    def unpenalised(self) -> Solved:
        free = self._factors == 0
        if not (free & ~self._barred)[1:].any():
            return self.null
        return self._checked(self._with_only(free, self.null.coefficients[0]))

    def _checked(self, found: Solved) -> Solved:
        """One solution with no penalty, unless it is infinite or beyond a Gram matrix's precision."""
        problem, used = self.problem, np.flatnonzero(found.coefficients)
        if not 1 < len(used) <= _MOST_CHECKED:
            return found
        if isinstance(problem, GramProblem) or (
            problem.is_linear and len(problem.columns) <= len(problem.loss.y)
        ):
            if np.linalg.cond(problem.gram(used), 2) > 1e11:
                raise ConvergenceError(
                    "Without a penalty these columns are too nearly dependent for the elastic net. "
                    "Penalise them, centre them before taking powers, or use lm."
                )
        elif (loss := problem.loss).family.distribution.has_mass_at_ends:
            x = problem.columns.take(used).matrix
            x = x.toarray() if problem.columns.is_sparse else x
            means = loss.family.inverse_link(found.coefficients[0, used] @ x + loss.offset)
            if np.abs(loss.y - means).min() < 1e-5:
                model = prepare(x.T, loss.y, weights=None, contrasts=None, env=None)
                if maximise(Response(model, loss.family)).separation:
                    raise ConvergenceError(
                        "The unpenalised columns separate the response, so their coefficients are infinite. "
                        "Penalise every column, with a lambda above zero."
                    )
        return found

    @cached_property
    def largest_lambda(self) -> float:
        """The least lambda at which every penalised coefficient is zero."""
        penalised = (self._factors > 0) & ~self._barred
        score = self.problem.score(self.unpenalised.coefficients[0])[penalised]
        ratios = np.abs(score) / (self._factors * self._weights)[penalised]
        return float(ratios.max(initial=0.0)) / max(self.settings.alpha, _LEAST_ALPHA)

    def follow(self, lams: Floats, start: tuple[float, Floats] | None = None) -> Iterator[Solved]:
        """The solutions at the falling `lams`, a few at a time, from the top of the path or from `start`."""
        top, largest = self.unpenalised, self.largest_lambda
        above, b = start or (largest, top.coefficients[0])
        # No penalised column can be in yet.
        empty = int(np.count_nonzero(lams >= largest * (1 - 1e-12)))
        if empty and self.settings.alpha >= _LEAST_ALPHA:
            yield Solved(np.broadcast_to(top.coefficients, (empty, len(b))), top.losses.repeat(empty))
            lams = lams[empty:]
        is_wanted = np.ones(len(lams), bool)
        if isinstance(self.problem, RowsProblem):
            lams, is_wanted = _in_steps(above, lams, 1e-6 * largest)
        for found in self._follow(self.penalty, self._barred, lams, b):
            count = len(found.losses)
            is_held, wanted = lams[:count] > 1e-11 * largest, is_wanted[:count]
            if (plain := wanted & is_held).any():
                yield found if plain.all() else Solved(found.coefficients[plain], found.losses[plain])
            for k in np.flatnonzero(wanted & ~is_held):
                yield self._checked(Solved(found.coefficients[k, None], found.losses[k, None]))
            lams, is_wanted = lams[count:], is_wanted[count:]

    @cached_property
    def _scales(self) -> Floats:
        return np.append(1.0, self.scaling.scale)

    def to_user(self, b: Floats, out: Floats | None = None) -> Floats:
        """Coefficients of the user's columns, the intercept first, from rows of the solver's."""
        out = np.divide(b, self._scales, out=out)
        out[:, 0] += self.y_centre - out[:, 1:] @ self.scaling.centre
        out += 0.0  # No zero is to be negative.
        return out

    def coefficients(self, lams: Floats, start: tuple[float, Floats] | None = None) -> Floats:
        """The user's coefficients at each of `lams`."""
        return self.to_user(np.concatenate([found.coefficients for found in self.follow(lams, start)]))

    def to_solver(self, coefficients: Floats) -> Floats:
        slopes = coefficients[1:] * np.where(self.scaling.usable, self.scaling.scale, 0.0)
        return np.append(coefficients[0] - self.y_centre + coefficients[1:] @ self.scaling.centre, slopes)


def _in_steps(above: float, lams: Floats, least: float) -> tuple[Floats, Mask]:
    """The solvers count on a warm start, so a long way down is taken in halves. The mask marks `lams`."""
    steps, is_wanted = [], []
    for lam in lams.tolist():
        while above > 2 * lam and above > 2 * least:
            steps.append(above := above / 2)
            is_wanted.append(False)
        steps.append(lam)
        is_wanted.append(True)
        above = min(above, lam)
    return np.array(steps), np.array(is_wanted, bool)


def _require_finite(values: Floats) -> None:
    if not np.isfinite(values).all():
        raise DataError("Some values are too large to be squared. Rescale them.")


def from_moments(settings: Settings, sums: Floats, shift: Floats, whole: Floats) -> Net:
    """A least squares problem from sums of products, which were rounded against the sums `whole`."""
    _require_finite(sums.diagonal())
    offset = sums[0, 1:] / sums[0, 0]
    products = sums[1:, 1:] / sums[0, 0] - np.outer(offset, offset)
    mean, rounding = offset + shift[1:], 1e-13 * whole.diagonal()[1:-1] / sums[0, 0]
    scaling = Scaling.of(mean[:-1], products.diagonal()[:-1], rounding, settings.intercept)
    if not settings.intercept:
        products += np.outer(mean, mean)
    gram = np.eye(len(products))
    gram[1:, 1:] = products[:-1, :-1] / scaling.scale / scaling.scale[:, None]
    squares = Squares(gram, np.append(0.0, products[-1, :-1] / scaling.scale), float(products[-1, -1]))
    return Net(settings, GramProblem(squares), scaling, float(mean[-1]) * settings.intercept)


def from_rows(settings: Settings, matrix: Any, y: Floats, weights: Floats, offset: Floats) -> Net:
    # Copies in any case, since kernels are compiled for contiguous, writable arrays.
    y, weights, offset = y.copy(), weights / weights.sum(), offset.copy()
    columns, scaling = standardised(matrix, weights, settings.intercept)
    _require_finite(scaling.spread)
    loss, centre = Loss(settings.family, y, weights, offset), 0.0
    if loss.family.is_linear and settings.intercept:  # A response far from zero would drown the tolerances.
        centre = loss.level
        loss = Loss(settings.family, y - centre, weights, offset)
    return Net(settings, RowsProblem(columns, loss, settings.intercept), scaling, centre)
