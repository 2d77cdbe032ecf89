"""Bands against Henderson's equations in full, and profile intervals against lme4."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.linalg import block_diag
from support import assert_close

import betahat as bh
from mixed.test_inference import DATA as PLAIN, glmer, lmer

DATA = PLAIN.with_columns(y=pl.col("y") + (pl.col("h") * 2.0).sin(), w=1.5 + pl.col("x"))
# The last group of each is unseen, and some of the others never share a row.
NEW = (
    pl.DataFrame({"g": [0.0, 1.0, 7.0, 14.0, 99.0]})
    .join(pl.DataFrame({"h": [0, 3, 5, 6, 99]}), how="cross")
    .with_columns(x=(pl.col("g") + pl.col("h")).cos(), w=2.0)
)


def columns(data):
    """Those of x + (x | g) + (1 | h), with one group more of each."""
    x = np.column_stack([np.ones(len(data)), data["x"]])
    g, h = (np.equal.outer(data[name].to_numpy(), [*range(n), 99]) for name, n in (("g", 15), ("h", 7)))
    return np.hstack([x, (g[:, :, None] * x[:, None]).reshape(len(x), -1), h])


@pytest.mark.parametrize("source", ["memory", "file", "saved"])
def test_bands_have_the_variance_of_the_prediction_error(source, tmp_path):
    DATA.write_parquet(tmp_path / "rows.parquet")
    data = pl.scan_parquet(tmp_path / "rows.parquet") if source == "file" else DATA
    fit = bh.lmer("y ~ x + (x | g) + (1 | h)", data, weights="w")
    if source == "saved":
        fit.save(tmp_path / "fit.json")
        fit = bh.load(tmp_path / "fit.json")
    one, slope, correlation, other, sigma = fit.variances()["estimate"]
    shared = one * slope * correlation
    prior = block_diag(*[[[one**2, shared], [shared, slope**2]]] * 16, other**2 * np.eye(8))
    old, new = columns(DATA), columns(NEW)
    information = old.T * DATA["w"].to_numpy() @ old / sigma**2
    information += block_diag(np.zeros((2, 2)), np.linalg.inv(prior))
    expected = np.sqrt(np.vecdot(new @ np.linalg.inv(information), new))
    band = fit.interval(NEW, unseen="population")
    assert_close(band["std_error"], expected, 1e-7)
    assert_close(band["fit"], fit.predict(NEW, unseen="population"))
    in_new_groups = fit.interval(NEW[-1:].select("x", "w"), "prediction", random=False)
    assert_close(in_new_groups.row(0), fit.interval(NEW, "prediction", unseen="population").row(-1))


def test_band_of_a_typical_group_has_satterthwaites_df():
    fit = bh.lmer("y ~ x + (x | g)", DATA)
    band = fit.interval({"x": 0.0}, random=False)
    assert_close(band.row(0), fit.tidy().select("estimate", "std_error", "conf_low", "conf_high").row(0))
    assert len(fit.interval()) == len(fit.interval(kind="empirical", random=False)) == len(DATA)
    with pytest.raises(bh.BetahatError, match="too narrow"):
        fit.interval(NEW, "empirical", unseen="population")


def test_singular_fit_does_not_take_its_groups_for_identical():
    fit = bh.lmer("y ~ 1 + (1 | g)", {"g": np.repeat(np.arange(8), 4), "y": np.tile([1.0, 2, 4, 7], 8)})
    assert fit.singular
    # An estimate of zero has a standard error of sqrt(2 / groups) / rows in each, times the dispersion.
    expected = fit.sigma * np.sqrt(1 / 32 + np.sqrt(2 / 8) / 4)
    assert_close(fit.interval({"g": 9}, unseen="population")["std_error"][0], expected, 1e-6)


def test_bands_of_glmer(tmp_path):
    fit = bh.glmer("k ~ 1 + (1 | g)", DATA, "poisson")
    fit.save(tmp_path / "fit.json")
    band = bh.load(tmp_path / "fit.json").interval({"g": [14, 99]}, unseen="population")
    fitted, variance = fit.variances()["estimate"][0] ** 2, fit.vcov[0, 0]
    # The inverse variance of each group's mean. One step of scoring toward REML raises the groups' variance.
    sums = np.bincount(DATA["g"].to_numpy().astype(int), fit.fitted)
    precisions = 1 / (fitted + 1 / sums)
    prior = fitted + variance
    variance += (prior - fitted) * variance**2 * (precisions @ precisions)
    conditional = 1 / (sums[14] + 1 / prior)
    expected = [conditional + (conditional / prior) ** 2 * variance, prior + variance]
    assert_close(band["std_error"] / band["fit"], np.sqrt(expected), 1e-6)


def test_a_typical_groups_band_is_students_where_the_groups_means_are_exact():
    means = np.array([9.0, 9.5, 10.5, 11.0, 11.5, 12.5])
    fit = bh.glmer(
        "k ~ 1 + (1 | g)", {"g": np.arange(6).repeat(2), "k": np.rint(np.exp(means)).repeat(2)}, "poisson"
    )
    band = fit.interval({"g": 0}, random=False)
    width = np.log(band["upper"][0] / band["lower"][0])
    # One step gives 7/6 of the variance by maximum likelihood, where REML has 6/5.
    assert width == pytest.approx(2 * stats.t.ppf(0.975, 5) * np.sqrt(means.var() * 7 / 36), rel=1e-3)


@pytest.mark.parametrize(
    "formula", ["y ~ x + (1 | g)", "y ~ x + (x | g)", "y ~ x + (1 | g) + (1 | h)", "k ~ x + (1 | g)"]
)
def test_profile_intervals(r, formula):
    is_count = formula.startswith("k")
    fit = bh.glmer(formula, PLAIN, "poisson") if is_count else bh.lmer(formula, PLAIN)
    expected = np.array(r(f"{(glmer if is_count else lmer)(formula)}unname(confint(m, quiet = TRUE))"))
    assert_close(fit.variances(0.95).select("conf_low", "conf_high"), expected[:-2], 1e-3)
    assert_close(fit.confint(method="profile").drop("term"), expected[-2:], 1e-3)


def test_profile_of_a_variance_that_may_be_zero_leaves_its_correlation_open():
    table = bh.lmer("y ~ x + (x | h)", PLAIN).variances(0.95)
    assert table["conf_low"].to_list()[:3] == [0.0, 0.0, -1.0]
    assert table["conf_high"][2] == 1.0
    assert table["conf_high"].min() > 0
