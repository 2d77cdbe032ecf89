"""`gam` against mgcv's answers."""

import numpy as np
import pytest
from r_answers import DATA, NEW
from support import assert_close

import betahat as bh

# mgcv stops at a large finite lambda where ours goes on, so fits agree to a few digits only.
SEARCHED = 5e-4


def mgcv(r, formula, family="gaussian", more="method = 'REML'"):
    return r(
        f"local({{library(mgcv); m <- gam({formula}, {family}, d, {more}, "
        "control = list(epsilon = 1e-10, newton = list(conv.tol = 1e-9))); "
        "p <- predict(m, new, se.fit = TRUE); s <- summary(m); "
        "list(terms = I(rownames(s$s.table)), edfs = I(s$edf), edf = sum(m$edf), deviance = deviance(m), "
        "link = c(unname(p$fit)), se = c(unname(p$se.fit)), scale = m$sig2, aic = AIC(m), "
        "sp = I(unname(m$sp)), rows = nobs(m))})"
    )


def assert_same(fit, expected, rtol=SEARCHED):
    table = fit.smooths()
    assert table["term"].to_list() == expected["terms"]
    assert_close(table["edf"], expected["edfs"], 4 * rtol)
    assert_close(fit.predict(NEW, scale="link"), expected["link"], rtol)
    assert_close(fit.deviance, expected["deviance"], rtol)
    assert_close(fit.dispersion, expected["scale"], rtol)
    assert fit.nobs == expected["rows"]


@pytest.mark.parametrize(
    "terms",
    [
        *(f"s(x, bs = '{basis}') + z" for basis in ("tp", "cr", "cc", "ps")),
        "s(x, m = 1)",
        "s(x, m = 3)",
        "s(x, bs = 'ps', m = c(2, 2))",
        "s(log(x), k = 6) + s(z)",
        "s(x, z, k = 15)",
        "g + s(x, by = g, k = 5)",
        "g + s(z, by = ordered(g), k = 5) + s(x)",
        "s(x, by = w)",
        "s(x) + s(z, by = as.numeric(flag), k = 4)",
        "te(x, z, k = c(5, 3))",
        "te(x, z, k = 4, bs = c('ps', 'tp'))",
        "s(x) + s(z) + ti(x, z, k = 3)",
        "s(x) + s(g, bs = 're')",
        "s(x) + s(g, z, bs = 're')",
        "s(x, k = 5, fx = TRUE) + s(z)",
        "s(x, sp = 0.1) + s(z)",
        "s(x) + offset(z)",
        "s(x) + s(xm, k = 5) + gm",
        "0 + g + s(x)",
        "s(x) + s(x, z, k = 12)",
    ],
)
def test_terms(r, terms):
    fit, expected = bh.gam(f"y ~ {terms}", DATA), mgcv(r, f"y ~ {terms}")
    assert_same(fit, expected)
    assert_close(fit.interval(NEW)["std_error"], expected["se"], 4 * SEARCHED)


@pytest.mark.parametrize(
    "term", ["x", "x, bs = 'cr'", "x, bs = 'cc'", "x, bs = 'ps'", "x, z", "g, bs = 're'"]
)
def test_a_given_lambda_means_what_it_does_in_mgcv(r, term):
    formula = f"y ~ s({term}, sp = 0.3)"
    assert_same(bh.gam(formula, DATA), mgcv(r, formula), 1e-7)


def test_lambda_and_aic_by_gcv(r):
    fit = bh.gam("y ~ s(x) + z", DATA, method="gcv")
    expected = mgcv(r, "y ~ s(x) + z", more="method = 'GCV.Cp'")
    assert_close(list(fit.lam.values()), expected["sp"], 1e-3)
    assert_close(fit.aic, expected["aic"], 1e-6)


@pytest.mark.parametrize("method", ["REML", "GCV.Cp"])
@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("y", "gaussian"),
        ("y", "gaussian(log)"),
        ("y", "Gamma"),
        ("y", "Gamma(log)"),
        ("y", "inverse.gaussian(log)"),
        ("round(y^2)", "poisson"),
        ("round(y^2)", "poisson(sqrt)"),
        ("round(y^2)", "quasipoisson"),
        ("cbind(round(3 * y), 36 - round(3 * y))", "binomial"),
        ("cbind(round(3 * y), 36 - round(3 * y))", "binomial(cloglog)"),
        ("I(y > 6.5)", "binomial(probit)"),
        ("I(y > 6.5)", "quasibinomial"),
    ],
)
def test_families(r, response, family, method):
    formula = f"{response} ~ s(x, k = 7) + z"
    assert_same(
        bh.gam(formula, DATA, family, method=method), mgcv(r, formula, family, f"method = '{method}'")
    )


@pytest.mark.parametrize(
    ("family", "settings", "in_r"),
    [
        ("negative_binomial", {}, "nb()"),
        ("negative_binomial", {"theta": 5}, "negbin(5)"),
        ("tweedie", {}, "tw()"),
        ("tweedie", {"power": 1.5}, "Tweedie(1.5)"),
    ],
)
def test_families_with_a_parameter(r, family, settings, in_r):
    formula = "round(pmax(y - 4.5, 0)^2 * 3 * w) ~ s(x, k = 7) + z"
    assert_same(bh.gam(formula, DATA, family, **settings), mgcv(r, formula, in_r))


@pytest.mark.parametrize(
    ("formula", "family", "settings", "in_r"),
    [
        ("y ~ s(x) + s(z)", "gaussian", {"weights": "w"}, "weights = w"),
        ("y ~ s(x) + offset(log(w) / 9)", "Gamma(log)", {"weights": "w"}, "weights = w"),
        ("y ~ s(x) + s(z) + s(w)", "gaussian", {"select": True}, "select = TRUE"),
        ("y ~ s(x, bs = 'cc')", "gaussian", {"knots": {"x": [0, 12]}}, "knots = list(x = c(0, 12))"),
        ("y ~ s(x, bs = 'ps')", "gaussian", {"knots": {"x": [0, 12]}}, "knots = list(x = c(0, 12))"),
        ("y ~ s(x, bs = 'cr', k = 9)", "gaussian", {"knots": {"x": range(1, 10)}}, "knots = list(x = 1:9)"),
        ("y ~ s(x, k = 7)", "gaussian", {"knots": {"x": range(1, 10)}}, "knots = list(x = 1:9)"),
    ],
)
def test_settings(r, formula, family, settings, in_r):
    assert_same(
        bh.gam(formula, DATA, family, **settings), mgcv(r, formula, family, f"method = 'REML', {in_r}")
    )


def test_a_logical_by_is_zero_or_one():
    logical, number = (bh.gam(f"y ~ s(x, by = {by})", DATA) for by in ("z > 0", "as.numeric(z > 0)"))
    assert_close(logical.fitted, number.fitted)


@pytest.mark.parametrize("outer", ["s(x, z, k = 12)", "te(x, z, k = 4)"])
def test_an_inner_smooth_keeps_its_line_in_either_order(outer):
    first, last = (bh.gam(f"y ~ {terms}", DATA).smooths() for terms in (f"s(x) + {outer}", f"{outer} + s(x)"))
    assert first["term"].to_list() == last["term"].to_list()
    assert np.array_equal(first["edf"], last["edf"])
