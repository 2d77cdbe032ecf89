"""Separation does not depend on the link, so every link must find it."""

import numpy as np
import pytest

import betahat as bh

LINKS = ["logit", "probit", "cloglog", "cauchit"]


def rows(seed, slope=0.5):
    rng = np.random.default_rng(seed)
    x, flag = rng.normal(size=400), rng.random(400) < 0.05
    g, h = rng.integers(0, 8, 400), rng.integers(0, 5, 400)
    y = slope * x + rng.normal(size=8)[g] / 2 > rng.logistic(size=400)
    return {"y": y, "x": x, "flag": 1.0 * flag, "g": g, "h": h}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("outcome", [False, True])
@pytest.mark.parametrize("link", LINKS)
def test_a_predictor_that_separates_is_refused(link, outcome, seed):
    data = rows(seed)
    data["y"][data["flag"] == 1] = outcome
    with pytest.raises(bh.ConvergenceError, match="separation: flag would be infinite"):
        bh.glm("y ~ x + flag | g + h", data, "binomial", link=link)


@pytest.mark.parametrize("link", LINKS)
def test_rows_fitted_almost_exactly_are_not_taken_for_separation(link):
    data = rows(0, slope=3.0)
    data["x"][0], data["y"][0] = 1e3, True
    fit = bh.glm("y ~ x | g + h", data, "binomial", link=link)
    dummies = bh.glm("y ~ x + factor(g) + factor(h)", data, "binomial", link=link)
    assert fit.coef["x"] == pytest.approx(dummies.coef["x"], rel=1e-6)
