import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from support import assert_close

import betahat as bh


def sample(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    x, z, t = rng.uniform(1, 4, rows), rng.normal(size=rows), rng.uniform(0.5, 2, rows)
    g = rng.choice(list("abc"), rows)
    mean = np.exp(0.3 * x + 0.2 * z + 0.3 * (g == "b"))
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "t": t,
            "g": g,
            "k": rng.integers(1, 4, rows),
            "flag": rng.random(rows) < 0.4,
            "y": mean + rng.normal(size=rows),
            "count": rng.poisson(mean * t),
            "event": 1 * (rng.random(rows) < mean / (3 + mean)),
        }
    )


DATA = sample()
FITS = {
    "interaction": lambda d: bh.lm("y ~ ns(x, 3) * g + z", d),
    "two numbers": lambda d: bh.lm("y ~ poly(x, 2) * z + I(x / t) + g", d, weights="t"),
    "aliased": lambda d: bh.lm("y ~ x + z + I(2 * z) + g", d),
    "moving offset": lambda d: bh.glm("count ~ g * log(x) + z + offset(log(t * x))", d, family="poisson"),
    "fixed offset": lambda d: bh.glm("count ~ g + x + z + offset(log(t))", d, family="poisson"),
    "logistic": lambda d: bh.glm("event ~ bs(x, df = 4) + g:z", d, family="binomial"),
    "penalized": lambda d: bh.penalized("y ~ ns(x, 5) + g + z", d, penalty={"ns(x, 5)": 1}, lam=2.0),
    "nnet": lambda d: bh.nnet("y ~ x + z + g", d, hidden=2, seed=1),
}


def by_prediction(predict, data, table, names):
    return [np.mean(predict(data.assign(**row))) for row in table[names].to_dict("records")]


@pytest.mark.parametrize("names", [["x"], ["g"], ["x", "g"], ["z", "x"]], ids="+".join)
@pytest.mark.parametrize("model", FITS)
def test_it_is_the_mean_prediction(model, names):
    data = DATA.assign(z=DATA.z.mask(DATA.index % 17 == 3))
    fit = FITS[model](data)
    grid = {name: [1.5, 2.0, 3.5] for name in names if name != "g"}
    table = bh.partial_dependence(fit, names, grid)
    assert len(table) == 3 ** len(names)
    assert_close(table.estimate, by_prediction(fit.predict, data.dropna(), table, names))


@pytest.mark.parametrize(
    "fit",
    [
        lambda: bh.nls("y ~ a * exp(b * x + c * z)", DATA, start={"a": 1, "b": 0.2, "c": 0}),
        lambda: bh.ksmooth("y ~ x", DATA, bandwidth=0.4),
    ],
)
def test_curves_are_averaged_too(fit):
    table = bh.partial_dependence(fit := fit(), "x", [1.5, 3.0])
    assert_close(table.estimate, by_prediction(fit.predict, DATA, table, ["x"]))


def test_the_standard_error_is_the_delta_methods():
    fit = bh.glm("count ~ x * z + offset(log(t))", DATA, family="poisson", vcov="HC1")
    table = bh.partial_dependence(fit, "x", [1.0, 3.0], level=0.9)
    for row in table.itertuples():
        matrix = np.column_stack([np.ones(len(DATA)), np.full(len(DATA), row.x), DATA.z, row.x * DATA.z])
        gradient = (DATA.t.to_numpy() * np.exp(matrix @ np.asarray(fit.coef))) @ matrix / len(DATA)
        assert_close(row.std_error, np.sqrt(gradient @ np.asarray(fit.vcov) @ gradient))
        assert_close(np.log(row.conf_high / row.estimate), 1.6448536269514722 * row.std_error / row.estimate)


