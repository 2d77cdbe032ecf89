"""Influence, tests of assumptions, Box-Cox and validation."""

import numpy as np
import polars as pl
import pytest
from r_answers import DATA, NEW
from support import assert_close
from test_contract import CASES, DATA as EVERY

import betahat as bh

STATES = bh.datasets.load("states")


def by_test(fit):
    return {row.pop("test"): row for row in bh.checks(fit).to_dicts()}


@pytest.mark.parametrize("case", CASES)
def test_every_kind_answers_or_says_why_not(case, tmp_path):
    fit = getattr(bh, case.split()[0])(CASES[case][0], EVERY, **CASES[case][1])
    if fit.estimates is None or fit.rows.leverage is None:
        for function in (bh.influence, bh.dfbetas, bh.checks, bh.boxcox):
            with pytest.raises(bh.BetahatError, match=r"has no (hat matrix|coefficients)|a mixed model"):
                function(fit)
    else:
        assert np.isfinite(bh.influence(fit).to_numpy()).all()
        assert bh.dfbetas(fit).columns == list(fit.coef.keys())
        assert bh.checks(fit)["p_value"].is_between(0, 1).all()
        if fit.has_submodels and fit.family_instance.is_linear:
            assert bh.boxcox(fit).conf_low < 1 < bh.boxcox(fit).conf_high
        else:
            with pytest.raises(bh.BetahatError, match="plain least squares"):
                bh.boxcox(fit)
    fit.save(tmp_path / "fit.json")
    EVERY.write_csv(tmp_path / "rows.csv")
    for one, data in (
        (fit, EVERY),
        (bh.load(tmp_path / "fit.json"), tmp_path / "rows.csv"),
        (fit, EVERY.lazy()),
    ):
        assert bh.validate(one, data).row(0)[:2] == pytest.approx((150, fit.deviance))
        if fit.family_instance.target == "mean":
            assert len(bh.plot.calibration(one, data, "z").axes[0].lines[1].get_xdata()) == 10
        else:
            with pytest.raises(bh.BetahatError, match="compares means"):
                bh.plot.calibration(one, data)


@pytest.mark.parametrize(
    ("code", "fit"),
    [
        ("lm(y ~ x + g, d, weights = w)", lambda: bh.lm("y ~ x + g", DATA, weights="w")),
        ("glm(k ~ x + z, poisson, d, epsilon = 1e-14)", lambda: bh.glm("k ~ x + z", DATA, "poisson")),
        ("glm(w ~ x + z, Gamma('log'), d, epsilon = 1e-15)", lambda: bh.glm("w ~ x + z", DATA, "Gamma(log)")),
    ],
)
def test_influence_is_rs(r, code, fit):
    columns = "hatvalues(m), rstandard(m), rstudent(m), cooks.distance(m), dffits(m), covratio(m), dfbetas(m)"
    expected = np.array(r(f"m <- {code}; unname(cbind({columns})[1:8, ])"))
    found = np.hstack([bh.influence(fit()).to_numpy(), bh.dfbetas(fit()).to_numpy()])
    np.testing.assert_allclose(found[:8], expected, rtol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda data: bh.glm("w ~ x + z", data, "Gamma"),
        lambda data: bh.nls("w ~ a * exp(b * x)", data, start={"a": 1, "b": 0}),
        lambda data: bh.penalized("y ~ x + z", data, penalty={"z": 1}, lam=0.5),
    ],
)
def test_dfbetas_follow_the_changes_from_leaving_rows_out(make):
    fit = make(DATA)
    changes = [
        fit.estimates.values - make(DATA.filter(np.arange(60) != k)).estimates.values for k in range(15)
    ]
    for found, expected in zip(bh.dfbetas(fit).to_numpy()[:15].T, np.transpose(changes), strict=True):
        assert np.corrcoef(found, expected)[0, 1] > 0.95


