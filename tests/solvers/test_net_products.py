"""The elastic net's own products and factor, against NumPy's."""

import numpy as np
import pytest
from scipy import sparse
from support import assert_close

from betahat.jit import Kernel
from betahat.solvers.net.cholesky import Cholesky
from betahat.solvers.net.columns import Columns
from betahat.solvers.net.thin import thin_product


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("count", [1, 5, 16])
def test_thin_products(count, form, monkeypatch):
    monkeypatch.setattr(Kernel, "seconds_uncompiled", np.inf)
    rng = np.random.default_rng(0)
    rows, matrix = rng.normal(size=(count, 301)), rng.normal(size=(301, 703)) * (rng.random((301, 703)) < 0.1)
    assert_close(thin_product(rows, form(matrix)), rows @ matrix)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("first", [0, 4])
def test_gram_matrices_over_several_chunks(first, form):
    rng = np.random.default_rng(1)
    matrix, weights = rng.normal(size=(7, 9_000)) * (rng.random((7, 9_000)) < 0.3), rng.random(9_000)
    assert_close(Columns(form(matrix)).gram(weights, first), (matrix[first:] * weights) @ matrix.T)


@pytest.mark.parametrize("size", [0, 64, 150])
def test_the_factor_solves_its_system(size):
    rng = np.random.default_rng(2)
    root, rows = rng.normal(size=(size, 200)), rng.normal(size=(3, size))
    factor = Cholesky(root @ root.T, 1e-8)
    assert np.allclose(factor.backward(factor.forward(rows.copy())) @ root @ root.T, rows)


def test_the_factor_refuses_nearly_dependent_columns():
    with pytest.raises(np.linalg.LinAlgError):
        Cholesky(np.ones((2, 2)) + 1e-10 * np.eye(2), 1e-8)
