"""A row with a huge value, such as a code for missing, that the other rows' fit predicts exactly."""

import numpy as np
import pytest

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
