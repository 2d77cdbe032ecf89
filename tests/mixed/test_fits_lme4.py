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
        " optimHess(p, update(m, devFunOnly = TRUE), control = list(ndeps = rep(1e-2, length(p))))"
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


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        (
            "y ~ x + (x + z | g)",
            {
                "y": "10.29 1.3 18.54 9.01 0.16 -3.03 0.7 -16.1 6.5 -4.06 5.88 17.56 11.42 -4.55 -4.34 "
                "-3.51 -19.29 19.89 -1.72 2.37 2.22 0.65 1.53 -0.15 -2.81 3.87 -17.98 -5.66 16.44 ",
                "g": "0 1 2 3 4 5 6 7 4 7 4 2 0 7 7 7 7 2 7 7 5 2 2 5 7 6 3 3 0 ",
                "x": "2.66 1.3 2.63 2.11 1.48 2.68 0.85 1.45 1.62 0.86 4.44 1.49 2.35 3.25 1.23 1.42 0.99 2 "
                "2.09 2.36 1.83 2.62 3.42 3.15 1.78 2.32 1.17 3.97 3.64 ",
                "z": "-1.92 0.46 -0.13 -0.47 0.31 0.03 2.12 -1.68 -0.41 -0.14 -0.18 -1.26 0.82 0.7 -0.49 "
                "-0.25 0.71 2.05 0.44 1.21 -0.11 -0.96 0.09 -1.09 0.65 1.38 0.26 1.23 0.46 ",
                "w": "0.35 2.86 1.86 0.86 2.08 0.79 0.96 0.5 2.35 0.52 1.22 5.42 0.32 0.71 0.66 0.45 0.06 "
                "1.41 0.64 0.44 1.89 0.99 1.21 1.71 2.05 1.62 6.2 1.13 0.34 ",
            },
        ),
        (
            "y ~ x + (x | g) + (x | s)",
            {
                "y": "3.95 -2.22 2.54 0.46 1.49 -0.42 0.16 1.23 1.9 2.95 1.5 1.44 1.11 4.42 -0.06 1.39 "
                "-3.79 -0.04 -0.06 3.45 0.73 0.28 0.88 -0.4 2.29 ",
                "g": "0 1 2 3 4 1 1 0 3 1 0 4 2 1 4 0 2 3 2 1 1 2 1 1 4 ",
                "s": "0 0 1 1 2 0 0 0 1 0 0 2 1 0 2 0 1 1 1 0 0 1 0 0 2 ",
                "x": "0.2 -0.19 -1.04 0.2 0.51 0.83 0.3 0.14 -1.64 -1.07 0.12 0.43 -1.6 -1.43 -1.17 -0.52 "
                "-0.06 -0.12 -0.72 -1.91 -0.16 0.11 -0.24 0.7 0.98 ",
                "w": "0.22 0.83 0.68 4.91 2.37 2.21 1.19 0.6 1.89 1.27 4.15 4 1.83 0.95 1.82 0.06 0.54 0.44 "
                "8 1.03 0.25 1.3 3.69 0.92 2.77 ",
            },
        ),
    ],
)
def test_the_better_of_two_optima_is_found(r, formula, columns):
    data = {name: [float(word) for word in text.split()] for name, text in columns.items()}
    in_r = ", ".join(f"{name} = c{tuple(values)}" for name, values in data.items())
    expected = r(f"c(logLik(lme4::lmer({formula}, data.frame({in_r}), weights = w)))")
    assert bh.lmer(formula, data, weights="w").loglik > expected - 5e-7
