"""Data that strains the fit, each against a plainer form of the same problem."""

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


def test_separation_that_the_cauchit_link_cannot_follow_is_named():
    with pytest.raises(bh.ConvergenceError, match="infinite: gc"):
        bh.polr("y ~ x + g", DATA.assign(y=np.where(DATA.g == "c", 3, DATA.y)), link="cauchit")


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
