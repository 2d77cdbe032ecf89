"""The exact minimum of b'Hb / 2 - c'b + lam * sum(l1 |b| + l2 b² / 2), by an active-set method.

Given the non-zero coefficients and their signs, the minimum solves a linear system. The method
steps toward it, drops a coefficient that reaches zero on the way, and admits those whose gradient
exceeds their penalty (Osborne, Presnell and Turlach, 2000). It updates the system's Cholesky
factor as they come and go. Unlike coordinate descent, it is not slowed by correlated columns.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from betahat.errors import ConvergenceError
from betahat.support.arrays import Floats, Ints
from betahat.support.jit import Kernel, dot, each_between, each_row, helper

# The factor is of a matrix with this share added to its diagonal, so that it exists for dependent
# columns too. The gradient is always the true one, so the answer is unaffected.
_LIFT = 1e-13
_TOLERANCE = 3e-12
_ADMITTED_AT_ONCE = 24
# A penalty weight that holds a coefficient at zero.
BARRED = 1e200
# A coefficient times this is beyond any penalty, unless it is zero.
HUGE = 1e300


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
        bound, smooth = lam * self.l1, score - lam * self.l2 * b
        return np.asarray(smooth - np.minimum(np.maximum(smooth + b * HUGE, -bound), bound))


@helper
def _solve_lower(upper: Floats, z: Floats, count: int) -> None:
    for k in range(count):
        z[k] = value = z[k] / upper[k, k]
        for i in each_between(k + 1, count):
            z[i] -= value * upper[k, i]


@helper
def _remove(upper: Floats, active: Ints, place: int, last: int) -> None:
    """Delete a column of the factor, and restore the triangle by Givens rotations."""
    for k in range(last + 1):
        following = upper[k, 1:]
        for i in each_between(k - 1 if k > place else place, last):
            upper[k, i] = following[i]
    for k in range(place, last):
        active[k], cosine, sine = active[k + 1], upper[k, k], upper[k + 1, k]
        norm = math.sqrt(cosine * cosine + sine * sine)
        cosine, sine = cosine / norm, sine / norm
        for i in each_between(k, last):
            top, bottom = upper[k, i], upper[k + 1, i]
            upper[k, i], upper[k + 1, i] = cosine * top + sine * bottom, cosine * bottom - sine * top


@Kernel
def _minimise(
    hessian: Floats,
    targets: Floats,
    l1: Floats,
    l2: Floats,
    lams: Floats,
    tolerances: Floats,
    upper: Floats,
    active: Ints,
    vectors: Floats,
    count: int,
    has_ridge: bool,
) -> int:
    """Replace each lam's row of `targets` by its solution. Returns the active count, or -1 if it cycles.

    It is one function because Numba compiles a helper again within each caller.
    """
    b, signs, product, excess = vectors[0], vectors[1], vectors[2], vectors[3]
    residual, work, width = vectors[4], vectors[5], targets.shape[1]
    t, turns, has_moved, factored = 0, 0, True, 0 if has_ridge else count
    while t < len(lams):
        lam, turns = lams[t], turns + 1
        if turns > 100 + 10 * width:
            return -1

        # The gradient: what is left of it on the active columns, and its excess over the others' penalties.
        if has_moved:
            has_moved, rounding = False, 0.0
            for i in each_row(width):
                product[i] = 0.0
            for k in range(count):
                j = active[k]
                value = b[j]
                rounding += 1e-14 * abs(value) * hessian[j, j]
                for i in each_row(width):
                    product[i] += value * hessian[j, i]
        tolerance = least = tolerances[t] + rounding
        for i in each_row(width):
            excess[i] = abs(targets[t, i] - product[i]) - lam * l1[i]
        for k in range(count):
            j = active[k]
            excess[j] = 0.0
            residual[k] = value = targets[t, j] - product[j] - lam * (l2[j] * b[j] + l1[j] * signs[j])
            if abs(value) > tolerance:  # No column is admitted until these are solved.
                has_moved, least = True, math.inf

        # Extend the factor to the active columns, and then to those with the most excess.
        before = count
        for _ in range(factored, count + _ADMITTED_AT_ONCE):
            if factored == count:
                j, bar = -1, least
                for other in range(width):
                    if excess[other] > bar:
                        j, bar = other, excess[other] * (1 + 1e-12) + 1e-3 * tolerance
                if j < 0:
                    break
                value, sign = excess[j], 1.0 if targets[t, j] > product[j] else -1.0
                active[count], residual[count] = j, sign * value
                signs[j], excess[j], has_moved = sign, 0.0, True
                if l1[j] > 0 and 0.3 * value > least:
                    least = 0.3 * value
            j = active[factored]
            for k in range(factored):
                work[k] = hessian[j, active[k]]
            _solve_lower(upper, work, factored)
            pivot = diagonal = abs(hessian[j, j] + lam * l2[j]) + 1e-300
            for k in range(factored):
                upper[k, factored] = value = work[k]
                pivot -= value * value
            upper[factored, factored] = math.sqrt(pivot * (pivot > 0) + _LIFT * diagonal)
            # A column that repeats one just admitted may well not be needed.
            if factored <= before or pivot > 1e-10 * diagonal:
                count, factored = count + (factored == count), factored + 1

        if not has_moved:
            for i in each_row(width):
                targets[t, i] = b[i]
            t, turns, factored = t + 1, 0, 0 if has_ridge else count

        # Move to the minimum over the active columns, dropping those that would change sign.
        while has_moved:
            for k in range(count):
                work[k] = residual[k]
            _solve_lower(upper, work, count)
            length, blocking = 1.0, -1
            for k in range(count - 1, -1, -1):
                work[k] = value = (work[k] - dot(upper[k, k + 1 : count], work[k + 1 : count])) / upper[k, k]
                j = active[k]
                if l1[j] > 0 and signs[j] * (b[j] + length * value) < 0:
                    length, blocking = -b[j] / value, k
            for k in range(count):
                b[active[k]] += length * work[k]
                residual[k - (k > blocking >= 0)] = (1 - length) * residual[k]
            if blocking < 0:
                break
            b[active[blocking]] = 0.0
            factored = count = count - 1
            _remove(upper, active, blocking, count)
    return count


class ActiveSet:
    """The solver. Its last solution and factor warm-start the next call, and columns can be added between."""

    def __init__(self) -> None:
        self.width, self._count, self._lam = 0, 0, np.inf
        self._allocate(0)

    def _allocate(self, room: int) -> None:
        self._hessian, self._upper = np.empty((room, room)), np.empty((room, room))
        # The non-zero columns in the factor's order. The vectors are b, its signs, and four spare ones.
        self._active, self._vectors = np.empty(room, np.intp), np.zeros((6, room))

    @property
    def hessian(self) -> Floats:
        return self._hessian[: self.width, : self.width]

    def extend(self, rows: Floats, start: Floats) -> None:
        """Add columns, given their rows of the larger Hessian. Only the first to be added have a `start`."""
        old, new, count = self.width, rows.shape[1], self._count
        if new > len(self._hessian):
            kept = self.hessian, self._upper[:count, :count], self._active[:count], self._vectors[:, :old]
            self._allocate(new + new // 2 + 1)
            self.hessian[:], self._upper[:count, :count], self._active[:count], self._vectors[:, :old] = kept
        self._hessian[old:new, :new], self._hessian[:old, old:new] = rows, rows[:, :old].T
        self.width = new
        if not old and (count := int(np.count_nonzero(start))):
            # The largest go first, because it is cheapest to drop the factor's last columns.
            active = np.argsort(-np.abs(start), kind="stable")[:count]
            matrix = rows[active].take(active, axis=1)
            matrix.reshape(-1)[:: count + 1] *= 1 + _LIFT
            with suppress(np.linalg.LinAlgError):
                self._upper[:count, :count] = np.linalg.cholesky(matrix, upper=True)
                self._active[:count], self._count = active, count
                self._vectors[:2, :new] = start, np.sign(start)

    def minimise(self, targets: Floats, penalty: Penalty, lams: Floats) -> Floats:
        """A row of coefficients for each lam, with `targets` as c: one row for all, or one for each."""
        out = np.empty((len(lams), self.width))
        # Begin at the end that is nearer to the last solution.
        way = slice(None, None, -1 if 2 * self._lam < lams[0] + lams[-1] else 1)
        out[way], lams, has_ridge = targets, lams[way].copy(), bool(np.count_nonzero(penalty.l2))
        self._lam, tolerances = lams[-1], _TOLERANCE * np.abs(out).max(axis=1, initial=0.0)
        # A wide problem returns often, to be interruptible.
        size, (l1, l2) = 1 if self.width > 400 else len(lams), penalty
        for run in (slice(start, start + size) for start in range(0, len(lams), size)):
            state = self._upper, self._active, self._vectors, self._count
            self._count = _minimise(
                self._hessian, out[run], l1, l2, lams[run], tolerances[run], *state, has_ridge
            )
            if self._count < 0:
                raise ConvergenceError(
                    "The elastic net did not converge: its columns are too nearly dependent."
                )
        return out[way]
