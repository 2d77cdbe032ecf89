"""The elastic net over the columns that may be non-zero, with their Gram matrix held."""

from typing import NamedTuple

import numpy as np

from betahat.arrays import Floats, Ints, Mask
from betahat.errors import ConvergenceError
from betahat.solvers.net.columns import Columns
from betahat.solvers.net.loss import Loss
from betahat.solvers.net.quadratic import Penalty, Quadratic

# A solution meets the optimality conditions to this share of the residuals' size.
TOLERANCE = 1e-7
_LAST_STEP = 1e-5
_MOST_NEWTON_STEPS = 200
_MOST_AT_ONCE = 16
# The Hessian is made again once the rows' weights have moved by this share.
_DRIFT = 0.02
# An old Hessian serves as long as each step with it shrinks the error by this much.
_CONTRACTION = 0.4

NOT_CONVERGED = (
    "The elastic net did not converge at lambda = {:.6g}. The unpenalised columns may separate the "
    "response, or the link may have no valid minimum. Use larger lambdas, or penalise every column."
)


class Solved(NamedTuple):
    coefficients: Floats
    loss: float


class WorkingSet:
    def __init__(self, columns: Columns, loss: Loss, members: Ints, start: Floats, size: float) -> None:
        self._all, self._loss, self._size = columns, loss, size
        self.members, self.b = members, start[members]
        self._store = columns.matrix if len(members) == len(columns) else columns.take(members).matrix
        self.columns = Columns(self._store)
        self._at_once = 2
        # The loss and the score near `b`, and the coefficients at which they were taken.
        self._known: tuple[Floats, Floats] | None = None
        self._reweigh(self._curvature_at(self.b))
        self._target = self._store @ self._weighted_response

    @property
    def _weighted_response(self) -> Floats:
        return (self._loss.y - self._loss.offset) * self._loss.weights

    def _reweigh(self, curvature: Floats) -> None:
        self._curvature = curvature
        self._quadratic = Quadratic(self.columns.gram(curvature), self.b)

    def _curvature_at(self, b: Floats) -> Floats:
        return self._loss.curvature(b @ self.columns.matrix)

    def admit(self, new: Ints) -> None:
        added, old = self._all.take(new), len(self.members)
        self.members, self.b = np.append(self.members, new), np.append(self.b, np.zeros(len(new)))
        if added.is_sparse:
            self.columns = self._all.take(self.members)
        else:
            if len(self.members) > len(self._store):
                self._store = np.empty((2 * len(self.members), self._store.shape[1]))
                self._store[:old] = self.columns.matrix
            self._store[old : len(self.members)] = added.matrix
            self.columns = Columns(self._store[: len(self.members)])
        self._quadratic.extend(added.gram(self._curvature, self.columns))
        self._target, self._known = np.append(self._target, added.matrix @ self._weighted_response), None

    def solve(self, penalty: Penalty, lams: Floats) -> list[Solved]:
        """The solutions for the first one or more of `lams`. A sum of squares is left to the caller."""
        penalty = penalty.of(self.members)
        if self._loss.family.is_linear:
            self.b = self._quadratic.minimise(self._target, penalty, lams[:1])[0]
            return [Solved(self.b, np.nan)]
        found = self._together(penalty, lams[: self._at_once])
        is_whole = len(found) == min(len(lams), self._at_once)
        self._at_once = min(2 * self._at_once, _MOST_AT_ONCE) if is_whole else max(len(found), 1)
        found = found or [self._newton(penalty, lams[0])]
        self.b = found[-1].coefficients
        return found

    def _step(self, penalty: Penalty, lams: Floats, b: Floats, score: Floats) -> Floats:
        return self._quadratic.minimise(b @ self._quadratic.hessian + score, penalty, lams)

    def _is_solved(self, error: Floats, step: Floats) -> Mask:
        curvature = self._curvature.sum()
        return np.asarray(
            (error <= TOLERANCE * self._size)
            & (np.abs(step).max(axis=-1) * curvature <= _LAST_STEP * self._size)
        )

    def _together(self, penalty: Penalty, lams: Floats) -> list[Solved]:
        """Step all of `lams` with one Hessian, so that a pass over the rows is a matrix product.

        Returns the first of them that got there. Nothing here guards against a step going uphill.
        """
        at, score = self._known or (self.b, self._loss.with_gradient(self.columns, self.b[None])[1][0])
        if len(lams) > 1:
            # The Hessian halfway along suits the whole run best.
            halfway = self._curvature_at(self._step(penalty, lams[len(lams) // 2 :][:1], at, score)[0])
            if (
                np.inf > np.abs(halfway - self._curvature).sum() > _DRIFT * self._curvature.sum()
                and halfway.min() >= 0
            ):
                self._reweigh(halfway)
        b, count = self._step(penalty, lams, at, score), len(lams)
        values, errors, unsolved = np.empty(count), np.full(count, np.inf), np.arange(count)
        known: dict[int, tuple[Floats, Floats]] = {}
        while len(unsolved):
            values[unsolved], scores = self._loss.with_gradient(self.columns, b[unsolved])
            error = np.abs(penalty.pull(b[unsolved], scores, lams[unsolved, None])).max(axis=1)
            is_hopeful = (values[unsolved] < np.inf) & (error < _CONTRACTION * errors[unsolved])
            if not is_hopeful.all():
                count, first = int(unsolved[is_hopeful.argmin()]), is_hopeful.argmin()
                if not first:
                    break
                unsolved, scores, error = unsolved[:first], scores[:first], error[:first]
            known |= {k: (b[k].copy(), row) for k, row in zip(unsolved.tolist(), scores, strict=True)}
            moved = self._step(penalty, lams[unsolved], b[unsolved], scores)
            values[unsolved] -= np.vecdot(scores, moved - b[unsolved])
            # The step shrinks the error as the last one did, but at most a twentieth is taken on trust.
            left = error * np.where(
                errors[unsolved] < np.inf, np.maximum(error / errors[unsolved], 0.05), 1.0
            )
            is_solved = self._is_solved(left, moved - b[unsolved])
            b[unsolved], errors[unsolved] = moved, error
            unsolved = unsolved[~is_solved]
        self._known = known[count - 1] if count else None
        return [Solved(b[k], float(values[k])) for k in range(count)]

    def _newton(self, penalty: Penalty, lam: float) -> Solved:
        """Proximal Newton steps with a line search (Lee, Sun and Saunders, 2014)."""
        value, score = (part[0] for part in self._loss.with_gradient(self.columns, self.b[None]))
        for _ in range(_MOST_NEWTON_STEPS if value < np.inf else 0):
            self._reweigh(self._curvature_at(self.b))
            moved = self._step(penalty, np.array([lam]), self.b, score)[0]
            step, objective = moved - self.b, value + penalty.value(self.b, lam)
            if self._is_solved(np.abs(penalty.pull(self.b, score, lam)).max(), step):
                self._known = self.b, score
                return Solved(moved, float(value - score @ step))
            for length in 0.5 ** np.arange(40):
                trial = self.b + length * step
                value, score = (part[0] for part in self._loss.with_gradient(self.columns, trial[None]))
                if value + penalty.value(trial, lam) <= objective * (1 + 1e-12):
                    break
            else:
                break
            self.b = trial
        raise ConvergenceError(NOT_CONVERGED.format(lam))
