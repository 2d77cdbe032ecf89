"""Every smoother against its definition, by direct sums and by the compiled sweep."""

import numpy as np
import pytest
from support import assert_close

import betahat as bh
from betahat.solvers.smoothing import neighbours, sweep
from betahat.solvers.smoothing.shapes import SHAPES
from betahat.support.jit import Kernel

KERNELS = {
    "box": np.ones_like,
    "normal": lambda u: np.exp(-(u**2) / 2),
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
    "triangular": lambda u: np.maximum(1 - u, 0),
    "biweight": lambda u: np.maximum(1 - u**2, 0) ** 2,
    "tricube": lambda u: np.maximum(1 - u**3, 0) ** 3,
}


def smoother_matrix(x, w, at, kernel, h, degree, leave_out=False):
    """A row of weights on y for each target, on the unit scale."""
    reach, at = 4 * h if kernel == "normal" else h, at[:, None]
    k = w * KERNELS[kernel](np.abs(x - at) / h) * ((x >= at - reach) & (x <= at + reach))
    if leave_out:
        np.fill_diagonal(k, 0)
    with np.errstate(all="ignore"):
        shares = k / k.sum(axis=1, keepdims=True)
        if not degree:
            return shares
        origin = x[k.argmax(axis=1), None]
        mean = (shares * (x - origin)).sum(axis=1, keepdims=True)
        u, target = x - origin - mean, at - origin - mean
        tilt = np.where(target == 0, 0, target / (shares * u * u).sum(axis=1, keepdims=True))
        return np.where(np.isfinite(tilt), shares * (1 + tilt * u), np.nan)


def sample(kind, n=150):
    rng = np.random.default_rng(1)
    x, w = rng.uniform(0, 10, n), np.ones(n)
    y = np.sin(x) + 0.3 * rng.normal(size=n)
    if kind == "far":
        x += 1e11
    if kind == "outliers":
        x[:4] = -1e9, 1e12, 1e12 + 0.5, 30
    if kind in ("ties", "weighted ties"):
        x = np.round(2 * x) / 2
    if kind in ("weights", "weighted ties"):
        w = 10 ** rng.uniform(-12, 12, n)
    if kind == "one heavy":
        w[7] = 1e15
    if kind == "thin edge":
        x = np.append(x[2:] * 1e-4, [1.0001, -0.9995])
    return x, y, w


@pytest.fixture(params=["direct", "swept"])
def tier(request, monkeypatch):
    monkeypatch.setattr(neighbours, "FEW_PAIRS", np.inf if request.param == "direct" else 1000)
    monkeypatch.setattr(neighbours, "_PAIRS_AT_ONCE", 5000)


def assert_each_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.usefixtures("tier")
@pytest.mark.parametrize(
    "kind", ["plain", "far", "outliers", "ties", "weights", "weighted ties", "one heavy", "thin edge"]
)
@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("kernel", KERNELS)
def test_against_the_direct_sum(kernel, degree, kind):
    x, y, w = sample(kind)
    at = np.concatenate([x[:20], x[:40] + 0.37, np.median(x) + np.linspace(-11, 11, 45)])
    for h in (0.07, 1.0, 300.0):
        options = {"kernel": kernel, "bandwidth": h, "degree": degree, "scale": "unit", "weights": w}
        fit = bh.ksmooth("y ~ x", {"x": x, "y": y}, **options)
        at_rows, new = (smoother_matrix(x, w, targets, kernel, h, degree) for targets in (x, at))
        assert_each_close(fit.fitted, at_rows @ y)
        assert_each_close(fit.augment()["hat"], at_rows.diagonal())
        assert_each_close(fit.edf, at_rows.trace())
        band = fit.interval({"x": at})
        assert_each_close(band["fit"], new @ y)
        np.testing.assert_allclose(band["std_error"], fit.sigma * np.sqrt(new**2 @ (1 / w)), rtol=1e-9)
        left_out = smoother_matrix(x, w, x, kernel, h, degree, leave_out=True) @ y
        assert_each_close(fit.glance()["loocv"][0], np.mean(w * (y - left_out) ** 2))


@pytest.mark.parametrize("kernel", ["normal", "tricube"])
def test_the_sweep_is_the_same_uncompiled(kernel):
    x, y, w = sample("weights", 30)
    x, series = np.sort(x), SHAPES[kernel].series()
    windows = x.searchsorted(x - 3), np.arange(30)
    sums = np.zeros((2, 7, 30))
    for out, form in zip(sums, (sweep.add_sums_below.source, sweep.add_sums_below.compiled), strict=True):
        shape = series.coefficients, series.is_normal, 3 * series.unit
        form(out, x, y, w, x, *windows, *shape, *sweep.workspace(out, series.coefficients))
    # The two add in different orders, and rows 0 and 3 are the sizes that bound their rounding.
    assert (np.abs(sums[0] - sums[1]) <= 1e-15 * series.growth * (sums[0, 0] + sums[0, 3])).all()


