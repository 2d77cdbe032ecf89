"""Tests of mixed models' terms and of nested fits, against lme4, lmerTest, car and emmeans."""

import numpy as np
import polars as pl
import pytest
from support import assert_close, assert_table

import betahat as bh

_ROW = np.arange(1, 151)
_G = np.floor(_ROW**1.3 / 45)
_X = np.sin(_ROW * 1.7)
_Y = 2 * np.sin(_G * 2.3) + _X * (1 + np.cos(_G * 5)) + 1.5 * np.sin(_ROW**2) + (_ROW % 3) / 2
DATA = pl.DataFrame(
    {
        "g": _G,
        "h": _ROW % 7,
        "x": _X,
        "a": [f"a{k:.0f}" for k in _G % 3],
        "b": [f"b{k}" for k in _ROW**2 % 11 % 3],
        "y": _Y,
        "k": np.floor(np.exp(_Y / 3 + 0.5)),
    }
)
IN_R = (
    "i <- 1:150; g <- floor(i^1.3 / 45); x <- sin(i * 1.7); "
    "y <- 2 * sin(g * 2.3) + x * (1 + cos(g * 5)) + 1.5 * sin(i^2) + (i %% 3) / 2; "
    "e <- data.frame(g, h = i %% 7, x, a = paste0('a', g %% 3), b = paste0('b', i^2 %% 11 %% 3), y, "
    "k = floor(exp(y / 3 + 0.5)), stringsAsFactors = TRUE); "
)
F_TESTS = "list(df = t$NumDF, df_denominator = t$DenDF, statistic = t$`F value`, p_value = t$`Pr(>F)`)"


def lmer(formula):
    return f"{IN_R}m <- lmerTest::lmer({formula}, e); "


def glmer(formula):
    return f"{IN_R}m <- lme4::glmer({formula}, e, poisson, lme4::glmerControl(tolPwrss = 1e-13)); "


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a * b + x + (1 | g)",
        "y ~ poly(x, 2) * b + a + (x | g)",
        "y ~ b + x * a + (1 | g) + (1 | h)",
    ],
)
def test_terms(r, formula, kind):
    expected = r(f"{lmer(formula)}t <- anova(m, type = {kind}); {F_TESTS}")
    assert_table(bh.anova(bh.lmer(formula, DATA), type=kind), expected, 3e-3)


def test_type_3_needs_no_rows_and_ignores_the_coding(tmp_path):
    fit = bh.lmer("y ~ a * b * x + (1 | g)", DATA)
    fit.update(contrasts={"a": "helmert", "b": "sum"}).save(tmp_path / "fit.json")
    found, expected = (bh.anova(one, type=3) for one in (bh.load(tmp_path / "fit.json"), fit))
    assert_table(found, {name: expected[name].to_list() for name in ("df_denominator", "statistic")}, 1e-4)


@pytest.mark.parametrize("terms", ["a / b", "0 + b + x * a", "x:a + a * b", "b * a * x"])
def test_type_3_is_the_test_of_factors_coded_to_sum_to_zero(terms):
    fit = bh.lmer(f"y ~ {terms} + (1 | g)", DATA)
    summed = fit.update(contrasts={"a": "sum", "b": "sum"})
    expected = [bh.wald(summed, term)["statistic"][0] for term in fit.terms]
    assert_table(bh.anova(fit, type=3), {"statistic": expected}, 1e-4)


def test_aliased_terms():
    fit = bh.lmer("y ~ x + I(2 * x) + b + (1 | g)", DATA)
    plain = bh.anova(fit.update(". ~ . - I(2 * x)"), type=2)
    assert bh.anova(fit)["df"].to_list() == [1, 0, 2]
    assert bh.anova(fit, type=2)["df"].to_list() == [0, 0, 2]
    assert_close(bh.anova(fit, type=2)["p_value"][2], plain["p_value"][1], 1e-5)
    with pytest.raises(bh.BetahatError, match="aliased"):
        bh.anova(fit, type=3)


def test_wald_and_drop1(r):
    fit = bh.lmer(formula := "y ~ a + b + x + (x | g)", DATA)
    assert_table(bh.drop1(fit)[1:], r(f"{lmer(formula)}t <- drop1(m); {F_TESTS}"), 3e-3)
    rows = "rbind(c(0, 1, -1, 0, 0, 0), c(0, 0, 0, 1, 0, 2))"
    expected = r(f"{lmer(formula)}t <- lmerTest::contest(m, {rows}); {F_TESTS}")
    found = bh.wald(fit, "aa1 = aa2", "bb1 + 2 * x")
    assert_close(found.row(0), np.ravel([expected[name] for name in found.columns]), 3e-3)


