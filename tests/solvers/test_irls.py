"""The search, on functions whose minima are known."""

import numpy as np
import pytest
from scipy import optimize

from betahat.estimation.irls import Point, Subspace, Tolerances, iterates
from betahat.families.family import read_family


class Function:
    """Half a deviance, with its gradient and Hessian. As in a fit, a last coordinate is never moved."""

    family = read_family("gaussian", "log")

    def __init__(self, value, gradient, hessian):
        self.value, self.gradient, self.hessian = value, gradient, hessian

    def at(self, coefficients, *, observed):
        x = coefficients[:-1]
        hessian = self.hessian(x) if observed else np.eye(len(x))
        score, information = np.append(-self.gradient(x), 0.0), np.pad(hessian, (0, 1))
        return Point(coefficients, 2 * self.value(x), score, information, 1.0)

    def tolerances(self, deviance):
        return Tolerances(1e-12, 1e-20, 1e-14)

    def search(self, start, span=slice(-1)):
        point = self.at(np.append(start, 0.0), observed=True)
        return list(iterates(self, point, Subspace(span, np.eye(len(start) + 1))))


VALLEY = Function(optimize.rosen, optimize.rosen_der, optimize.rosen_hess)
# A full Newton step overshoots by more each time.
FLAT = Function(
    lambda x: np.hypot(x, 1).sum(), lambda x: x / np.hypot(x, 1), lambda x: np.diag(np.hypot(x, 1) ** -3)
)
# A full Newton step leaves the valid region.
WALLED = Function(
    lambda x: np.sum(x - np.log(x)) if x.min() > 0 else np.inf, lambda x: 1 - 1 / x, lambda x: np.diag(x**-2)
)


@pytest.mark.parametrize(
    ("function", "start", "minimum"),
    [(VALLEY, [-1.2, 1], 1), (VALLEY, [0, 3], 1), (FLAT, [3, -1e3], 0), (WALLED, [50, 0.01], 1)],
    ids=["valley", "indefinite", "flat", "walled"],
)
def test_every_step_goes_downhill_to_the_minimum(function, start, minimum):
    *_, last = path = function.search(start)
    assert last.converged
    assert (np.diff([iterate.point.deviance for iterate in path]) <= 1e-14).all()
    assert (last.point.coefficients + last.step)[:-1] == pytest.approx([minimum] * 2, abs=1e-8)


@pytest.mark.parametrize("span", [np.array([1]), np.array([[0.0], [2.0], [0.0]])], ids=["index", "matrix"])
def test_a_search_stays_in_its_subspace(span):
    last = VALLEY.search([3, 0], span)[-1]
    assert last.point.coefficients + last.step == pytest.approx([3, 9, 0])
