"""The leading eigenpairs, against LAPACK's."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from betahat.linalg.lanczos import leading_eigenpairs

SCATTER = np.random.default_rng(0).random((500, 2))
POINTS = {
    "scatter": SCATTER,
    "few": SCATTER[:40],
    "grid": np.indices((22, 22)).reshape(2, -1).T,
    "outlier": np.vstack([SCATTER, [1e3, 1e3]]),
}


@pytest.mark.parametrize(("shape", "block"), [("scatter", 1), ("outlier", 1), *((one, 12) for one in POINTS)])
def test_it_finds_those_of_greatest_size(shape, block):
    squares = cdist(POINTS[shape], POINTS[shape], "sqeuclidean")
    matrix = xlogy(squares, squares)
    values, vectors = leading_eigenpairs(lambda rows: rows @ matrix, len(matrix), 20, block)
    exact = np.array(sorted(np.linalg.eigvalsh(matrix), key=abs)[-20:])
    slack = 1e-8 * abs(exact[0]) + 1e-14 * abs(exact[-1])
    np.testing.assert_allclose(values, np.sort(exact)[::-1], rtol=0, atol=slack)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, rtol=0, atol=slack)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(20), atol=1e-12)


def test_eigenvalues_below_rounding_do_not_call_for_the_whole_matrix():
    x = np.append(SCATTER[:, 0], 1e4)
    matrix, asked = np.abs(x - x[:, None]) ** 3, []
    values, vectors = leading_eigenpairs(lambda rows: asked.append(len(rows)) or rows @ matrix, len(x), 30, 1)
    assert sum(asked) < 100
    np.testing.assert_allclose(matrix @ vectors, vectors * values, rtol=0, atol=1e-14 * values.max())
