"""Levels held as numbers, dates, weights, and fits to different rows."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import betahat as bh
from betahat import plot
from betahat.plot import canvas, summaries


def make(rows=180):
    random = np.random.default_rng(2)
    x, z, m = random.uniform(1, 9, rows), random.normal(size=rows), random.integers(1, 30, rows)
    data = pd.DataFrame({"x": x, "z": z, "m": m, "k": np.arange(rows) % 9 + 1})
    return data.assign(
        y=x + z + data.k % 2 + random.normal(size=rows),
        s=random.binomial(m, x / 10),
        t=pd.Timestamp("2020-01-01") + pd.to_timedelta(5 * np.arange(rows), "D"),
        o=pd.Categorical(random.choice(["lo", "mid", "hi"], rows), ["lo", "mid", "hi"], ordered=True),
    )


DATA = make()
LEVELS = bh.lm("y ~ x + factor(k)", DATA)
SHARES = bh.glm("cbind(s, m - s) ~ x + z", DATA, "binomial")


def points(ax, k=0):
    return ax.collections[k].get_offsets().data.T


def ticks(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.get_xticklabels()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_numbers_made_a_factor_split_by_level():
    (ax,) = plot.effect(LEVELS, "x", by="k").axes
    assert legend(ax) == list("123456789")
    assert_allclose(points(ax, 3)[0], DATA.x[DATA.k == 4])
    _, ax = plot.effect(LEVELS, "x", facet="k", at={"k": [2, 7]}).axes
    assert_allclose(points(ax)[0], DATA.x[DATA.k == 7])


@pytest.mark.parametrize("draw", [plot.partial_dependence, plot.partial_residuals, plot.residuals])
def test_numbers_made_a_factor_are_not_joined(draw):
    assert ticks(draw(LEVELS, "k").axes[0]) == list("123456789")


def test_few_values_go_in_the_legend():
    assert legend(plot.partial_dependence(LEVELS, ["k", "x"]).axes[0]) == list("123456789")
    fit = bh.lm("y ~ x + z", DATA)
    (ax,) = plot.partial_dependence(fit, ["x", "z"], {"x": [3]}).axes
    assert legend(ax) == ["3"]
    assert_allclose(ax.lines[0].get_ydata(), fit.predict({"x": 3, "z": ax.lines[0].get_xdata()}))


def test_each_fit_is_drawn_over_its_own_rows():
    parts = DATA[DATA.x < 5], DATA[DATA.x > 5]
    (ax,) = plot.effect({k: bh.lm("y ~ x", part) for k, part in enumerate(parts)}, "x").axes
    for line, part in zip(ax.lines, parts, strict=True):
        assert_allclose(line.get_xdata()[[0, -1]], [part.x.min(), part.x.max()])
    assert_allclose(np.sort(points(ax)[0]), np.sort(DATA.x))


def test_each_fit_is_drawn_at_its_own_levels_and_shared_rows_once():
    fits = {"some": LEVELS.update(data=DATA[DATA.k < 4]), "all": LEVELS}
    (ax,) = plot.effect(fits, "k").axes
    assert [len(line.get_xdata()) for line in ax.lines] == [3, 9]
    assert_allclose(points(ax)[1], DATA.y)
    assert [len(ax.lines) for ax in plot.effect(fits, "x", facet="k").axes] == [2] * 3 + [1] * 6


def test_partial_residuals_allow_for_trials():
    drawn = points(plot.partial_residuals(SHARES, "x").axes[0])[1]
    assert_allclose(drawn, SHARES.update(". ~ . - x").residuals("pearson"), atol=1e-6)
    rows = DATA.loc[DATA.index.repeat(DATA.m)]
    rows = rows.assign(hit=rows.groupby(level=0).cumcount().to_numpy() < rows.s.to_numpy())
    fits = SHARES, bh.glm("hit ~ x + z", rows, "binomial")
    assert len({legend(plot.added_variable(fit, "x").axes[0])[1] for fit in fits}) == 1


def test_trends_ignore_rows_of_little_weight():
    wild = DATA.k.to_numpy() == 1
    data = DATA.assign(y=2 * DATA.x + 500 * wild, w=np.where(wild, 1e-9, 1))
    x, y = plot.added_variable(bh.lm("y ~ x + z", data, weights="w"), "x").axes[0].lines[0].get_data()
    assert_allclose(y, 2 * x, atol=1e-3)
    x, y = data.x.to_numpy(), data.y.to_numpy()
    assert_allclose(summaries.trend(x, y, np.full(len(x), 7.0)), summaries.trend(x, y))


def test_an_estimators_levels_keep_their_order():
    columns = make_column_transformer(
        (OneHotEncoder(), lambda part: [*part.select_dtypes("category")]), remainder="passthrough"
    )
    data = DATA[["x", "o", "y"]]
    estimator = make_pipeline(columns, LinearRegression()).fit(data[["x", "o"]], data.y)
    (ax,) = plot.partial_residuals(estimator, "o", data=data, response="y").axes
    assert ticks(ax) == ["lo", "mid", "hi"]


def test_small_ticks_share_a_power_of_ten():
    ax = canvas.panel(None)
    ax.set_xlim(0, 2.2e-4)
    canvas.ticks(ax.xaxis)
    assert "0.000" not in "".join(ticks(ax))
    assert "10^{" in ax.xaxis.get_offset_text().get_text()


def test_a_title_stays_clear_of_a_power_of_ten():
    figure = plot.diagnostics(bh.lm("I(y / 1e8) ~ x", DATA))
    figure.draw_without_rendering()
    (title,) = figure.findobj(lambda part: isinstance(part, Text) and "against fitted" in part.get_text())
    power = figure.axes[0].yaxis.get_offset_text()
    assert power.get_text()
    assert not title.get_window_extent().padded(-1).overlaps(power.get_window_extent())


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_dates(library):
    fit = bh.lm("y ~ x + t", library(DATA[["y", "x", "t"]]))
    for draw in (plot.effect, plot.residuals, plot.partial_dependence, plot.partial_residuals):
        assert "2021" in ticks(draw(fit, "t").axes[0])
    (ax,) = plot.effect(fit, "x", at={"t": date(2021, 3, 1)}).axes
    assert ax.get_title().endswith("2021-03-01")
    x, y = ax.lines[0].get_data()
    assert_allclose(y, fit.predict({"x": x, "t": date(2021, 3, 1)}))


def test_separation_is_explained():
    with pytest.warns(bh.SeparationWarning):
        complete = bh.glm("hit ~ x", DATA.assign(hit=DATA.x > 5), "binomial")
    with pytest.raises(bh.DataError, match="complete separation"):
        plot.diagnostics(complete)
    with pytest.warns(bh.SeparationWarning):
        quasi = bh.glm("hit ~ factor(k)", DATA.assign(hit=(DATA.k == 1) | (DATA.z > 0)), "binomial")
    assert "20 of 180" in plot.diagnostics(quasi).get_suptitle()


def test_trials_are_not_the_response():
    assert plot.simulated_residuals(SHARES, 2, against="m", seed=1).axes[0].get_xlabel() == "m"


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.effect(LEVELS, "x", at={"k": 2.5}), "its levels are"),
        (lambda: plot.effect(SHARES, "x", interval="prediction"), 'interval="confidence"'),
        (lambda: plot.simulated_residuals(LEVELS, against="y"), "go with the response"),
        (lambda: plot.simulated_residuals(SHARES, against="s"), "go with the response"),
        (lambda: plot.added_variable(bh.lm("y ~ x + u", DATA.assign(u=2 * DATA.x)), "x"), "determine x"),
    ],
)
def test_errors(draw, message):
    with pytest.raises(bh.BetahatError, match=message):
        draw()


def test_a_factor_of_an_expression_has_levels_only_if_each_value_does():
    assert len(plot.effect(bh.lm("y ~ factor(k + 1)", DATA), "k").axes[0].lines[0].get_xdata()) == 9
    assert plot.effect(bh.lm("y ~ factor(x > 5)", DATA), "x").axes[0].lines[0].get_linestyle() == "-"


@pytest.mark.parametrize("draw", [plot.partial_residuals, plot.added_variable])
def test_folds_are_passed_on(draw):
    table = bh.partial_residuals(LEVELS, "x", folds=3, seed=1)
    assert_allclose(points(draw(LEVELS, "x", folds=3, seed=1).axes[0])[1], table["residual"])


def test_a_functions_name_does_not_make_its_argument_a_factor():
    fit = bh.lm("y ~ risk_factor(k)", DATA, env={"risk_factor": lambda k: np.ceil(k).astype(int).astype(str)})
    assert len(plot.effect(fit, "k").axes[0].lines[0].get_xdata()) > 9
    assert ticks(plot.effect(bh.lm("y ~ factor(k + 1)", DATA), "k").axes[0]) == list("123456789")


def test_a_users_own_logarithm_is_not_undone():
    fit = bh.lm("log(x) ~ z", DATA, env={"log": np.log1p})
    (ax,) = plot.effect(fit, "z").axes
    assert (ax.get_ylabel(), ax.get_yscale()) == ("log(x)", "linear")
    assert_allclose(points(ax)[1], np.log1p(DATA.x))
    assert_allclose(ax.lines[0].get_ydata(), fit.predict({"z": ax.lines[0].get_xdata()}))


def test_a_table_is_not_a_way_to_draw_the_rows():
    with pytest.raises(bh.BetahatError, match=r"got a DataFrame\. The plot needs no table"):
        plot.effect(LEVELS, "x", data=DATA)


@pytest.mark.parametrize("nothing", [np.nan, None])
def test_a_column_without_values_cannot_place_the_rows(nothing):
    fit = bh.lm("y ~ x", DATA.assign(empty=nothing))
    for draw in (lambda: plot.effect(fit, "x", by="empty"), lambda: plot.residuals(fit, "empty")):
        with pytest.raises(bh.DataError, match="empty is missing in all the rows"):
            draw()
