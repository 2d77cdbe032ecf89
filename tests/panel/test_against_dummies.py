"""Absorbing a factor changes nothing but the speed."""

import datetime
import pickle

import numpy as np
import polars as pl
import pytest
from support import assert_close, assert_table

import betahat as bh
from panel import FIRMS

DATA = FIRMS.filter(pl.col("firm") < 40, pl.col("firm") != 7)


def assert_same(absorbed, dummies, data):
    rows = [list(dummies.coef).index(name) for name in absorbed.coef]
    assert (absorbed.nobs, absorbed.df_residual) == (dummies.nobs, dummies.df_residual)
    assert_close(absorbed.coef, np.asarray(dummies.coef)[rows], 1e-7)
    # A GLM's classical covariance has fixest's small-sample correction.
    is_linear = (absorbed.family, absorbed.link) == ("gaussian", "identity")
    correction = (
        1 if is_linear or absorbed.estimates.is_robust else (absorbed.nobs - 1) / absorbed.df_residual
    )
    assert_close(absorbed.vcov, correction * dummies.vcov[np.ix_(rows, rows)], 1e-6)
    assert_close(absorbed.fitted, dummies.fitted, 1e-7)
    assert_close(absorbed.predict(data), dummies.predict(data), 1e-7)
    for name in ("deviance", "null_deviance", "aic", "dispersion"):
        assert getattr(absorbed, name) == pytest.approx(getattr(dummies, name), nan_ok=True), name


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("terms", ["x + p", "f * x + ns(p, 3)", "poly(x, 2) + offset(log(w))", "1"])
@pytest.mark.parametrize(
    ("absorbed", "dummies"),
    [
        ("state", "factor(state)"),
        ("state + year + shift", "factor(state) + factor(year) + shift"),
        ("shift^I(year > 2003) + state", "shift * I(year > 2003) + factor(state)"),
    ],
)
def test_any_terms(seed, terms, absorbed, dummies):
    data = DATA.filter(pl.col("state") < 10).sample(fraction=0.9, seed=seed)
    response, family = [("y", "gaussian"), ("count", "poisson"), ("won", "binomial"), ("w", "gamma")][seed]
    options = {"link": "log"} if family == "gamma" else {}
    options |= {"weights": "w", "vcov": "HC1"} if seed < 2 else {}
    if family == "gamma":
        terms = terms.replace("log(w)", "q / 9")
    fits = [
        bh.glm(f"{response} ~ {right}", data, family, **options)
        for right in (f"{terms} | {absorbed}", f"{dummies} + {terms.replace('f * x', 'f + x + f:x')}")
    ]
    assert_same(*fits, data)
    assert repr(fits[0].summary())


@pytest.mark.parametrize(
    "absorbed", ["firm + period", "firm + state", "state + period + firm", "year + shift + period"]
)
def test_degrees_of_freedom_of_disconnected_groups(absorbed):
    data = DATA.with_columns(period=pl.col("year") + 10 * (pl.col("state") % 3))
    dummies = " + ".join(f"factor({name})" for name in absorbed.split(" + "))
    assert_same(bh.lm(f"y ~ x | {absorbed}", data), bh.lm(f"y ~ {dummies} + x", data), data)


def test_no_prediction_across_disconnected_groups():
    fit = bh.lm(
        "y ~ x | firm + period", DATA.with_columns(period=pl.col("year") + 10 * (pl.col("firm") > 15))
    )
    with pytest.warns(bh.BetahatWarning, match="Nothing connects"):
        found = fit.predict({"x": [0, 0], "firm": [1, 1], "period": [2003, 2013]})
    assert np.isnan(found).tolist() == [False, True]


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_a_predictor_that_the_effects_determine(response, family):
    data = DATA.with_columns(age=pl.col("year") - pl.col("firm") / 7)
    with pytest.warns(bh.BetahatWarning, match="no estimate for age"):
        fit = bh.glm(f"{response} ~ age + x | firm + year", data, family)
    assert_same(fit, bh.glm(f"{response} ~ factor(firm) + factor(year) + age + x", data, family), data)
    with pytest.warns(bh.BetahatWarning):
        assert np.isnan(bh.slopes(fit)["std_error"].to_numpy()).tolist() == [True, False]


