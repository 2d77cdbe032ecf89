"""The elastic net's Gram matrices, against NumPy's."""

import numpy as np
import pytest
from scipy import sparse
from support import assert_close

from betahat.solvers.net.columns import Columns
from betahat.solvers.net.sparse_gram import SparseGram


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("first", [0, 4])
def test_gram_matrices_over_several_chunks(first, form):
    rng = np.random.default_rng(1)
    matrix, weights = rng.normal(size=(7, 9_000)) * (rng.random((7, 9_000)) < 0.3), rng.random(9_000)
    assert_close(Columns(form(matrix)).gram(weights, first), (matrix[first:] * weights) @ matrix.T)


@pytest.mark.parametrize("shape", [(5_003, 300), (61, 5_000), (30, 40)], ids=str)
def test_screening_is_within_its_bound(shape):
    rng = np.random.default_rng(2)
    matrix, weights = rng.normal(size=shape), np.full(shape[1], 1 / shape[1])
    matrix /= np.sqrt(matrix**2 @ weights)[:, None]
    scores = rng.normal(size=(3, shape[1])) * [[1e-60], [1], [1e60]]
    found, bound = Columns(matrix).screen(scores, weights)
    size = np.abs(scores).sum(axis=1, keepdims=True)
    assert (np.abs(found - scores @ matrix.T) <= bound + 1e-15 * size).all()
    assert (bound < 1e-3 * size).all()


def test_a_sparse_gram_matrix():
    rng = np.random.default_rng(3)
    matrix, weights = rng.normal(size=(90, 200)) * (rng.random((90, 200)) < 0.03), rng.random(200)
    matrix[0], matrix[7], matrix[:, 5] = 1, 0, 0
    columns, expected = Columns(sparse.csr_array(matrix)), (matrix * weights) @ matrix.T
    pairs = np.count_nonzero(np.tril(expected))
    gram = SparseGram.of(columns, pairs)
    assert_close(gram.matrix(weights).toarray(), expected)
    assert_close(gram.sums(weights)[gram.diagonal, 0], expected.diagonal())
    assert SparseGram.of(columns, pairs - 1) is None
