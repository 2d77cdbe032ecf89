"""Every family and link, and every member and test of a generalised linear fit, against R."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from r_answers import DATA, NEW, digest
from support import assert_close, assert_table

import betahat as bh

# For each family: its name in R, a response, and its links.
FAMILIES = {
    "gaussian": ("gaussian", "y", "identity log inverse sqrt"),
    "binomial": ("binomial", "I(a.b > 0.3)", "logit probit cloglog cauchit log identity"),
    "poisson": ("poisson", "k", "log identity sqrt"),
    "gamma": ("Gamma", "y", "inverse log identity sqrt"),
    "inverse_gaussian": ("inverse.gaussian", "y", "inverse_squared inverse log identity sqrt"),
    "quasibinomial": ("quasibinomial", "I(w/3)", "logit probit cloglog cauchit log identity"),
    "quasipoisson": ("quasipoisson", "sum", "log identity sqrt"),
}
PAIRS = [(family, link) for family, (_, _, links) in FAMILIES.items() for link in links.split()]

MODELS = {
    "logistic": ("flag ~ x + g + z", "binomial", "logit", None),
    "grouped": ("cbind(k, site) ~ ns(x, 2) * h + g", "binomial", "probit", None),
    "rates": ("k ~ xm + gm + offset(log(w))", "poisson", "log", "site"),
    "gamma": ("sqrt(sum) ~ poly(x, 2) + g * z", "gamma", "log", "w"),
    "normal": ("y ~ x + g + offset(z/10)", "gaussian", "log", "w"),
    "quasi": ("k ~ ns(x, 4) + h", "quasipoisson", "log", None),
    "decreasing link": ("y ~ x + g", "inverse_gaussian", "inverse_squared", None),
    "no intercept": ("k ~ 0 + g + x", "poisson", "log", None),
    "aliased": ("h ~ x + z + I(x - 2 * z) + g", "binomial", "cloglog", "k"),
}
full_rank = pytest.mark.parametrize("model", [name for name in MODELS if name != "aliased"])
some_models = pytest.mark.parametrize("model", ["logistic", "grouped", "rates", "gamma", "quasi"])


def in_r(formula, family, link, weights=None, more=""):
    link = link.replace("inverse_squared", "1/mu^2")
    return f"exact_glm({formula}, {FAMILIES[family][0]}(make.link('{link}')), d, {weights or 'NULL'}{more})"


@cache
def fitted(formula, family, link, weights=None, **options):
    return bh.glm(formula, DATA, family, link=link, weights=weights, **options)


@pytest.fixture(params=MODELS)
def model(request):
    return request.param


@pytest.fixture
def fit(model):
    return fitted(*MODELS[model])


@pytest.fixture
def ask(r, model):
    """R's value for some code in which `m` is the same model, and `df` that of its t or z tests."""
    df = "Inf" if MODELS[model][1] in ("binomial", "poisson") else "m$df.residual"
    return lambda code: r(f"m <- {in_r(*MODELS[model])}; df <- {df}; {code}")


def r_test(fit):
    return "Chisq" if fit.family in ("binomial", "poisson") else "F"


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_every_family_and_link(r, family, link):
    model = f"{FAMILIES[family][1]} ~ x + h", family, link, "site"
    fit = fitted(*model)
    expected = r(
        f"m <- {in_r(*model)}; s <- summary(m); "
        "unname(c(coef(s)[, 1:2], m$deviance, m$null.deviance, s$dispersion, AIC(m), BIC(m)))"
    )
    whole = [fit.deviance, fit.null_deviance, fit.dispersion, fit.aic, fit.bic]
    found = [*np.asarray(fit.coef), *fit.tidy()["std_error"], *whole]
    np.testing.assert_allclose(found, np.array(expected, dtype=float), rtol=1e-7)
    assert (fit.family, fit.link) == (family, link)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_link_is_the_canonical_one(family):
    _, response, links = FAMILIES[family]
    assert bh.glm(f"{response} ~ x", DATA, family).link == links.split()[0]


def test_coefficients(fit, ask):
    expected = ask(
        "t <- broom::tidy(m); q <- qt(0.95, df) * t$std.error; "
        "columns(cbind(t, conf.low = t$estimate - q, conf.high = t$estimate + q))"
    )
    assert fit.tidy().columns == list(expected)
    assert_table(fit.tidy(level=0.9), expected, 1e-6)
    assert fit.confint(level=0.9).equals(fit.tidy(level=0.9)["term", "conf_low", "conf_high"])
    assert_close(digest(np.nan_to_num(fit.vcov)), ask("v <- vcov(m); digest(replace(v, is.na(v), 0))"), 1e-7)


