"""A fit with a robust covariance is tested with that covariance."""

import numpy as np
import polars as pl
import pytest
from r_answers import DATA
from support import assert_close

import betahat as bh

COUNTS = DATA.with_columns(pl.col("y").round())
COVARIANCES = pytest.mark.parametrize(
    ("options", "in_r", "df"),
    [
        ({"vcov": "HC3"}, "sandwich::vcovHC(m, 'HC3')", "df.residual(m)"),
        ({"cluster": "site"}, "sandwich::vcovCL(m, cluster = d$site)", "11"),
    ],
    ids=["HC3", "cluster"],
)


@COVARIANCES
@pytest.mark.parametrize("kind", [2, 3])
def test_terms_match_car(r, options, in_r, df, kind):
    want = r(
        "{m <- lm(y ~ x * g + z, d, weights = w, contrasts = list(g = 'contr.sum')); "
        f"a <- car::Anova(m, type = {kind}, vcov. = {in_r})[c('x', 'g', 'z', 'x:g'), ]; "
        f"list(a$F, pf(a$F, a$Df, {df}, lower.tail = FALSE))}}"
    )
    table = bh.anova(bh.lm("y ~ x * g + z", DATA, weights="w", **options), type=kind)
    assert_close([table["statistic"][:4], table["p_value"][:4]], want, 1e-8)


@COVARIANCES
def test_the_overall_test_and_nested_models_match_lmtest(r, options, in_r, df):
    want = r(
        f"{{m <- lm(y ~ x + g + z, d); c(lmtest::waldtest(m, vcov = {in_r})$F[2], "
        f"lmtest::waldtest(m, lm(y ~ x, d), vcov = {in_r})$F[2])}}"
    )
    large, small = bh.lm("y ~ x + g + z", DATA, **options), bh.lm("y ~ x", DATA, **options)
    assert_close([large.glance()["statistic"][0], bh.anova(small, large)["statistic"][1]], want, 1e-8)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "quasipoisson"])
@pytest.mark.parametrize("options", [{"vcov": "HC1"}, {"cluster": "site"}])
def test_every_route_gives_the_same_wald_test(family, options):
    large = bh.glm("y ~ x + g", COUNTS, family, **options)
    small, want = large.update(". ~ x"), bh.wald(large, "g")["p_value"][0]
    tables = [bh.anova(large, type=kind) for kind in (1, 2, 3)]
    tables += [bh.drop1(large), bh.add1(small, "g"), bh.anova(small, large), bh.anova(large, small)]
    assert_close([table["p_value"][-1] for table in tables], [want] * 7, 1e-7)


def test_nesting_by_column_space_and_by_offset():
    curve, powers = (bh.lm(f"y ~ {x}", DATA, vcov="HC1") for x in ("poly(x, 3)", "x + I(x^2) + I(x^3)"))
    line, fixed = curve.update(". ~ x"), curve.update(". ~ offset(x / 10)")
    assert_close(bh.anova(line, curve)["p_value"][1], bh.wald(powers, "I(x^2)", "I(x^3)")["p_value"][0])
    assert_close(bh.anova(fixed, line)["p_value"][1], bh.wald(line, "x = 0.1")["p_value"][0])
    with pytest.raises(bh.BetahatError, match="same vcov"):
        bh.anova(line, bh.lm("y ~ x + z", DATA))


def test_aliased_columns_and_recoded_factors():
    fit = bh.lm("y ~ x + I(2 * x) + g", DATA, vcov="HC0")
    assert_close(bh.drop1(fit)["p_value"], [np.nan] * 3 + [bh.wald(fit, "g")["p_value"][0]])
    plain, recoded = (bh.drop1(bh.lm(f"y ~ {one} + g + h", DATA, vcov="HC0")) for one in "10")
    assert_close(recoded["p_value"], plain["p_value"])


def test_elimination_follows_drop1():
    fit = bh.lm("y ~ z + k + h + a.b", DATA, cluster="site")
    chosen = bh.eliminate(fit)
    assert_close(chosen.history["p_value"][0], np.nanmax(bh.drop1(fit)["p_value"]))
    assert np.nanmax(bh.drop1(chosen.fit)["p_value"]) <= 0.05


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_variance_that_is_zero_by_construction_gives_no_test(family):
    fit = bh.glm("y ~ g", COUNTS, family, cluster="g")
    found = [
        fit.tidy()["p_value"],
        bh.wald(fit, "gb")["p_value"],
        bh.anova(fit)["p_value"],
        fit.interval()["lower"],
    ]
    assert np.isnan(np.concatenate(found)).all()
    assert "cluster's total" in " ".join(str(fit.summary()).split())


def test_levels_with_one_row_each_have_no_robust_contrast():
    data = {"g": list("abcccc"), "y": [1.1, 2.3, 3.2, 1.4, 2.1, 3.3]}
    errors = bh.lm("y ~ g", data, vcov="HC0").tidy()["std_error"]
    assert_close(errors, [np.nan, np.nan, np.std(data["y"][2:]) / 2])


def test_more_terms_than_clusters_have_no_overall_test():
    assert np.isnan(bh.lm("y ~ x + z + k", DATA, cluster="g").glance()["p_value"][0])
