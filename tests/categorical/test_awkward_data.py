"""Data that strains the fit, each against a plainer form of the same problem."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.stats import cauchy

import betahat as bh
from betahat.cli.main import main

rng = np.random.default_rng(1)
DATA = pd.DataFrame(
    {"x": rng.normal(size=400), "year": rng.integers(2000, 2020, 400), "g": rng.choice(list("abc"), 400)}
)
DATA["y"] = np.digitize(DATA.x + rng.logistic(size=400), [-1, 0, 1])
both = pytest.mark.parametrize("function", [bh.multinom, bh.polr])


@both
def test_the_scale_and_origin_of_columns_do_not_matter(function):
    awkward = function("y ~ I(x * 1e-12) + year + I(year^2)", DATA)
    np.testing.assert_allclose(awkward.predict(), function("y ~ x + poly(year, 2)", DATA).predict(), 1e-6)


@both
def test_a_level_can_be_lost_to_a_subset_or_to_weights(function):
    plain = function("y ~ x", DATA[DATA.y != 1])
    for options in ({"subset": "y != 1"}, {"weights": 1.0 * (DATA.y != 1)}):
        assert dict(function("y ~ x", DATA, **options).coef) == pytest.approx(dict(plain.coef))


@both
def test_partitions_may_each_lack_levels(function):
    parts = dd.from_pandas(DATA.sort_values("y", ascending=False, ignore_index=True), 5)
    assert dict(function("y ~ x + g", parts).coef) == pytest.approx(dict(function("y ~ x + g", DATA).coef))


def test_the_cauchit_likelihood_has_its_whole_tails():
    fit = bh.polr("y ~ x", DATA, link="cauchit")
    slope, *cuts = fit.coef.values()
    cuts, y, latent = np.array([-np.inf, *cuts, np.inf]), DATA.y.to_numpy(), slope * DATA.x.to_numpy()
    chances = cauchy.cdf(cuts[y + 1] - latent) - cauchy.cdf(cuts[y] - latent)
    assert fit.loglik == pytest.approx(np.log(chances).sum(), rel=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_the_cauchit_link_finds_the_separation_that_the_logit_does(seed):
    rng, rows = np.random.default_rng(seed), (12, 20, 300)[seed % 3]
    x, g = rng.normal(size=rows), rng.permutation(rows) % 4
    data = {"x": x, "g": g, "y": np.digitize(x + 300 * (g == 2) + rng.logistic(size=rows), [-1, 1])}
    with pytest.warns(bh.SeparationWarning):
        fits = [bh.polr("y ~ x + factor(g)", data, link=link) for link in ("logit", "cauchit")]
    np.testing.assert_array_equal(*(np.where(np.isfinite(fit.coef), 0, fit.coef) for fit in fits))
    np.testing.assert_allclose(fits[1].fitted[g == 2, -1], 1, 1e-7)


@pytest.mark.parametrize("far", [1e8, 999_999_999, 1e10])
@pytest.mark.parametrize("link", [None, "logit", "probit", "cauchit"])
def test_a_wild_row_that_is_fitted_exactly_changes_nothing(link, far):
    wild = pd.concat([DATA, DATA[:1].assign(x=far, y=3)], ignore_index=True)
    function = partial(bh.polr, link=link) if link else bh.multinom
    tables = [function("y ~ year + x", data).tidy()[["estimate", "std_error"]] for data in (wild, DATA)]
    np.testing.assert_allclose(*tables, 1e-5)


def test_the_advice_on_ordering_text_works_in_a_command(tmp_path, capfd):
    DATA.to_csv(path := str(tmp_path / "data.csv"), index=False)
    assert main(["fit", path, "g ~ x", "--model", "polr"]) == 1
    assert "In the formula, write ordered(g, levels = c(...))" in capfd.readouterr().err
    assert main(["fit", path, "ordered(g, levels = c('c', 'a', 'b')) ~ x", "--model", "polr"]) == 0
    assert "c < a < b" in capfd.readouterr().out


def test_a_kind_with_only_wald_tests_reports_them(monkeypatch, tmp_path):
    fit = bh.polr("y ~ x", DATA)
    monkeypatch.setattr(type(fit), "has_submodels", False)
    monkeypatch.setattr(type(fit), "has_wald_tests", True)
    bh.report.write(fit, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "type 2 Wald tests." in page
    assert f"{fit.tidy()['statistic'][0] ** 2:.4g}" in page.partition("type 2 Wald tests.")[2]
