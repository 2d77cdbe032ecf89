"""`ksmooth` as a fit: R's numbers, the members that every fit has, and bad input."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import assert_close, assert_table

import betahat as bh

X = np.arange(1, 41) * 7 % 41 / 10
DATA = {"x": X, "y": np.sin(X) + np.cos(37 * X) / 3, "z": X**2, "g": ["a", "b"] * 20}
IN_R = "x <- (1:40 * 7) %% 41 / 10; y <- sin(x) + cos(37 * x) / 3"


@pytest.mark.parametrize("kernel", ["box", "normal"])
@pytest.mark.parametrize("bandwidth", [0.2, 0.6, 3])
def test_agrees_with_r_at_the_edges_too(r, kernel, bandwidth):
    fit = bh.ksmooth("y ~ x", DATA, kernel=kernel, bandwidth=bandwidth)
    expected = r(f"local({{{IN_R}; ksmooth(x, y, '{kernel}', {bandwidth}, x.points = -8:48 / 10)$y}})")
    assert_close(fit.predict({"x": np.arange(-8, 49) / 10}), expected, 1e-11)  # R's are stored to 12 digits.


def test_a_wide_local_line_is_lm():
    fit = bh.ksmooth("y ~ log(x)", DATA, bandwidth=1e300, degree=1, weights="z")
    line = bh.lm("y ~ log(x)", DATA, weights="z")
    new = {"x": [9.0, np.nan, 0.5]}
    ours, theirs = (each.interval(new, "empirical", 0.9) for each in (fit, line))
    assert_table(ours, theirs.to_dict())
    table = bh.compare({"smooth": fit, "line": line}, folds=4, seed=1)
    for name in ("df", "r_squared", "cp", "loocv", "cv_error"):
        assert_close(*table[name])


def test_nan_where_nothing_determines_the_value():
    data = {"x": [0.0, 0.0, 5.0, 5.5], "y": [1.0, 3.0, 4.0, 5.0]}
    new = {"x": [2.5, 0.5, 0.0, 5.25]}
    for degree, expected in enumerate([[np.nan, 2, 2, 4.5], [np.nan, np.nan, 2, 4.5]]):
        fit = bh.ksmooth("y ~ x", data, kernel="box", bandwidth=2, degree=degree)
        assert_close(fit.predict(new), expected)
    assert "undefined, with too few neighbours around 2 rows" in fit.summary()
    assert np.isnan(fit.predict({"x": [np.nan]})).all()


def test_interpolation_has_no_standard_error():
    fit = bh.ksmooth("y ~ x", DATA, bandwidth=1e-300)
    assert_close(fit.fitted, DATA["y"])
    assert np.isnan(fit.interval()["std_error"].to_numpy()).all()
    assert "on 0 degrees" in fit.summary()


@pytest.mark.parametrize("name", ["cv", "gcv"])
@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("kernel", ["normal", "box", "tricube"])
def test_replicates_may_want_a_bandwidth_below_most_gaps(kernel, degree, name):
    means = np.array([0, 5, 8, 10, 3]).repeat(2)
    data = {"x": np.array([0, 1, 1.5, 100, 1000]).repeat(2), "y": means + np.tile([0.1, -0.1], 5)}
    fit = bh.ksmooth("y ~ x", data, kernel=kernel, degree=degree, bandwidth=name)
    assert_close(fit.fitted, means, 1e-2)
    assert fit.tuning["criterion"].min() <= 0.04 * (1 + 1e-9)


def test_close_pairs_may_too():
    x = np.append(3.0 ** np.arange(20), 3.0 ** np.arange(13) + 1e-4)
    y = np.cos(9 * x.round()) + np.cos(1000 * np.arange(33)) / 100
    assert_close(bh.ksmooth("y ~ x", {"x": x, "y": y}).fitted, y, 1e-2)


@pytest.mark.parametrize(("name", "x"), [("cv", X), ("cv", X**2), ("gcv", X**2)])
def test_one_lucky_pair_does_not_choose_the_bandwidth(name, x):
    y = np.random.default_rng(0).normal(size=40)
    data = {"x": np.append(x, x[0] + 1e-6), "y": np.append(y, y[0])}
    assert bh.ksmooth("y ~ x", data, bandwidth=name).edf < 5


@pytest.mark.parametrize("kernel", ["normal", "triangular"])
def test_the_search_reaches_the_global_fit(kernel):
    data = {"x": np.arange(30.0), "y": np.arange(30) + (-1.0) ** np.arange(30)}
    fit = bh.ksmooth("y ~ x", data, kernel=kernel, degree=1)
    widest = bh.ksmooth("y ~ x", data, kernel=kernel, degree=1, bandwidth=1e300)
    assert fit.glance()["loocv"][0] == pytest.approx(widest.glance()["loocv"][0], rel=1e-4)


@pytest.mark.parametrize("term", ["I(b - a)", "gap"])
def test_rounding_is_not_a_predictor(term):
    a = np.random.default_rng(0).uniform(1, 1000, 40).round(2)
    data = DATA | {"a": a, "b": (a + 0.1).round(2), "gap": (a + 0.1).round(2) - a}
    with pytest.raises(bh.DataError, match="distinct values"):
        bh.ksmooth(f"y ~ {term}", data)
    for degree in (0, 1):
        fit = bh.ksmooth(f"y ~ {term}", data, bandwidth=1, degree=degree)
        assert_close(fit.fitted, np.full(40, DATA["y"].mean()))


def test_refit_update_and_pickle():
    fit = bh.ksmooth("y ~ f(x)", DATA, bandwidth="gcv", env={"f": np.sqrt}, progress=False)
    other = bh.ksmooth("z ~ sqrt(x)", DATA, bandwidth="gcv")
    assert_close(fit.refit(DATA["z"]).fitted, other.fitted)
    assert fit.update("z ~ .").bandwidth == other.bandwidth != fit.bandwidth
    assert_close(pickle.loads(pickle.dumps(fit)).predict(DATA), fit.fitted)
    assert "chosen by gcv" in repr(fit)
    with pytest.raises(bh.FormulaError, match="one predictor"):
        fit.update(". ~ . + z")


def test_missing_rows_and_zero_weights_are_left_out():
    data = DATA | {"x": np.append(np.nan, X[1:]), "w": np.append(np.ones(39), 0)}
    fit = bh.ksmooth("y ~ x", data, bandwidth=1, weights="w")
    rest = bh.ksmooth("y ~ x", {name: values[1:-1] for name, values in DATA.items()}, bandwidth=1)
    assert_close(fit.fitted, rest.fitted)
    assert_table(fit.tuning, {"bandwidth": [1.0], "edf": [rest.edf], "criterion": rest.glance()["gcv"]})


def test_a_small_problem_does_not_load_numba():
    code = (
        "import sys, betahat as bh; x = list(range(100));"
        "bh.ksmooth('y ~ x', {'x': x, 'y': x}, bandwidth=9).fitted; assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        *[("y ~ x", {"bandwidth": h}, "above zero") for h in (0, -1, np.nan, np.inf, "aic", None, True, [1])],
        ("y ~ x", {"kernel": "gauss"}, "kernel must be one of"),
        ("y ~ x", {"degree": 2}, "degree must be one of"),
        ("y ~ x", {"scale": "sd"}, "scale must be one of"),
        ("y ~ x", {"weights": -X}, "weights"),
        ("y ~ x + z", {}, "one predictor.*x, z"),
        ("y ~ x:z", {}, "one predictor"),
        ("y ~ 1", {}, "one predictor.*none"),
        ("y ~ 0 + x", {}, "intercept"),
        ("y ~ x + offset(z)", {}, "no offset"),
        ("y ~ g", {}, "g is a factor"),
        ("y ~ ns(x, 3)", {}, "basis"),
        ("y ~ poly(x, 2)", {}, "basis"),
        ("g ~ x", {}, "response g"),
        ("y ~ I(0 * x)", {}, "at least 2 distinct values"),
        ("y ~ I(1e200 * x)", {}, "Rescale"),
        ("I(1e200 * y) ~ x", {}, "Rescale"),
    ],
)
def test_bad_input(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ksmooth(formula, DATA, **options)
