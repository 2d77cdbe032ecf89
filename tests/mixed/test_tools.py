"""Mixed models in plots, the bootstrap, tables, reports, the command line and scikit-learn."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.cli.main import main

rng = np.random.default_rng(3)
g, h, x = np.repeat(np.arange(12), 10), np.tile(np.arange(5), 24), rng.normal(size=120)
link = x + rng.normal(size=12)[g] + rng.normal(size=5)[h]
DATA = pl.DataFrame(
    {"g": [f"g{k}" for k in g], "h": h, "x": x, "y": link + rng.normal(size=120) / 2}
    | {"wins": rng.binomial(8, 1 / (1 + np.exp(-link)))}
)
CROSSED = "y ~ x + (1 | g) + (1 | h)"


@pytest.fixture(scope="module")
def fit():
    return bh.lmer(CROSSED, DATA)


@pytest.mark.parametrize("data", [DATA, DATA.to_pandas()], ids=["polars", "pandas"])
def test_a_caterpillar_pairs_each_name_with_its_interval(data, fit):
    (ax,) = bh.plot.ranef(bh.lmer(CROSSED, data), "g", level=0.9).axes
    wanted = fit.ranef().filter(group="g").sort("estimate")
    assert [name.get_text() for name in ax.get_yticklabels()] == wanted["level"].to_list()
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(ends.mean(axis=1), wanted["estimate"])
    assert_allclose(np.ptp(ends, axis=1) / 2, 1.6448536 * wanted["std_error"].to_numpy())


def test_a_long_caterpillar_has_every_estimate_and_some_intervals():
    groups, random = np.repeat(np.arange(3000), 2), np.random.default_rng(0)
    fit = bh.lmer(
        "y ~ (1 | g)", {"g": groups, "y": random.normal(size=3000)[groups] + random.normal(size=6000)}
    )
    (ax,) = bh.plot.ranef(fit).axes
    assert_allclose(ax.lines[-1].get_xdata(), fit.ranef()["estimate"].sort())
    assert len(ax.collections[0].get_segments()) == 120


def test_an_effect_has_only_the_random_effects_that_it_names(fit):
    effects = dict(fit.ranef().select("level", "estimate").iter_rows())
    for at, shift in [({}, 0), ({"g": "g3"}, effects["g3"]), ({"h": 2}, effects["2"])]:
        across, up = bh.plot.effect(fit, "x", at=at).axes[0].lines[-1].get_data()
        assert_allclose(up, fit.coef["(Intercept)"] + fit.coef["x"] * across + shift)
    assert [ax.get_xlabel() for ax in bh.plot.effects(fit).axes] == ["x"]


def test_half_of_a_nested_group_is_refused():
    with pytest.raises(bh.BetahatError, match="h makes a group only together with g"):
        bh.plot.effect(bh.lmer("y ~ x + (1 | g/h)", DATA), "x", by="h")


def test_the_bootstrap_has_the_spread_of_the_groups():
    fit = bh.lmer("y ~ 1 + (1 | g)", DATA)
    # In a balanced design the intercept is the mean of the groups' means.
    exact = DATA.group_by("g").mean()["y"].std() / np.sqrt(12)
    result = bh.bootstrap(fit, reps=200, seed=1)
    assert result.tidy()["std_error"][0] == pytest.approx(exact, rel=0.15)
    with pytest.raises(bh.BetahatError, match="percentile"):
        result.tidy("bca")


@pytest.mark.parametrize(
    ("response", "weights"), [("cbind(wins, 8 - wins)", None), ("I(wins / 8)", np.full(120, 8))]
)
def test_replicates_keep_their_trials(response, weights):
    fit = bh.glmer(f"{response} ~ x + (1 | g)", DATA, weights=weights)
    draws = bh.bootstrap(fit, lambda f: f.tidy()["std_error"][1], reps=8, seed=1).draws
    assert np.median(draws) == pytest.approx(fit.tidy()["std_error"][1], rel=0.2)


def test_variances_are_bootstrapped_by_name():
    result = bh.bootstrap(bh.lmer(CROSSED, DATA.to_pandas()), lambda f: f.variances(), reps=40, seed=1)
    assert np.isfinite(result.draws).all()
    assert "nan" not in repr(result).lower()


def test_validation_on_new_groups(fit):
    new = DATA.with_columns(g=pl.lit("new"), h=99)
    errors = DATA["y"].to_numpy() - fit.predict(DATA, random=False)
    assert_allclose(bh.validate(fit, new, unseen="population")["rmse"], np.sqrt(np.mean(errors**2)))


@pytest.mark.parametrize(
    "tool", [bh.influence, bh.checks, bh.dfbetas, lambda fit: bh.partial_residuals(fit, "x")]
)
def test_tools_for_independent_rows_refuse(tool, fit):
    with pytest.raises(bh.BetahatError, match="mixed model"):
        tool(fit)


def test_fixed_terms_have_satterthwaites_bands_over_the_residuals_within_groups():
    fit = bh.lmer("y ~ x + (x | g)", DATA)
    (ax,) = bh.plot.terms(fit, level=0.9).axes
    grid, curve = ax.lines[0].get_data()
    slope = fit.tidy(0.9).row(1, named=True)
    assert_allclose(curve, (grid - x.mean()) * slope["estimate"])
    outline = ax.collections[0].get_paths()[0].vertices
    upper = [outline[outline[:, 0] == point, 1].max() for point in grid]
    assert_allclose(upper - curve, np.abs(grid - x.mean()) * (slope["conf_high"] - slope["estimate"]))
    partial = (x - x.mean()) * slope["estimate"] + DATA["y"].to_numpy() - fit.fitted
    assert_allclose(ax.collections[1].get_offsets()[:, 1], partial)


@pytest.mark.parametrize("formula", ["y ~ 0 + x:factor(h > 1) + (1 | g)", "y ~ factor(h) * x + (1 | g)"])
def test_every_band_of_a_fixed_term_is_finite(formula):
    for ax in bh.plot.terms(bh.lmer(formula, DATA), residuals=False).axes:
        assert all(np.isfinite(path.vertices).all() for mark in ax.collections for path in mark.get_paths())
        assert all(mark.get_paths() for mark in ax.collections)


def test_plots_of_a_generalised_fit_name_what_they_draw():
    fit = bh.glmer("cbind(wins, 8 - wins) ~ x + (1 | g)", DATA, "binomial")
    (ax,) = bh.plot.terms(fit).axes
    grid, curve = ax.lines[0].get_data()
    assert_allclose(curve, fit.predict_terms({"x": grid})["x"])
    assert ax.get_ylabel() == "Effect on the logit scale"
    histogram = bh.plot.diagnostics(fit).axes[3]
    assert histogram.patches[0].get_x() == pytest.approx(fit.residuals("deviance").min())
    assert histogram.get_xlabel() == "Deviance residual"


def test_a_table_has_variances_and_groups(fit):
    lines = {line.split("  ")[0]: line.split()[-1] for line in repr(bh.table([fit])).splitlines()}
    assert (lines["Groups by g"], lines["Groups by h"]) == ("12", "5")
    shown = [float(lines[key]) for key in ("SD of (Intercept) by g", "SD of (Intercept) by h", "Residual SD")]
    assert_allclose(shown, fit.variances()["estimate"], rtol=1e-3)


def test_a_loaded_fit_keeps_its_random_effects_in_a_report(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    bh.report.write(bh.load(tmp_path / "fit.json"), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Plot of the effects of (Intercept) by h" in page
    assert f"{fit.sigma:.4g}" in page


def test_the_command_line(fit, tmp_path, monkeypatch, capfd):
    def run(*arguments, status=0):
        assert main(arguments) == status, capfd.readouterr().err
        return capfd.readouterr()[status]

    monkeypatch.chdir(tmp_path)
    DATA.write_csv("data.csv")
    DATA.select("x").write_csv("x.csv")
    DATA.with_columns(g=pl.lit("new"), h=99).write_csv("new.csv")
    printed = json.loads(run("fit", "data.csv", CROSSED, "--json", "--save", "m.json"))
    assert_allclose([row["estimate"] for row in printed["variances"]], fit.variances()["estimate"], rtol=1e-6)
    assert printed["groups"] == {"g": 12, "h": 5}
    assert "maximum likelihood" in run("fit", "data.csv", CROSSED, "--no-reml")
    assert "Laplace" in run("fit", "data.csv", "wins ~ x + (1 | g)", "--family", "poisson")
    assert run("fit", "data.csv", "y ~ I((x > 0 | h > 1))").startswith("Linear model")
    for more in (["x.csv", "--no-random"], ["new.csv", "--unseen", "population"]):
        found = pl.read_csv(run("predict", "m.json", *more).encode())
        assert_allclose(found["fit"], fit.predict(DATA, random=False), rtol=1e-6)
    assert "--no-random" in run("predict", "m.json", "x.csv", status=1)
    assert "--unseen population" in run("predict", "m.json", "new.csv", status=1)


def test_scikit_learn_predicts_for_groups_that_were_held_out():
    train, test = DATA[:100], DATA[100:]
    regressor = bh.sklearn.FormulaRegressor("~ x + (1 | g)", "lmer").fit(train["x", "g"], train["y"])
    assert_allclose(regressor.predict(test["x", "g"]), regressor.fit_.predict(test, random=False))
    classifier = bh.sklearn.FormulaClassifier("~ x + (1 | g)", "glmer").fit(
        train["x", "g"], train["wins"] > 4
    )
    assert_allclose(
        classifier.predict_proba(test["x", "g"])[:, 1], classifier.fit_.predict(test, random=False)
    )
