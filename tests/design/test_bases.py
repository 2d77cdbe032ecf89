"""`bh.ns`, `bh.bs` and `bh.poly` outside a formula."""

import numpy as np
import pytest
from r_answers import DATA, digest
from scipy.interpolate import BSpline
from support import assert_close

import betahat as bh


@pytest.mark.parametrize(
    ("basis", "options", "in_r"),
    [
        (bh.ns, {"df": 4}, "ns(d$x, 4)"),
        (bh.ns, {"knots": [4], "boundary_knots": [2, 8]}, "ns(d$x, knots = 4, Boundary.knots = c(2, 8))"),
        (bh.ns, {"df": 3, "intercept": True}, "ns(d$x, 3, intercept = TRUE)"),
        (bh.bs, {"df": 6}, "bs(d$x, 6)"),
        (bh.bs, {"knots": [3, 6], "degree": 2}, "bs(d$x, knots = c(3, 6), degree = 2)"),
        (bh.poly, {"degree": 4}, "poly(d$x, 4)"),
        (bh.poly, {"degree": 2, "raw": True}, "poly(d$x, 2, raw = TRUE)"),
    ],
)
def test_against_r(r, basis, options, in_r):
    assert_close(digest(basis(DATA["x"], **options)), r(f"digest({in_r})"))


@pytest.mark.parametrize("degree", [1, 2, 3, 6])
@pytest.mark.parametrize("count", [0, 3, 70])
def test_b_splines_against_scipy(degree, count):
    rng = np.random.default_rng(count)
    knots = np.sort(rng.random(count))
    x = np.concatenate([[0, 1], knots, rng.random(100)])
    expected = BSpline.design_matrix(x, np.r_[[0] * (degree + 1), knots, [1] * (degree + 1)], degree)
    assert_close(bh.bs(x, knots=knots, degree=degree, intercept=True), expected.toarray(), 1e-13)


def test_polynomials_are_orthonormal_far_from_zero():
    basis = np.column_stack([np.full(100, 0.1), bh.poly(1e6 + np.arange(100), 12)])
    assert_close(basis.T @ basis, np.eye(13))


@pytest.mark.parametrize("basis", [bh.ns, bh.bs, bh.poly])
def test_a_missing_value_gives_a_missing_row(basis):
    x = DATA["x"].to_numpy()
    assert_close(basis(np.r_[np.nan, x], 4), np.vstack([np.full(4, np.nan), basis(x, 4)]))
