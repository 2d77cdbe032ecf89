"""multinom and polr."""

import pickle

import numpy as np
import polars as pl
import pytest
from r_answers import DATA, NEW
from scipy import optimize, special
from support import assert_close

import betahat as bh

GRADE = "cut(y, c(0, 5.5, 6.5, 7.5, 20))"
KINDS = pytest.mark.parametrize("kind", [bh.multinom, bh.polr])
MULTINOM = "nnet::multinom({}, d, weights = w, reltol = 1e-16, maxit = 1e4, trace = FALSE)"


def drawn(rows, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=rows), rng.normal(size=rows), rng.choice(list("abcdefg"), rows)
    y = np.digitize(x + (g == "b") + rng.logistic(size=rows), [-1, 0.3, 1.5])
    return pl.DataFrame(
        {"x": x, "z": z, "g": g, "y": y, "w": rng.integers(1, 4, rows), "id": np.arange(rows) // 5}
    )


def test_multinom_matches_r(r):
    fit = bh.multinom("g ~ ns(x, 2) + y + h", DATA, weights="w")
    want = r(
        "{m <- "
        + MULTINOM.format("g ~ ns(x, 2) + y + h")
        + "; list(coef = c(t(coef(m))), names = rownames(vcov(m)), "
        "vcov = unname(vcov(m)), new = unname(predict(m, new, 'probs')), "
        "class = as.character(predict(m, new)), "
        "aic = AIC(m), tests = car::Anova(m)[[1]])}"
    )
    assert list(fit.coef) == want["names"]
    assert list(fit.predict(NEW, scale="class")) == want["class"]
    found = {"coef": fit.coef, "vcov": fit.vcov, "new": fit.predict(NEW), "aic": fit.aic}
    for name, values in (found | {"tests": bh.anova(fit, type=2)["statistic"]}).items():
        assert_close(values, want[name], 1e-5)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_polr_matches_r(r, link):
    fit = bh.polr(f"{GRADE} ~ x + z + g + offset(a.b / 5)", DATA, link=link, weights="w")
    want = r(
        f"{{d$grade <- {GRADE.replace('(y', '(d$y')}; m <- ordinal::clm(grade ~ x + z + g + offset(a.b / 5), "
        f"data = d, weights = w, link = '{link}', control = list(gradTol = 1e-10)); k <- c(4:7, 1:3); "
        "list(coef = unname(coef(m)[k]), vcov = unname(vcov(m)[k, k]), drop = drop1(m, test = 'Chisq')$LRT)}"
    )
    # R's cauchit fit stands large finite thresholds in for the infinite ones, which costs it digits.
    rtol = 1e-4 if link == "cauchit" else 1e-7
    for name, values in {"coef": fit.coef, "vcov": fit.vcov, "drop": bh.drop1(fit)["statistic"]}.items():
        assert_close(values, want[name], rtol)


def test_polr_bands_and_robust_errors_match_r(r):
    fit = bh.polr(f"{GRADE} ~ x + z", DATA)
    want = r(
        f"{{d$grade <- {GRADE.replace('(y', '(d$y')}; m <- ordinal::clm(grade ~ x + z, data = d); "
        "p <- predict(m, new[c('x', 'z')], se.fit = TRUE, interval = TRUE); "
        "q <- MASS::polr(grade ~ x + z, d, Hess = TRUE, control = list(reltol = 1e-14)); "
        "list(std_error = unname(p$se.fit), lower = unname(p$lwr), "
        "cluster = unname(sandwich::vcovCL(q, d$site)))}"
    )
    for name in ("std_error", "lower"):
        assert_close(fit.interval(NEW).select(f"^{name}_.*$"), want[name], 1e-6)
    assert_close(fit.update(cluster="site").vcov, want["cluster"], 1e-4)


@KINDS
@pytest.mark.parametrize("options", [{}, {"vcov": "HC0"}, {"cluster": "site"}])
def test_two_levels_give_the_logistic_fit(kind, options):
    fit, logistic = (
        kind("factor(h) ~ x + g", DATA, **options),
        bh.glm("h ~ x + g", DATA, "binomial", **options),
    )
    order, signs = ([1, 2, 3, 0], [1, 1, 1, -1]) if kind is bh.polr else (slice(None), 1)
    assert_close(fit.coef, np.asarray(logistic.coef)[order] * signs, 1e-8)
    assert_close(fit.tidy()["std_error"], logistic.tidy()["std_error"].to_numpy()[order], 1e-8)
    assert_close(fit.interval(NEW)["upper_yes"], logistic.interval(NEW)["upper"], 1e-8)
    for number in (1, 2, 3):
        assert_close(bh.anova(fit, type=number)["p_value"], bh.anova(logistic, type=number)["p_value"], 1e-7)
    assert_close(bh.add1(fit, "z")["p_value"], bh.add1(logistic, "z")["p_value"], 1e-7)
    scores = bh.compare({"one": fit}, 4, 1)["cv_error"], bh.compare({"one": logistic}, 4, 1)["cv_error"]
    assert_close(*scores, 1e-8)


@KINDS
def test_weights_equal_repeated_rows(kind):
    data = drawn(200)
    fit, repeated = (
        kind("y ~ ns(x, 3) + g", data, weights="w"),
        kind("y ~ ns(x, 3) + g", data, subset="w > 0"),
    )
    knots = fit.knots["ns(x, 3)"].interior
    repeated = repeated.update(f"y ~ ns(x, knots = c{knots}) + g", data[np.repeat(np.arange(200), data["w"])])
    for name in ("coef", "vcov", "bic", "null_deviance"):
        assert_close(getattr(fit, name), getattr(repeated, name), 1e-8)


@KINDS
def test_a_large_fit_solves_its_score_equations(kind):
    data = drawn(120_000)
    fit = kind("y ~ x + g", data)
    exact = kind("y ~ x + g", data.group_by(pl.all()).len(), weights="len * 1e-3")
    assert_close(fit.coef, exact.coef, 1e-8)
    assert_close(fit.vcov, exact.vcov * 1e-3, 1e-5)
    assert_close(fit.rows.scores.sum(axis=1) + 1, np.ones(3), 1e-5)


@KINDS
def test_streams_files_and_pickles_agree(kind, tmp_path):
    data = drawn(300)
    data[:100].write_parquet(tmp_path / "a.parquet")
    data[100:].write_parquet(tmp_path / "b.parquet")
    fit = kind("y ~ x + I(2 * x) + g", data, cluster="id")
    fit.save(tmp_path / "fit.json")
    streamed = fit.update(data=bh.read(tmp_path / "*.parquet", stream=True))
    for same in streamed, bh.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit)):
        assert_close(same.tidy()["std_error"], fit.tidy()["std_error"], 1e-8)
        assert_close(same.interval(data[:3]), fit.interval(data[:3]), 1e-8)
        assert repr(same.summary()) == repr(fit.summary())
    assert_close(streamed.fitted, fit.fitted, 1e-8)
    assert_close(fit.predict(data.lazy()).collect().select("^fit_.*$"), fit.fitted, 1e-8)
    assert list(fit.predict(data.lazy(), scale="class").collect()["fit"]) == list(fit.predict(scale="class"))
    assert_close(fit.augment()["resid_2"], (data["y"] == 2).to_numpy() - fit.fitted[:, 2])


