"""`penalized`, against plain penalised IRLS on a dense matrix."""

import pickle
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from penalized.plain_families import DEVIANCES, LINKS, MODELS, VARIANCES, draw
from r_answers import DATA, NEW
from support import assert_close

import betahat as bh

FORMULA = "y ~ ns(x, 4) + g + offset(z / 20)"
BY_TERM = {"ns(x, 4)": 1.0, "g": 3.0}
DIAGONAL = np.array([0.0, 1, 1, 1, 1, 3, 3])
STEPS = np.diff(np.eye(7)[1:], axis=0)
PENALTIES = {
    "terms": (BY_TERM, np.diag(DIAGONAL)),
    "diagonal": (DIAGONAL, np.diag(DIAGONAL)),
    "matrix": (STEPS.T @ STEPS, STEPS.T @ STEPS),
}


def sample(family, seed=1):
    rng = np.random.default_rng(100 + seed)
    return DATA.with_columns(y=draw(rng, family, np.sin(DATA["x"].to_numpy() / 2)))


class Plain(NamedTuple):
    coef: np.ndarray
    covariance: np.ndarray
    hat: np.ndarray
    eta: np.ndarray


def irls(fit, data, penalty, weights=1.0, offset=0.0):
    x, y, eta = fit.model_matrix().to_numpy(), data["y"].to_numpy(), fit.predict(scale="link")
    for _ in range(1 if fit.link == "identity" else 25):
        mean, slope = LINKS[fit.link](eta)
        working = weights * slope**2 / VARIANCES[fit.family](mean)
        covariance = np.linalg.inv(x.T * working @ x + penalty)
        coef = covariance @ (x.T * working) @ (eta - offset + (y - mean) / slope)
        eta = x @ coef + offset
    return Plain(coef, covariance, working * np.sum(x @ covariance * x, axis=1), eta)


@pytest.mark.parametrize("kind", PENALTIES)
@pytest.mark.parametrize(("family", "link"), MODELS)
def test_a_given_lambda(family, link, kind):
    data, (given, matrix) = sample(family), PENALTIES[kind]
    y, weights, offset = data["y"].to_numpy(), np.ceil(data["w"].to_numpy()), data["z"].to_numpy() / 20
    fit = bh.penalized(FORMULA, data, penalty=given, lam=0.7, family=family, link=link, weights=weights)
    plain = irls(fit, data, 0.7 * matrix, weights, offset)
    (mean, slope), edf, x = LINKS[link](plain.eta), plain.hat.sum(), fit.model_matrix().to_numpy()
    pearson = weights @ ((y - mean) ** 2 / VARIANCES[family](mean))
    vcov = plain.covariance * (1.0 if family in ("binomial", "poisson") else pearson / (60 - edf))
    assert_close(fit.coef, plain.coef, 1e-7)
    assert_close([fit.edf, fit.df_residual], [edf, 60 - edf], 1e-7)
    assert_close(fit.deviance, weights @ DEVIANCES[family](y, mean), 1e-7)
    assert_close(fit.vcov, vcov, 1e-7)
    assert_close(fit.augment()["hat"], plain.hat, 1e-7)
    assert_close(fit.interval()["std_error"], np.abs(slope) * np.sqrt(np.sum(x @ vcov * x, axis=1)), 1e-7)
    assert_close(fit.aic, 2 * (edf + (family not in ("binomial", "poisson")) - fit.loglik), 1e-7)


@pytest.mark.parametrize("lam", [0, 1e18, 1e300, np.inf])
@pytest.mark.parametrize(("family", "link"), MODELS)
def test_the_ends_are_plain_fits(family, link, lam):
    data = sample(family)
    fit = bh.penalized(FORMULA, data, penalty={"ns(x, 4)": 1}, lam=lam, family=family, link=link)
    plain = bh.glm("y ~ g + offset(z / 20)" if lam else FORMULA, data, family, link=link)
    assert_close([fit.edf, fit.deviance, fit.aic], [plain.rank, plain.deviance, plain.aic], 1e-7)
    assert_close(fit.interval(NEW).to_numpy(), plain.interval(NEW).to_numpy(), 1e-7)
    assert "effective degrees of freedom" in str(fit.summary())


@pytest.mark.parametrize(("family", "link"), [("gaussian", "log"), ("inverse_gaussian", "log")])
def test_a_huge_lambda_with_a_link_that_is_not_concave(family, link):
    for seed in range(8):
        data = sample("gamma", seed)
        fit = bh.penalized(FORMULA, data, penalty=BY_TERM, lam=1e300, family=family, link=link)
        limit = bh.glm("y ~ offset(z / 20)", data, family, link=link)
        assert_close(fit.tidy()["estimate"][0], limit.coef["(Intercept)"], 1e-6)


@pytest.mark.parametrize(("family", "link"), MODELS[:3])
@pytest.mark.parametrize(
    ("formula", "rows"), [("y ~ ns(x, 8) * g", 20), ("y ~ x + I(2 * x) + z", 60)], ids=["wide", "aliased"]
)
def test_a_penalty_determines_what_the_data_does_not(formula, rows, family, link):
    data = sample(family)[:rows]
    diagonal = np.sign(np.arange(bh.model_matrix(formula, data).width))
    fit = bh.penalized(formula, data, penalty=diagonal, lam=0.5, family=family)
    plain = irls(fit, data, np.diag(0.5 * diagonal))
    assert_close(fit.coef, plain.coef, 1e-7)
    assert_close(fit.vcov / fit.dispersion, plain.covariance, 1e-7)
    assert np.isfinite(fit.predict(NEW)).all()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_unpenalised_aliased_column_is_nan(family):
    fit, without = (
        bh.penalized(formula, sample(family), penalty={"z": 1}, lam=9, family=family)
        for formula in ("y ~ x + z + I(2 * x)", "y ~ x + z")
    )
    assert_close(fit.coef, [*without.coef.values(), np.nan], 1e-8)
    assert_close(fit.edf, without.edf)


