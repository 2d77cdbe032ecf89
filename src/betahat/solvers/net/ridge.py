"""Linear ridge regression in a subspace that grows by the direction of each error.

That is the Lanczos method. Its subspace is the same for every lambda, so a few dozen products with
the columns usually give the whole path.
"""

from collections.abc import Callable, Iterator

import numpy as np

from betahat.solvers.net.active_set import BARRED, Penalty
from betahat.solvers.net.loss import Solved
from betahat.solvers.net.working_set import LINEAR_TOLERANCE
from betahat.support.arrays import Floats

_MOST_DIRECTIONS = 150


def is_ridge(penalty: Penalty) -> bool:
    return bool(penalty.l2.any() and not penalty.l1[penalty.l1 < BARRED].any())


def follow(at: Callable[[Floats], tuple[Floats, Floats]], penalty: Penalty, lams: Floats) -> Iterator[Solved]:
    """The solutions until they need too many directions. `at` gives the loss and the columns' scores."""
    is_allowed, l2 = penalty.l1 == 0, penalty.l2
    value, target = at(np.zeros(len(l2)))
    largest = float(np.abs(target).max())
    # Orthonormal directions, their products with the Hessian, and the loss and the penalty among them.
    basis, images = np.empty((2, _MOST_DIRECTIONS, len(l2)))
    gram, ridge = np.empty((2, _MOST_DIRECTIONS, _MOST_DIRECTIONS))
    targets, count = np.empty(_MOST_DIRECTIONS), 0
    unpenalised = np.flatnonzero(is_allowed & (l2 == 0)).tolist()
    scales = np.divide(is_allowed, l2, out=np.zeros(len(l2)), where=l2 > 0)
    for lam in lams.tolist():
        while True:
            try:
                in_basis = np.linalg.solve(
                    gram[:count, :count] + lam * ridge[:count, :count], targets[:count]
                )
            except np.linalg.LinAlgError:
                return
            b, score = in_basis @ basis[:count], target - in_basis @ images[:count]
            kkt_residual = (score - lam * l2 * b) * is_allowed
            if np.abs(kkt_residual).max() <= LINEAR_TOLERANCE * largest:
                break
            new = np.eye(1, len(l2), unpenalised.pop())[0] if unpenalised else kkt_residual * scales
            for _ in range(2):
                new /= np.abs(new).max()
                new -= basis[:count] @ new @ basis[:count]
            if count == _MOST_DIRECTIONS or not (length := np.linalg.norm(new)) > 1e-3:
                return
            basis[count] = new = new / length
            images[count], targets[count] = (target - at(largest * new)[1]) / largest, target @ new
            for matrix, image in ((gram, images[count]), (ridge, l2 * new)):
                matrix[count, : count + 1] = matrix[: count + 1, count] = basis[: count + 1] @ image
            count += 1
        yield Solved(b[None], np.maximum(value - (target + score) @ b / 2, [0.0]))