@KINDS
def test_selection_simulation_and_refitting(kind):
    fit = kind("y ~ x + z", drawn(400))
    assert bh.step(fit).fit.formula == bh.eliminate(fit).fit.formula == "y ~ x"
    assert_close(bh.anova(fit.update(". ~ x"), fit)["p_value"][1], bh.drop1(fit)["p_value"][2], 1e-7)
    assert bh.wald(fit, "x")["df"][0] == (3 if kind is bh.multinom else 1)
    draws = fit.simulate(200, seed=1)
    assert_close([np.mean(draws == level) for level in fit.levels], fit.fitted.mean(axis=0), 0.02)
    assert fit.refit(draws[0]).levels == fit.levels
    assert np.isnan(fit.predict({"x": [None], "z": 1})).all()
    assert fit.predict({"x": [None, 1], "z": 1}, scale="class")[0] is None


def test_an_empty_cell_gives_one_infinite_coefficient():
    counts = {"g": list("aaabb"), "y": list("pqrpq"), "n": [10, 20, 5, 8, 4]}
    with pytest.warns(bh.SeparationWarning, match="infinite: r:gb"):
        fit = bh.multinom("y ~ g", counts, weights="n")
    assert_close(fit.coef, [np.log(2), np.log(1 / 4), np.log(1 / 2), -np.inf], 1e-8)
    want = np.sqrt([1 / 10 + 1 / 20, 1 / 10 + 1 / 20 + 1 / 8 + 1 / 4, 1 / 10 + 1 / 5, np.nan])
    assert_close(fit.tidy()["std_error"], want, 1e-6)
    assert_close(fit.predict({"g": "b"}), [[2 / 3, 1 / 3, 0]], 1e-8)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_separation_in_an_ordinal_model(link):
    data = drawn(200).with_columns(y=pl.when(pl.col("g") == "c").then(3).otherwise("y"))
    with pytest.warns(bh.SeparationWarning, match=r"infinite: gc\."):
        fit = bh.polr("y ~ x + g", data, link=link)
    rest = bh.polr("y ~ x + g", data, link=link, subset='g != "c"')
    assert fit.coef["gc"] == np.inf
    assert_close(fit.tidy().filter(pl.col("term") != "gc").drop("term"), rest.tidy().drop("term"), 1e-6)