def test_glance(fit, ask):
    expected = ask("columns(cbind(broom::glance(m), dispersion = summary(m)$dispersion))")
    assert fit.glance().columns == list(expected)
    assert_table(fit.glance(), expected)


@pytest.mark.parametrize("model", ["logistic", "gamma", "normal"])
def test_sigma(fit, ask):
    assert_close(fit.sigma, ask("sigma(m)"))


def test_rows(fit, ask):
    kinds = ("response", "pearson", "deviance", "working")
    columns = [fit.fitted, fit.predict(), fit.predict(scale="link"), *map(fit.residuals, kinds)]
    expected = ask(f"digest(cbind(fitted(m), fitted(m), predict(m), sapply(c{kinds}, resid, object = m)))")
    np.testing.assert_allclose(digest(np.column_stack(columns)), expected, rtol=1e-6)
    assert np.array_equal(fit.residuals(), fit.residuals("deviance"))


def test_augment(fit, ask):
    expected = ask(
        "digest(cbind(fitted(m), resid(m), hatvalues(m), influence(m)$sigma, cooks.distance(m), "
        "rstandard(m)))"
    )
    found = fit.augment()["fitted", "resid", "hat", "sigma", "cooksd", "std_resid"]
    np.testing.assert_allclose(digest(found), expected, rtol=1e-6)


def test_bands(fit, ask):
    expected = ask(
        "p <- predict(m, new, se.fit = TRUE); q <- qt(0.9, df) * p$se.fit; "
        "a <- m$family$linkinv(p$fit - q); b <- m$family$linkinv(p$fit + q); "
        "p <- predict(m, new, 'response', TRUE); unname(cbind(p$fit, p$se.fit, pmin(a, b), pmax(a, b)))"
    )
    band = fit.interval(NEW, level=0.8)
    assert band.columns == ["fit", "std_error", "lower", "upper"]
    assert_close(band, expected, 1e-7)
    assert_close(fit.predict(NEW), band["fit"])


@full_rank
@pytest.mark.parametrize(
    ("options", "vcov"),
    [
        *(({"vcov": kind}, f"vcovHC(m, '{kind}')") for kind in ("HC0", "HC1", "HC2", "HC3")),
        ({"cluster": "site"}, "vcovCL(m, ~site)"),
        ({"cluster": "site", "vcov": "HC1"}, "vcovCL(m, ~site, type = 'HC1')"),
    ],
)
def test_robust_errors(model, ask, options, vcov):
    clusters = "if (df < Inf) df <- 11; " * ("cluster" in options)
    expected = ask(
        f"{clusters}se <- sqrt(diag(sandwich::{vcov})); "
        "columns(list(std_error = se, p_value = 2 * pt(-abs(coef(m)/se), df)))"
    )
    assert_table(fitted(*MODELS[model], **options).tidy(), expected, 1e-6)


@some_models
def test_profile_intervals(fit, ask):
    """R's `confint` interpolates, and uses z throughout, so R solves for each limit here."""
    expected = ask(
        "x <- model.matrix(m); o <- if (is.null(m$offset)) 0 else m$offset; s <- summary(m); "
        "rise <- function(b, j) glm.fit(x[, -j], m$y, m$prior.weights, offset = o + b * x[, j], "
        "family = m$family, control = m$control, mustart = fitted(m))$deviance - "
        "m$deviance - s$dispersion * qt(0.95, df)^2; "
        "outer(1:ncol(x), c(-2.5, 2.5), Vectorize(function(j, far) "
        "uniroot(rise, coef(m)[j] + c(0, far) * coef(s)[j, 2], j = j, tol = 1e-10)$root))"
    )
    assert_close(fit.confint(0.9, "profile")["conf_low", "conf_high"], expected, 1e-6)


def test_anova_type_1(fit, ask):
    expected = ask(f"a <- anova(m, test = '{r_test(fit)}'); unname(as.matrix(a[c(1:4, ncol(a))]))")
    table = bh.anova(fit)
    assert table["term"].to_list() == ["NULL", *fit.terms]
    found = table["df", "deviance", "df_residual", "residual_deviance", "p_value"]
    np.testing.assert_allclose(found, np.array(expected, dtype=float), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("kind", [2, 3])
@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "gamma"])
def test_anova_types_2_and_3(r, family, kind):
    model = "k ~ g * h + g * x", family, "log", "w"
    sums = ", contrasts = list(g = 'contr.sum', h = 'contr.sum')"
    expected = r(
        f"a <- car::Anova({in_r(*model, sums)}, {kind}, test.statistic = "
        f"'{'LR' if family == 'poisson' else 'F'}')[1:5, ]; "
        "columns(list(term = rownames(a), df = a$Df, deviance = a[[1]], p_value = a[[ncol(a)]]))"
    )
    assert_table(bh.anova(fitted(*model), type=kind), expected, 1e-6)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "gamma"])