@pytest.mark.parametrize(
    ("formula", "name"),
    [("Life.Exp ~ Murder + HS.Grad + Frost", "states"), ("y ~ x + g", "d"), ("DAX ~ SMI + CAC", "eustock")],
)
def test_checks_are_those_of_lmtest_and_car(r, formula, name):
    data = DATA if name == "d" else bh.datasets.load(name)
    expected = r(
        f"m <- lm({formula}, {name}); o <- car::outlierTest(m, cutoff = Inf, n.max = 1); "
        "t <- list(lmtest::bptest(m), lmtest::dwtest(m, iterations = 500), "
        "lmtest::resettest(m), shapiro.test(resid(m))); "
        "unname(rbind(t(sapply(t, function(x) c(x$statistic, x$p.value))), "
        "c(o$rstudent, min(1, nobs(m) * o$p))))"
    )
    found = bh.checks(bh.lm(formula, data)).select("statistic", "p_value").to_numpy()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-300)


@pytest.mark.parametrize("levels", [3, 150])
def test_durbin_watson_on_many_rows(r, levels):
    i = np.arange(1.0, 20_001)
    fit = bh.lm("y ~ i + factor(g)", {"i": i, "y": np.sin(i * i), "g": i // 7 % levels})
    expected = r(
        f"i <- as.numeric(1:20000); lmtest::dwtest(lm(sin(i * i) ~ i + factor(i %/% 7 %% {levels})))$p.value"
    )
    assert by_test(fit)["durbin_watson"]["p_value"] == pytest.approx(expected, rel=1e-6)


def test_reset_of_a_glm_is_the_score_test(r):
    expected = r(
        "m <- glm(k ~ x + z, poisson, d, epsilon = 1e-14); e <- predict(m); "
        "anova(m, update(m, . ~ . + I(e^2) + I(e^3)), test = 'Rao')$Rao[2]"
    )
    found = by_test(bh.glm("k ~ x + z", DATA, "quasipoisson").update(family="poisson"))
    assert found["reset"]["statistic"] == pytest.approx(expected, rel=1e-5)
    assert found["dispersion"]["p_value"] < 1e-6


def test_checks_that_do_not_apply_are_left_out():
    assert list(by_test(bh.lm("y ~ x", DATA, cluster="site"))) == ["reset"]
    assert "reset" not in by_test(bh.lm("y ~ g", DATA))
    assert list(by_test(bh.lm("y ~ 1", DATA))) == ["durbin_watson", "shapiro_wilk", "outlier"]
    assert list(by_test(bh.glm("flag ~ x", DATA, "binomial"))) == ["reset", "outlier"]
    with pytest.raises(bh.BetahatError, match="residuals that vary"):
        bh.checks(bh.lm("I(2 * x) ~ x", DATA))


def test_aliased_columns_change_nothing():
    plain, aliased = bh.lm("w ~ x + z", DATA), bh.lm("w ~ x + I(2 * x) + z", DATA)
    assert_close(bh.checks(aliased)["p_value"], bh.checks(plain)["p_value"], 1e-7)
    assert_close(bh.dfbetas(aliased)["z"], bh.dfbetas(plain)["z"])
    assert bh.dfbetas(aliased)["I(2 * x)"].is_nan().all()
    assert bh.boxcox(aliased).lam == pytest.approx(bh.boxcox(plain).lam, abs=1e-5)


def test_breusch_pagan_holds_its_level_with_many_small_groups():
    random, groups = np.random.default_rng(0), np.arange(600) // 4
    fit = bh.lm("y ~ factor(g)", {"g": groups, "y": random.normal(size=600)})
    found = [by_test(fit.refit(random.normal(size=600)))["breusch_pagan"]["p_value"] for _ in range(60)]
    assert np.mean(np.array(found) < 0.05) < 0.15


def test_boxcox_is_that_of_mass(r):
    expected = r(
        "b <- MASS::boxcox(Population ~ Murder, data = states, lambda = seq(-1, 1, 1e-4), plotit = FALSE); "
        "c(b$x[which.max(b$y)], range(b$x[b$y > max(b$y) - qchisq(0.95, 1) / 2]))"
    )
    found = bh.boxcox(bh.lm("Population ~ Murder", STATES))
    assert [found.lam, found.conf_low, found.conf_high] == pytest.approx(expected, abs=1e-4)


def test_the_weighted_profile_is_the_likelihood_of_the_transformed_response():
    fit, y = bh.lm("w ~ x + g", DATA, weights="k"), DATA["w"].to_numpy()
    for power, loglik in bh.boxcox(fit).tidy()[::13].rows():
        assert loglik == pytest.approx(
            fit.refit((y**power - 1) / power).loglik + (power - 1) * np.log(y).sum()
        )


@pytest.mark.parametrize(
    ("formula", "cause"), [("z ~ x", "above zero"), ("w ~ 0 + x", "intercept"), ("w ~ offset(x)", "offset")]
)
def test_boxcox_refuses(formula, cause):
    with pytest.raises(bh.BetahatError, match=cause):
        bh.boxcox(bh.lm(formula, DATA))


def test_validation_with_weights_and_exposure(r):
    expected = r(
        "m <- glm(k ~ z + offset(log(x)), poisson, d, weights = w, epsilon = 1e-14); "
        "p <- predict(m, new, type = 'response'); e <- new$k - p; c(nrow(new), "
        "sum(poisson()$dev.resids(new$k, p, new$w)), "
        "sqrt(weighted.mean(e^2, new$w)), weighted.mean(abs(e), new$w))"
    )
    fit = bh.glm("k ~ z + offset(log(x))", DATA, "quasipoisson", weights="w")
    assert bh.validate(fit, NEW).row(0) == pytest.approx(expected)
    expected_line, actual = bh.plot.calibration(fit, NEW, bins=1).axes[0].lines[:2]
    exposure = NEW["w"].dot(NEW["x"])
    assert actual.get_ydata() == pytest.approx([NEW["w"].dot(NEW["k"]) / exposure])
    assert expected_line.get_ydata() == pytest.approx([NEW["w"].to_numpy() @ fit.predict(NEW) / exposure])


def test_auc_counts_weighted_pairs_and_ties():
    fit = bh.glm("h ~ g", DATA, "quasibinomial", weights="w")
    chance, is_success, w = fit.predict(DATA), (DATA["h"] == "yes").to_numpy(), DATA["w"].to_numpy()
    wins = (1 + np.sign(chance[is_success, None] - chance[~is_success])) / 2
    expected = np.average(wins, weights=np.outer(w[is_success], w[~is_success]))
    assert bh.validate(fit, DATA)["auc"].item() == pytest.approx(expected)
    assert np.isnan(bh.validate(fit, DATA.filter(h="yes"))["auc"].item())


def test_grouped_trials_have_their_own_deviance():
    fit = bh.glm("cbind(k, site) ~ x", DATA, "quasibinomial")
    assert bh.validate(fit, DATA)["deviance"].item() == pytest.approx(fit.deviance)


def test_validation_names_what_is_wrong():
    fit = bh.glm("k ~ x + g", DATA, "quasipoisson", weights="w")
    for data, cause in (
        (NEW.drop("k"), "k"),
        (NEW.drop("w"), "w"),
        (NEW.with_columns(k=-1), "must be"),
        (NEW.with_columns(g=pl.lit("new")), "new"),
        (NEW.with_columns(x=np.nan), "no row"),
    ):
        with pytest.raises(bh.BetahatError, match=rf"\b{cause}\b"):
            bh.validate(fit, data)
    by_array = bh.lm("y ~ x", DATA, weights=DATA["w"].to_numpy())
    with pytest.raises(bh.DataError, match="came as an array"):
        bh.validate(by_array, NEW)
    errors = NEW["y"].to_numpy() - by_array.predict(NEW)
    assert bh.validate(by_array, NEW, weights=1)["deviance"].item() == pytest.approx(errors @ errors)


def test_a_loaded_network_scores_two_classes(tmp_path):
    fit = bh.nnet("h ~ x", DATA, hidden=1, output="logistic", seed=0, decay=0.1, validation=None)
    fit.save(tmp_path / "fit.json")
    found = bh.validate(bh.load(tmp_path / "fit.json"), DATA)
    assert found["deviance"].item() == pytest.approx(fit.deviance)
    assert found["auc"].item() == pytest.approx(bh.validate(fit, DATA)["auc"].item())
