"""A Cholesky factor whose solves are matrix products, since NumPy has no triangular solve."""

import numpy as np

from betahat.support.arrays import Floats

_BLOCK = 64


class Cholesky:
    """U'U = `matrix`, which is overwritten. It raises `LinAlgError` if a pivot is below its `least` share."""

    def __init__(self, matrix: Floats, least: float) -> None:
        self._upper = upper = matrix
        self._blocks: list[tuple[int, int, Floats]] = []
        floor = least * matrix.diagonal()
        for start in range(0, len(matrix), _BLOCK):
            stop = start + _BLOCK
            panel = upper[start:stop, start:] - upper[:start, start:stop].T @ upper[:start, start:]
            lower = np.linalg.cholesky(panel[:, :_BLOCK])
            if not (lower.diagonal() ** 2 > floor[start:stop]).all():
                raise np.linalg.LinAlgError
            inverse = np.linalg.inv(lower)
            np.matmul(inverse, panel[:, _BLOCK:], out=upper[start:stop, stop:])
            self._blocks.append((start, stop, inverse))

    def forward(self, rows: Floats) -> Floats:
        """rows U⁻¹, in place."""
        for start, stop, inverse in self._blocks:
            rest = rows[:, start:stop] - rows[:, :start] @ self._upper[:start, start:stop]
            np.matmul(rest, inverse.T, out=rows[:, start:stop])
        return rows

    def backward(self, rows: Floats) -> Floats:
        """rows U'⁻¹, in place."""
        for start, stop, inverse in reversed(self._blocks):
            rest = rows[:, start:stop] - rows[:, stop:] @ self._upper[start:stop, stop:].T
            np.matmul(rest, inverse, out=rows[:, start:stop])
        return rows
