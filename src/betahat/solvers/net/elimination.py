"""Newton steps for several lambdas at once, by eliminating the coefficients that keep their signs.

On that *core* the penalty is smooth, so it is solved for by matrix products. What is left is a small
problem in the *fringe*, the columns that may come or go, which the active-set method takes.
"""

from contextlib import suppress

import numpy as np

from betahat.errors import ConvergenceError
from betahat.solvers.net.active_set import ActiveSet, Penalty
from betahat.solvers.net.working_set import RowsSet, WorkingSet
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints, Mask

# Up to this many columns, the factor is made again at each lambda if a ridge term changes it.
MOST_REFACTORED = 64
# A smaller core saves less than it costs, and one with a smaller pivot is left to the active-set method.
_LEAST_CORE, _LEAST_PIVOT = 100, 1e-8
# A coefficient leaves the core if it is expected to shrink below this share of itself.
_SAFE_SHARE = 0.3


def _cholesky(matrix: Floats, least_pivot: float) -> Floats:
    """The lower factor. It raises `LinAlgError` if a pivot is below that share of its diagonal entry."""
    lower = np.linalg.cholesky(matrix)
    if not (lower.diagonal() ** 2 > least_pivot * matrix.diagonal()).all():
        raise np.linalg.LinAlgError
    return lower


def _solve(lower: Floats, rows: Floats, *, transposed: bool = False) -> Floats:
    """Solve the triangular system for each of `rows`."""
    if not rows.size:  # A small problem has no core, and is spared the import.
        return rows
    from scipy.linalg import solve_triangular

    with parallel.serial_blas:  # SciPy's BLAS may be a second one, whose threads would compete with NumPy's.
        return np.asarray(solve_triangular(lower, rows.T, int(transposed), lower=True, check_finite=False).T)


class _ByColumns:
    """Eliminates the core by factoring its block of the Hessian as LL'."""

    def __init__(self, working: WorkingSet, core: Ints, ridge: Floats) -> None:
        self._working, self._core = working, core
        block = self._block(core, core)
        block.reshape(-1)[:: len(core) + 1] += ridge
        self._factor = _cholesky(block, _LEAST_PIVOT)

    def _block(self, rows: Ints, columns: Ints) -> Floats:
        return self._working.hessian[rows].take(columns, axis=1)

    def links(self, new: Ints) -> Floats:
        """L⁻¹ times the Hessian between the core and each new column of the fringe."""
        return _solve(self._factor, self._block(new, self._core))

    def complement(self, fringe: Ints, links: Floats, first: int) -> Floats:
        """The Schur complement of the core in the Hessian, from the fringe's row `first` on."""
        rows = self._block(fringe[first:], fringe)
        if len(self._core):  # The subtraction must not leave a dependent column below zero.
            rows.reshape(-1)[first :: len(fringe) + 1] *= 1 + 1e-13
            rows -= links[first:] @ links.T
        return rows

    def reduce(self, score: Floats) -> Floats:
        return _solve(self._factor, score)

    def step(self, score: Floats, reduced: Floats, linked: Floats) -> Floats:
        return _solve(self._factor, reduced - linked, transposed=True)


class _ByRows:
    """The same for a core with a ridge term and more columns than rows, by Woodbury's identity."""

    def __init__(self, working: RowsSet, core: Ints, l2: Floats, lam: float) -> None:
        self._working, self._core, self._root = working, core, np.sqrt(working.curvature)
        shares = np.zeros(len(working.members))
        shares[core] = 1 / l2
        matrix = working.outer(shares) * self._root
        # A smaller ridge would be lost to rounding. A larger one only damps the step.
        lam = max(lam, 1e-13 * float(matrix.diagonal() @ self._root))
        matrix *= self._root[:, None] / lam
        matrix.reshape(-1)[:: len(matrix) + 1] += 1
        self._factor, self._ridge = _cholesky(matrix, 0.0), lam * l2

    def links(self, new: Ints) -> Floats:
        return _solve(self._factor, self._working.columns.matrix[new] * self._root)

    def complement(self, fringe: Ints, links: Floats, first: int) -> Floats:
        return links[first:] @ links.T

    def reduce(self, score: Floats) -> Floats:
        step = np.zeros((len(score), len(self._working.members)))
        step[:, self._core] = score / self._ridge
        return _solve(self._factor, step @ self._working.columns.matrix * self._root)

    def step(self, score: Floats, reduced: Floats, linked: Floats) -> Floats:
        rows = _solve(self._factor, reduced + linked, transposed=True) * self._root
        return np.asarray((score - (rows @ self._working.columns.matrix.T)[:, self._core]) / self._ridge)


