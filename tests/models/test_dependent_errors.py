"""Several cluster variables, and Newey-West errors."""

import numpy as np
import polars as pl
import pytest
from r_answers import DATA
from support import assert_close

import betahat as bh
from betahat.estimation import sandwich

ROW = np.arange(60)
PANEL = DATA.with_columns(firm=ROW // 5, year=ROW % 7, kind=ROW % 11, t=ROW * 17 % 61)
IN_R = "i <- 0:59; d <- transform(d, firm = i %/% 5, year = i %% 7, kind = i %% 11, t = (i * 17) %% 61); "
TWO = ["firm", "year"]
pytestmark = pytest.mark.filterwarnings("ignore:The covariance from several")

FITS = {
    "lm(y ~ x + z, d, weights = w)": lambda **more: bh.lm("y ~ x + z", PANEL, weights="w", **more),
    "lm(y ~ xm, d)": lambda **more: bh.lm("y ~ xm", PANEL, **more),
    "exact_glm(k ~ x, poisson, d)": lambda **more: bh.glm("k ~ x", PANEL, "poisson", **more),
}
OTHERS = [
    lambda **more: bh.multinom("g ~ x", PANEL, **more),
    lambda **more: bh.polr("ordered(g) ~ x", PANEL, **more),
    lambda **more: bh.nls("y ~ a * exp(b * x)", PANEL, start={"a": 5, "b": 0}, **more),
    lambda **more: bh.penalized("y ~ x + z", PANEL, penalty={"x": 1}, lam=2, **more),
    lambda **more: bh.lm("y ~ z | x ~ I(x + w)", PANEL, **more),
]


@pytest.mark.parametrize("call", FITS)
@pytest.mark.parametrize("ways", ["~firm + year", "~firm + year + kind"])
def test_several_clusters_follow_vcovcl(r, call, ways):
    expected = np.array(r(f"{IN_R}sandwich::vcovCL({call}, {ways})"))
    kept = np.ix_(*[expected.diagonal() > 0] * 2)
    fit = FITS[call](cluster=ways)
    assert_close(fit.vcov[kept], expected[kept])
    assert np.array_equal(np.isnan(fit.vcov.diagonal()), expected.diagonal() < 0)


@pytest.mark.parametrize("call", FITS)
def test_newey_west(r, call, monkeypatch):
    code = f"{IN_R}m <- {call}; sandwich::NeweyWest(m, lag = 3, prewhite = FALSE"
    assert_close(FITS[call](vcov="HAC").vcov, r(code + ")"))
    monkeypatch.setattr(sandwich, "_CLUSTER_SUMS", 7)
    expected = r(code + ", order.by = d[rownames(model.frame(m)), 't'])")
    assert_close(FITS[call](vcov="HAC", lag=3, time="t").vcov, expected)


@pytest.mark.parametrize("effects", ["firm", "firm + year", "g", "year + g"])
def test_absorbed_effects_follow_fixest(r, effects):
    formula = f"y ~ x + z + w | {effects}"
    code = f"{IN_R}m <- fixest::feols({formula}, d, fixef.tol = 1e-11); "
    table = bh.lm(formula, PANEL, cluster=TWO).tidy()
    expected = r(code + "unname(unclass(fixest::coeftable(m, cluster = ~firm + year))[, c(2, 4)])")
    assert_close(table["std_error", "p_value"].to_numpy(), expected)
    newey_west = "unname(sqrt(diag(fixest::vcov_NW(m, time = ~t0, lag = 2))))"
    errors = bh.lm(formula, PANEL, vcov="HAC", lag=2, time=ROW).tidy()["std_error"]
    assert_close(errors, r("d$t0 <- 1:60; " + code + newey_west))


@pytest.mark.parametrize("fit", OTHERS)
def test_every_sandwich_is_a_sum_of_one_way_ones(fit):
    def meat(groups):
        count = len(set(groups))
        return fit(vcov="HC0", cluster=groups).vcov * (count - 1) / count

    # Bartlett's kernel is the mean over all ways to cut the series into blocks.
    blocks = np.mean([meat((PANEL["t"].rank().to_numpy() + shift) // 3) for shift in range(3)], axis=0)
    assert_close(fit(vcov="HAC", lag=2, time="t").vcov, blocks)
    firm, year, both = (fit(cluster=one).vcov for one in ("firm", "year", "interaction(firm, year)"))
    found = fit(cluster=TWO).vcov
    assert np.isfinite(found).any()
    assert_close(found[np.isfinite(found)], (firm + year - both)[np.isfinite(found)])


def test_ways_to_write_clusters():
    fit = bh.lm("y ~ x", PANEL, cluster=TWO)
    for same in ("~ firm + year", "firm,year", ("year", PANEL["firm"]), [ROW // 5, list(ROW % 7)]):
        assert_close(fit.update(cluster=same).update().vcov, fit.vcov)
    for same in (["firm"], "firm + 1", [f"f{row // 5}" for row in ROW]):
        assert_close(fit.update(cluster=same).vcov, fit.update(cluster="firm").vcov)
    assert_close(fit.update(cluster=TWO * 30).vcov, fit.update(cluster=ROW % 2).vcov)
    assert fit.update(cluster=["firm", "gm"]).nobs == PANEL["gm"].count() < 60


def test_an_indefinite_covariance_is_reported():
    fit = bh.lm("y ~ x + factor(year)", PANEL, cluster=TWO)
    with pytest.warns(bh.BetahatWarning, match="not positive semidefinite"):
        fit.tidy()
    assert "semidefinite" in str(fit.summary())
    assert np.isnan(bh.anova(fit, type=2)["p_value"].to_numpy()[1])


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z + w | firm"])
@pytest.mark.parametrize("more", [{"cluster": TWO}, {"vcov": "HAC", "lag": 2, "time": "t"}])
def test_saving_and_updating(tmp_path, formula, more):
    fit = bh.lm(formula, PANEL, **more)
    fit.save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    assert (loaded.details, loaded.notes) == (fit.details, fit.notes)
    assert_close(loaded.vcov, fit.vcov)
    assert_close(loaded.update(data=PANEL.reverse()).vcov, fit.vcov)
    assert_close(fit.update(vcov="HC1", cluster=None).vcov, bh.lm(formula, PANEL, vcov="HC1").vcov)
    with pytest.raises(bh.BetahatError, match="would lose the correlation"):
        bh.bootstrap(fit)
    with pytest.raises(bh.BetahatError, match="would lose the correlation"):
        bh.dependence(fit, "x")


def test_dates_order_the_rows():
    dated = PANEL.with_columns(pl.col("t").cast(pl.Date))
    fit = bh.lm("y ~ x", dated, vcov="HAC", time="t")
    assert_close(fit.vcov, bh.lm("y ~ x", PANEL.sort("t"), vcov="HAC").vcov)


def test_nothing_leaves_out_crossed_clusters():
    fits = {"plain": bh.lm("y ~ x", PANEL), "two": bh.lm("y ~ x + z", PANEL, cluster=TWO)}
    table = bh.compare(fits, folds="firm")
    assert np.isnan(table["loocv"].to_numpy()).all()
    assert np.isfinite(table["cv_error"].to_numpy()).all()
    with pytest.raises(bh.BetahatError, match="Random folds"):
        bh.compare(fits, folds=3)
    with pytest.raises(bh.BetahatError, match="several cluster variables"):
        bh.penalized("y ~ x", PANEL, penalty={"x": 1}, lam="loocv", cluster=TWO)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"vcov": "HAC", "time": "year"}, "time is repeated"),
        ({"vcov": "HAC", "time": "g"}, "no order in time"),
        ({"vcov": "HAC", "lag": 60}, "less than the 60 rows"),
        ({"vcov": "HAC", "lag": -1}, "whole number"),
        ({"vcov": "HAC", "cluster": "firm"}, "but not 'HAC'"),
        ({"vcov": "HAC", "formula": "y ~ x | firm"}, "For a panel"),
        ({"lag": 2}, "apply only with"),
        ({"cluster": ["firm", "yaer"]}, "yaer"),
        ({"cluster": ["firm", np.ones(60)]}, "one cluster"),
        ({"cluster": ["firm"] * 7}, "6 variables at most"),
        ({"cluster": TWO, "data": PANEL.lazy()}, "streamed"),
        ({"vcov": "HAC", "data": PANEL.lazy()}, "streamed"),
    ],
)
def test_refusals(more, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.lm(**{"formula": "y ~ x", "data": PANEL} | more)


def test_checks_that_need_independence_are_left_out():
    assert bh.checks(bh.lm("y ~ x", PANEL, vcov="HAC"))["test"].to_list() == ["durbin_watson"]
    with pytest.raises(bh.BetahatError, match="No check applies"):
        bh.checks(bh.lm("y ~ x", PANEL, cluster=TWO))


def test_a_large_factor_by_brute_force():
    random, row = np.random.default_rng(0), np.arange(1500)
    firm, year, x, y = row // 5, row % 37, *random.normal(size=(2, 1500))
    fit = bh.lm("y ~ x + factor(firm)", {"y": y, "x": x, "firm": firm}, vcov="HAC", lag=7)
    within = x - np.bincount(firm, x)[firm] / 5
    pulls = within * np.asarray(fit.residuals()) / (within @ within)
    assert_close(fit.vcov[1, 1], pulls @ np.maximum(1 - np.abs(row - row[:, None]) / 8, 0) @ pulls)
    terms = [np.sum(np.bincount(g, pulls) ** 2) * (g.max() + 1) / g.max() for g in (firm, year, row)]
    assert_close(fit.update(vcov="HC0", cluster=[firm, year]).vcov[1, 1], terms[0] + terms[1] - terms[2])
