"""What must hold of any generalised linear fit, checked without R."""

import pickle

import numpy as np
import polars as pl
import pytest
from r_answers import DATA, NEW
from scipy import special, stats
from support import assert_close

import betahat as bh

MEANS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": stats.gumbel_l.cdf,
    "cauchit": stats.cauchy.cdf,
    "inverse": np.reciprocal,
    "inverse_squared": lambda eta: eta**-0.5,
    "sqrt": np.square,
}
VARIANCES = {
    "gaussian": np.ones_like,
    "binomial": lambda mean: mean * (1 - mean),
    "poisson": lambda mean: mean,
    "gamma": np.square,
    "inverse_gaussian": lambda mean: mean**3,
}
LINKS = {
    "gaussian": "identity log inverse sqrt",
    "binomial": "logit probit cloglog cauchit log identity",
    "poisson": "log identity sqrt",
    "gamma": "inverse log identity sqrt",
    "inverse_gaussian": "inverse_squared inverse log identity sqrt",
}
every_link = pytest.mark.parametrize(
    ("family", "link"), [(family, link) for family, links in LINKS.items() for link in links.split()]
)
FORMULA = "y ~ ns(x, knots = 0.5, Boundary.knots = c(0, 1)) + g + offset(o)"


def sample(family, rows=300, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.random(rows), rng.integers(3, size=rows)
    mean = 3 + x + g / 2
    y = {
        "gaussian": rng.normal(mean, 0.5),
        "binomial": rng.binomial(1, mean / 10),
        "poisson": rng.poisson(mean),
        "gamma": rng.gamma(5, mean / 5),
        "inverse_gaussian": rng.wald(mean, 30),
    }[family]
    more = {"o": rng.random(rows) / 200, "w": rng.integers(1, 4, rows)}
    return pl.DataFrame({"y": y, "x": x, "g": np.array(list("abc"))[g], **more})


def assert_zero_score(fit, y, weights=1.0, offset=0.0):
    matrix, mean = fit.model_matrix().to_numpy(), MEANS[fit.link]
    eta = matrix @ np.asarray(fit.coef) + offset
    step = 1e-5 * np.abs(eta).mean()
    slope = (mean(eta + step) - mean(eta - step)) / (2 * step)
    scores = np.asarray(weights * (y - mean(eta))) * slope / VARIANCES[fit.family](mean(eta))
    assert (np.abs(scores @ matrix) <= 1e-8 * (np.abs(scores) @ np.abs(matrix))).all()


@every_link
def test_the_score_is_zero(family, link):
    data = sample(family)
    fit = bh.glm(FORMULA, data, family, link=link, weights="w")
    assert_zero_score(fit, data["y"], data["w"], data["o"].to_numpy())


@pytest.mark.parametrize(("family", "link"), [("binomial", "logit"), ("gamma", "log"), ("poisson", "sqrt")])
def test_a_large_fit_which_starts_from_a_sample_ends_at_the_maximum(family, link):
    data = sample(family, 120_000).sort("y")
    fit = bh.glm(FORMULA, data, family, link=link, weights="w")
    assert_zero_score(fit, data["y"], data["w"], data["o"].to_numpy())
    assert fit.augment()["hat"].sum() == pytest.approx(fit.rank, rel=1e-7)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shape", [0.1, 0.5])
def test_a_heavy_tailed_gamma_model_converges(shape, seed):
    rng = np.random.default_rng(seed)
    x, g = rng.lognormal(0, 1.5, 400), rng.integers(4, size=400)
    y = rng.gamma(shape, np.sqrt(x)) * np.exp(g + 2.5 * rng.standard_normal(400))
    fit = bh.glm("y ~ ns(log(x), 4) * factor(g)", {"y": y, "x": x, "g": g}, "gamma", link="log")
    assert_zero_score(fit, y)


@every_link
def test_weights_are_repeated_rows(family, link):
    data = sample(family)
    weighted = bh.glm(FORMULA, data, family, link=link, weights="w")
    repeated = bh.glm(FORMULA, data[np.repeat(np.arange(len(data)), data["w"])], family, link=link)
    assert_close(weighted.coef, repeated.coef, 1e-7)
    assert_close([weighted.deviance, weighted.null_deviance], [repeated.deviance, repeated.null_deviance])
    assert_close(weighted.vcov / weighted.dispersion, repeated.vcov / repeated.dispersion, 1e-7)


@pytest.mark.parametrize("link", LINKS["binomial"].split())
def test_grouped_equals_ungrouped(link):
    rows = sample("binomial").with_columns(pl.col("x").round(1))
    groups = rows.group_by("x", "g", maintain_order=True).agg(s=pl.col("y").sum(), n=pl.len())
    single = bh.glm("y ~ x + g", rows, "binomial", link=link)
    for response, weights in (("cbind(s, n - s)", None), ("I(s/n)", "n")):
        grouped = bh.glm(f"{response} ~ x + g", groups, "binomial", link=link, weights=weights)
        assert_close(grouped.coef, single.coef, 1e-7)
        assert_close(grouped.vcov, single.vcov, 1e-7)
        assert_close(bh.drop1(grouped)["statistic"], bh.drop1(single)["statistic"], 1e-7)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian", "quasipoisson"])
@pytest.mark.parametrize("link", ["log", "identity", "sqrt"])
def test_units_do_not_matter(family, link, scale):
    data = sample("gamma")
    plain = bh.glm("y ~ x + g", data, family, link=link)
    scaled = bh.glm(f"I(y * {scale}) ~ I(x / {scale}) + g", data, family, link=link)
    assert_close(scaled.fitted / scale, plain.fitted, 1e-7)
    assert_close(scaled.tidy()["statistic"][1:], plain.tidy()["statistic"][1:], 1e-7)


@every_link
def test_refit_equals_a_fresh_fit(family, link):
    data, y = sample(family), sample(family, seed=1)["y"]
    options = {"link": link, "weights": "w", "vcov": "HC1"}
    again = bh.glm(FORMULA, data, family, **options).refit(y)
    fresh = bh.glm(FORMULA, data.with_columns(y), family, **options)
    assert_close(again.coef, fresh.coef, 1e-7)
    assert_close(again.vcov, fresh.vcov, 1e-7)
    assert_close(again.glance(), fresh.glance())


def test_refit_takes_simulated_shares_of_the_trials():
    fit = bh.glm("cbind(k, site) ~ x", DATA, "binomial", weights="w")
    shares, trials = fit.simulate(seed=1)[0], DATA["k"] + DATA["site"]
    data = DATA.with_columns(s=(trials * shares).round(), n=trials)
    assert_close(
        fit.refit(shares).glance(), bh.glm("cbind(s, n - s) ~ x", data, "binomial", weights="w").glance()
    )


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("family", VARIANCES)
def test_simulate_has_the_family_s_mean_and_variance(family, weights):
    data = sample(family, 60)
    fit = bh.glm("y ~ x + offset(o)", data, family, weights=weights)
    draws = fit.simulate(5000, seed=1)
    variance = fit.dispersion * VARIANCES[family](fit.fitted) / (data[weights].to_numpy() if weights else 1)
    standard = (draws - fit.fitted) / np.sqrt(variance)
    assert draws.shape == (5000, 60)
    np.testing.assert_allclose(standard.mean(axis=0), 0, atol=0.06)
    np.testing.assert_allclose(standard.std(axis=0), 1, atol=0.07)
    assert np.array_equal(draws, fit.simulate(5000, seed=1))


def test_the_log_likelihood_does_not_round_counts():
    with pytest.warns(bh.BetahatWarning, match="whole counts"):
        fit = bh.glm("y ~ x", DATA, "poisson")
    y = DATA["y"].to_numpy()
    assert fit.loglik == pytest.approx(np.sum(y * np.log(fit.fitted) - fit.fitted - special.gammaln(y + 1)))


def test_the_log_likelihood_does_not_round_weights():
    fit = bh.glm("I(z > 0) ~ x", DATA, "binomial", weights="w")
    expected = stats.bernoulli.logpmf((DATA["z"] > 0).cast(int), fit.fitted) @ DATA["w"].to_numpy()
    assert fit.loglik == pytest.approx(expected)


def test_the_gaussian_family_is_lm():
    fit, linear = (model("y ~ x * g + offset(z)", DATA, weights="w") for model in (bh.glm, bh.lm))
    assert_close(fit.tidy().drop("term"), linear.tidy().drop("term"))
    assert_close(*(one.interval(NEW, "prediction", weights="w") for one in (fit, linear)))
    assert_close(fit.aic, linear.aic)


def test_update_keeps_the_family_and_can_drop_an_offset():
    updated = bh.glm("k ~ x + offset(w)", DATA, "poisson", link="sqrt").update("~ . - offset(w)")
    assert_close(updated.coef, bh.glm("k ~ x", DATA, "poisson", link="sqrt").coef)


def test_a_start_does_not_change_the_answer():
    fit = bh.glm("h ~ x + z", DATA, "binomial", start=[20, -9, 30])
    assert_close(fit.coef, bh.glm("h ~ x + z", DATA, "binomial").coef, 1e-7)


@pytest.mark.parametrize(
    ("formula", "family"), [("cbind(k, site) ~ ns(x, 3) * g", "binomial"), ("y ~ xm + g", "gamma")]
)
def test_pickling(formula, family):
    fit = bh.glm(formula, DATA, family, link="log")
    y, band = fit.simulate(seed=1)[0], fit.interval(NEW)
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.interval(NEW).equals(band)
    assert str(copy.summary()) == str(fit.summary())
    assert_close(copy.refit(y).coef, fit.refit(y).coef)
