"""The elastic net's own products and factor, against NumPy's."""

import numpy as np
import pytest
from scipy import sparse
from support import assert_close

from betahat.solvers.net.cholesky import Cholesky
from betahat.solvers.net.columns import Columns
from betahat.solvers.net.sparse_gram import SparseGram
from betahat.solvers.net.thin import thin_product


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("count", [1, 5, 16, 35])
def test_thin_products(count, form):
    rng = np.random.default_rng(0)
    rows, matrix = rng.normal(size=(count, 301)), rng.normal(size=(301, 703)) * (rng.random((301, 703)) < 0.1)
    assert_close(thin_product(rows, form(matrix)), rows @ matrix)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("first", [0, 4])
def test_gram_matrices_over_several_chunks(first, form):
    rng = np.random.default_rng(1)
    matrix, weights = rng.normal(size=(7, 9_000)) * (rng.random((7, 9_000)) < 0.3), rng.random(9_000)
    assert_close(Columns(form(matrix)).gram(weights, first), (matrix[first:] * weights) @ matrix.T)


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


@pytest.mark.parametrize("size", [0, 64, 150])
def test_the_factor_solves_its_system(size):
    rng = np.random.default_rng(2)
    root, rows = rng.normal(size=(size, 200)), rng.normal(size=(3, size))
    factor = Cholesky(root @ root.T, 1e-8)
    assert np.allclose(factor.backward(factor.forward(rows.copy())) @ root @ root.T, rows)


def test_the_factor_refuses_nearly_dependent_columns():
    with pytest.raises(np.linalg.LinAlgError):
        Cholesky(np.ones((2, 2)) + 1e-10 * np.eye(2), 1e-8)
