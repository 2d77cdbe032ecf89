"""`predict_terms` and `plot.terms`, and smooths in the other plots, the report and the command."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import betahat as bh
from betahat.cli.main import main

STATES = bh.datasets.load("states")
NEW = {"Murder": [3, 12], "Frost": [20, 150]}

rng = np.random.default_rng(0)
x, z, w, noise = rng.uniform(size=(4, 200))
g, h = rng.choice(["a", "b"], 200), rng.integers(0, 8, 200)
DATA = pl.DataFrame(
    {"x": x, "z": z, "w": (w + z) / 2, "g": g, "h": h, "y": np.sin(6 * x) * (g == "a") + z + h % 3 + noise}
)


@pytest.fixture(scope="module")
def fit():
    return bh.gam('y ~ g + s(x, by = g, k = 6) + te(z, w, k = 3) + s(factor(h), bs = "re")', DATA)


def test_terms_are_centred_as_in_r():
    linear = bh.lm("Life.Exp ~ poly(Murder, 2) + Frost", STATES, weights="Income")
    expected = [[1.39813631, 0.508163409], [-1.52261481, -0.273996704]]
    assert_allclose(linear.predict_terms(NEW).to_numpy(), expected, rtol=1e-7)
    logistic = bh.glm("survived ~ sex * age", bh.datasets.load("titanic"), "binomial")
    found = logistic.predict_terms({"age": 30, "sex": "male"})
    assert_allclose(found.to_numpy(), [[-0.428112704, 0.0026763229, -0.497923012]], rtol=1e-5)


def test_terms_and_their_bands_are_those_of_mgcv():
    fit = bh.gam("Life.Exp ~ Murder + s(Frost, sp = 0.1)", STATES)
    expected = [[-0.925662955, 0.6195256319], [-3.702651822, -0.0917957134]]
    assert_allclose(fit.predict_terms(NEW).to_numpy(), expected, rtol=1e-6)
    ax = bh.plot.terms(fit, "s(Frost)").axes[0]
    grid, curve = ax.lines[0].get_data()
    outline = ax.collections[0].get_paths()[0].vertices
    upper = [outline[outline[:, 0] == point, 1].max() for point in grid]
    assert_allclose(np.interp([20, 150], grid, curve), np.array(expected)[:, 1], atol=1e-4)
    critical = stats.t.ppf(0.975, fit.df_residual)
    assert_allclose(np.interp([20, 150], grid, upper - curve) / critical, [0.2552049, 0.1857312], rtol=1e-3)


def test_terms_sum_to_the_link_also_once_saved(fit, tmp_path):
    terms = fit.predict_terms()
    assert terms.columns == ["g", "s(x):ga", "s(x):gb", "te(z,w)", "s(factor(h))"]
    assert_allclose(terms.to_numpy().sum(axis=1) + fit.coef["(Intercept)"], fit.fitted, atol=1e-10)
    fit.save(tmp_path / "fit.json")
    assert_allclose(bh.load(tmp_path / "fit.json").predict_terms(DATA), terms, atol=1e-10)


def test_streamed_rows_give_the_same_terms():
    streamed, whole = (bh.lm("y ~ g * x", data) for data in (DATA.lazy(), DATA))
    assert_allclose(streamed.predict_terms(DATA), whole.predict_terms(), atol=1e-10)
    assert_allclose(streamed.predict_terms().lazy().collect(), whole.predict_terms(), atol=1e-10)
    assert len(bh.plot.terms(streamed).axes) == 3


def test_each_kind_of_term_has_its_panel(fit):
    _, second, surface, random, factor, _ = bh.plot.terms(fit).axes
    assert second.get_title("left") == f"s(x):gb, edf {fit.smooths()['edf'][1]:.1f}"
    grid, curve = second.lines[0].get_data()
    new = {"x": grid} | {name: [DATA[name][0]] * len(grid) for name in "zwh"} | {"g": ["b"] * len(grid)}
    assert_allclose(curve, fit.predict_terms(new)["s(x):gb"], atol=1e-10)
    partial = (fit.predict_terms()["s(x):gb"].to_numpy() + fit.residuals("response"))[g == "b"]
    assert_allclose(second.collections[1].get_offsets()[:, 1], partial, atol=1e-10)
    filled = surface.collections[0].get_paths()
    assert any(path.contains_point((0.5, 0.5)) for path in filled)
    assert not any(path.contains_point((0.1, 0.9)) for path in filled)
    assert_allclose(random.collections[0].get_offsets()[:, 1], np.sort(np.array(fit.coef)[-8:]))
    assert [label.get_text() for label in factor.get_xticklabels()] == ["a", "b"]


def test_a_multiplied_smooth_is_drawn_per_unit():
    fit = bh.gam("y ~ s(x, by = z, k = 5)", DATA)
    grid, curve = bh.plot.terms(fit).axes[0].lines[0].get_data()
    assert_allclose(curve, fit.predict_terms({"x": grid, "z": np.ones(len(grid))})["s(x):z"], atol=1e-10)


def test_what_cannot_be_drawn_is_named():
    fit = bh.lm("y ~ x + x:z:w + poly(z, w, degree = 2) + I(2 * x)", DATA)
    assert "I(2 * x)" in bh.plot.terms(fit).get_suptitle()
    assert "x:z:w" in bh.plot.terms(fit).get_suptitle()
    with pytest.raises(bh.BetahatError, match="no term 'q'"):
        bh.plot.terms(fit, "q")


@pytest.mark.parametrize(("name", "value"), [("x", 0.3), ("z", 0.6), ("g", "b"), ("h", 2)])
def test_partial_dependence_is_the_mean_prediction(fit, name, value):
    expected = fit.predict(DATA.with_columns(pl.lit(value).alias(name))).mean()
    assert bh.partial_dependence(fit, name, grid=[value])["estimate"][0] == pytest.approx(expected)


def test_the_columns_of_smooths_are_not_shown_as_coefficients(fit, tmp_path):
    assert [label.get_text() for label in bh.plot.coefficients(fit).axes[0].get_yticklabels()] == ["gb"]
    bh.report.write(fit, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "The smooth te(z,w)." in page
    assert "te(z,w).1" not in page
    assert "There is no plot" not in page


def test_the_command_takes_knots_and_gives_the_smooths(tmp_path, capfd):
    DATA.write_csv(path := str(tmp_path / "data.csv"))
    formula = 'y ~ s(x, bs = "cc", k = 5)'
    assert main(["fit", path, formula, "--model", "gam", "--knots", "x=-0.5:1.5", "--json"]) == 0
    printed, expected = json.loads(capfd.readouterr().out), bh.gam(formula, DATA, knots={"x": [-0.5, 1.5]})
    assert printed["smooths"][0]["edf"] == pytest.approx(expected.smooths()["edf"][0])
    assert printed["lam"] == pytest.approx(expected.lam)


def test_the_command_compares_a_formula_without_smooths_to_one_with(tmp_path, capfd):
    DATA.write_csv(path := str(tmp_path / "data.csv"))
    assert main(["anova", path, "y ~ g", "y ~ g + s(x)", "--model", "gam", "--json"]) == 0
    expected = bh.anova(bh.glm("y ~ g", DATA), bh.gam("y ~ g + s(x)", DATA))["statistic"][1]
    assert json.loads(capfd.readouterr().out)["tests"][1]["statistic"] == pytest.approx(expected)
