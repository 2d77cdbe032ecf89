"""The criteria against their definitions, and their derivatives against differences."""

import numpy as np
import pytest
from support import assert_close

from betahat.estimation.smoothing.criteria import GCV, REML, Quadratic

ROWS, RNG = 40, np.random.default_rng(0)
X, Y = RNG.normal(size=(ROWS, 8)), RNG.normal(size=ROWS)
# The first two overlap, as a tensor product's do. The first column is free, and the last has a fixed penalty.
PENALTIES = np.array([[0, 1, 2, 3, 0, 0, 0, 0], [0, 0, 5, 1, 2, 0, 0, 0], [0, 0, 0, 0, 0, 1, 4, 0]], float)
FIXED, HERE = np.eye(8)[-1], np.array([1.0, 2.5, 3.0])
TILT, EXPECTED = RNG.normal(size=8), X.T * RNG.uniform(0.5, 2, ROWS) @ X


def make(method, size, tilt=0 * TILT, expected=None):
    quadratic = Quadratic(X.T @ X, Y @ X, lambda b: np.square(Y - X @ b).sum(), np.zeros(8), tilt, expected)
    return method(quadratic, PENALTIES, FIXED, ROWS, size, 0.0)


@pytest.fixture(params=[(REML, None), (GCV, None), (GCV, EXPECTED)], ids=["reml", "gcv", "expected"])
def criterion(request, size):
    return make(request.param[0], size, TILT, request.param[1])


def test_definitions():
    ridge = np.exp(HERE) @ PENALTIES + FIXED
    hat = X @ np.linalg.solve(X.T @ X + np.diag(ridge), X.T)
    rss, edf = np.square(Y - hat @ Y).sum(), hat.trace()
    assert_close(make(GCV, ROWS).at(HERE).value, ROWS * np.log(rss / (ROWS - edf) ** 2))
    assert_close(make(GCV, 0).at(HERE).value, rss + 2 * edf)
    # The restricted likelihood of the mixed model whose penalised coefficients are random.
    covariance, free = np.eye(ROWS) + X[:, 1:] / ridge[1:] @ X[:, 1:].T, X[:, 0]
    precision = np.linalg.inv(covariance)
    left = Y - free * (free @ precision @ Y) / (free @ precision @ free)
    restricted = left @ precision @ left + np.linalg.slogdet(covariance)[1] + np.log(free @ precision @ free)
    assert_close(make(REML, 0).at(HERE).value, restricted)


@pytest.mark.parametrize("size", [0, ROWS])
def test_derivatives(criterion):
    gradient, hessian = criterion.slopes(criterion.at(HERE))
    pairs = [(criterion.at(HERE + step), criterion.at(HERE - step)) for step in 1e-4 * np.eye(3)]
    assert_close(gradient, [(up.value - down.value) / 2e-4 for up, down in pairs], 1e-7)
    changes = [criterion.slopes(up).gradient - criterion.slopes(down).gradient for up, down in pairs]
    assert_close(hessian, np.array(changes) / 2e-4, 1e-7)


@pytest.mark.parametrize("size", [0, ROWS])
def test_a_scan_equals_fitting_at_each_point(criterion):
    grid = np.arange(-9.0, 12, 3)
    for place in range(3):
        values = [criterion.at(np.where(np.arange(3) == place, one, HERE)).value for one in grid]
        assert_close(criterion.along(criterion.at(HERE), place, grid), values)
