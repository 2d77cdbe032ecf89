"""The exact minimum of b'Hb / 2 - c'b + lam * sum(l1 |b| + l2 b² / 2), by an active-set method.

Given the non-zero coefficients and their signs, the minimum solves a linear system. The method
steps toward it, drops a coefficient that reaches zero on the way, and admits those whose gradient
exceeds their penalty (Osborne, Presnell and Turlach, 2000). It updates the system's Cholesky
factor as they come and go. Unlike coordinate descent, it is not slowed by correlated columns.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from betahat.errors import ConvergenceError
from betahat.support.arrays import Floats, Ints
from betahat.support.jit import Kernel, dot, each_row, helper

# The factor is of a matrix with this share added to its diagonal, so that it exists for dependent
# columns too. The gradient is always the true one, so the answer is unaffected.
_LIFT = 1e-13
_TOLERANCE = 3e-12
_ADMITTED_AT_ONCE = 24
# A penalty weight that holds a coefficient at zero.
BARRED = 1e200


class Penalty(NamedTuple):
    """Each column's weights at lam = 1."""

    l1: Floats
    l2: Floats

    def of(self, columns: Ints) -> "Penalty":
        return Penalty(self.l1[columns], self.l2[columns])

    def value(self, b: Floats, lam: float | Floats) -> Floats:
        return np.asarray(lam * (np.abs(b) @ self.l1 + (b * b) @ self.l2 / 2))

    def kkt_residual(self, b: Floats, score: Floats, lam: float | Floats) -> Floats:
        """By how much each coefficient fails the KKT (optimality) conditions, signed as its way downhill."""
        bound = lam * self.l1
        smooth = score - lam * self.l2 * b
        return np.asarray(smooth - np.where(b == 0, smooth.clip(-bound, bound), np.sign(b) * bound))


class _State(NamedTuple):
    b: Floats
    # The non-zero columns in the factor's order, and the sign of each.
    active: Ints
    signs: Floats
    upper: Floats


@helper
def _solve_lower(upper: Floats, z: Floats, count: int) -> None:
    for k in range(count):
        z[k] /= upper[k, k]
        later, row, value = z[k + 1 : count], upper[k, k + 1 : count], z[k]
        for i in each_row(len(later)):
            later[i] -= value * row[i]


@helper
def _append(hessian: Floats, ridge: float, upper: Floats, active: Ints, count: int, work: Floats) -> float:
    """Extend the factor to `active[count]`. Returns the share of that column which is new."""
    j = active[count]
    for k in range(count):
        work[k] = hessian[j, active[k]]
    _solve_lower(upper, work, count)
    for k in range(count):
        upper[k, count] = work[k]
    diagonal = abs(hessian[j, j] + ridge) + 1e-300
    pivot = max(diagonal - dot(work[:count], work[:count]), 0.0)
    upper[count, count] = np.sqrt(pivot + _LIFT * diagonal)
    return float(pivot / diagonal)


@helper
def _remove(state: _State, place: int, count: int) -> None:
    """Delete a column of the factor, and restore the triangle by Givens rotations."""
    upper = state.upper
    for k in range(count):
        start = max(place, k - 1)
        to, source = upper[k, start : count - 1], upper[k, start + 1 : count]
        for i in each_row(len(to)):
            to[i] = source[i]
    for k in range(place, count - 1):
        state.active[k], state.signs[k] = state.active[k + 1], state.signs[k + 1]
        top, bottom = upper[k, k : count - 1], upper[k + 1, k : count - 1]
        norm = np.sqrt(top[0] * top[0] + bottom[0] * bottom[0])
        cosine, sine = top[0] / norm, bottom[0] / norm
        for i in each_row(len(top)):
            top[i], bottom[i] = cosine * top[i] + sine * bottom[i], cosine * bottom[i] - sine * top[i]


@helper
def _descend(state: _State, l1: Floats, residual: Floats, step: Floats, count: int) -> int:
    """Move to the minimum over the active columns, dropping those that would change sign."""
    while True:
        for k in each_row(count):
            step[k] = residual[k]
        _solve_lower(state.upper, step, count)
        for k in range(count - 1, -1, -1):
            step[k] = (step[k] - dot(state.upper[k, k + 1 : count], step[k + 1 : count])) / state.upper[k, k]
        length, blocking = 1.0, -1
        for k in range(count):
            j = state.active[k]
            if l1[j] > 0 and state.signs[k] * (state.b[j] + length * step[k]) < 0:
                length, blocking = -state.b[j] / step[k], k
        for k in range(count):
            state.b[state.active[k]] += length * step[k]
        if blocking < 0:
            return count
        state.b[state.active[blocking]] = 0.0
        _remove(state, blocking, count)
        count -= 1
        for k in range(count):
            residual[k] = (1 - length) * residual[k + (k >= blocking)]