@pytest.mark.parametrize(
    ("kind", "h"),
    [("plain", 2), ("far", 2), ("outliers", 2), ("outliers", 4e9), ("weights", 2), ("one heavy", 2)],
)
@pytest.mark.parametrize("kernel", ["normal", "tricube"])
def test_large_samples_need_few_direct_sums(kernel, kind, h, monkeypatch):
    pairs, of_pairs = [], neighbours._of_pairs

    def counted(points, *rest):
        pairs.append(len(points.x))
        return of_pairs(points, *rest)

    monkeypatch.setattr(neighbours, "_of_pairs", counted)
    x, y, w = sample(kind, 20_000)
    fit = bh.ksmooth("y ~ x", {"x": x, "y": y}, kernel=kernel, bandwidth=h, degree=1, scale="unit", weights=w)
    assert_each_close(fit.fitted[:30], smoother_matrix(x, w, x[:30], kernel, h, 1) @ y)
    assert sum(pairs) < 100 * len(x)


@pytest.mark.parametrize("kernel", KERNELS)
def test_quartiles_lie_at_a_quarter_of_the_bandwidth(kernel):
    x = (np.arange(-20_000, 20_000) + 0.5) / 10_000
    fit = bh.ksmooth("y ~ x", {"x": x, "y": 1.0 * (np.abs(x) < 0.25)}, kernel=kernel, bandwidth=1)
    assert_close(fit.predict({"x": [0.0]}), [0.5], 1e-4 if kernel == "normal" else 1e-7)


@pytest.mark.parametrize(
    ("kernel", "degree", "kind"), [("normal", 0, "plain"), ("biweight", 1, "outliers"), ("normal", 1, "ties")]
)
@pytest.mark.parametrize("name", ["cv", "gcv"])
def test_a_tuned_bandwidth_minimises_the_criterion(name, kernel, degree, kind):
    x, y, _ = sample(kind, 60)
    w = np.linspace(1, 3, 60)

    def criterion(h):
        matrix = smoother_matrix(x, w, x, kernel, h, degree, leave_out=name == "cv")
        predicted = np.where(np.isnan(matrix @ y), (w @ y - w * y) / (w.sum() - w), matrix @ y)
        return np.mean(w * (y - predicted) ** 2) / (1 if name == "cv" else (1 - matrix.trace() / 60) ** 2)

    options = {"kernel": kernel, "bandwidth": name, "degree": degree, "scale": "unit", "weights": w}
    fit = bh.ksmooth("y ~ x", {"x": x, "y": y}, **options)
    assert fit.tuning.columns == ["bandwidth", "edf", "criterion"]
    assert_close(fit.tuning["criterion"].min(), criterion(fit.bandwidth))
    rivals = [*np.geomspace(0.1, 20, 100), 0.999 * fit.bandwidth, 1.001 * fit.bandwidth]
    assert criterion(fit.bandwidth) <= min(map(criterion, rivals))


def test_the_digits_do_not_depend_on_what_ran_before(monkeypatch):
    x, y, _ = sample("plain", 600)
    fitted = []
    for seconds in (-np.inf, np.inf):
        monkeypatch.setattr(Kernel, "seconds_uncompiled", seconds)
        fitted.append(bh.ksmooth("y ~ x", {"x": x, "y": y}, bandwidth=float(np.ptp(x))).fitted)
    np.testing.assert_array_equal(*fitted)


@pytest.mark.parametrize("kernel", ["box", "tricube"])
def test_windows_found_in_one_pass_hold_the_same_points(kernel, monkeypatch):
    monkeypatch.setattr(neighbours, "_TARGETS_WORTH_MERGING", 0)
    rng = np.random.default_rng(0)
    x, y = rng.integers(60, size=200) / 4, rng.normal(size=200)
    fit = bh.ksmooth("y ~ x", {"x": x, "y": y}, kernel=kernel, bandwidth=1, scale="unit")
    assert_each_close(fit.fitted, smoother_matrix(x, np.ones(200), x, kernel, 1, 0) @ y)


def test_a_large_sample_is_tuned_on_the_criterion_of_its_own_rows():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=8000).round(4), rng.uniform(1, 3, 8000)
    data = {"x": x, "y": 5 + np.sin(3 * x) + rng.normal(size=8000)}
    fit = bh.ksmooth("y ~ x", data, bandwidth="gcv", weights=w)
    given = [
        bh.ksmooth("y ~ x", data, bandwidth=fit.bandwidth * times, weights=w).tuning["criterion"][0]
        for times in (1, 0.1, 0.5, 0.95, 1.05, 2, 10)
    ]
    assert given[0] == min(given)
    assert min(fit.tuning["criterion"]) == pytest.approx(given[0], rel=1e-12)
