"""lmer and glmer give lme4's and lmerTest's numbers."""

import numpy as np
import polars as pl
import pytest
from r_answers import digest
from support import assert_close

import betahat as bh

# g is nested in s, and crossed with h.
ROWS = (
    "local({set.seed(4); n <- 150; g <- sample(18, n, TRUE, 3:20); h <- sample(6, n, TRUE); s <- g %/% 3;"
    " x <- rnorm(n); f <- sample(2, n, TRUE); w <- runif(n, .3, 3); o <- runif(n); m <- sample(8, n, TRUE);"
    " e <- .6 * (x + rnorm(18)[g] + x * rnorm(18)[g] + f * rnorm(18)[g] + 2 * rnorm(7)[s + 1] + rnorm(6)[h]);"
    " round(data.frame(g, h, s, x, f, w, o, m, y = 2 * e + rnorm(n) / sqrt(w), b = rbinom(n, m, plogis(e)),"
    " k = rnbinom(n, mu = exp(1 + e / 2), size = 4)), 2)})"
)
TIGHT = "optimizer = 'bobyqa', optCtrl = list(rhoend = 1e-10)"
ANSWERS = (
    "list(loglik = c(logLik(m)), aic = AIC(m), table = columns(as.data.frame(coef(summary(m)))),"
    " variances = I(as.data.frame(lme4::VarCorr(m))$sdcor), fitted = digest(fitted(m)),"
    " population = digest(predict(m, re.form = NA)),"
    " modes = digest(apply(as.data.frame(lme4::ranef(m))[4:5], 2, sort)))"
)


@pytest.fixture(scope="module")
def data(r):
    return pl.DataFrame(r(f"as.list({ROWS})"), strict=False)


def assert_as_lme4(fit, expected, rtol):
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-6)
    assert fit.aic == pytest.approx(expected["aic"], abs=2e-6)
    assert_close(fit.tidy()["estimate"], expected["table"]["estimate"], rtol)
    assert_close(fit.tidy()["std_error"], expected["table"]["std_ error"], rtol)
    assert_close(np.sort(fit.variances()["estimate"]), np.sort(expected["variances"]), rtol)
    assert_close(digest(fit.fitted[:, None]), expected["fitted"], rtol)
    assert_close(digest(fit.predict(random=False, scale="link")[:, None]), expected["population"], rtol)
    modes = np.sort(fit.ranef()["estimate", "std_error"].to_numpy(), axis=0)
    assert_close(digest(modes), expected["modes"], rtol)


@pytest.mark.parametrize(
    ("formula", "reml"),
    [
        ("y ~ x + (1 | g)", True),
        ("y ~ x + (x | g)", True),
        ("y ~ x + (x | g)", False),
        ("y ~ x + (x || g)", True),
        ("y ~ x + offset(3 * o) + (1 | s/g)", True),
        ("y ~ x * factor(f) + (x | g) + (1 | s) + (1 | h)", False),
        ("y ~ x + (0 + factor(f) | g)", True),
        ("y ~ poly(x, 2) + (1 | g:f) + (1 | h)", True),
    ],
)
def test_lmer(r, data, formula, reml):
    call = (
        f"lmerTest::lmer({formula}, D, REML = {str(reml).upper()}, weights = w,"
        f" control = lme4::lmerControl({TIGHT}))"
    )
    expected = r(f"D <- {ROWS}; m <- {call}; {ANSWERS}")
    fit = bh.lmer(formula, data, reml=reml, weights="w")
    assert_as_lme4(fit, expected, 1e-4)
    np.testing.assert_allclose(fit.tidy()["df"], expected["table"]["df"], rtol=1e-3)
    np.testing.assert_allclose(fit.tidy()["p_value"], expected["table"]["pr(>|t|)"], rtol=1e-2)


@pytest.mark.parametrize(
    ("formula", "in_r", "options"),
    [
        ("cbind(b, m - b) ~ x + (x | g) + (1 | h)", "binomial", {}),
        ("I(b / m) ~ x + (1 | s/g)", "binomial('probit'), weights = m", {"link": "probit", "weights": "m"}),
        ("I(2 * b > m) ~ x + (1 | g)", "binomial('cloglog')", {"link": "cloglog"}),
        ("k ~ x + offset(o) + (x || g)", "poisson", {"family": "poisson"}),
        ("k ~ x + (1 | g)", "poisson, weights = m", {"family": "poisson", "weights": "m"}),
        ("k ~ x + (1 | g)", "MASS::negative.binomial(3)", {"family": "negative_binomial", "theta": 3}),
    ],
)
def test_glmer(r, data, formula, in_r, options):
    call = f"lme4::glmer({formula}, D, {in_r}, control = lme4::glmerControl({TIGHT}, tolPwrss = 1e-14))"
    # lme4's own differences are so short that rounding can reach the third digit of a standard error.
    hessian = (
        "p <- unlist(lme4::getME(m, c('theta', 'beta'))); m@optinfo$derivs$Hessian <-"
        " optimHess(p, update(m, devFunOnly = TRUE), control = list(ndeps = rep(2e-3, length(p))))"
    )
    expected = r(f"D <- {ROWS}; m <- {call}; {hessian}; {ANSWERS}")
    if "theta" in options:  # lme4 counts theta as estimated even where it is given.
        expected = expected | {"aic": expected["aic"] - 2}
    assert_as_lme4(bh.glmer(formula, data, **options), expected, 2e-4)


def test_theta_is_at_the_maximum_of_lme4s_likelihood(r, data):
    call = (
        "lme4::glmer(k ~ x + (1 | g), D, MASS::negative.binomial(theta),"
        " control = lme4::glmerControl(tolPwrss = 1e-14))"
    )
    best = r(f"D <- {ROWS}; optimize(function(theta) c(logLik({call})), c(1, 9), maximum = TRUE, tol = 1e-3)")
    fit = bh.glmer("k ~ x + (1 | g)", data, "negative_binomial")
    assert fit.theta == pytest.approx(best["maximum"], rel=1e-3)
    assert fit.loglik == pytest.approx(best["objective"], abs=1e-6)
