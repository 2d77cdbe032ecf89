"""Ill-conditioned problems, against exact rational arithmetic on the same floats."""

from fractions import Fraction

import numpy as np
import pytest
from support import assert_close

import betahat as bh
from betahat.linalg import extended

exact = np.vectorize(Fraction, otypes=[object])


def exact_fit(x, y, weights):
    """The coefficients and their standard errors, by Gauss-Jordan elimination on the normal equations."""
    x, y, weights = exact(x), exact(y), exact(weights)
    rows, width = x.shape
    system = np.column_stack([(x.T * weights) @ x, (x.T * weights) @ y, exact(np.eye(width))])
    for j in range(width):
        pivot = system[j] / system[j, j]
        system -= np.outer(system[:, j], pivot)
        system[j] = pivot
    coef = system[:, width]
    variance = (weights * (y - x @ coef) ** 2).sum() / (rows - width)
    return coef.astype(float), np.sqrt((variance * system[:, width + 1 :].diagonal()).astype(float))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ poly(x, 9, raw = TRUE)",
        "y ~ poly(year, 3, raw = TRUE)",
        "y ~ I(x + 1e9) + z",
        "y ~ x + I(x + 1e-7 * z)",
        "y ~ 0 + I(x + 1e6) + I(z + 1e6) + year",
        "y ~ I(x * 1e80) + I(z * 1e-80)",
        "y ~ g * I(year + 1e6)",
        "y ~ g + I((g == 2) + 1e-6 * z)",
        "I(y + 1e10) ~ x + g",
        "I(3 * x - z + 1e-9 * y) ~ x + z",
    ],
)
def test_ten_digits(formula, weighted):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(3, 9, 48), rng.normal(size=48)
    data = {"x": x, "z": z, "year": 1970 + np.arange(48), "g": list("123456") * 8}
    data["y"] = np.sin(x) + z + rng.normal(size=48)
    weights = 10 ** rng.uniform(-3, 3, 48) if weighted else np.ones(48)
    fit = bh.lm(formula, data, weights=weights if weighted else None)
    y = bh.model_matrix("~ 0 + " + formula.partition("~")[0], data).to_numpy()[:, 0]
    coef, std_error = exact_fit(fit.model_matrix().to_numpy(), y, weights)
    np.testing.assert_allclose(np.asarray(fit.coef), coef, rtol=1e-10)
    np.testing.assert_allclose(fit.tidy()["std_error"], std_error, rtol=1e-10)


def test_ten_digits_over_several_chunks():
    rng = np.random.default_rng(0)
    x, y, times = np.linspace(3, 9, 40), rng.normal(size=40), rng.integers(1500, 2500, 40)
    formula = "y ~ poly(x, 8, raw = TRUE)"
    fit = bh.lm(formula, {"x": np.repeat(x, times), "y": np.repeat(y, times)})
    coef, _ = exact_fit(bh.model_matrix(formula, {"x": x, "y": y}).to_numpy(), y, times.astype(float))
    np.testing.assert_allclose(np.asarray(fit.coef), coef, rtol=1e-10)


def test_bands_and_tests_do_not_depend_on_the_conditioning():
    data = {"year": np.arange(1970, 2020), "y": np.random.default_rng(0).normal(size=50)}
    raw, orthogonal = (bh.lm(f"y ~ poly(year, 4, raw = {raw})", data) for raw in (True, False))
    new = {"year": [1960, 2000, 2030]}
    assert_close(raw.interval(new), orthogonal.interval(new), 1e-8)
    assert_close(raw.augment()["hat"], orthogonal.augment()["hat"], 1e-8)
    assert_close(bh.anova(raw)["sumsq"], bh.anova(orthogonal)["sumsq"], 1e-8)


def test_a_column_that_differs_only_by_rounding_is_aliased():
    x, z, y = np.random.default_rng(0).normal(size=(3, 30))
    fit = bh.lm("y ~ x + z + I(x/3 + z/7 + 1e4)", {"x": x, "z": z, "y": y})
    assert_close(fit.coef, [*np.linalg.lstsq(np.column_stack([x**0, x, z]), y)[0], np.nan])


def test_a_perfect_fit_says_so():
    fit = bh.lm("y ~ x", {"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]})
    with pytest.warns(bh.BetahatWarning, match="perfect"):
        assert_close(fit.tidy()["estimate"], [1, 2], 1e-15)


def test_extended_product_has_more_bits_than_a_float():
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(3, 20)), rng.normal(size=(20, 4))
    leading, correction = extended.product(left, right)
    assert abs(exact(leading) + exact(correction) - exact(left) @ exact(right)).max() < 1e-20