@Kernel
def _minimise(
    hessian: Floats,
    targets: Floats,
    penalty: Penalty,
    lams: Floats,
    state: _State,
    count: int,
    has_ridge: bool,
    spare: Floats,
) -> int:
    """Replace each lam's row of `targets` by its solution. Returns the active count, or -1 if it cycles."""
    width = targets.shape[1]
    b, active, upper = state.b, state.active, state.upper
    product, excess, residual, work = spare[0], spare[1], spare[2], spare[3]
    is_current = False
    for t in range(len(lams)):
        lam, target, size = lams[t], targets[t], 0.0
        for j in range(width):
            size = max(size, abs(target[j]))
        for k in range(count if has_ridge else 0):
            _append(hessian, lam * penalty.l2[active[k]], upper, active, k, work)
        for turn in range(100 + 10 * width + 1):
            if turn == 100 + 10 * width:
                return -1
            rounding = 0.0
            for k in range(count):
                rounding += 1e-14 * abs(b[active[k]]) * hessian[active[k], active[k]]
            if not is_current:
                for i in each_row(width):
                    product[i] = 0.0
                for k in range(count):
                    row, value = hessian[active[k], :width], b[active[k]]
                    for i in each_row(width):
                        product[i] += value * row[i]
            is_current, tolerance, worst = True, _TOLERANCE * size + rounding, 0.0
            for i in each_row(width):
                excess[i] = np.abs(target[i] - product[i]) - lam * penalty.l1[i]
            for k in range(count):
                j = active[k]
                residual[k] = (
                    target[j] - product[j] - lam * (penalty.l2[j] * b[j] + penalty.l1[j] * state.signs[k])
                )
                worst, excess[j] = max(worst, abs(residual[k])), 0.0

            if worst <= tolerance:
                before, least = count, tolerance
                for _ in range(_ADMITTED_AT_ONCE):
                    j, bar = -1, least
                    for other in range(width):
                        if excess[other] > bar:
                            j, bar = other, excess[other] * (1 + 1e-12) + 1e-3 * tolerance
                    if j < 0:
                        break
                    amount, excess[j] = excess[j], 0.0
                    least = max(least, 0.3 * amount * (penalty.l1[j] > 0))
                    active[count] = j
                    share = _append(hessian, lam * penalty.l2[j], upper, active, count, work)
                    # A column that repeats one just admitted may well not be needed.
                    if count == before or share > 1e-10:
                        state.signs[count] = np.sign(target[j] - product[j])
                        residual[count] = state.signs[count] * amount
                        count += 1
                if count == before:
                    break
            count, is_current = _descend(state, penalty.l1, residual, work, count), False
        for i in each_row(width):
            target[i] = b[i]
    return count


class ActiveSet:
    """The solver. Its last solution and factor warm-start the next call, and columns can be added between."""

    def __init__(self) -> None:
        self.width, self._count, self._lam = 0, 0, np.inf
        self._hessian, self._state = self._allocate(0)

    @staticmethod
    def _allocate(room: int) -> tuple[Floats, _State]:
        state = _State(np.zeros(room), np.empty(room, np.intp), np.empty(room), np.empty((room, room)))
        return np.empty((room, room)), state

    @property
    def hessian(self) -> Floats:
        return self._hessian[: self.width, : self.width]

    def extend(self, rows: Floats, start: Floats) -> None:
        """Add columns, given their rows of the larger Hessian. Only the first to be added have a `start`."""
        old, new, count = self.width, rows.shape[1], self._count
        if new > len(self._hessian):
            hessian, state = self._allocate(new + new // 2 + 1)
            hessian[:old, :old], state.upper[:count, :count] = self.hessian, self._state.upper[:count, :count]
            for to, source in zip(state[:3], self._state[:3], strict=True):
                to[:old] = source[:old]
            self._hessian, self._state = hessian, state
        self._hessian[old:new, :new], self._hessian[:old, old:new] = rows, rows[:, :old].T
        self.width = new
        if not old and start.any():
            self._start_at(start)

    def _start_at(self, start: Floats) -> None:
        # The largest go first, because it is cheapest to drop the factor's last columns.
        active = np.argsort(-np.abs(start), kind="stable")[: np.count_nonzero(start)]
        matrix, state, count = self.hessian[active].take(active, axis=1), self._state, len(active)
        matrix.reshape(-1)[:: count + 1] *= 1 + _LIFT
        with suppress(np.linalg.LinAlgError):
            state.upper[:count, :count] = np.linalg.cholesky(matrix, upper=True)
            state.active[:count], state.signs[:count] = active, np.sign(start[active])
            state.b[: len(start)], self._count = start, count

    def minimise(self, targets: Floats, penalty: Penalty, lams: Floats) -> Floats:
        """A row of coefficients for each lam, with `targets` as c: one row for all, or one for each."""
        out = np.empty((len(lams), self.width))
        # Begin at the end that is nearer to the last solution.
        way = slice(None, None, -1 if 2 * self._lam < lams[0] + lams[-1] else 1)
        out[way], lams, has_ridge = targets, lams[way].copy(), bool(penalty.l2.any())
        self._lam = lams[-1]
        # A wide problem returns often, to be interruptible.
        size, spare = 1 if self.width > 400 else len(lams), np.empty((4, self.width))
        for run in (slice(start, start + size) for start in range(0, len(lams), size)):
            self._count = _minimise(
                self._hessian, out[run], penalty, lams[run], self._state, self._count, has_ridge, spare
            )
            if self._count < 0:
                raise ConvergenceError(
                    "The elastic net did not converge: its columns are too nearly dependent."
                )
        return out[way]
