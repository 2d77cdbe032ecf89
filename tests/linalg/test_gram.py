"""Each way to a Gram matrix, against the plain product."""

import numpy as np
import pytest
from support import assert_close

from betahat.linalg.gram import gram_of, weighted_gram
from betahat.support import blas


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("length", [7, 2_048, 9_001])
@pytest.mark.parametrize("width", [1, 5, 8, 17, 130])
def test_gram_matrices(width, length, in_place, monkeypatch):
    monkeypatch.setattr(blas, "multiplies_in_place", lambda: in_place)
    rng = np.random.default_rng([width, length])
    rows, (weights, last) = rng.normal(size=(width, length + 3))[:, 3:], rng.normal(size=(2, length))
    assert_close(gram_of(rows), rows @ rows.T)
    assert_close(weighted_gram(rows, weights, signed=True), (rows * weights) @ rows.T)
    expected = (rows * weights**2) @ rows.T
    expected[-1] = expected[:, -1] = rows @ last
    assert_close(weighted_gram(rows, weights**2, last), expected)
