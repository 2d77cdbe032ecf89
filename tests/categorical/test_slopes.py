"""Plain columns share their derivatives. Wrapped in I(), each is a difference of predictions."""

import numpy as np
import pytest

import betahat as bh

RANDOM = np.random.default_rng(0)
X, Z, U = RANDOM.normal(size=(3, 400))
DATA = {"x": 1e3 + 50 * X, "z": Z, "u": U, "g": np.array(["a", "b"])[np.arange(400) % 2]}
DATA |= {"y": np.digitize(X - Z + RANDOM.logistic(size=400), [-1, 0, 1]), "w": RANDOM.integers(1, 4, 400)}


@pytest.mark.parametrize("options", [{}, {"by": "g", "at": {"z": [0, 1]}}])
@pytest.mark.parametrize(
    ("call", "settings"), [(bh.multinom, {}), (bh.polr, {}), (bh.polr, {"link": "cloglog", "vcov": "HC1"})]
)
def test_they_equal_the_differences(call, settings, options):
    quick, general = (
        bh.slopes(call(f"factor(y) ~ {terms} + u * g", DATA, weights="w", **settings), **options)
        for terms in ("x + z", "I(x + 0) + I(z + 0)")
    )
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(quick[column], general[column], rtol=1e-6, atol=1e-10)
