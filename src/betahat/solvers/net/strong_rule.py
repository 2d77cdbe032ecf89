"""The path by the active-set method, a batch of lambdas at a time, on columns chosen by a strong rule.

The rule extrapolates each column's score along the path, and leaves out those that stay below their
penalty. The KKT conditions of those are checked afterwards (Tibshirani and others, 2012).
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from betahat.errors import ConvergenceError
from betahat.solvers.net.active_set import BARRED, Penalty
from betahat.solvers.net.elimination import NewtonStep, keeps_sign
from betahat.solvers.net.loss import Solved
from betahat.solvers.net.newton import Found, chord_steps, proximal_newton
from betahat.solvers.net.working_set import WorkingSet
from betahat.support.arrays import Floats, Ints

# Up to this many columns, screening saves less than it costs.
UNSCREENED = 250
# The first batch has half as many lambdas. Cheap rough steps on few columns allow twice as many.
_LONGEST_BATCH, _NARROW = 16, 50
# A column is admitted if its score is expected to come this near its penalty.
_NEARLY = 0.96
# So many columns may be admitted at once, and an eighth as many as are non-zero.
_ROOM = 160
# A coefficient must be expected to keep its sign for this many times the batch's length, to be in the core.
_AHEAD = 1.5


class StrongRulePath:
    """Follows the path from the warm start `b`, until over `most` columns are non-zero or about to enter."""

    def __init__(
        self, working: WorkingSet, penalty: Penalty, b: Floats, score: Floats, most: float = np.inf
    ) -> None:
        self._working, self._penalty, self._most = working, penalty, most
        # The last solution with every column's score, and their slopes along the path.
        self._lam, self._last, self._slopes = np.inf, np.array([b, score]), np.zeros((2, len(b)))
        self._inverse_l1 = 1 / np.maximum(penalty.l1, 1e-100)
        self._is_allowed = penalty.l1 < BARRED
        working.admit(
            np.flatnonzero((b != 0) | (np.arange(len(b)) == 0)) if self._is_screened else np.arange(len(b))
        )

    @property
    def _is_screened(self) -> bool:
        """Whether it pays to leave columns out, as it does if most are barred."""
        width, active = len(self._is_allowed), int(np.count_nonzero(self._last[0]))
        return width > min(UNSCREENED + active, self._most) or width > 2 * int(self._is_allowed.sum())

    @property
    def _has_all(self) -> bool:
        return bool(self._is_allowed[self._working.members].sum() == self._is_allowed.sum())

    def follow(self, lams: Floats) -> Iterator[Solved]:
        longest = _LONGEST_BATCH * (2 if self._working.has_rough and len(self._is_allowed) <= _NARROW else 1)
        length = longest // 2
        while len(lams):
            batch = self._prepare(lams[:length])
            if not len(batch):
                return
            b, values, scores = self._solve(batch)
            count = len(b)
            whole = self._working.widened(b)
            yield Solved(whole, np.maximum(values, 0.0))
            last = np.array([whole[-1], scores[-1]])
            lam, before = (
                (batch[count - 2], [whole[-2], scores[-2]]) if count > 1 else (self._lam, self._last)
            )
            self._lam, self._last = batch[count - 1], last
            self._slopes = (last - before) / (self._lam - lam or np.inf)
            lams, length = lams[count:], min(2 * count, longest) if count == len(batch) else count

    def _expected(self, lam: float) -> Floats:
        return self._last + self._slopes * (lam - self._lam) if self._lam < np.inf else self._last

    def _strongest(self, strength: Floats) -> Ints:
        """The columns to admit, given each one's score as a share of its penalty."""
        strength[self._working.members] = 0.0
        new = np.flatnonzero(strength > _NEARLY)
        # Among correlated columns most candidates lose their score once the strongest are in.
        if len(new) > (room := self._room + np.count_nonzero(self._penalty.l1[new] == 0)):
            new = np.sort(new[np.argpartition(-strength[new], room)[:room]])
        return new

    @property
    def _room(self) -> int:
        return _ROOM + int(np.count_nonzero(self._last[0])) // 8

    def _prepare(self, lams: Floats) -> Floats:
        """Choose the members, and as many of `lams` as there is room for."""
        working, is_in = self._working, self._last[0] != 0
        if not self._is_screened:
            if len(working.members) < len(is_in):
                working.admit(np.setdiff1d(np.arange(len(is_in)), working.members))
            return lams
        is_smooth = self._penalty.l1 == 0
        while True:
            strength = np.abs(self._expected(lams[-1])[1]) * self._inverse_l1 / lams[-1]
            is_wanted = is_in | is_smooth | (strength > _NEARLY)
            if len(lams) == 1 or np.count_nonzero(is_wanted & ~(is_in | is_smooth)) <= 2 * self._room:
                break
            lams = lams[: 3 * len(lams) // 4]
        if np.count_nonzero(is_wanted) > self._most < np.count_nonzero(is_in | is_smooth) + _ROOM // 2:
            return lams[:0]
        is_wanted[0] = True
        if np.count_nonzero(~is_wanted[working.members]) > self._room // 2:
            working.keep(is_wanted[working.members])
        working.admit(self._strongest(np.where(is_smooth, np.inf, strength)))
        return lams

    def _solve(self, lams: Floats) -> Found:
        """The solutions for the first one or more of `lams`, with every column's score."""
        with suppress(ConvergenceError):
            if len((found := self._solve_batch(lams)).b):
                return found
        working, lams = self._working, lams[:1]
        b = self._last[:1, working.members]
        while True:
            found, new = self._check_kkt(proximal_newton(working, self._penalty, lams, b), lams)
            if not len(new):
                return found
            working.admit(new)
            b = np.column_stack([found.b, np.zeros((1, len(new)))])

    def _check_kkt(self, found: Found, lams: Floats) -> tuple[Found, Ints]:
        """`found` with every column's score, and the columns to admit if any violates the KKT conditions."""
        members = self._working.members
        if self._has_all or not len(found.b):
            return found._replace(scores=self._working.widened(found.scores)), members[:0]
        scores, rounding = self._working.screen(found.b)
        strength = ((np.abs(scores) + rounding) / lams[:, None]).max(axis=0) * self._inverse_l1
        strength[members] = 0.0
        new = self._strongest(strength) if (strength > 1).any() else members[:0]
        return found._replace(scores=scores), new

    def _solve_batch(self, lams: Floats) -> Found:
        """As many of `lams` as converge with one Hessian, taken in the middle of the batch."""
        working, members = self._working, self._working.members
        start, middle = self._last[0, members], float(np.sqrt(lams[0]) * np.sqrt(lams[-1]))
        halfway = self._expected(middle)[0, members]
        if not working.reweigh(np.where(halfway * start > 0, halfway, 0.0)):
            working.reweigh(start)
        end = start + _AHEAD * (self._expected(lams[-1])[:1, members] - start)
        core = keeps_sign(start, end, self._penalty.of(members))
        newton = NewtonStep(working, self._penalty, middle, start, core)
        # Screening's scores are too rough for least squares, whose first step is often its last.
        score = working.at(start[None])[1] if working.is_linear else self._last[1:, members]
        b = newton.step(lams, start[None].repeat(len(lams), axis=0), score.repeat(len(lams), axis=0))
        while True:
            found = chord_steps(working, newton, lams, b)
            lams = lams[: len(found.b)]
            found, new = self._check_kkt(found, lams)
            if not len(new):
                return found
            newton.admit(new)
            b = np.column_stack([found.b, np.zeros((len(lams), len(new)))])
