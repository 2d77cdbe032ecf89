"""Separation: a direction in which the coefficients can grow for ever, and the likelihood with them.

Such a direction is zero on the *overlapping* rows, and takes each of the others, the *separated*
rows, toward its own response (Albert and Anderson, 1984). The search's steps suggest which rows
those are, and the suggestion is then proved: the direction is sought in the null space of the
overlapping rows, and checked on every separated one. So a large finite estimate is never taken for
an infinite one. The fit is the limit along the direction: that of the overlapping rows (Geyer, 2009).
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from betahat.design.model import Model
from betahat.estimation.irls import Iterate
from betahat.estimation.least_squares import Solution, least_squares
from betahat.estimation.likelihood import Likelihood
from betahat.support.arrays import Floats, Ints, Mask

_MOST_GUESSES = 20


def _along(model: Model, direction: Floats) -> Floats:
    return model.by_row(lambda rows: model.block(rows).dot(direction))


@dataclass(frozen=True, eq=False)
class Separation:
    # Over the model's columns. The infinite coefficients are where it is not zero.
    direction: Floats
    # A row is separated if it moves by more than this along the direction.
    threshold: float

    def limits(self, model: Model) -> Floats:
        """For each row -inf or inf if it is separated, else 0."""
        moves = _along(model, self.direction)
        return np.where(np.abs(moves) > self.threshold, np.copysign(np.inf, moves), 0.0)

    def overlaps(self, model: Model) -> Mask:
        return np.asarray(self.limits(model) == 0)

    def then(self, inner: "Separation", model: Model) -> "Separation":
        """Join a separation that was found among this one's overlapping rows, without undoing this one."""

        def ratios(part: Model) -> Floats:
            outer, other = np.abs(_along(part, self.direction)), np.abs(_along(part, inner.direction))
            return other[outer > self.threshold] / outer[outer > self.threshold]

        weight = np.pi * max(model.largest(ratios), inner.threshold / self.threshold)
        return Separation(weight * self.direction + inner.direction, inner.threshold)


# For each of a model's rows, -1 or 1 if it is suspected of being separated that way, else 0.
Suspects: TypeAlias = Callable[[Model], Floats]


class SeparationWatch:
    """Looks at each step of a search, and keeps a separation once it has proved one."""

    def __init__(self, likelihood: Likelihood, structure: Solution) -> None:
        self.found: Separation | None = None
        self._likelihood = likelihood
        self._structure = structure
        self._slow_steps = 0

    def __call__(self, iterate: Iterate) -> bool:
        family = self._likelihood.family
        if not family.distribution.has_mass_at_ends or family.link.limits[0] is None:
            return False
        self._slow_steps += iterate.is_slow
        # A row's information times the square of its step is at most the gain. So if the gain is below
        # every row's information, no row is being pushed out, and by Stiemke's lemma none can be.
        may_hide = iterate.converged and iterate.gain >= 0.01 * iterate.point.least_row_information
        if may_hide or (iterate.is_slow and self._slow_steps % 3 == 0 and self._slow_steps > 3):
            self.found = self._prove(iterate)
        return self.found is not None

    def _prove(self, iterate: Iterate) -> Separation | None:
        likelihood, coefficients = self._likelihood, iterate.point.coefficients
        least_gap = 1e-7 * min(likelihood.response.average or 1.0, 1.0)

        def first_suspects(part: Model) -> Floats:
            local = likelihood.on(part)
            ways, mean = (
                local.family.escapes(local.response.y),
                local.family.link.mean(local.eta(coefficients)),
            )
            gap = np.abs(local.response.y - mean.value)
            is_pushed = ways * local.rows.dot(iterate.step) * mean.slope > 0.25 * gap
            return np.asarray(ways * (is_pushed | (gap < least_gap)))

        suspects = likelihood.model.remembered(first_suspects)
        count = self._count(suspects)
        hints = [likelihood.rows.basis.to_model(hint) for hint in (iterate.step, coefficients)]
        for _ in range(_MOST_GUESSES):
            if not count or not (free := self._null_space(suspects))[0].size:
                break
            tried = [self._try(free[1], hint[free[0]], suspects) for hint in hints]
            separation, suspects, confirmed = max(tried, key=lambda trial: trial[2])
            if confirmed == count:
                return separation
            count = confirmed
        return None

    def _count(self, suspects: Suspects) -> int:
        return int(self._likelihood.model.over(lambda part: np.count_nonzero(suspects(part)), operator.add))

    def _null_space(self, suspects: Suspects) -> tuple[Ints, Floats]:
        """The columns that only the suspects can estimate, each with a direction that is zero elsewhere."""
        overlap, response = (
            self._likelihood.model.where(lambda part: suspects(part) == 0),
            self._likelihood.response,
        )
        found = least_squares(overlap, lambda part: (response.on(part).y, None)).decomposition
        whole = self._structure.decomposition
        columns = np.flatnonzero(whole.kept & ~found.kept)
        directions = found.annihilators(columns)
        shares = np.abs(directions) * whole.magnitude[:, None]
        directions[shares <= 1e-10 * shares.sum(axis=0)] = 0.0
        return columns, directions

    def _try(
        self, directions: Floats, amounts: Floats, suspects: Suspects
    ) -> tuple[Separation, Suspects, int]:
        """The separation along a combination of `directions`, the suspects it confirms, and how many."""
        model, exact = self._likelihood.model, directions @ amounts
        moves = model.remembered(lambda part: _along(part, exact))
        threshold = model.largest(lambda part: np.abs(moves(part)) * np.where(suspects(part), 1e-9, 100.0))
        confirmed = model.remembered(lambda part: (ways := suspects(part)) * (ways * moves(part) > threshold))
        # What the overlap cannot estimate has no finite value, even if this direction spares it.
        direction = np.where(directions.any(axis=1) & (exact == 0), np.finfo(np.float64).tiny, exact)
        return Separation(direction, threshold), confirmed, self._count(confirmed)
