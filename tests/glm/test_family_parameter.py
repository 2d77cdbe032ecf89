"""The negative binomial and Tweedie families, against SciPy's densities and searches by brute force."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special, stats

import betahat as bh

FAMILIES = {"negative_binomial": "theta", "tweedie": "power"}
each_family = pytest.mark.parametrize("family", FAMILIES)


def sample(family, rows=150, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rows))
    mean = np.exp(1 + 0.5 * x)
    if family == "tweedie":
        y = rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean))
    else:
        y = rng.poisson(mean * rng.gamma(2, 0.5, rows))
    return pl.DataFrame({"y": y, "x": x, "z": z, "w": rng.integers(1, 4, rows)})


def tweedie_loglik(y, mean, power, dispersion):
    shape, events = (2 - power) / (power - 1), mean ** (2 - power) / (2 - power) / dispersion
    scale, counts = dispersion * (power - 1) * mean ** (power - 1), np.arange(1, 600)[:, None]
    terms = stats.poisson.logpmf(counts, events) + stats.gamma.logpdf(
        y + (y == 0), shape * counts, scale=scale
    )
    return np.where(y == 0, -events, special.logsumexp(terms, axis=0)).sum()


def test_theta_is_the_maximum():
    data = sample("negative_binomial")
    fit, x, y = bh.glm("y ~ x", data, "negative_binomial"), data["x"].to_numpy(), data["y"].to_numpy()

    def misfit(b):
        return -stats.nbinom.logpmf(y, b[2], b[2] / (b[2] + np.exp(b[0] + b[1] * x))).sum()

    best = optimize.minimize(misfit, [1, 0, 1], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12})
    assert [*fit.coef.values(), fit.theta] == pytest.approx(best.x, rel=1e-5)
    assert fit.aic == pytest.approx(2 * best.fun + 6, rel=1e-12)


@pytest.mark.parametrize(("power", "shift"), [(1.1, 0), (1.5, 0), (1.95, 0), (1.3, 30)])
def test_tweedie_loglik_is_the_sum_of_its_series(power, shift):
    data = sample("tweedie", 60).with_columns(pl.col("y") + shift)
    fit, y = bh.glm("y ~ x", data, "tweedie", power=power), data["y"].to_numpy()
    near = np.log(fit.deviance / len(y))
    best = optimize.minimize_scalar(
        lambda t: -tweedie_loglik(y, fit.fitted, power, np.exp(t)), (near - 0.2, near)
    )
    assert fit.loglik == pytest.approx(-best.fun, rel=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_tweedie_loglik_is_the_best_of_several_maxima_in_the_dispersion(seed):
    rng = np.random.default_rng(seed)
    y = rng.gamma(50.0 * rng.poisson((0.5, 2, 8)[seed % 3], 8))
    fit = bh.glm("y ~ 1", {"y": y}, "tweedie", power=1.02)

    def misfit(position):
        return -tweedie_loglik(y, fit.fitted, 1.02, np.exp(position))

    near = min(np.arange(1.5, 5, 0.03), key=misfit)
    best = optimize.minimize_scalar(misfit, bounds=(near - 0.03, near + 0.03), options={"xatol": 1e-8})
    assert fit.loglik == pytest.approx(-best.fun, rel=1e-8)


@each_family
def test_the_estimate_beats_its_neighbours_and_counts_in_aic(family):
    fit, name = bh.glm("y ~ x", sample(family), family), FAMILIES[family]
    low, same, high = (fit.update(**{name: getattr(fit, name) + step}) for step in (-1e-3, 0, 1e-3))
    assert low.loglik < fit.loglik > high.loglik
    assert fit.aic == pytest.approx(same.aic + 2)
    assert low.update(**{name: None}).aic == pytest.approx(fit.aic)


def test_poisson_is_the_limit():
    data = {"y": [2, 3, 2, 4, 3, 5, 4, 5], "x": list(range(8))}
    poisson = bh.glm("y ~ x", data, "poisson")
    for theta in (1e13, np.inf, None):
        fit = bh.glm("y ~ x", data, "negative_binomial", theta=theta)
        assert fit.theta == (theta or np.inf)
        assert fit.vcov == pytest.approx(poisson.vcov, rel=1e-9)
        assert fit.loglik == pytest.approx(poisson.loglik, rel=1e-11)
    errors = bh.compare({"a": poisson, "b": fit}, folds=4, seed=1)["cv_error"]
    assert errors[0] == pytest.approx(errors[1])


def test_a_large_count_that_is_fitted_exactly_does_not_hide_overdispersion():
    fit = bh.glm("y ~ g", {"y": [0, 0, 9, 1, 14, 0, 2, 50_000], "g": list("aaaaaaab")}, "negative_binomial")
    assert fit.theta < 2


@each_family
def test_weights_equal_repeated_rows(family):
    data = sample(family)
    repeated = bh.glm("y ~ x", data[np.repeat(np.arange(len(data)), data["w"])], family)
    fit = bh.glm("y ~ x", data, family, weights="w")
    for name in ("coef", "loglik", FAMILIES[family]):
        assert np.asarray(getattr(fit, name)) == pytest.approx(np.asarray(getattr(repeated, name)), rel=1e-6)


@each_family
@pytest.mark.parametrize("scale", [1, 1e-6])
def test_every_test_estimates_the_parameter_again(family, scale):
    data = sample(family).with_columns(pl.col("y") * (scale if family == "tweedie" else 1))
    small, large = (bh.glm(formula, data, family) for formula in ("y ~ x", "y ~ x + z"))
    for table in (bh.anova(small, large), bh.anova(large), bh.drop1(large), bh.add1(small, "z")):
        assert table["statistic"][-1] == pytest.approx(2 * (large.loglik - small.loglik), rel=1e-5)
    assert list(bh.drop1(large)["aic"][::2]) == pytest.approx([large.aic, small.aic])
    assert bh.step(large).fit.aic == pytest.approx(min(small.aic, large.aic))
    assert "x" in bh.eliminate(large).fit.terms
    with pytest.raises(bh.BetahatError, match="not nested"):
        bh.anova(small, large.update(**{FAMILIES[family]: 1.5}))


@each_family
def test_streamed_saved_penalised_and_refitted_fits_agree(family, tmp_path):
    data, name = sample(family), FAMILIES[family]
    fit = bh.glm("y ~ x", data, family)
    fit.save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    free = bh.penalized("y ~ x", data, family, penalty={"x": 1}, lam=0)
    for other in (
        bh.glm("y ~ x", data.lazy(), family),
        loaded,
        loaded.update(data=data),
        free,
        fit.refit(data["y"]),
    ):
        assert (getattr(other, name), other.aic) == pytest.approx((getattr(fit, name), fit.aic), rel=1e-6)
    tuned = bh.penalized("y ~ x + z", data, family, penalty={"z": 1}, lam="gcv")
    assert getattr(tuned, name) == pytest.approx(getattr(tuned.update(lam=tuned.lam), name), rel=1e-5)
    path = bh.glmnet("y ~ x", data, family, **{name: getattr(fit, name)})
    assert np.asarray(path.coef(0)) == pytest.approx(np.asarray(fit.coef), rel=1e-6)


def test_a_start_from_a_sample_reaches_the_same_maximum():
    data = sample("negative_binomial", 100_000)
    fit, plain = (bh.glm("y ~ x", data, "negative_binomial", start=start) for start in (None, [1, 0]))
    assert [fit.theta, *fit.coef.values()] == pytest.approx([plain.theta, *plain.coef.values()], rel=1e-6)


def test_many_rows_equal_few_with_weights():
    data = sample("tweedie", 1_000).with_columns(w=pl.Series(np.full(1_000, 120)))
    few = bh.glm("y ~ x + z", data, "tweedie", power=1.5, weights="w")
    many = few.update(data=pl.concat([data] * 120), weights=None)
    assert [many.deviance, *many.coef.values()] == pytest.approx([few.deviance, *few.coef.values()], rel=1e-7)
    assert many.vcov * many.df_residual == pytest.approx(few.vcov * few.df_residual, rel=1e-6)


@each_family
def test_a_level_of_zeros_is_separated(family):
    data = sample(family).with_columns(y=pl.col("y") * (pl.col("w") < 3))
    with pytest.warns(bh.SeparationWarning):
        fit = bh.glm("y ~ x + I(w == 3)", data, family)
    assert fit.loglik == pytest.approx(bh.glm("y ~ x", data, family, subset="w < 3").loglik)


@each_family
def test_draws_have_the_fitted_mean_and_variance(family):
    fit = bh.glm("y ~ 1", sample(family), family)
    draws, mean = fit.simulate(2_000, seed=1), fit.fitted[0]
    variance = mean + mean**2 / fit.theta if fit.theta else fit.dispersion * mean**fit.power
    assert (draws.mean(), draws.var()) == pytest.approx((mean, variance), rel=0.02)


def test_r_spellings():
    data = sample("negative_binomial")
    assert bh.glm("y ~ x", data, "MASS::negative.binomial(2)").theta == 2
    assert bh.glm("y ~ x", data, "glm.nb").family == "negative_binomial"
    fit = bh.glm("y ~ x", data, "tweedie(var.power = 1.5, link.power = 0)")
    assert (fit.power, fit.link) == (1.5, "log")
    assert 'family="negative_binomial"' in bh.glm("y ~ x", data, "poisson").notes[0]


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("negative_binomial", {"theta": 0}, "above zero"),
        ("tweedie", {"power": 2}, "gamma"),
        ("poisson", {"theta": 2}, "goes with"),
        ("negative.binomial(2)", {"theta": 3}, "twice"),
        ("tweedie(var.power = 1.5)", {}, "link.power = 0"),
        ("tweedie", {}, "zero or more"),
    ],
)
def test_bad_input(family, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.glm("y ~ 1", {"y": [1, 2, -1]}, family, **options)
