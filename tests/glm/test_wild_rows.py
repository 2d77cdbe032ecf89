"""A row with a huge value, such as a code for missing, that the other rows' fit predicts exactly."""

import numpy as np
import pytest
from scipy import sparse

import betahat as bh

RANDOM = np.random.default_rng(0)
X, Z = RANDOM.normal(size=(2, 300))
EVENTS, COUNTS = 1 * (X + RANDOM.logistic(size=300) > 0), RANDOM.poisson(np.exp(X / 2))


@pytest.mark.parametrize("wild", [[1e9], [1e12], [1e36], [1e8, 1e13, 1e20]])
@pytest.mark.parametrize(
    ("family", "y"),
    [
        ("binomial", EVENTS),
        ("binomial(probit)", EVENTS),
        ("binomial(cloglog)", EVENTS),
        ("poisson", COUNTS),
        ("negative_binomial", COUNTS),
        ("tweedie(power = 1.5)", COUNTS),
    ],
)
def test_it_changes_nothing(family, y, wild):
    zeros = np.zeros(len(wild))
    tame = bh.glm("y ~ x + z", {"y": y, "x": X, "z": Z}, family)
    fit = tame.update(
        data={"y": np.append(y, zeros), "x": np.append(X, -np.array(wild)), "z": np.append(Z, zeros)}
    )
    np.testing.assert_allclose(fit.coef, tame.coef, atol=2e-6)
    assert fit.deviance == pytest.approx(tame.deviance)
    # Only the degrees of freedom of an estimated dispersion count those rows.
    share = tame.df_residual / fit.df_residual if "tweedie" in family else 1
    np.testing.assert_allclose(fit.vcov, share * tame.vcov, rtol=1e-4)


@pytest.mark.parametrize("wild", [1e3, 1e6, 1e10])
def test_firth_finds_the_maximum_at_which_the_row_has_no_weight(wild):
    tame = bh.glm("y ~ x", {"y": EVENTS, "x": X}, "binomial", firth=True)
    fit = tame.update(data={"y": np.append(EVENTS, 0), "x": np.append(X, -wild)})
    np.testing.assert_allclose(fit.coef, tame.coef, atol=1e-6)


LEVELS = np.digitize(X + RANDOM.logistic(size=300), [-1, 1])
TAME = {"y": EVENTS, "n": COUNTS, "k": LEVELS, "x": X, "z": Z, "g": np.arange(300) % 10}
TAME["rare"] = 1 * ((LEVELS == 2) & (Z > 1))
NAMED = r"x is 1000000000000 in row 301 \(position 300\)"
FITS = {
    "ridge": lambda data: bh.penalized("n ~ x + z", data, "poisson", penalty={"x": 1}, lam=1),
    "absorbed": lambda data: bh.glm("y ~ x + z | g", data, "binomial"),
    "absorbed counts": lambda data: bh.glm("n ~ x + z | g", data, "poisson"),
    "polr": lambda data: bh.polr("factor(k) ~ x + z", data),
    "multinom": lambda data: bh.multinom("factor(k) ~ x + z", data),
    "separated polr": lambda data: bh.polr("factor(k) ~ x + rare", data),
    "separated multinom": lambda data: bh.multinom("factor(k) ~ x + rare", data),
}


def with_row(x):
    return {name: np.append(values, x if name == "x" else 0) for name, values in TAME.items()}


@pytest.mark.filterwarnings("ignore::betahat.SeparationWarning")
@pytest.mark.parametrize("wild", [1e5, 1e9, 1e12, 1e36])
@pytest.mark.parametrize("name", FITS)
def test_it_changes_nothing_in_other_models(name, wild):
    fit, tame = FITS[name](with_row(-wild)), FITS[name](TAME)
    np.testing.assert_allclose(fit.coef, tame.coef, atol=1e-6)
    assert fit.deviance == pytest.approx(tame.deviance)
    # With absorbed effects, the correction for small samples counts the row.
    np.testing.assert_allclose(
        np.diag(fit.vcov), np.diag(tame.vcov), rtol=2e-4 if "absorbed" in name else 1e-5
    )


@pytest.mark.parametrize("wild", [1e9, 1e12, 1e36])
def test_it_changes_no_prediction_of_a_gam(wild):
    tame = bh.gam("y ~ x + s(z)", TAME, "binomial")
    # A new value of z would change the basis.
    fit = tame.update(data=with_row(-wild) | {"z": np.append(Z, Z[0])})
    np.testing.assert_allclose(fit.predict(TAME), tame.predict(TAME), atol=1e-5)
    assert np.diag(fit.vcov)[1] == pytest.approx(np.diag(tame.vcov)[1], rel=1e-5)


@pytest.mark.parametrize("wild", [1e9, 1e12, 1e36])
def test_it_does_not_move_the_choice_of_lambda(wild):
    tame = bh.penalized("y ~ x + z", TAME, "binomial", penalty={"x": 1, "z": 1}, lam="loocv")
    np.testing.assert_allclose(tame.update(data=with_row(-wild)).coef, tame.coef, atol=1e-5)


def test_a_column_that_marks_such_rows_is_estimated():
    is_coded = np.arange(300) < 40
    data = TAME | {"x": np.where(is_coded, -9999999, X), "coded": 1 * is_coded}
    expected = bh.glm("y ~ x + coded + factor(g)", data, "binomial").deviance
    assert bh.glm("y ~ x + coded | g", data, "binomial").deviance == pytest.approx(expected)
    assert bh.gam("y ~ x + coded + factor(g)", data, "binomial").deviance == pytest.approx(expected)


@pytest.mark.parametrize("name", FITS)
def test_one_that_is_predicted_wrongly_is_named(name):
    with pytest.raises(bh.ConvergenceError, match=NAMED):
        FITS[name](with_row(1e12))


@pytest.mark.parametrize("options", [{"standardize": False}, {"lambdas": [0]}, {"penalty_factor": {"x": 0}}])
@pytest.mark.parametrize("call", [bh.glmnet, bh.cv_glmnet])
def test_the_elastic_net_names_one_whose_column_it_cannot_solve_for(call, options):
    with pytest.raises(bh.ConvergenceError, match=NAMED):
        call("y ~ x + z", with_row(1e12), "binomial", **{"lambdas": [0.1, 0.01]} | options)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_elastic_net_finds_one_in_a_matrix(form):
    data = with_row(1e12)
    path = bh.glmnet(form(np.column_stack([data["z"], data["x"]])), data["n"], "poisson")
    with pytest.raises(bh.ConvergenceError, match="x2 is 1000000000000 in row 301"):
        path.coef(0)