def test_terms_of_glmer(r):
    fit = bh.glmer(formula := "k ~ a * x + b + (1 | g)", DATA, "poisson")
    assert_close(bh.anova(fit, type=2)["statistic"], r(f"{glmer(formula)}car::Anova(m)$Chisq"), 5e-3)
    summed = bh.wald(fit.update(contrasts={"a": "sum"}), "x")["statistic"][0]
    assert_close(bh.anova(fit, type=3)["statistic"][1], summed, 1e-3)
    expected = r(f"{glmer(formula)}t <- drop1(m, test = 'Chisq')[-1, ]; list(aic = t$AIC, statistic = t$LRT)")
    assert_table(bh.drop1(fit)[1:], expected, 2e-3)
    assert bh.drop1(fit, "x")["df"][1] == 1


def test_nested_fits(r):
    formulas = ["y ~ x + (1 | g)", "y ~ x + (x || g)", "y ~ x + b + (x | g)"]
    fits = [bh.lm("y ~ x", DATA), *(bh.lmer(formula, DATA) for formula in formulas)]
    in_r = ", ".join(f"m{k} = lme4::lmer({formula}, e)" for k, formula in enumerate(formulas))
    expected = r(
        f"{IN_R}l <- list({in_r}); m0 <- l$m0; m1 <- l$m1; m2 <- l$m2; p <- lm(y ~ x, e); "
        "t <- anova(m0, m1, m2, p); list(parameters = t$npar, aic = t$AIC, statistic = t$Chisq)"
    )
    table = bh.anova(*fits)
    assert_close(table["aic"], expected["aic"], 1e-7)
    assert table["parameters"].to_list() == expected["parameters"]
    assert_close(table["statistic"][1:], expected["statistic"][1:], 1e-5)
    assert_close(bh.anova(*fits[::-1])["p_value"][1:], table["p_value"][1:][::-1])
    assert_close(bh.compare(dict(enumerate(fits)))["aic"], expected["aic"], 1e-7)


def test_glmer_against_glm(r):
    table = bh.anova(bh.glm("k ~ x", DATA, "poisson"), bh.glmer("k ~ x + (1 | g)", DATA, "poisson"))
    expected = r(f"{glmer('k ~ x + (1 | g)')}p <- glm(k ~ x, poisson, e); anova(m, p)$Chisq[2]")
    assert_close(table["statistic"][1], expected, 1e-4)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("y ~ x + (1 | h)", "y ~ x + b + (1 | g)"),
        ("y ~ x + (x | g)", "y ~ x + b + (x || g)"),
        ("y ~ x + (1 | g)", "y ~ b + (x | g)"),
    ],
)
def test_fits_that_are_not_nested(one, other):
    with pytest.raises(bh.BetahatError, match="not nested"):
        bh.anova(bh.lmer(one, DATA), bh.lmer(other, DATA))


def test_folds_of_whole_groups():
    fit, errors = bh.lmer("y ~ x + (1 | g)", DATA), []
    for level in ("a0", "a1", "a2"):
        held, rest = DATA.filter(a=level), DATA.filter(pl.col("a") != level)
        errors += list(held["y"].to_numpy() - fit.update(data=rest).predict(held, random=False))
    assert_close(bh.compare({"fit": fit}, folds="a")["cv_error"][0], np.mean(np.square(errors)), 1e-6)


def test_marginal_means(r):
    fit = bh.lmer(formula := "y ~ a * b + x + (x | g)", DATA)
    expected = r(
        f"{lmer(formula)}t <- summary(emmeans::emmeans(m, 'a', lmer.df = 'satterthwaite', data = e)); "
        "list(estimate = t$emmean, std_error = t$SE, df = t$df, conf_low = t$lower.CL)"
    )
    assert_table(bh.emmeans(fit, "a").tidy(), expected, 3e-3)


def test_effects_are_those_of_a_typical_group():
    fit = bh.lmer("y ~ x + b + (x | g) + (1 | b:h)", DATA)
    slopes, names = bh.slopes(fit), ("estimate", "std_error", "p_value", "conf_low")
    assert_table(slopes, {name: fit.tidy()[name][1:].to_list() for name in names}, 1e-5)
    for call in (bh.slopes, bh.partial_dependence):
        with pytest.raises(bh.BetahatError, match="only in the random effects"):
            call(fit, "g")
    fit = fit.update("y ~ x + (x | g)")
    curve = bh.partial_dependence(fit, "x")
    band = fit.interval(curve.select("x"), random=False)
    assert_table(curve, {"estimate": band["fit"].to_list(), "conf_low": band["lower"].to_list()})
