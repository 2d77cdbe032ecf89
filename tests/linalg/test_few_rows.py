"""Few rows are summed as dense columns, and many by their cells. Both give the textbook's answer."""

import numpy as np
import pytest

import betahat as bh

FORMULAS = [
    "ns(x, 4) + z + g",
    "bs(x, 5) * h + g",
    "ns(x, 3):g + ns(z, 3)",
    "g * h + x",
    "0 + g + g:x",
    "C(g, sum) + ordered(h) * z",
    "ns(x, 3) + x + g + I(g == 'a')",
]


@pytest.fixture(params=[0, np.inf], ids=["cells", "dense"])
def _route(request, monkeypatch):
    monkeypatch.setattr("betahat.linalg.block._FEW_PRODUCTS", request.param)


@pytest.mark.usefixtures("_route")
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("right", FORMULAS)
def test_fits_and_errors_equal_those_of_the_whole_matrix(right, family):
    random = np.random.default_rng(1)
    x, z = random.normal(size=(2, 240))
    data = {"x": x, "z": z, "w": random.uniform(1, 2, 240), "y": random.poisson(np.exp(2 + x / 3))}
    data |= {"g": np.tile(list("abcdefgh"), 30), "h": np.tile(list("pqr"), 80)}
    fit = bh.glm(f"y ~ {right}", data, family, weights="w")

    matrix = fit.model_matrix().to_numpy()[:, np.isfinite(np.asarray(fit.coef))]
    assert matrix.shape[1] == np.linalg.matrix_rank(fit.model_matrix().to_numpy())
    slope = fit.fitted if family == "poisson" else 1.0
    covariance = fit.dispersion * np.linalg.inv(matrix.T * (data["w"] * slope) @ matrix)
    score = matrix.T @ (data["w"] * (data["y"] - fit.fitted))
    assert score @ covariance @ score < 1e-14
    expected = slope * np.sqrt(np.vecdot(matrix @ covariance, matrix))
    np.testing.assert_allclose(fit.interval(data)["std_error"], expected, rtol=1e-7)
