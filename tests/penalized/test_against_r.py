"""Paths and cross-validation against glmnet, and quadratic penalties against mgcv."""

import numpy as np
import pytest
from r_answers import DATA, NEW
from scipy import sparse
from support import assert_close

import betahat as bh

TERMS = "x + z + g + a.b"
X = f"model.matrix(~ {TERMS}, d)[, -1]"
RESPONSES = {"gaussian": "y", "binomial": "flag", "poisson": "k"}
OPTIONS = [
    ({}, ""),
    ({"alpha": 0.4, "weights": "w"}, ", alpha = 0.4, weights = d$w"),
    ({"alpha": 0.7, "standardize": False}, ", alpha = 0.7, standardize = FALSE"),
    ({"alpha": 0.5, "intercept": False}, ", alpha = 0.5, intercept = FALSE"),
    ({"penalty_factor": [2, 0, 1, 1, np.inf]}, ", penalty.factor = c(2, 0, 1, 1, Inf)"),
]


def net(family, more, fitter="glmnet"):
    return f'm <- exact_net(glmnet::{fitter}, {X}, d${RESPONSES[family]}, family = "{family}"{more})'


@pytest.mark.parametrize(("options", "in_r"), OPTIONS)
@pytest.mark.parametrize("family", RESPONSES)
def test_default_paths(family, options, in_r, r):
    path = bh.glmnet(f"{RESPONSES[family]} ~ {TERMS}", DATA, family, **options)
    count, lambdas, ratios, coefs = r(
        f"{net(family, in_r)}; k <- c(2, 9, length(m$lambda)); "
        "list(k[3], m$lambda[k], m$dev.ratio[k], t(as.matrix(coef(m)[, k])))"
    )
    assert len(path.lambdas) == count
    assert_close(path.lambdas[[1, 8, -1]], lambdas, 1e-6)
    assert_close(path.dev_ratio[[1, 8, -1]], ratios, 1e-6)
    assert_close(path.coefs[[1, 8, -1]], coefs, 1e-6)


@pytest.mark.parametrize("family", RESPONSES)
def test_ridge_with_an_offset(family, r):
    formula = f"{RESPONSES[family]} ~ {TERMS} + offset(w / 4)"
    expected = r(f"{net(family, ', alpha = 0, lambda = 0.3, offset = d$w / 4')}; as.vector(coef(m))")
    assert_close(bh.glmnet(formula, DATA, family, alpha=0).coef(0.3), expected, 1e-6)


def test_another_family(r):
    code = f'as.vector(coef(exact_net(glmnet::glmnet, {X}, d$y, Gamma("log"), alpha = 0.5, lambda = 0.02)))'
    assert_close(bh.glmnet(f"y ~ {TERMS}", DATA, "gamma", link="log", alpha=0.5).coef(0.02), r(code), 1e-6)


@pytest.mark.parametrize("folds", [7, 30], ids=["by fold", "by row"])
@pytest.mark.parametrize(("options", "in_r"), OPTIONS[:2])
@pytest.mark.parametrize("family", RESPONSES)
def test_cross_validation(family, options, in_r, folds, r):
    more = f"{in_r}, lambda = 3^(0:-5), foldid = 0:59 %% {folds} + 1"
    estimate, std_error, rules = r(
        f"{net(family, more, 'cv.glmnet')}; list(m$cvm, m$cvsd, c(m$lambda.min, m$lambda.1se))"
    )
    options = options | {"lambdas": 3.0 ** -np.arange(6), "folds": np.arange(60) % folds}
    ways = [(f"{RESPONSES[family]} ~ {TERMS}", DATA)]
    if "weights" not in options:
        x = bh.model_matrix(f"~ {TERMS}", DATA).to_numpy()[:, 1:]
        ways += [(form(x), DATA[RESPONSES[family]]) for form in (np.ascontiguousarray, sparse.csc_array)]
    for given in ways:
        cv = bh.cv_glmnet(*given, family, **options)
        assert_close(cv.tidy()["estimate"], estimate, 1e-6)
        assert_close(cv.tidy()["std_error"], std_error, 1e-5)
        assert_close([cv.lam_min, cv.lam_1se], rules)
        assert_close(cv.coef(), cv.path.coef(cv.lam_1se))


def test_folds_follow_the_seed():
    first, again, other = (bh.cv_glmnet("y ~ x + z", DATA, seed=seed, nlambda=5) for seed in (1, 1, 2))
    assert first.estimate.tolist() == again.estimate.tolist() != other.estimate.tolist()
    assert_close(first.predict(NEW), first.path.predict(NEW, first.lam_1se))


@pytest.mark.parametrize("family", RESPONSES)
def test_quadratic_penalty(family, r):
    coef, edf, std_error = r(
        f"X <- {X}; m <- mgcv::gam(d${RESPONSES[family]} ~ X, {family}, "
        "paraPen = list(X = list(diag(1:5), sp = 2)), control = list(epsilon = 1e-12)); "
        "list(unname(coef(m)), sum(m$edf), sqrt(diag(unname(m$Vp))))"
    )
    fit = bh.penalized(f"{RESPONSES[family]} ~ {TERMS}", DATA, penalty=range(6), lam=2, family=family)
    assert_close(fit.coef, coef, 1e-7)
    assert_close(fit.edf, edf, 1e-6)
    assert_close(fit.tidy()["std_error"], std_error, 1e-6)