def test_a_nonlinear_fit_of_a_line_has_the_linear_models_band():
    curve = bh.nls("y ~ a + b * x + c * x * z", DATA, start={"a": 0, "b": 0, "c": 0})
    line = bh.lm("y ~ x + x:z", DATA)
    assert_close(bh.partial_dependence(curve, "x").to_numpy(), bh.partial_dependence(line, "x").to_numpy())


def test_default_grids():
    fit = bh.lm("y ~ x + factor(k) + flag + g", DATA)
    grid = bh.partial_dependence(fit, "x").x
    assert (len(grid), grid.min(), grid.max()) == (50, DATA.x.min(), DATA.x.max())
    for name, values in {"k": [1, 2, 3], "flag": [False, True], "g": ["a", "b", "c"]}.items():
        table = bh.partial_dependence(fit, name)
        assert list(table[name]) == values
        assert_close(table.estimate, by_prediction(fit.predict, DATA, table, [name]))


@pytest.mark.parametrize(
    ("response", "family", "link", "grid"),
    [
        *(("event", "binomial", link, [-60, 0, 2, 20, 60, 300]) for link in ("logit", "probit", "cloglog")),
        ("count", "poisson", "log", [-30, 2, 30]),
        ("count", "poisson", "sqrt", [-2, 2, 30]),
        ("I(count + 1)", "gamma", "inverse", [-30, 2, 6]),
    ],
)
def test_with_one_predictor_the_band_is_the_predictions(response, family, link, grid):
    fit = bh.glm(f"{response} ~ x", DATA, family, link=link)
    table, band = bh.partial_dependence(fit, "x", grid), fit.interval({"x": grid})
    np.testing.assert_allclose(table.conf_low, band["lower"], rtol=1e-5)
    np.testing.assert_allclose(table.conf_high, band["upper"], rtol=1e-5)


def test_a_band_of_probabilities_stays_between_zero_and_one():
    table = bh.partial_dependence(bh.glm("event ~ x + z", DATA[:40], "binomial"), "x", np.arange(-20, 20))
    assert (np.diff(table[["conf_low", "estimate", "conf_high"]], prepend=0, append=1) > 0).all()


@pytest.mark.parametrize(
    "terms",
    [
        "day + factor(day %% 7)",
        "log(day) + factor(day %% 7)",
        "day + I(day %% 7 == 0)",
        "day + I(day %in% c(10, 20))",
        "sqrt((day - 40)^2 - 25)",
    ],
)
def test_default_grids_hold_only_values_that_the_formula_can_use(terms):
    day = np.r_[1:31, 50:402].astype(float)
    fit = bh.lm(f"y ~ {terms} + z", {"day": day, "z": np.sin(day), "y": np.cos(day)})
    for x in ("day", ["day", "z"]):
        table = bh.partial_dependence(fit, x)
        assert np.isin(table["day"], day).all()
        assert np.isfinite(np.asarray(table["estimate"])).all()
    assert list(bh.partial_dependence(fit, "day")["day"]) == list(day)
    for figure in (bh.plot.effect(fit, "day"), bh.plot.effects(fit), bh.plot.partial_dependence(fit, "day")):
        x, y = max((line.get_xydata() for line in figure.axes[0].lines if line.get_ls() == "-"), key=len).T
        assert np.isin(x, day).all()
        assert np.isfinite(y).all()


