"""Separation: a direction in which the coefficients can grow for ever, and the likelihood with them.

Such a direction is zero on the *overlapping* rows, and takes each of the others, the *separated*
rows, toward its own response (Albert and Anderson, 1984). The search's steps suggest which rows
those are, and the suggestion is then proved: the direction is sought in the null space of the
overlapping rows, and checked on every separated one. So a large finite estimate is never taken for
an infinite one. The fit is the limit along the direction: that of the overlapping rows (Geyer, 2009).
"""

from dataclasses import dataclass

import numpy as np

from betahat.arrays import Floats, Ints, Mask
from betahat.models.glm.likelihood import Likelihood
from betahat.models.model import Model
from betahat.models.solve import Solution, least_squares
from betahat.solvers.newton import Iterate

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

    def then(self, inner: "Separation", model: Model) -> "Separation":
        """Join a separation that was found among this one's overlapping rows, without undoing this one."""
        own, other = np.abs(_along(model, self.direction)), np.abs(_along(model, inner.direction))
        rows = own > self.threshold
        weight = np.pi * max((other[rows] / own[rows]).max(), inner.threshold / self.threshold)
        return Separation(weight * self.direction + inner.direction, inner.threshold)


class Watch:
    """Looks at each step of a search, and keeps a separation once it has proved one."""

    def __init__(self, likelihood: Likelihood, structure: Solution) -> None:
        self.found: Separation | None = None
        self._likelihood = likelihood
        self._structure = structure
        self._slow_steps = 0

    def __call__(self, iterate: Iterate) -> bool:
        family = self._likelihood.family
        if not family.distribution.is_discrete or family.link.limits[0] is None:
            return False
        self._slow_steps += iterate.is_slow
        # A row's information times the square of its step is at most the gain. So if the gain is below
        # every row's information, no row is being pushed out, and by Stiemke's lemma none can be.
        may_hide = iterate.converged and iterate.gain >= 0.01 * iterate.point.least_row_information
        if may_hide or (iterate.is_slow and self._slow_steps % 3 == 0 and self._slow_steps > 3):
            self.found = self._prove(iterate)
        return self.found is not None

    def _prove(self, iterate: Iterate) -> Separation | None:
        likelihood = self._likelihood
        family, y, coefficients = likelihood.family, likelihood.response.y, iterate.point.coefficients
        ways, eta = family.escapes(y), likelihood.eta(coefficients)
        mean = family.link.mean(eta)
        gap = np.abs(y - mean.value)
        is_pushed = ways * likelihood.rows.dot(iterate.step) * mean.slope > 0.25 * gap
        suspects = (ways != 0) & (is_pushed | (gap < 1e-7 * min(likelihood.response.average or 1.0, 1.0)))
        hints = [likelihood.rows.basis.to_model(hint) for hint in (iterate.step, coefficients)]
        for _ in range(_MOST_GUESSES):
            if not suspects.any() or not (free := self._null_space(~suspects))[0].size:
                break
            tried = [self._try(free[1], hint[free[0]], ways, suspects) for hint in hints]
            separation, confirmed = max(tried, key=lambda trial: np.count_nonzero(trial[1]))
            if np.array_equal(confirmed, suspects):
                return separation
            suspects = confirmed
        return None

    def _null_space(self, overlapping: Mask) -> tuple[Ints, Floats]:
        """The columns that only the other rows can estimate, and for each a direction that is zero here."""
        overlap = self._likelihood.subset(np.flatnonzero(overlapping))
        found, whole = (
            least_squares(overlap.model, overlap.response.y, None).decomposition,
            self._structure.decomposition,
        )
        columns = np.flatnonzero(whole.kept & ~found.kept)
        directions = found.annihilators(columns)
        shares = np.abs(directions) * whole.magnitude[:, None]
        directions[shares <= 1e-10 * shares.sum(axis=0)] = 0.0
        return columns, directions

    def _try(
        self, directions: Floats, amounts: Floats, ways: Floats, suspects: Mask
    ) -> tuple[Separation, Mask]:
        """The separation along a combination of `directions`, and the suspects that it confirms."""
        direction = directions @ amounts
        moves = _along(self._likelihood.model, direction)
        threshold = max(1e-9 * np.abs(moves).max(), 100 * np.abs(moves[~suspects]).max(initial=0.0))
        # What the overlap cannot estimate has no finite value, even if this direction spares it.
        direction[directions.any(axis=1) & (direction == 0)] = np.finfo(np.float64).tiny
        return Separation(direction, float(threshold)), suspects & (ways * moves > threshold)