@KINDS
def test_complete_separation(kind):
    with pytest.warns(bh.SeparationWarning):
        fit = kind("y ~ x", {"x": np.arange(12.0), "y": np.arange(12) // 4})
    assert np.isinf(fit.coef).all()
    assert_close(fit.fitted, np.eye(3)[np.arange(12) // 4], 1e-8)


@pytest.mark.parametrize(("link", "far", "level"), [("logit", 900, 1), ("probit", -70, 1), ("probit", 70, 0)])
def test_a_wild_row_keeps_its_true_loss(link, far, level):
    x, y = np.append(np.repeat([-1.0, 1.0], 3), far), np.array([0, 1, 2, 0, 1, 2, level])
    w = np.append(1e5 * np.array([6, 3, 1, 1, 3, 6]), 1)
    log_cdf = special.log_expit if link == "logit" else special.log_ndtr

    def deviance(b):
        cuts = np.array([-np.inf, *b[1:], np.inf])
        upper, lower = cuts[y + 1] - b[0] * x, cuts[y] - b[0] * x
        near, other = np.where(lower > 0, [-lower, -upper], [upper, lower])
        return -2 * w @ (log_cdf(near) + np.log1p(-np.exp(log_cdf(other) - log_cdf(near))))

    fit = bh.polr("y ~ x", {"x": x, "y": y}, link=link, weights=w)
    best = optimize.minimize(deviance, np.asarray(fit.coef), method="Nelder-Mead", options={"fatol": 1e-9})
    assert_close(fit.deviance, deviance(np.asarray(fit.coef)), 1e-12)
    assert fit.deviance < best.fun + 1e-6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bh.polr("g ~ x", DATA), "plain text"),
        (lambda: bh.polr("g ~ x", DATA.lazy()), "plain text"),
        (lambda: bh.polr("k ~ 0 + x", DATA), "thresholds"),
        (lambda: bh.polr("k ~ x", DATA, link="log"), "link"),
        (lambda: bh.multinom("g ~ x", DATA, subset='g == "a"'), "only one level"),
        (lambda: bh.multinom("x ~ z", drawn(300)), "over 100 levels"),
        (lambda: bh.multinom("cbind(k, k) ~ z", DATA), "counts as weights"),
        (lambda: bh.multinom("g ~ offset(x)", DATA), "offset"),
        (lambda: bh.multinom("g ~ x", DATA, vcov="HC3"), "HC1"),
        (lambda: bh.multinom("g ~ x", DATA).interval(NEW, "prediction"), "confidence"),
        (lambda: bh.compare({"a": bh.multinom("g ~ x", DATA)}, folds="g"), "no rows of 'a'"),
        (lambda: bh.anova(bh.multinom("k ~ x", DATA), bh.polr("k ~ x", DATA)), "not nested"),
        (lambda: bh.lm("y ~ x", DATA).predict(scale="class"), "scale"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call()
