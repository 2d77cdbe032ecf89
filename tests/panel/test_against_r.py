"""Absorbed effects and instruments, against fixest 0.14 and AER's ivreg."""

import numpy as np
import pytest
from support import assert_close, assert_table

import betahat as bh
from panel import FIRMS, IN_R

ERRORS = {
    "classical": ({}, '"iid"'),
    "HC1": ({"vcov": "HC1"}, '"hetero"'),
    "by firm": ({"cluster": "firm"}, "~firm"),
    "by state": ({"cluster": "state"}, "~state"),
    "by shift": ({"cluster": "shift"}, "~shift"),
}
FIGURES = "list(table = unname(as.matrix(fixest::coeftable(m))[, 1:4, drop = FALSE]), nobs = nobs(m))"


def fixest(call, formula, more, answer=FIGURES):
    return (
        f"m <- fixest::{call}({formula}, data = {IN_R}, fixef.tol = 1e-11, notes = FALSE, {more}); {answer}"
    )


def assert_same(fit, expected, rtol):
    assert fit.nobs == expected["nobs"]
    columns = zip(("estimate", "std_error", "statistic"), np.transpose(expected["table"]), strict=False)
    assert_table(fit.tidy(), dict(columns), rtol)
    assert_close(fit.tidy()["p_value"], np.transpose(expected["table"])[3], 100 * rtol)


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + f | firm",
        "y ~ x + p | firm + year",
        "y ~ x | firm + year + shift",
        "y ~ x | state^year",
        "y ~ x + f | p ~ z1 + z2",
        "y ~ x | firm + year | p + q ~ z1 + z2 + z3",
    ],
)
def test_least_squares(r, formula, errors):
    options, vcov = ERRORS[errors]
    expected = r(fixest("feols", formula, f"weights = ~w, vcov = {vcov}"))
    assert_same(bh.lm(formula, FIRMS, weights="w", **options), expected, 1e-7)


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ x + f + offset(log(w)) | firm + year", "poisson"),
        ("won ~ x + p | firm", "binomial"),
        ("count ~ x + p | firm", "quasipoisson"),
    ],
)
def test_generalised(r, formula, family, errors):
    options, vcov = ERRORS[errors]
    expected = r(fixest("feglm", formula, f'family = "{family}", glm.tol = 1e-12, vcov = {vcov}'))
    assert_same(bh.glm(formula, FIRMS, family, **options), expected, 1e-5)


def test_shares_and_effects(r):
    formula = "y ~ x + p | firm + year"
    answer = (
        'list(unname(fixest::r2(m, c("r2", "ar2", "wr2"))), unname(unlist(fixest::fixef(m))), c(logLik(m)))'
    )
    shares, effects, loglik = r(fixest("feols", formula, 'vcov = "iid"', answer))
    fit = bh.lm(formula, FIRMS)
    assert_close([fit.r_squared, fit.adj_r_squared, fit.within_r_squared], shares)
    # fixest takes another year as its zero.
    is_year = (fit.fixef()["group"] == "year").to_numpy()
    base = np.array(effects)[is_year][0]
    assert_close(fit.fixef()["estimate"], effects + np.where(is_year, -base, base), 1e-5)
    assert fit.loglik == pytest.approx(loglik)
    assert "3 left out for an absorbed effect that fits them perfectly" in fit.summary()


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("y ~ x + f | p ~ z1 + z2", "y ~ p + x + f | x + f + z1 + z2"),
        ("y ~ 1 | p ~ z1", "y ~ p | z1"),
        ("y ~ x | p + q ~ z1 + z2 + z3", "y ~ p + q + x | x + z1 + z2 + z3"),
        ("y ~ x | p ~ z1 + shift", "y ~ p + x | x + z1 + shift"),
        ("y ~ f | p + p:f ~ z1 * f + z2", "y ~ p * f | z1 * f + z2"),
        ("y ~ x | f ~ z1 + z2 + shift", "y ~ f + x | x + z1 + z2 + shift"),
        ("y ~ 0 + x | p ~ z1 + z2", "y ~ 0 + p + x | 0 + x + z1 + z2"),
        ("y ~ x | shift | p ~ z1 + z2", "y ~ p + x + shift | x + shift + z1 + z2"),
    ],
)
@pytest.mark.filterwarnings("ignore:The instruments of f")
def test_two_stages_and_their_diagnostics(r, ours, theirs, weights):
    found = r(
        f"s <- summary(AER::ivreg({theirs}, data = {IN_R}, weights = {weights or 'NULL'}), "
        "diagnostics = TRUE); list(rownames(coef(s)), unname(coef(s)), unname(s$diagnostics), s$sigma)"
    )
    fit, tests = bh.lm(ours, FIRMS, weights=weights), np.array(found[2], float)
    table = np.array(found[1])[[found[0].index(name) for name in fit.coef]]
    assert_table(fit.tidy(), {"estimate": table[:, 0], "std_error": table[:, 1]})
    assert fit.sigma == pytest.approx(found[3])
    # Without an intercept, ivreg's Sargan statistic can be negative. The next test covers it.
    rows = slice(-1 if "0 +" in ours else None)
    expected = {"df": tests[rows, 0], "statistic": tests[rows, 2], "p_value": tests[rows, 3]}
    assert_table(fit.instruments()[rows], expected, 1e-6)


def test_sargan_is_the_rows_times_r_squared():
    fit = bh.lm("y ~ 0 + x | p ~ z1 + z2 + z3", FIRMS, weights="w")
    auxiliary = bh.lm("y ~ 0 + x + z1 + z2 + z3", FIRMS, weights="w").refit(fit.residuals())
    assert fit.instruments()["statistic"][-1] == pytest.approx(fit.nobs * auxiliary.r_squared)
