"""The kernels behind smooths, against SciPy's splines and the definition of a thin plate."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from betahat.design.smooths.cubic import regression_spline
from betahat.design.smooths.thin_plate import ThinPlate
from betahat.support.jit import Kernel


@pytest.fixture(autouse=True, params=[-np.inf, np.inf], ids=["numpy", "numba"])
def _either_engine(request, monkeypatch):
    monkeypatch.setattr(Kernel, "seconds_uncompiled", request.param)


@pytest.mark.parametrize("crowding", [1, 4])
@pytest.mark.parametrize("rows", [50, 5_000])
def test_a_regression_spline_is_the_natural_spline(rows, crowding):
    knots = np.linspace(0, 2, 12) ** crowding
    x = np.append(knots, np.random.default_rng(0).uniform(-0.5, 2.5, rows) ** 3)
    spline, natural = regression_spline(knots)[0], CubicSpline(knots, np.eye(12), bc_type="natural")
    inside = x.clip(knots[0], knots[-1])
    expected = natural(inside) + natural(inside, 1) * (x - inside)[:, None]
    np.testing.assert_array_equal(spline.locate(x[None])[0], knots.searchsorted(x, side="right"))
    np.testing.assert_allclose(spline.columns(x[None]).T, expected, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(spline.sums(x[None]), expected.sum(axis=0), rtol=1e-9)


def test_values_that_are_not_finite_stay_within_the_cells():
    x = np.resize([np.nan, np.inf, -np.inf, 1e300], 5_000)
    with np.errstate(all="ignore"):
        cells = regression_spline(np.arange(5.0))[0].locate(x[None])[0]
    assert set(cells) == {0, 5}


@pytest.mark.parametrize(
    ("dimension", "radial"), [(2, lambda r: xlogy(r * r, r) / (8 * np.pi)), (3, lambda r: -r / (8 * np.pi))]
)
def test_a_thin_plate_sums_its_radial_functions(dimension, radial):
    rng = np.random.default_rng(0)
    points, weights = rng.random((dimension, 1_500)), rng.standard_normal((301 + dimension, 3))
    centres = points[:, :300]
    terms = np.column_stack([radial(cdist(points.T, centres.T)), np.ones(1_500), points.T])
    found = ThinPlate(np.zeros(dimension), centres, 2, weights).columns(points)
    np.testing.assert_allclose(found.T, terms @ weights, atol=1e-12)


SHAPES = {
    "square": lambda rng, n: rng.random((2, n)),
    "skewed": lambda rng, n: np.array([rng.lognormal(0, 1.5, n), rng.normal(size=n)]),
    "narrow": lambda rng, n: rng.random((2, n)) * [[1e5], [1]],
    "towns": lambda rng, n: (
        np.random.default_rng(1).random((2, 9))[:, np.arange(n) % 9] + rng.normal(0, 1e-4, (2, n))
    ),
    "line": lambda rng, n: np.array([rng.random(n), np.zeros(n)]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_local_series_are_exact_to_rounding(shape):
    rng = np.random.default_rng(0)
    centres, weights, turn = SHAPES[shape](rng, 1_000), rng.standard_normal((1_003, 3)), rng.random((3, 2))
    points = np.hstack([centres, SHAPES[shape](rng, 1_000), 3 * centres[:, :50], [[np.nan], [0]]])
    squares = cdist(points.T, centres.T, "sqeuclidean")
    terms = np.column_stack([xlogy(squares, squares) / (16 * np.pi), np.ones(len(squares)), points.T])
    plate = ThinPlate(np.zeros(2), centres, 2, weights).quickened().times(turn)
    assert len(plate.series.cells) > 8
    errors = np.abs(plate.columns(points).T - terms @ weights @ turn) / (
        np.abs(terms) @ np.abs(weights) @ turn
    )
    assert errors[:-1].max() < 5e-15
    assert np.isnan(errors[-1]).all()
    assert plate.columns(points[:, :0]).shape == (2, 0)
