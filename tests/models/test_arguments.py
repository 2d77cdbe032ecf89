"""Arguments and members that every kind of fit shares."""

import numpy as np
import polars as pl
import pytest
from r_answers import DATA, NEW
from scipy.special import expit
from support import assert_close

import betahat as bh

KINDS = {
    "lm": {},
    "glm": {"family": "gamma"},
    "penalized": {"penalty": {"x": 1}, "lam": 2},
    "nnet": {"hidden": 2, "seed": 1},
    "ksmooth": {"bandwidth": 3},
}


@pytest.mark.parametrize("lazy", [False, True])
def test_a_subset_is_taken_after_the_knots_and_before_the_levels(r, lazy):
    fit = bh.lm("y ~ ns(x, 3) + scale(z) + g", DATA.lazy() if lazy else DATA, subset='g != "a" & xm > 1.5')
    assert_close(
        fit.coef, r("unname(coef(lm(y ~ ns(x, 3) + scale(z) + g, d, subset = g != 'a' & xm > 1.5)))")
    )
    assert f"{60 - fit.nobs} left out for the subset" in fit.summary()


@pytest.mark.parametrize("kind", KINDS)
def test_every_fit_takes_a_subset_and_updates_it(kind, tmp_path):
    function, mask = getattr(bh, kind), (DATA["z"] > -0.5).to_numpy()
    want = function("y ~ x", DATA.filter(mask), **KINDS[kind]).fitted
    fit = function("y ~ x", DATA, subset="z > -0.5", **KINDS[kind])
    fit.save(tmp_path / "fit.json")
    whole = fit.update(subset=None)
    for same in (fit, whole.update(subset=mask), bh.load(tmp_path / "fit.json").update(data=DATA)):
        assert_close(same.fitted, want, 1e-7)
    assert whole.nobs == 60


def test_searches_and_paths_take_a_subset():
    mask = (DATA["z"] > 0).to_numpy()
    x, y = DATA.select("x", "z").to_numpy(), DATA["y"].to_numpy()
    want = bh.glmnet(x[mask], y[mask]).coefs
    for path in bh.glmnet(x, y, subset=mask), bh.cv_glmnet("y ~ x + z", DATA, subset="z > 0").path:
        assert_close(path.coefs, want, 1e-6)
    assert bh.regsubsets("y ~ x + z", DATA, subset=mask).best().nobs == mask.sum()


def test_a_subset_may_avoid_undefined_values_but_must_be_a_condition():
    assert bh.lm("y ~ log(z)", DATA, subset="z > 0").nobs == (DATA["z"] > 0).sum()
    for subset, message in [
        ("x", "true or false"),
        (np.arange(60), "mask"),
        ([1, 2], "mask"),
        ([True, False], "60"),
        ("x > 99", "for none"),
    ]:
        with pytest.raises(bh.BetahatError, match=message):
            bh.lm("y ~ x", DATA, subset=subset)


def test_update_changes_any_argument():
    counts = DATA.with_columns(pl.col("y").round())
    fit = bh.glm("y ~ x + g", counts, "poisson", link="sqrt", cluster="site")
    assert fit.update(weights="w").link == "sqrt"
    assert fit.update(family="quasipoisson").link == "log"
    assert_close(fit.update(cluster=None).vcov, bh.glm("y ~ x + g", counts, "poisson", link="sqrt").vcov)
    assert list(fit.update(contrasts={"g": "sum"}).update(". ~ g").coef) == ["(Intercept)", "g1", "g2"]
    with pytest.raises(bh.BetahatError, match="'weights'"):
        fit.update(weight="w")


def test_an_unseen_level_names_its_rows_or_is_missing():
    fit, new = bh.lm("y ~ g", DATA), pl.DataFrame({"g": ["a", "q", "b"]})
    with pytest.raises(bh.DataError, match=r"'q', in row 2"):
        fit.predict(new)
    path = bh.glmnet("y ~ g", DATA)
    for found in (
        fit.predict(new, unseen="missing"),
        fit.predict(new.lazy(), unseen="missing").collect()["fit"],
        fit.interval(new, unseen="missing")["lower"],
        fit.augment(new, unseen="missing")["fitted"],
        path.predict(new, 0.1, unseen="missing"),
    ):
        assert np.isnan(np.asarray(found)).tolist() == [False, True, False]


def test_augment_gives_new_rows_their_residuals(tmp_path):
    fit = bh.glm("h ~ x", DATA, "binomial")
    fit.save(tmp_path / "fit.json")
    for same in fit, bh.load(tmp_path / "fit.json"):
        assert_close(same.augment(DATA[:5])["resid"], fit.residuals()[:5])
    assert fit.augment(NEW.select("x")).columns == ["x", "fitted"]
    table = bh.lm("log(xm) ~ x", DATA).augment(DATA.lazy()).collect()
    assert_close(table["resid"], np.log(DATA["xm"].to_numpy()) - table["fitted"].to_numpy())


def test_ratios_knots_and_named_covariances(r):
    fit = bh.glm("h ~ bs(x, 5)", DATA, "binomial")
    plain, ratios = fit.tidy(), fit.tidy(exponentiate=True)
    assert_close(ratios["conf_low"], np.exp(plain["conf_low"].to_numpy()))
    assert_close(ratios["std_error"], plain["std_error"])
    assert_close(fit.knots["bs(x, 5)"].interior, r("unname(attr(bs(d$x, 5), 'knots'))"))
    assert_close(fit.vcov_table()["bs(x, 5)2"], fit.vcov[2])
    assert_close(bh.lm("y ~ x", DATA).r_squared, r("summary(lm(y ~ x, d))$r.squared"))


def test_names_match_however_they_are_spaced():
    fit = bh.lm("y ~ ns(x, df = 3) * g + I(z - 1)", DATA)
    assert fit.coef["ns(x,df=3)2"] == fit.coef["ns(x, df = 3)2"]
    for loose, exact in [
        ("g:ns(x,df=3)", "ns(x, df = 3):g"),
        ("I(z-1)=ns(x,df=3)1", "I(z - 1) = ns(x, df = 3)1"),
    ]:
        assert bh.wald(fit, loose).equals(bh.wald(fit, exact))


def test_a_networks_weights_give_its_predictions():
    fit = bh.nnet("y ~ x + z", DATA, hidden=2, seed=1)
    first, second = (fit.weights.filter(layer=k)["weight"].to_numpy().reshape(-1, 3) for k in (1, 2))
    hidden = expit(DATA.select("x", "z").to_numpy() @ first[:, :2].T + first[:, 2])
    assert_close(hidden @ second[0, :2] + second[0, 2], fit.fitted, 1e-6)