@pytest.mark.parametrize("sides", [("1", "x", "ns(x, 3) * h"), ("x * g", "x")], ids=", ".join)
def test_nested_models(r, family, sides):
    models = [(f"k ~ {side}", family, "log", "w") for side in sides]
    fits = [fitted(*model) for model in models]
    expected = r(
        f"a <- anova({', '.join(in_r(*model) for model in models)}, test = '{r_test(fits[0])}'); "
        "unname(as.matrix(a[c(1:4, ncol(a))]))"
    )
    found = bh.anova(*fits)["df_residual", "residual_deviance", "df", "deviance", "p_value"]
    np.testing.assert_allclose(found, np.array(expected, dtype=float), rtol=1e-6)


def test_drop1(fit, ask):
    """R's F test takes the dispersion from the deviance, so R computes Pearson's version here."""
    expected = ask(
        "a <- drop1(m); f <- (a$Deviance - m$deviance)/a$Df/summary(m)$dispersion; "
        "columns(list(term = rownames(a), df = a$Df, deviance = a$Deviance, "
        "aic = if (is.null(a$AIC)) NA * f else a$AIC, p_value = pf(f, a$Df, df, lower.tail = FALSE)))"
    )
    assert_table(bh.drop1(fit), expected, 1e-6)


@some_models
def test_add1(model, fit, ask):
    formula, *rest = MODELS[model]
    larger = ", ".join(in_r(f"{formula} + {term}", *rest) for term in ("a.b", "f"))
    expected = ask(
        f"a <- add1(m, ~ . + a.b + f); p <- sapply(list({larger}), function(large) "
        f"rev(anova(m, large, test = '{r_test(fit)}'))[2, 1]); "
        "columns(list(term = rownames(a), df = a$Df, deviance = a$Deviance, "
        "aic = if (is.null(a$AIC)) rep(NA, 3) else a$AIC, p_value = c(NA, p)))"
    )
    assert_table(bh.add1(fit, "~ . + a.b + f"), expected, 1e-6)


@pytest.mark.parametrize(("options", "vcov"), [({}, "vcov(m)"), ({"vcov": "HC3"}, "sandwich::vcovHC(m)")])
@pytest.mark.parametrize("model", ["logistic", "gamma"])
def test_wald(model, fit, ask, options, vcov):
    expected = ask(
        f"h <- car::linearHypothesis(m, c('gb = gc', '2 * z = 1'), test = '{r_test(fit)}', vcov. = {vcov}); "
        "unname(unlist(h[2, -1]))"
    )
    found = bh.wald(fitted(*MODELS[model], **options), "gb = gc", "2 * z = 1")
    assert found.row(0) == pytest.approx(expected, rel=1e-6)


@some_models
def test_vif(fit, ask):
    assert_close(bh.vif(fit)["gvif", "df"], ask("unname(car::vif(m)[, 1:2])"), 1e-7)


@pytest.mark.parametrize(
    ("response", "weights"),
    [
        ("as.numeric(z > 0)", None),
        ("I(z > 0)", "k"),
        ("h", None),
        ("relevel(h, 'yes')", None),
        ("factor(k > 2)", None),
        ("cbind(k, site - 1)", None),
        ("cbind(k, site)", "k"),
        ("I(k/(k + site))", "k + site"),
    ],
)
def test_binomial_responses(r, response, weights):
    model = f"{response} ~ x + g", "binomial", "logit", weights
    fit = fitted(*model)
    expected = r(f"m <- {in_r(*model)}; unname(c(coef(summary(m))[, 1:2], m$deviance, AIC(m)))")
    found = [*np.asarray(fit.coef), *fit.tidy()["std_error"], fit.deviance, fit.aic]
    np.testing.assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.parametrize("levels", [["no", "yes"], ["yes", "no"]])
def test_the_summary_names_the_second_level_as_the_success(levels):
    fit = bh.glm("h ~ 1", DATA[:25].cast({"h": pl.Enum(levels)}), "binomial")
    assert f"the success is h = {levels[1]}" in str(fit.summary())
    assert fit.fitted[0] == pytest.approx((DATA["h"][:25] == levels[1]).mean())


def test_real_data(r):
    formula = "survived ~ sex * passengerClass + ns(age, 4)"
    expected = r(f"columns(broom::tidy(exact_glm({formula}, binomial, titanic)))")
    assert_table(bh.glm(formula, bh.datasets.load("titanic"), "binomial").tidy(), expected, 1e-7)