def test_polars_in_gives_polars_out():
    data = pl.DataFrame(DATA.to_dict("list"))
    table = bh.partial_dependence(FITS["logistic"](data), ["x", "g"])
    assert isinstance(table, pl.DataFrame)
    assert_close(table["estimate"], bh.partial_dependence(FITS["logistic"](DATA), ["x", "g"]).estimate)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_band_covers_as_stated(family):
    rng, trials, grid = np.random.default_rng(5), 1_000, np.array([-1.0, 0.0, 1.0])
    z = rng.normal(size=150)
    x = 0.6 * z + 0.8 * rng.normal(size=150)
    inverse_link = np.exp if family == "poisson" else np.asarray

    def mean(x):
        return inverse_link(1 + 0.4 * x - 0.2 * x**2 + 0.3 * x * z)

    truth, covered = np.array([mean(value).mean() for value in grid]), 0
    for _ in range(trials):
        y = rng.poisson(mean(x)) if family == "poisson" else rng.normal(mean(x))
        fit = bh.glm("y ~ x * z + I(x^2)", {"x": x, "y": y, "z": z}, family=family)
        table = bh.partial_dependence(fit, "x", grid)
        covered += (np.asarray(table["conf_low"]) < truth) & (truth < np.asarray(table["conf_high"]))
    assert np.abs(covered / trials - 0.95).max() < 3 * np.sqrt(0.95 * 0.05 / trials)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_estimators_get_the_table_that_they_know(library):
    features = DATA[["z", "x"]]
    trees = HistGradientBoostingRegressor(max_iter=5).fit(library(features.to_dict("list")), DATA.y)
    table = bh.partial_dependence(trees, "x", [1.5, 3.0], data=library(DATA.to_dict("list")), response="y")
    assert list(table.columns) == ["x", "estimate"]
    assert_close(table["estimate"], [trees.predict(features.assign(x=x)).mean() for x in (1.5, 3.0)])


def test_an_estimator_fitted_to_a_matrix_takes_the_columns_in_order():
    line = LinearRegression().fit(DATA[["z", "x"]].to_numpy(), DATA.y)
    table = bh.partial_dependence(line, "x", data=DATA[["z", "y", "x"]], response="y")
    assert_close(table.estimate, bh.partial_dependence(bh.lm("y ~ x + z", DATA), "x", table.x).estimate)


def test_an_estimator_that_predicts_incomplete_rows_keeps_them():
    data = DATA.assign(z=DATA.z.mask(DATA.z > 0.3))
    trees = HistGradientBoostingRegressor(max_iter=5).fit(data[["x", "z"]], data.y)
    table = bh.partial_dependence(trees, "x", [2.0], data=data, response="y")
    assert_close(table.estimate, [trees.predict(data[["x", "z"]].assign(x=2.0)).mean()])


def test_codes_and_dates_reach_an_estimator_as_themselves():
    data = DATA.assign(code=DATA.index % 40, day=pd.date_range("2020-01-01", periods=len(DATA)))
    months = FunctionTransformer(lambda table: table.day.dt.month.to_frame())
    columns = make_column_transformer((OneHotEncoder(), ["code"]), (months, ["day"]))
    pipeline = make_pipeline(columns, LinearRegression()).fit(data[["code", "day"]], data.y)
    table = bh.partial_dependence(pipeline, "code", data=data, response="y")
    assert list(table.code) == list(range(40))
    ends = bh.partial_dependence(pipeline, "day", data=data, response="y").estimate.iloc[[0, -1]]
    assert_close(ends, [pipeline.predict(data.assign(day=day)).mean() for day in data.day.iloc[[0, -1]]])


def test_a_classifier_gives_the_probability_of_its_second_class():
    data = DATA.assign(event=np.where(DATA.event, "yes", "no"))
    model = LogisticRegression().fit(data[["x", "z"]], data.event)
    table = bh.partial_dependence(model, "x", [2.0], data=data, response="event")
    assert_close(table.estimate, [model.predict_proba(data[["x", "z"]].assign(x=2.0))[:, 1].mean()])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("t",), "t"),
        (("g", ["d"]), "d"),
        (("x", [1, np.nan]), "none missing"),
        ((["x", "z", "g"],), "one or two"),
        ((["x", "z"], [np.arange(400), np.arange(400)]), "100,000 points"),
    ],
)
def test_bad_requests_name_their_cause(arguments, message):
    with pytest.raises(bh.BetahatError, match=rf"\b{message}\b"):
        bh.partial_dependence(FITS["interaction"](DATA), *arguments)
