"""Generalised linear models on long chains of workers and firms, against the same models with dummies."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, sparse, special
from support import assert_close

import betahat as bh

OPTIONS = {
    "counts": {"family": "poisson"},
    "rare counts": {"family": "poisson"},
    "amounts": {"family": "gamma", "link": "log"},
    "overdispersed": {"family": "negative_binomial", "theta": 2},
    "binary": {"family": "binomial"},
    "probit": {"family": "binomial", "link": "probit"},
}


def chain(kind, firms, years=4):
    """Each firm has two workers, of whom one moves on to the next. The firms' effects drift far."""
    rng = np.random.default_rng(1)
    worker, year = np.divmod(np.arange(2 * firms * years), years)
    firm = np.minimum(worker // 2 + ((worker % 2 == 0) & (year >= years // 2)), firms - 1)
    x, z = rng.normal(size=(2, len(firm)))
    eta = 0.3 * z + 0.2 * x + 2 * np.sin(6 * firm / firms) + 0.3 * rng.normal(size=2 * firms)[worker]
    y = {
        "counts": rng.poisson(np.exp(eta + 5)),
        "rare counts": rng.poisson(np.exp(eta)),
        "amounts": rng.gamma(3, np.exp(eta)),
        "overdispersed": rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta))),
    }.get(kind, rng.binomial(1, special.expit(eta / 2)))
    return pl.DataFrame({"y": y, "x": x + firm / firms, "z": z, "worker": worker, "firm": firm, "year": year})


def separated_rows(data, is_binary):
    """By a linear program: as many rows as can be moved toward their end, with none moved the other way."""
    y = data["y"].to_numpy()
    ways, rows = is_binary * (y == 1) - 1.0 * (y == 0), np.arange(len(y))
    dummies = sparse.hstack(
        [
            sparse.csr_array((np.where(ways, ways, 1), (rows, data[name].to_numpy())))
            for name in ("worker", "firm")
        ]
    ).tocsr()
    moves, effects = sparse.hstack([-dummies, sparse.eye_array(len(y))]).tocsr(), dummies.shape[1]
    found = optimize.linprog(
        np.append(np.zeros(effects), -np.ones(len(y))),
        moves[ways != 0],
        np.zeros(np.count_nonzero(ways)),
        moves[ways == 0],
        np.zeros(np.count_nonzero(ways == 0)),
        [(None, None)] * effects + [(0, abs(way)) for way in ways],
    )
    return found.x[effects:] > 0.5


def without_singletons(data):
    rest = data.filter(pl.len().over("worker") > 1, pl.len().over("firm") > 1)
    return data if len(rest) == len(data) else without_singletons(rest)


@pytest.mark.parametrize("more", ["", " + year"])
@pytest.mark.parametrize("kind", OPTIONS)
def test_a_chain_agrees_with_dummies(kind, more):
    data, options = chain(kind, 100), OPTIONS[kind]
    fit = bh.glm(f"y ~ x + z | worker + firm{more}", data, **options)
    used = without_singletons(data.filter(~separated_rows(data, options["family"] == "binomial")))
    terms = f"factor(worker) + factor(firm){more and ' + factor(year)'} + x + z"
    dummies = bh.glm(f"y ~ {terms}", used, **options)
    assert (fit.nobs, fit.df_residual) == (len(used), dummies.df_residual)
    assert_close(fit.coef, np.asarray(dummies.coef)[-2:], 1e-8)
    assert_close(fit.vcov * fit.df_residual / (fit.nobs - 1), dummies.vcov[-2:, -2:], 1e-7)
    assert_close(fit.fitted, dummies.fitted, 1e-7)


@pytest.mark.parametrize("kind", ["rare counts", "binary"])
def test_separated_rows_say_nothing_of_the_coefficients(kind):
    data = chain(kind, 25)
    fit = bh.glm("y ~ x + z | worker + firm", data, **OPTIONS[kind])
    with pytest.warns(bh.BetahatWarning, match="eparation"):
        dummies = bh.glm("y ~ x + z + factor(worker) + factor(firm)", data, **OPTIONS[kind])
    assert_close(fit.coef, np.asarray(dummies.coef)[1:3], 1e-7)
    assert fit.deviance == pytest.approx(dummies.deviance)


@pytest.mark.parametrize("years", [4, 20])
@pytest.mark.parametrize("kind", ["rare counts", "probit"])
def test_a_long_chain_solves_the_likelihood_equations(kind, years):
    data = chain(kind, 4_000 // years, years)
    fit = bh.glm("y ~ x + z | worker + firm", data, **OPTIONS[kind])
    used = without_singletons(data.filter(~separated_rows(data, kind == "probit")))
    assert fit.nobs == len(used) < len(data)
    mean = fit.fitted
    slope = np.exp(-(special.ndtri(mean) ** 2) / 2) / (mean * (1 - mean)) if kind == "probit" else 1
    scores = (used["y"].to_numpy() - mean) * slope
    sums = [
        *(np.bincount(used[name], scores) for name in ("worker", "firm")),
        scores @ used["x", "z"].to_numpy(),
    ]
    assert np.abs(np.concatenate(sums)).max() < 1e-7


@pytest.mark.parametrize("terms", ["x + flag", "x + I(x + flag)"])
@pytest.mark.parametrize("more", ["", " + year"])
@pytest.mark.parametrize("firms", [12, 100, 400])
@pytest.mark.parametrize("kind", ["rare counts", "binary", "probit"])
def test_a_predictor_that_separates_is_named(kind, firms, more, terms):
    data = chain(kind, firms, 8).with_columns(flag=1.0 * ((pl.col("y") == 0) & (pl.col("z") > 0.5)))
    with pytest.raises(bh.ConvergenceError, match=r"separation: (flag|x, I\(x \+ flag\)) would be infinite"):
        bh.glm(f"y ~ {terms} | worker + firm{more}", data, **OPTIONS[kind])


@pytest.mark.parametrize("wild", [1e4, 1e6, 1e8])
@pytest.mark.parametrize("kind", ["rare counts", "binary"])
def test_a_wild_predictor_is_not_taken_for_separation(kind, wild):
    data = chain(kind, 6, 60)
    data[0, "z"], data[0, "y"] = -wild, 0
    fit = bh.glm("y ~ z | worker + firm", data, **OPTIONS[kind])
    dummies = bh.glm("y ~ z + factor(worker) + factor(firm)", data, **OPTIONS[kind])
    assert fit.coef["z"] == pytest.approx(dummies.coef["z"], rel=1e-7)
