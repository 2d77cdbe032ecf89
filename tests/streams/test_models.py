"""Streamed data gives the answers of the same rows in memory."""

import pickle

import numpy as np
import polars as pl
import pytest
from streams.sample_data import DATA, assert_same_fit, assert_same_table, in_polars, make, write_parts
from support import assert_close

import betahat as bh

FORMULA = "y ~ ns(x, df = 4) * flag + g + poly(x, 2):z + factor(dose)"


def test_linear_models(source):
    options = {"weights": "w", "cluster": "school"}
    assert_same_fit(bh.lm(FORMULA, source, **options), bh.lm(FORMULA, DATA, **options))


def test_generalised_models(source):
    formula = "won ~ bs(x, df = 5) + scale(z) + g"
    assert_same_fit(bh.glm(formula, source, "binomial"), bh.glm(formula, DATA, "binomial"))


@pytest.mark.parametrize(
    "right",
    [
        "cut(x, quantile(x, c(0, 0.3, 0.7, 1)), include.lowest = TRUE) + cut(z, 3)",
        "I(x - mean(x)) + I(pmin(z, median(z))) + I(noise/sd(noise) + max(x, z) - min(x))",
        "ns(scale(log(x)), df = 3) + ns(x, df = 3, Boundary.knots = c(1, 8))",
        "poly(x + 1e6, 5) + poly(dose, 2)",
        "relevel(factor(g), 'c') + ordered(dose) + as.numeric(factor(school))",
        "factor(g, labels = c('p', 'q', 'r', 's')) + I(ordered(dose) > '1')",
        "0 + g:x + offset(z) + ifelse(x > 3, 'far', 'near')",
        "x + I(2 * x) + I(x + 1e9)",
        ". - school - won",
    ],
)
def test_what_formulas_learn(parquet, right):
    streamed, held = bh.lm(f"y ~ {right}", parquet), bh.lm(f"y ~ {right}", DATA)
    assert list(streamed.coef) == list(held.coef)
    assert_close(streamed.coef, held.coef, 1e-8)
    assert_close(streamed.predict(DATA), held.predict(DATA), 1e-8)


@pytest.mark.parametrize("vcov", ["HC0", "HC1", "HC2", "HC3"])
def test_sandwich_covariances(parquet, vcov):
    for model, options in ((bh.lm, {}), (bh.glm, {"family": "poisson"})):
        fits = (
            model("count ~ x + g + z", data, weights="w", vcov=vcov, **options) for data in (parquet, DATA)
        )
        assert_same_fit(*fits)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("cbind(hits, misses) ~ x + z", {"family": "binomial", "link": "probit"}),
        ("flag ~ 0 + x + g", {"family": "quasibinomial", "link": "cloglog", "cluster": "dose"}),
        ("count ~ z + g + offset(log(x))", {"family": "poisson", "weights": "w"}),
        ("count ~ 0 + z + offset(x/9)", {"family": "quasipoisson"}),
        ("count ~ g + flag", {"family": "poisson", "link": "identity"}),
        ("cost ~ z + g", {"family": "gamma"}),
        ("cost ~ z + g + offset(x/20)", {"family": "inverse_gaussian", "link": "log"}),
        ("cost ~ z", {"family": "gaussian", "link": "log"}),
    ],
)
def test_families(parquet, formula, options):
    streamed, held = bh.glm(formula, parquet, **options), bh.glm(formula, DATA, **options)
    assert_same_fit(streamed, held)
    assert_close(streamed.residuals(), held.residuals(), 1e-8)
    assert_close(streamed.fitted, held.fitted)


@pytest.mark.parametrize(
    "formula", ["I(flag & g != 'a') ~ g + z", "I(x > 3) ~ x", "I(count * (dose > 1)) ~ factor(dose) * flag"]
)
def test_separation(parquet, formula):
    family = "poisson" if "count" in formula else "binomial"
    with pytest.warns(bh.SeparationWarning):
        streamed, held = bh.glm(formula, parquet, family), bh.glm(formula, DATA, family)
    assert repr(pickle.loads(pickle.dumps(streamed)).summary()) == repr(held.summary())
    assert_close(streamed.fitted, held.fitted)


def test_a_long_search_starts_from_a_sample(tmp_path):
    data = make(120_000)
    path = write_parts(data, tmp_path, "parquet", (0, 50_000))
    streamed, held = (bh.glm("won ~ x + z", given, "binomial") for given in (path, data))
    assert_close(streamed.coef, held.coef)
    assert streamed.iterations <= 4