@pytest.mark.parametrize("name", ["gcv", "loocv", "validation"])
@pytest.mark.parametrize(("family", "link"), [*MODELS[:3], ("gamma", "log")])
def test_a_tuned_lambda_minimises_its_criterion(family, link, name):
    data, held_out = sample(family), sample(family, 2) if name == "validation" else None
    fit = bh.penalized(
        FORMULA, data, penalty=BY_TERM, lam=name, family=family, link=link, validation=held_out
    )
    y = (data if held_out is None else held_out)["y"].to_numpy()

    def criterion(lam):
        _, _, hat, eta = irls(fit, data, np.diag(lam * DIAGONAL), offset=data["z"].to_numpy() / 20)
        mean, slope = LINKS[link](eta)
        if name == "loocv":
            mean = LINKS[link](eta - hat / (1 - hat) * (y - mean) / slope)[0]
        return DEVIANCES[family](y, mean).mean() / ((1 - hat.mean()) ** 2 if name == "gcv" else 1)

    least = criterion(min(fit.lam, 1e12))
    assert_close(fit.tuning["criterion"].min(), least, 1e-7)
    others = [*np.geomspace(1e-3, 1e4, 15), *min(fit.lam, 1e12) * np.array([0.99, 1.01])]
    assert least <= min(map(criterion, others)) * (1 + 1e-9)


@pytest.mark.parametrize(("seed", "better"), [(1267, 55_000), (1458, 46), (1728, 66_000)])
def test_tuning_takes_the_deeper_of_two_dips(seed, better):
    rng = np.random.default_rng(seed)
    data = {"x": rng.normal(size=40), "z": 30 * rng.normal(size=40), "unused": rng.poisson(3, 40)}
    data["y"] = rng.poisson(np.exp(1 + 0.12 * data["x"] + 0.004 * data["z"]))
    tuned, given = (
        bh.penalized("y ~ x + z", data, penalty=[0, 1, 1], lam=lam, family="poisson")
        for lam in ("gcv", better)
    )
    assert tuned.tuning["criterion"].min() <= given.tuning["criterion"][0]


def test_leave_one_out_is_exact_for_a_linear_model():
    fit = bh.penalized("y ~ x + z + g", DATA, penalty={"z": 1, "g": 1}, lam="loocv", weights="w")
    x, y, weights = fit.model_matrix().to_numpy(), DATA["y"].to_numpy(), DATA["w"].to_numpy()
    squares = []
    for row in range(60):
        weighted = x.T * weights * (np.arange(60) != row)
        coef = np.linalg.solve(weighted @ x + np.diag([0, 0, fit.lam, fit.lam, fit.lam]), weighted @ y)
        squares.append(weights[row] * (y[row] - x[row] @ coef) ** 2)
    assert_close(fit.tuning["criterion"].min(), np.mean(squares))
    row = bh.compare({"ridge": fit}).row(0, named=True)
    assert_close([row["loocv"], row["df"]], [np.mean(squares), fit.edf])


def test_a_share_is_held_out_only_while_choosing():
    first, again = (
        bh.penalized(FORMULA, DATA, penalty=BY_TERM, lam="validation", validation=0.3, seed=1) for _ in "12"
    )
    assert first.lam == again.lam
    assert_close(first.coef, bh.penalized(FORMULA, DATA, penalty=BY_TERM, lam=first.lam).coef)


@pytest.mark.parametrize("lam", [2.0, "gcv"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_refit_update_and_pickle(family, lam):
    def fitted(formula, data, penalty=BY_TERM):
        return bh.penalized(formula, data, penalty=penalty, lam=lam, family=family)

    data, other = sample(family), sample(family, 2)
    fit = pickle.loads(pickle.dumps(fitted(FORMULA, data)))
    assert_close(fit.refit(other["y"]).coef, fitted(FORMULA, other).coef, 1e-6)
    assert_close(fit.update(data=other[:50]).coef, fitted(FORMULA, other[:50]).coef, 1e-6)
    smaller = fitted("y ~ ns(x, 4) + h + offset(z / 20)", data, {"ns(x, 4)": 1})
    assert_close(fit.update(". ~ . - g + h").coef, smaller.coef, 1e-6)


def test_compare_refits_in_each_fold():
    fit, folds = bh.penalized("y ~ x + g", DATA, penalty={"g": 1}, lam=5), np.arange(60) % 3
    errors = [
        DATA.filter(folds == k)["y"]
        - fit.update(data=DATA.filter(folds != k)).predict(DATA.filter(folds == k))
        for k in range(3)
    ]
    assert_close(bh.compare({"ridge": fit}, folds)["cv_error"][0], np.mean(np.square(errors)))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("outcome", [0, 1])
def test_separation_needs_a_penalty_on_its_columns(outcome, link):
    for seed in range(4):
        data = sample("binomial", seed).with_columns(y=pl.when(g="b").then(outcome).otherwise("y"))
        options = {"lam": 10, "family": "binomial", "link": link}
        assert abs(bh.penalized("y ~ x + g", data, penalty={"g": 1}, **options).coef["gb"]) < 2
        with pytest.raises(bh.ConvergenceError, match="gb"):
            bh.penalized("y ~ x + g", data, penalty={"x": 1}, **options)
