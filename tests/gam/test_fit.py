"""`gam` by every route, on hard data, and given bad input."""

import pickle

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh


def sample(rows=200):
    rng = np.random.default_rng(0)
    x, z, g = rng.random(rows), rng.normal(size=rows), rng.choice(["a", "b", "c"], rows)
    curve = np.sin(6 * x)
    y, count = curve + z**2 / 3 + rng.normal(size=rows) / 3, rng.poisson(rng.gamma(3, np.exp(curve)))
    return pl.DataFrame({"x": x, "z": z, "g": g, "y": y, "count": count, "w": rng.uniform(1, 2, rows)})


DATA = sample()
MODELS = pytest.mark.parametrize(
    ("formula", "family", "settings"),
    [
        ("y ~ g + s(x, by = g) + s(z, bs = 'ps')", "gaussian", {"weights": "w"}),
        ("y ~ s(x, z, k = 12) + s(g, bs = 're')", "gaussian", {"method": "gcv"}),
        ("count ~ s(x, bs = 'cc') + ti(w, z, k = 3) + offset(log(w))", "poisson", {"knots": {"x": [0, 1]}}),
        ("count ~ te(x, z, k = 4)", "negative_binomial", {"select": True}),
        ("I(count * w) ~ s(x)", "tweedie", {}),
        ("I(count > 2) ~ s(x)", "binomial(probit)", {"method": "gcv"}),
    ],
)


@MODELS
def test_saved_and_pickled(tmp_path, formula, family, settings):
    fit = bh.gam(formula, DATA, family, **settings)
    fit.save(tmp_path / "fit.json")
    for copy in (bh.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert_close(copy.interval(DATA).to_numpy(), fit.interval(DATA).to_numpy())
        assert str(copy.summary()) == str(fit.summary())
        assert copy.lam == fit.lam


@MODELS
def test_streamed(monkeypatch, formula, family, settings):
    monkeypatch.setattr("betahat.data.streams.source.PART_ROWS", 70)
    fit, streamed = (bh.gam(formula, data, family, **settings) for data in (DATA, DATA.lazy()))
    assert_close(streamed.predict(DATA), fit.fitted, 1e-5)
    assert_close([streamed.edf, streamed.aic], [fit.edf, fit.aic], 1e-6)


@MODELS
def test_update_keeps_the_settings(formula, family, settings):
    updated = bh.gam(formula, DATA, family, **settings).update(". ~ . + s(w)", DATA[:150])
    assert_close(updated.fitted, bh.gam(f"{formula} + s(w)", DATA[:150], family, **settings).fitted, 1e-5)


def test_refit_chooses_the_smoothness_again():
    refitted = bh.gam("y ~ s(x)", DATA).refit(DATA["count"])
    assert_close(refitted.fitted, bh.gam("count ~ s(x)", DATA).fitted)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "Gamma(log)"])
@pytest.mark.parametrize("terms", ["0", "1", "x + g"])
def test_without_smooths_it_is_glm(terms, family):
    fit, plain = (fitter(f"I(count + 1) ~ {terms}", DATA, family) for fitter in (bh.gam, bh.glm))
    assert_close(fit.fitted, plain.fitted, 1e-7)
    assert_close(fit.aic, plain.aic)


@pytest.mark.parametrize("term", ["s({})", "s({}, bs = 'cr')", "s({}, bs = 'ps')", "te({}, z)"])
@pytest.mark.parametrize("x", ["x + 1e9", "x * 1e9", "x * 1e-9"])
def test_units_do_not_matter(term, x):
    moved, plain = (bh.gam("y ~ " + term.format(one), DATA) for one in (f"I({x})", "x"))
    assert_close(moved.fitted, plain.fitted, 1e-5)


def test_dates_are_numbers():
    days = DATA.with_columns(day=(1000 * pl.col("x")).cast(pl.Int32))
    dates = days.with_columns(pl.col("day").cast(pl.Date))
    assert_close(bh.gam("y ~ s(day)", dates).fitted, bh.gam("y ~ s(day)", days).fitted, 1e-7)


