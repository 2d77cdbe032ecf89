"""Rates, axes, grids and names of rows, against values worked out from the data and the coefficients."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat import plot

random = np.random.default_rng(2)
x = random.uniform(1, 5, 120)
DATA = {"x": x, "e": np.exp(x) * 10, "g": random.choice(["a", "b"], 120), "h": random.choice([*"pqr"], 120)}
DATA["n"] = random.poisson(DATA["e"] * np.exp(-0.3 * x))
DATA["y"] = x + random.uniform(size=120)
COUNTS = bh.glm("n ~ x + offset(log(e))", DATA, "poisson")
LINE = bh.lm("y ~ x * g + h", DATA)


def drawn(figure):
    ax = figure.axes[0]
    return ax.collections[0].get_offsets().data[:, 1], *ax.lines[0].get_data(), ax.get_ylabel()


@pytest.mark.parametrize("fit", [COUNTS, bh.lm("log(n) ~ x + offset(log(e))", DATA)])
@pytest.mark.parametrize("per", [1, 1000])
def test_points_and_curve_are_rates(fit, per):
    points, grid, curve, name = drawn(plot.effect(fit, "x", at={"e": per} if per > 1 else None))
    assert_allclose(points, per * DATA["n"] / DATA["e"])
    assert_allclose(curve, per * np.exp(fit.coef["(Intercept)"] + fit.coef["x"] * grid))
    assert (name == "n / e") == (per == 1)


def test_other_offsets():
    points, *_, name = drawn(plot.effect(bh.lm("y ~ x + offset(e)", DATA), "x"))
    assert_allclose(points, DATA["y"] - DATA["e"])
    assert name == "y − e"
    assert_allclose(drawn(plot.effect(COUNTS, "e"))[0], DATA["n"])
    assert drawn(plot.effect({1: COUNTS, 2: bh.glm("n ~ x", DATA, "poisson")}, "x"))[-1] == "n"
    assert [ax.get_xlabel() for ax in plot.effects(COUNTS.update(". ~ . + g")).axes] == ["x", "g"]


def test_a_grid_on_chosen_axes():
    fits = {"line": LINE, "flat": LINE.update("y ~ g")}
    options = {"log": "x", "xlim": (0.5, 9), "ylim": (0, 12), "interval": {"line": "confidence"}}
    axes = plot.effect(fits, "x", facet="g ~ h", data=None, **options).axes
    assert [ax.get_title() for ax in axes] == ["h = p", "h = q", "h = r", "", "", ""]
    assert axes[5].texts[0].get_text() == "g = b"
    grid, curve = axes[5].lines[0].get_data()
    assert_allclose(grid, np.geomspace(0.5, 9, 200))
    assert_allclose(curve, LINE.predict({"x": grid, "g": "b", "h": "r"}))
    assert (axes[5].get_xscale(), axes[5].get_ylim(), len(axes[5].collections)) == ("log", (0, 12), 1)


def test_effects_name_the_interactions_that_they_hide():
    along_x, along_g, along_h = (ax.get_title() for ax in plot.effects(LINE).axes)
    assert ("g = " in along_x, "x = " in along_g, along_h) == (True, True, "")


def test_rows_are_named_by_the_index():
    table = pd.DataFrame(DATA, index=[f"r{k}" for k in range(120)])
    table.loc[["r0", "r20"], "y"] = np.nan, 100
    fit = bh.lm("y ~ x + g", table)
    for ax in (*plot.diagnostics(fit).axes, *plot.added_variable(fit, "x").axes):
        assert "r20" in [text.get_text() for text in ax.texts]


def test_standardised_path():
    net = bh.glmnet("y ~ x", DATA)
    line = plot.path(net, standardize=True).axes[0].lines[0]
    assert_allclose(line.get_ydata(), net.coefs[:, 1] * x.std())


def test_basis_of_a_users_function():
    env = {"ns_log": lambda x: bh.ns(np.log(x), knots=[1.0])}
    lines = plot.basis("ns_log(x)", DATA, env=env, log="x").axes[0].lines
    expected = bh.ns(np.linspace(np.log(x.min()), np.log(x.max()), 300), knots=[1.0])
    assert_allclose(np.transpose([line.get_ydata() for line in lines]), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.effect(LINE, "x", xlim=(3, 1)), "rising"),
        (lambda: plot.effect(LINE, "x", xlim=(0, 1), log="x"), "above zero"),
        (lambda: plot.effect(LINE, "g", log="x"), "as levels"),
        (lambda: plot.effect(LINE, "x", interval={"a": "confidence"}), "the fits are"),
        (lambda: plot.coefficients(bh.glmnet("y ~ x", DATA)), "Use plot.path"),
        (lambda: plot.diagnostics(bh.regsubsets("y ~ x + e", DATA)), "Use plot.subsets"),
    ],
)
def test_errors(draw, message):
    with pytest.raises(bh.BetahatError, match=message):
        draw()


def test_a_negative_binomial_mean_is_not_called_a_probability():
    fit = bh.glm("n ~ x", {"x": [1, 2, 3, 4, 5], "n": [1, 0, 7, 3, 12]}, "negative_binomial", theta=2)
    assert bh.plot.effect(fit, "x").axes[0].get_ylabel() == "n"