@pytest.mark.parametrize("model", [bh.lm, lambda *given: bh.glm(*given, "quasipoisson")])
def test_tests(parquet, model):
    def results(data):
        small, large = (
            model("count ~ x + z + offset(dose/9)", data),
            model("count ~ x + z * g + flag + dose", data),
        )
        yield from (bh.anova(large, type=kind) for kind in (1, 2, 3))
        yield from (bh.anova(small, large), bh.drop1(large), bh.add1(small, "~ . + g + noise"), bh.vif(large))
        yield from (bh.wald(large, "z:g"), bh.eliminate(large).history, small.confint(method="profile"))
        yield bh.compare({"small": small, "large": large})

    for streamed, held in zip(results(parquet), results(DATA), strict=True):
        assert_same_table(streamed, held, 1e-6)


def test_models_that_cannot_be_compared(parquet, csv):
    fit = bh.lm("y ~ x", parquet)
    for other, words in [
        (bh.lm("y ~ noise + g", parquet), "not nested"),
        (bh.lm("y ~ x + z", parquet), "different rows"),
        (bh.lm("cost ~ x + g", parquet), "different values"),
        (bh.lm("y ~ x + g", csv), "different streamed data"),
    ]:
        with pytest.raises(bh.BetahatError, match=words):
            bh.anova(fit, other)


def test_stepwise_search(source):
    def search(data):
        with pytest.warns(bh.BetahatWarning, match="missing values"):
            return bh.step(bh.lm("y ~ noise", data), "~ ns(x, df = 4) + z * g + noise")

    streamed, held = search(source), search(DATA)
    assert_same_table(streamed.history, held.history)
    assert_same_fit(streamed.fit, held.fit)


def test_stepwise_search_of_a_glm(parquet):
    streamed, held = (
        bh.step(bh.glm("won ~ x + z + g + noise + flag", given, "binomial")) for given in (parquet, DATA)
    )
    assert_same_table(streamed.history, held.history)
    assert_same_fit(streamed.fit, held.fit)


def test_best_subsets(parquet):
    streamed, held = (bh.regsubsets("y ~ x + z + g + noise", given, weights="w") for given in (parquet, DATA))
    assert_same_table(streamed.tidy(), held.tidy())
    assert_same_fit(streamed.best(), held.best())


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("lam", [3.0, "gcv", "loocv", "validation"])
def test_penalised_models(parquet, family, lam):
    options = {
        "penalty": {"school": 1},
        "lam": lam,
        "validation": make(500, 1) if lam == "validation" else None,
    }
    path = parquet if family == "gaussian" else DATA.lazy()
    streamed, held = (
        bh.penalized("count ~ z + school", given, family=family, **options) for given in (path, DATA)
    )
    assert_close(streamed.edf, held.edf, 1e-3)
    assert_close(streamed.coef, held.coef, 1e-4)
    assert_close(streamed.tuning["criterion"].min(), held.tuning["criterion"].min())


def test_a_share_of_streamed_rows_is_held_out(parquet):
    def tuned(seed):
        return bh.penalized(
            "y ~ bs(x, df = 20)", parquet, penalty=[0] + [1] * 20, lam="validation", validation=0.3, seed=seed
        )

    assert tuned(1).lam == tuned(1).lam != tuned(2).lam
    assert tuned(1).nobs == len(DATA)


@pytest.mark.parametrize("folds", ["fold", DATA["fold"].to_numpy()], ids=["column", "array"])
def test_the_elastic_net(source, folds):
    streamed, held = (
        bh.cv_glmnet("y ~ ns(x, df = 4) + z + g", given, folds=folds, weights="w") for given in (source, DATA)
    )
    assert_same_table(streamed.tidy(), held.tidy())
    assert_close(streamed.path.coefs, held.path.coefs)
    assert_close(streamed.predict(None), held.predict(None))


def test_random_folds_follow_their_seed(parquet):
    one, same, other = (bh.cv_glmnet("y ~ x + z", parquet, seed=seed).estimate for seed in (1, 1, 2))
    assert (one == same).all()
    assert (one != other).any()
    assert_close(one, other, 0.02)


@pytest.mark.parametrize("x", ["x", "g", "dose", ["z", "flag"]])
def test_partial_dependence(parquet, x):
    formula = "won ~ ns(x, df = 3) * flag + z * g + factor(dose)"
    assert_same_table(
        *(bh.partial_dependence(bh.glm(formula, given, "binomial"), x) for given in (parquet, DATA))
    )