def keeps_sign(b: Floats, expected: Floats, penalty: Penalty) -> Mask:
    """Which columns can be in the core, if `b` is to move to each row of `expected`."""
    is_safe = (expected * np.sign(b)).min(axis=0) > _SAFE_SHARE * np.abs(b)
    return np.asarray(np.where(penalty.l1 > 0, is_safe, (b != 0) | (penalty.l2 > 0)))


class NewtonStep:
    """Minimises the loss's quadratic model plus the penalty, near `start` and `lam`.

    Unless there are few columns, the ridge term's curvature is taken at `lam` and only its slope is
    exact. One factor then serves all the lambdas, and repeated steps still end at their minima.
    """

    def __init__(self, working: WorkingSet, penalty: Penalty, lam: float, start: Floats, core: Mask) -> None:
        self._working, self._whole, self._lam, self._start = working, penalty, lam, start
        self._lags = len(start) > MOST_REFACTORED and bool(penalty.l2.any())
        self._eliminate(core)

    def _eliminate(self, is_core: Mask) -> None:
        working, l2 = self._working, self._whole.l2[self._working.members]
        self._core = np.flatnonzero(is_core & (l2 > 0))
        self._solver: _ByRows | _ByColumns
        try:
            if working.is_wider_than_tall(len(self._core)) and len(self._core) >= _LEAST_CORE:
                assert isinstance(working, RowsSet)
                self._solver = _ByRows(working, self._core, l2[self._core], self._lam)
            else:
                self._core = np.flatnonzero(is_core & (np.count_nonzero(is_core) >= _LEAST_CORE))
                self._solver = _ByColumns(working, self._core, self._lam * l2[self._core])
        except np.linalg.LinAlgError:
            self._core = self._core[:0]
            self._solver = _ByColumns(working, self._core, l2[:0])
        self._fringe, self._active_set = self._core[:0], ActiveSet()
        is_fringe = np.ones(len(l2), bool)
        is_fringe[self._core] = False
        self._extend(np.flatnonzero(is_fringe))

    def _extend(self, new: Ints) -> None:
        first, links = len(self._fringe), self._solver.links(new)
        self._fringe = np.append(self._fringe, new)
        self._links: Floats = np.concatenate([self._links, links]) if first else links
        self.penalty = self._whole.of(self._working.members)
        self._fringe_penalty = self.penalty.of(self._fringe)
        rows = self._solver.complement(self._fringe, self._links, first)
        if self._lags:
            rows.reshape(-1)[first :: len(self._fringe) + 1] += self._lam * self._fringe_penalty.l2[first:]
            self._fringe_penalty = Penalty(self._fringe_penalty.l1, np.zeros(len(self._fringe)))
        self._active_set.extend(rows, self._start[new])

    def admit(self, new: Ints) -> None:
        old = len(self._start)
        self._working.admit(new)
        self._start = np.append(self._start, np.zeros(len(new)))
        self._extend(np.arange(old, len(self._start)))

    def is_exact(self, lams: Floats) -> bool:
        """Whether a step ends at the minimum."""
        lags = self._lags and bool((lams != self._lam).any())
        return self._working.is_linear and not (len(self._core) or lags)

    def step(self, lams: Floats, b: Floats, score: Floats) -> Floats:
        """Where each row of `b` goes, given the loss's `score` there."""
        column, active_set = lams[:, None], self._active_set
        smooth = score - column * self.penalty.l2 * b if self._lags else score
        core, fringe = self._core, self._fringe
        if not len(core):
            return active_set.minimise(b @ active_set.hessian + smooth, self._fringe_penalty, lams)
        signs = np.sign(self._start[core]) * (self.penalty.l1[core] > 0)
        core_score = smooth[:, core] - column * (self.penalty.l1[core] * signs)
        reduced, moved, on_fringe = self._solver.reduce(core_score), np.empty(b.shape), b[:, fringe]
        is_core = np.zeros(b.shape[1], bool)
        with suppress(ConvergenceError):
            targets = on_fringe @ active_set.hessian + smooth[:, fringe] - reduced @ self._links.T
            moved[:, fringe] = found = active_set.minimise(targets, self._fringe_penalty, lams)
            linked = (found - on_fringe) @ self._links
            moved[:, core] = found = b[:, core] + self._solver.step(core_score, reduced, linked)
            if not (found * signs < 0).any():
                return moved
            is_core[core] = keeps_sign(self._start, moved, self.penalty)[core]
        self._eliminate(is_core)
        return self.step(lams, b, score)
