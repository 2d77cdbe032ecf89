"""One wild row keeps its true loss, however far into a link's tail it lies."""

import numpy as np
import pytest
from scipy import optimize, special
from support import assert_close

import betahat as bh

LOG_CHANCES = {
    "logit": lambda eta: (special.log_expit(eta), special.log_expit(-eta)),
    "probit": lambda eta: (special.log_ndtr(eta), special.log_ndtr(-eta)),
    "cloglog": lambda eta: (
        np.where(eta < -30, eta, np.log(-np.expm1(-np.exp(eta.clip(-30))))),
        -np.exp(eta),
    ),
    "cauchit": lambda eta: (np.log(np.arctan2(1, -eta) / np.pi), np.log(np.arctan2(1, eta) / np.pi)),
}


def maximum(loglik, start):
    # Each restart gets a new simplex, since the last may have collapsed.
    for _ in range(4):
        simplex, options = start + 0.01 * np.eye(3, 2), {"xatol": 1e-10, "fatol": 1e-10}
        options["initial_simplex"] = simplex
        start = optimize.minimize(lambda b: -loglik(b), start, method="Nelder-Mead", options=options).x
    return start


@pytest.mark.parametrize(
    ("link", "far"),
    [("cloglog", 12), ("cloglog", -900), ("probit", 300), ("probit", -60), ("logit", 900), ("cauchit", 1e6)],
)
def test_binomial_links(link, far):
    x = np.array([-2, -1, 0, 1, far], float)
    wins = np.append(np.round(1e5 * np.exp(LOG_CHANCES[link](x[:4])[0])), far < 0)
    losses = np.append(1e5 - wins[:4], far > 0)

    def loglik(b):
        one, other = LOG_CHANCES[link](b[0] + b[1] * x)
        return wins @ one + losses @ other

    want = maximum(loglik, [0.0, 0.5])
    fit = bh.glm("cbind(s, f) ~ x", {"x": x, "s": wins, "f": losses}, "binomial", link=link)
    assert_close(fit.coef, want, 1e-6)
    if link == "cauchit":  # A path follows one maximum from the null model, and this likelihood has two.
        return
    path = bh.glmnet(
        "y ~ x",
        {"x": [*x, *x], "y": [1] * 5 + [0] * 5},
        "binomial",
        link=link,
        weights=[*wins, *losses],
        lambdas=[0.0],
    )
    assert_close(path.coefs[0], want, 1e-5)


@pytest.mark.parametrize("far", [450, 900])
def test_the_log_link_of_a_gamma_model(far):
    x, w = np.array([-1, 0, 1, far], float), np.array([1e4, 1e4, 1e4, 1])
    y = np.array([0.4, 1.1, 2.7, 1.0])
    want = maximum(lambda b: -w @ (y * np.exp(-(eta := b[0] + b[1] * x)) + eta), [0.0, 0.9])
    assert_close(bh.glm("y ~ x", {"x": x, "y": y}, "gamma", link="log", weights=w).coef, want, 1e-6)
