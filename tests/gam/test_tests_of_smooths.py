"""The tests of an additive model's terms and bases. The stored figures are mgcv's."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special

import betahat as bh
from betahat.estimation.smoothing.chi_squares import weighted_tail


def sample(rows=300):
    rng = np.random.default_rng(1)
    x, z, u = rng.random((3, rows))
    g, unit = rng.integers(3, size=rows), rng.integers(12, size=rows)
    eta = np.sin(2 * np.pi * x) + 4 * (z - 0.5) ** 2 + g / 5 + rng.normal(size=12)[unit] / 4
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "u": u,
            "g": np.array(list("abc"))[g],
            "unit": [f"u{one}" for one in unit],
            "y": rng.normal(eta, 0.7),
            "b": rng.binomial(1, special.expit(eta)),
            "c": rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, rows)),
        }
    )


DATA = sample()


@pytest.mark.parametrize("count", [1, 2, 3, 10, 100, 2000])
@pytest.mark.parametrize("df", [1, 2.5, 30, 1e4, 1e8, np.inf])
def test_equal_weights_have_the_tail_of_f_or_chi_square(count, df):
    statistics = count * np.append(np.geomspace(1e-14, 1e8, 67), np.linspace(0.7, 2, 27))
    if df == np.inf:
        exact = special.chdtrc(count, statistics)
    else:  # Each form where its argument is small. Older versions of `fdtrc` round one near 1.
        exact = np.where(
            statistics < df,
            special.betaincc(count / 2, df / 2, statistics / (statistics + df)),
            special.betainc(df / 2, count / 2, df / (statistics + df)),
        )
    found = [weighted_tail(np.full(count, 3.0), 3 * statistic, df) for statistic in statistics]
    assert_allclose(found, exact, rtol=1e-6, atol=1e-280)


@pytest.mark.parametrize("weights", [[1, 0.5], [1, 1e-9], [5, 1, 0.1, 1e-4], 0.3 ** np.arange(15)])
def test_pairs_of_unequal_weights_have_the_tail_of_a_sum_of_exponentials(weights):
    weights = np.array(weights)
    shares = np.array([np.prod(one / (one - weights[weights != one])) for one in weights])
    for statistic in np.geomspace(1e-12, 1e3, 31):
        exact = shares @ np.exp(-statistic / 2 / weights)
        assert weighted_tail(np.repeat(weights, 2), statistic, np.inf) == pytest.approx(exact, 1e-6, 0)


@pytest.mark.parametrize("df", [5, 500, np.inf])
def test_many_unequal_weights_have_the_simulated_tail(df):
    rng = np.random.default_rng(0)
    weights, counts = np.array([1, 0.02, 1e-3]), np.array([1, 100, 1900])
    draws = rng.chisquare(counts, (100_000, 3)) @ weights
    draws /= 1 if df == np.inf else rng.chisquare(df, len(draws)) / df
    tails = np.array([0.999, 0.9, 0.5, 0.3, 0.05, 0.01])
    found = [weighted_tail(weights.repeat(counts), x, df) for x in np.quantile(draws, 1 - tails)]
    assert np.all(np.abs(found - tails) < 4 * np.sqrt(tails * (1 - tails) / len(draws)))


@pytest.mark.parametrize(
    ("formula", "options", "row", "expected"),
    [
        ('y ~ s(x) + s(z) + s(unit, bs = "re")', {}, 2, [9.66089, 11, 8.23183]),
        ('y ~ s(x, bs = "cc") + s(z)', {}, 0, [4.74785, 8, 26.42136]),
        ('y ~ s(x, bs = "cc") + s(unit, bs = "re") + s(z)', {}, 0, [4.881175, 8, 50.75548]),
        ("b ~ s(x) + s(z)", {"family": "binomial", "select": True}, 0, [4.129408, 9, 41.04144]),
    ],
)
def test_a_smooth_that_can_vanish_has_mgcvs_statistic(formula, options, row, expected):
    assert_allclose(bh.gam(formula, DATA, **options).smooths().row(row)[1:4], expected, rtol=2e-4)


@pytest.mark.parametrize(
    ("response", "family", "p_values", "df", "fall", "p_value"),
    [
        ("y", "gaussian", [0.0028597, 0.8440501], 5.42572, 34.9303, 2.23788e-08),
        ("b", "binomial", [0.143694, 0.333798], 3.24394, 2.29858, 0.55731),
        ("c", "negative_binomial", [0.00545105, 0.06150946], 4.28274, 21.6213, 0.00031654),
    ],
)
def test_anova_is_mgcvs(response, family, p_values, df, fall, p_value):
    small = bh.gam(f"{response} ~ g + u + s(x)", DATA, family)
    large = small.update(". ~ . + s(z)")
    terms = bh.anova(large)
    assert terms["term"].to_list() == ["g", "u", "s(x)", "s(z)"]
    assert_allclose(terms["p_value"][:2], p_values, rtol=1e-3)
    assert_allclose(terms["p_value"][2:], large.smooths()["p_value"])
    assert bh.wald(large, "g")["p_value"].item() == pytest.approx(p_values[0], 1e-3)
    table = bh.anova(small, large)
    assert table["deviance"][1] == pytest.approx(fall, 1e-3)
    # The correction for choosing lambda depends a little on how a basis is written.
    assert table["df"][1] == pytest.approx(df, 0.02)
    assert np.log(table["p_value"][1]) == pytest.approx(np.log(p_value), 0.02)
    assert bh.anova(large, small)["p_value"][1] == pytest.approx(table["p_value"][1])


@pytest.mark.parametrize("kind", [2, 3])
def test_without_penalties_anova_is_that_of_lm(kind):
    fit = bh.gam('y ~ g * u + s(x, bs = "cr", k = 3, fx = TRUE)', DATA, knots={"x": [0, 0.5, 1]})
    same = bh.lm("y ~ g * u + ns(x, knots = 0.5, Boundary.knots = c(0, 1))", DATA)
    assert_allclose(bh.anova(fit, type=kind)["p_value"], bh.anova(same, type=kind)["p_value"][[0, 1, 3, 2]])
    line = bh.lm("y ~ g + x", DATA)
    assert bh.anova(line, fit)["p_value"][1] == pytest.approx(bh.anova(line, same)["p_value"][1], 1e-6, 0)


def test_a_straight_smooth_is_no_evidence_against_a_line():
    fit = bh.gam("Life.Exp ~ s(Murder)", states := bh.datasets.load("states"))
    assert bh.anova(bh.lm("Life.Exp ~ Murder", states), fit)["p_value"][1] > 0.99


def test_what_does_not_apply_says_why():
    fit = bh.gam("y ~ u + s(x)", DATA)
    for call, words in [
        (lambda: bh.step(fit), "select=True"),
        (lambda: bh.drop1(fit), "select=True"),
        (lambda: bh.add1(fit, "z"), "select=True"),
        (lambda: bh.vif(fit), "penalties change"),
        (lambda: bh.wald(fit, "s(x) = 0"), "is a smooth"),
        (lambda: bh.anova(fit, fit.update('. ~ . + s(unit, bs = "re")')), "shrink to nothing"),
        (lambda: bh.anova(fit, fit.update('. ~ u + s(x, bs = "cr") + z')), "not nested"),
        (lambda: bh.anova(bh.lm("y ~ z", DATA), fit), "not nested"),
        (lambda: bh.anova(bh.lm("y ~ u", DATA, vcov="HC3"), fit), "robust"),
        (lambda: bh.anova(bh.lm("y ~ u", DATA[1:]), fit), "different rows"),
    ]:
        with pytest.raises(bh.BetahatError, match=words):
            call()


def test_compare_chooses_the_smoothness_again_in_each_fold():
    fit, fold = (
        bh.gam('y ~ s(x, bs = "cr", k = 5)', DATA, knots={"x": np.linspace(0, 1, 5)}),
        np.arange(300) % 3,
    )
    misses = [
        fit.update(data=DATA.filter(fold != k)).predict(test) - test["y"].to_numpy()
        for k in range(3)
        for test in [DATA.filter(fold == k)]
    ]
    table = bh.compare({"curve": fit}, folds=fold)
    assert table["cv_error"].item() == pytest.approx(np.mean(np.square(misses)), 1e-5)
    assert table["aic"].item() == fit.aic > 2 * (fit.edf + 1 - fit.loglik)


@pytest.mark.parametrize(
    ("response", "family"), [("y", "gaussian"), ("b", "binomial"), ("c", "negative_binomial")]
)
def test_leverages_sum_to_the_edf_and_draws_centre_on_the_fit(response, family):
    fit = bh.gam(f'{response} ~ s(x) + s(unit, bs = "re")', DATA, family)
    assert fit.augment()["hat"].sum() == pytest.approx(fit.edf)
    draws = fit.simulate(500, seed=1)
    assert np.all(np.abs(draws.mean(axis=0) - fit.fitted) < 5 * draws.std(axis=0) / np.sqrt(500))


def test_the_check_of_bases_has_mgcvs_index_and_is_saved(tmp_path):
    fit = bh.gam("y ~ s(x, k = 3) + s(z)", DATA)
    table = fit.check_bases()
    assert_allclose(table["k_index"], [0.813578, 0.942949], rtol=1e-4)
    assert table["max_edf"].to_list() == [2, 9]
    assert table["p_value"][1] == pytest.approx(0.13, abs=0.05)
    fit.save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    assert_allclose(loaded.check_bases()["p_value"], table["p_value"])
    assert_allclose(bh.anova(loaded)["p_value"], bh.anova(fit)["p_value"])


@pytest.mark.parametrize("is_streamed", [False, True])
def test_only_the_bases_that_are_too_small_are_named(is_streamed):
    data = sample(6000).with_columns(
        y=pl.col("y") + (pl.col("g") == "b") * (40 * pl.col("u")).sin(), z=pl.col("z").round(1)
    )
    formula = 'y ~ g + te(x, z) + s(u, by = g, bs = "cr", k = {}) + s(unit, bs = "re")'
    fit = bh.gam(formula.format(10), data.lazy() if is_streamed else data)
    assert fit.check_bases()["too_small"].to_list() == [False, False, True, False, False]
    assert "too small for s(u):gb:" in fit.summary()
    assert "too small" not in fit.update(formula.format(30)).summary()


def test_a_surface_and_a_varying_slope_are_checked():
    data = sample(2000).with_columns(w=pl.col("z") - 0.5)
    surface = data.with_columns(y=pl.col("y") + (20 * pl.col("x")).sin() * (20 * pl.col("z")).sin())
    assert bh.gam("y ~ te(x, z)", surface).check_bases()["too_small"].item()
    slope = data.with_columns(y=pl.col("y") + 4 * pl.col("w") * (40 * pl.col("u")).sin())
    assert bh.gam("y ~ s(x) + s(u, by = w)", slope).check_bases()["too_small"].to_list() == [False, True]