IDENTIFIERS = {
    "text": "firm " + pl.col("firm").cast(pl.String),
    "categories": pl.col("firm").cast(pl.String).cast(pl.Categorical),
    "dates": pl.lit(datetime.date(2020, 1, 1)) + pl.duration(days=pl.col("firm")),
    "times": pl.lit(datetime.datetime(2020, 1, 1, 9, 30)) + pl.duration(hours=pl.col("firm")),
    "long": pl.col("firm") + 2**60,
    "unsigned": pl.col("firm").cast(pl.UInt64) + pl.lit(2**63, pl.UInt64),
    "fractions": pl.col("firm") / -10,
}


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("crossed", ["", "^I(year > 2003)"])
@pytest.mark.parametrize("kind", IDENTIFIERS)
def test_identifiers(kind, crossed, has_gaps, tmp_path):
    data = DATA.with_columns(firm=pl.when((pl.col("z1") < 1.5) | (not has_gaps)).then("firm"))
    expected = bh.lm(f"y ~ x | firm{crossed}", data)
    data = data.with_columns(id=IDENTIFIERS[kind])
    if has_gaps and kind in ("long", "unsigned"):  # A column with gaps is read as floats.
        with pytest.raises(bh.DataError, match="Store them as text"):
            bh.lm(f"y ~ x | id{crossed}", data)
        return
    fit = bh.lm(f"y ~ x | id{crossed}", data)
    assert fit.df_residual == expected.df_residual
    assert fit.fixef()["level"].n_unique() == len(expected.fixef())
    fit.save(tmp_path / "model.json")
    for copy in (fit, bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert_close(copy.predict(data, unseen="missing"), expected.predict(data, unseen="missing"))
        assert copy.fixef().equals(fit.fixef())
    if kind in ("dates", "times", "long") and not crossed:
        assert fit.fixef()["level"][0] == str(data["id"].min())


@pytest.mark.parametrize("options", [{}, {"vcov": "HC1", "weights": "w"}, {"cluster": "state"}])
@pytest.mark.parametrize("formula", ["y ~ x + f | firm + shift^year", "y ~ x | firm | p ~ z1 + z2"])
def test_streamed_files(formula, options, tmp_path):
    for place, part in enumerate(FIRMS.iter_slices(70)):
        part.write_parquet(tmp_path / f"{place}.parquet")
    streamed, held = (bh.lm(formula, data, **options) for data in (bh.read(tmp_path, stream=True), FIRMS))
    assert streamed.model.is_streamed
    assert_same(streamed, held, DATA)
    assert repr(streamed.summary()) == repr(held.summary())
    assert_table(streamed.fixef(), held.fixef().to_dict(as_series=False), 1e-6)
    assert_close(bh.slopes(streamed)["std_error"], bh.slopes(held)["std_error"], 1e-6)


@pytest.fixture(scope="module")
def pair():
    return bh.lm("y ~ f * x | firm + year", DATA), bh.lm("y ~ factor(firm) + factor(year) + f * x", DATA)


def test_tests_of_terms(pair):
    fit, dummies = pair
    for kind in (1, 2, 3):
        assert_close(bh.anova(fit, type=kind)["statistic"], bh.anova(dummies, type=kind)["statistic"][2:-1])
    ours, theirs = (bh.anova(one.update(". ~ . - f:x"), one) for one in pair)
    assert_table(ours, theirs.to_dict(as_series=False))
    assert_close(*(bh.wald(one, "x = fb")["p_value"] for one in pair))
    table = bh.compare(dict(zip("ab", pair, strict=True)))
    for name in ("df", "adj_r_squared", "aic", "bic"):
        assert table[name][0] == pytest.approx(table[name][1])


def test_effects(pair):
    fit, dummies = pair
    assert_table(bh.slopes(fit), bh.slopes(dummies, ["f", "x"]).to_dict(as_series=False), 1e-6)
    curve = bh.partial_dependence(dummies, "x", [-1, 2])
    assert_table(bh.partial_dependence(fit, "x", [-1, 2]), curve.to_dict(as_series=False))
    assert_table(
        *(bh.emmeans(fit, "f").contrast(), bh.emmeans(dummies, "f").contrast().to_dict(as_series=False))
    )
    # At the effects' mean over the rows, a marginal mean of a linear model is its partial dependence.
    means = bh.partial_dependence(dummies, "f").select("estimate", "std_error", "conf_low")
    assert_table(bh.emmeans(fit, "f").tidy(), means.to_dict(as_series=False))


def test_members_of_a_plain_fit(pair):
    fit, dummies = pair
    assert fit.model_matrix().equals(dummies.model_matrix().select(list(fit.coef)))
    for new in (None, DATA[:5]):
        assert_close(fit.predict_terms(new), dummies.predict_terms(new).select(fit.terms), 1e-7)
    assert_same(*(one.refit(DATA["p"]) for one in pair), DATA)
    assert_same(*(one.update(". ~ . + q", weights="w") for one in pair), DATA)


def test_a_family_with_a_parameter():
    fit, dummies = (
        bh.glm(formula, DATA, "negative_binomial", theta=2).update(theta=3)
        for formula in ("count ~ x | state", "count ~ x + factor(state)")
    )
    assert (fit.theta, fit.power) == (3, None)
    assert_same(fit, dummies, DATA)


def test_copies_of_a_cluster_are_groups_of_their_own():
    fit = bh.lm("y ~ x | firm + year", DATA, cluster="firm")
    resampling, random = fit.resampling, np.random.default_rng(0)
    for _ in range(3):
        frame = resampling.frame(sample := resampling.draw(random))
        expected = fit.update(data=DATA[frame.rows].with_columns(firm=frame.cluster))
        found = resampling.fit(sample)
        assert found.df_residual == expected.df_residual
        assert_table(found.tidy(), expected.tidy().to_dict(as_series=False), 1e-7)
    assert bh.bootstrap(fit, reps=200, seed=1).tidy()["std_error"][0] == pytest.approx(
        fit.tidy()["std_error"][0], rel=0.2
    )