@pytest.mark.parametrize("method", ["reml", "gcv"])
@pytest.mark.parametrize("response", ["I(2 * x + 1)", "I(0 * x + 3)", "I(0 * x)"])
def test_an_exact_line_stays_a_line(response, method):
    fit = bh.gam(f"{response} ~ s(x) + s(z)", DATA, method=method)
    assert_close(fit.edf, 3, 1e-6)
    with pytest.warns(bh.BetahatWarning, match="essentially perfect"):
        fit.summary()


@pytest.mark.parametrize("terms", ["x + s(x)", "s(x) + s(I(x))", "s(x, by = I(0 * x + 1))"])
def test_repeating_a_term_changes_nothing(terms):
    assert_close(bh.gam(f"y ~ {terms}", DATA).fitted, bh.gam("y ~ s(x)", DATA).fitted, 1e-5)


def test_without_overdispersion_theta_is_infinite():
    formula = "round(3 + 2 * sin(6 * x) + z / 3) ~ s(x)"
    fit = bh.gam(formula, DATA, "negative_binomial")
    assert_close(fit.fitted, bh.gam(formula, DATA, "poisson").fitted, 1e-5)


@pytest.mark.parametrize("method", ["reml", "gcv"])
def test_separation(method):
    with pytest.raises(bh.ConvergenceError, match="separation"):
        bh.gam("I(x > 0.5) ~ s(x)", DATA, "binomial", method=method)
    with pytest.warns(bh.BetahatWarning, match="separate the outcomes"):
        fit = bh.gam("I(abs(x - 0.5) < 0.2) ~ s(x)", DATA, "binomial", method=method)
    assert "separate the outcomes" in fit.summary()


def test_interpolation_is_reported():
    with pytest.warns(bh.BetahatWarning, match="pass through every row"):
        bh.gam("y ~ s(x, sp = 1e-12) + s(z, sp = 1e-12)", DATA[:12])


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(x, k = 500)", "only 200 distinct values of x. Set k to 200 or less"),
        ("s(x, k = 3.5)", "k must be a whole number"),
        ("s(g)", "g holds categories"),
        ("s(I(0 * x))", "is constant in the rows used"),
        ("te(x, z, w, k = 30)", "27,000 columns, too many for memory"),
        ("s(x, bs = 'zz')", "bs must be one of"),
        ("s(x, bs = 'ts')", 'use "tp" with select'),
        ("s(x, z, bs = 'cr')", "takes one variable"),
        ("s(x):g", r"write g \+ s\(x, by = g\)"),
        ("s(x, id = 1)", "give them the same sp"),
        ("s(x, df = 4)", "write k = 5, fx = TRUE"),
        ("s(x, 4)", "Settings go by name"),
        ("s(x, by = 'g')", "without quotes"),
        ("s()", "a variable is needed"),
        ("log(s(x))", "a term of its own"),
    ],
)
def test_bad_terms(terms, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.gam(f"y ~ {terms}", DATA)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"knots": {"X": [0, 1]}}, "in no smooth. Did you mean 'x'"),
        ({"knots": {"x": [0, 1]}}, 'needs bs = "cc"'),
        ({"knots": [0, 1]}, "must be a dict"),
        ({"method": "ML"}, "use their aic"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.gam("y ~ s(x)", DATA, **settings)


@pytest.mark.parametrize("data", [DATA, DATA.lazy()])
def test_knots_for_another_column_are_reported(data):
    with pytest.warns(bh.BetahatWarning, match="knots for 'z'"):
        bh.gam("y ~ s(x) + z", data, knots={"z": [0, 1]})


@pytest.mark.parametrize("fitter", [bh.lm, bh.glm])
def test_other_models_point_to_gam(fitter):
    with pytest.raises(bh.FormulaError, match="Use gam"):
        fitter("y ~ s(x)", DATA)