def test_partial_dependence_with_aliased_columns(source):
    assert_same_table(
        *(
            bh.partial_dependence(bh.lm("y ~ x + z + I(2 * z)", given), "x", [1, 2])
            for given in (source, DATA)
        )
    )


def test_rows_stay_lazy(source):
    streamed, held = (
        bh.glm("cost ~ x + z + g", given, "gamma", link="log", vcov="HC1") for given in (source, DATA)
    )
    for ask in (lambda fit: fit.augment(), lambda fit: fit.interval(kind="empirical")):
        table = ask(streamed)
        assert hasattr(table, "collect") or hasattr(table, "compute")
        assert_same_table(in_polars(table)[ask(held).columns], ask(held))


def test_new_data_is_streamed(source):
    fit = bh.lm("log(cost) ~ x + z + g", DATA)
    predicted = fit.predict(source)
    assert isinstance(predicted, np.ndarray) == isinstance(source, str)
    assert_close(predicted if isinstance(source, str) else in_polars(predicted)["fit"], fit.predict(DATA))
    options = {"kind": "prediction", "weights": "w + 1", "back_transform": True}
    band = fit.interval(DATA, **options)
    assert_same_table(fit.interval(source, **options), band if isinstance(source, str) else DATA.hstack(band))


def test_a_lazy_result_takes_filters_and_limits(parquet):
    table, expected = bh.lm("y ~ x", parquet).augment(), bh.lm("y ~ x", DATA).augment()
    assert_same_table(table.head(800).select("fitted"), expected.head(800).select("fitted"))
    assert_same_table(table.filter(pl.col("resid") > 2).head(9), expected.filter(pl.col("resid") > 2).head(9))


def test_updates_and_pickles(source):
    fit = pickle.loads(pickle.dumps(bh.glm("cbind(hits, misses) ~ x", source, "binomial")))
    held = bh.glm("cbind(hits, misses) ~ x + g", DATA, "binomial")
    assert_same_fit(fit.update(". ~ . + g"), held)
    assert_same_fit(held.update(data=source), held)


def test_users_functions(parquet):
    env = {"bend": lambda x: np.log1p(x), "centre": lambda x: x - x.mean()}
    assert_same_fit(*(bh.lm("y ~ ns(bend(x), df = 3)", given, env=env) for given in (parquet, DATA)))
    with pytest.raises(bh.BetahatError, match="centre gives for a row depends on the other rows"):
        bh.lm("y ~ centre(x)", parquet, env=env)


@pytest.mark.parametrize(
    "call",
    [
        lambda data: bh.nls("y ~ a * x", data, start={"a": 1}),
        lambda data: bh.nnet("y ~ x", data),
        lambda data: bh.ksmooth("y ~ x", data),
        lambda data: bh.glmnet("won ~ x + z", data, family="binomial"),
        lambda data: bh.model_matrix("y ~ x", data),
        lambda data: bh.lm("y ~ x", data).simulate(),
        lambda data: bh.lm("y ~ x", data).refit(DATA["y"]),
        lambda data: bh.dependence(bh.lm("y ~ x + z", data), "x"),
    ],
)
def test_what_needs_memory_says_so(parquet, call):
    for data, remedy in ((parquet, "stream=False"), (DATA.lazy(), "collect")):
        with pytest.raises(bh.BetahatError, match=f"all the rows in memory.*{remedy}"):
            call(data)


@pytest.mark.parametrize(
    "draw",
    [
        bh.plot.diagnostics,
        bh.plot.effects,
        lambda fit: bh.plot.effect({"fit": fit}, "x", by="flag"),
        lambda fit: bh.plot.residuals(fit, against="noise"),
        lambda fit: bh.plot.partial_dependence(fit, "x"),
        lambda fit: bh.plot.added_variable(fit, "z"),
        lambda fit: bh.plot.simulated_residuals(fit, 2),
    ],
)
def test_plots_show_a_sample_and_say_so(parquet, monkeypatch, draw):
    monkeypatch.setattr("betahat.plot.sampling.SAMPLE_ROWS", 500)
    notes = [[text.get_text() for text in draw(bh.lm("y ~ x + z", parquet)).texts] for _ in range(2)]
    assert notes[0] == notes[1]
    assert any("random sample" in note and "of the 1,9" in note for note in notes[0])
