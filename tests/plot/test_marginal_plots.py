import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

import betahat as bh

TITANIC = bh.datasets.load("titanic").drop_nulls()


@pytest.fixture(scope="module")
def fit():
    return bh.glm("survived ~ sex * passengerClass + age", TITANIC, "binomial")


def points(ax):
    return np.concatenate([line.get_xdata() for line in ax.lines if line.get_marker() == "o"])


def limits(ax):
    return np.array([segment[:, 0] for lines in ax.collections for segment in lines.get_segments()])


def names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_means_are_those_of_the_table(fit):
    means = bh.emmeans(fit, "passengerClass", by="sex")
    (ax,) = bh.plot.means(means).axes
    assert points(ax) == pytest.approx(means.tidy()["estimate"].to_numpy())
    assert limits(ax) == pytest.approx(means.tidy().select("conf_low", "conf_high").to_numpy())
    assert names(ax) == ["1st", "2nd", "3rd"]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["female", "male"]


def test_many_values_of_a_number_make_a_curve(fit):
    (ax,) = bh.plot.means(bh.emmeans(fit, "age", at={"age": range(70, 0, -10)})).axes
    assert list(ax.lines[0].get_xdata()) == list(range(10, 80, 10))


def test_ratios_have_a_log_axis_and_a_line_at_one(fit):
    means = bh.emmeans(fit, "passengerClass")
    (ax,) = bh.plot.contrasts(means, "control", "bonferroni").axes
    table = means.contrast("control", "bonferroni")
    assert (ax.get_xscale(), ax.lines[0].get_xdata()[0]) == ("log", 1)
    assert limits(ax) == pytest.approx(table.select("conf_low", "conf_high").to_numpy())
    (ax,) = bh.plot.contrasts(bh.emmeans(bh.lm("age ~ sex", TITANIC), "sex")).axes
    assert (ax.get_xscale(), ax.lines[0].get_xdata()[0]) == ("linear", 0)


def test_slopes_have_a_panel_each_or_share_the_one_given(fit):
    figure = bh.plot.slopes(fit)
    assert np.concatenate([*map(points, figure.axes)]) == pytest.approx(bh.slopes(fit)["estimate"].to_numpy())
    bh.plot.slopes(fit, ["age", "sex"], ax=(ax := Figure().add_subplot()))
    assert names(ax) == ["age: per unit", "sex: male - female"]


def test_outcomes_keep_the_colours():
    fit = bh.multinom("passengerClass ~ sex * survived", TITANIC)
    (ax,) = bh.plot.means(bh.emmeans(fit, "sex", by="survived")).axes
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["1st", "2nd", "3rd"]
    assert len(names(ax)) == 4
    assert points(ax).sum() == pytest.approx(4)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_an_empty_cell_is_named():
    data = TITANIC.filter((pl.col("sex") == "male") | (pl.col("passengerClass") != "2nd"))
    means = bh.emmeans(bh.lm("age ~ sex * passengerClass", data), "passengerClass", by="sex")
    assert "female: cannot be estimated" in [text.get_text() for text in bh.plot.means(means).axes[0].texts]


def test_many_rows_are_cut_and_say_so():
    fit = bh.lm("y ~ g", {"g": [f"$n^{k % 70}$" for k in range(140)], "y": np.sin(np.arange(140))})
    assert bh.plot.means(bh.emmeans(fit, "g")).axes[0].get_title("left") == "The first 60 of 70 rows"


def test_a_fit_is_not_means(fit):
    with pytest.raises(bh.BetahatError, match="result of emmeans"):
        bh.plot.contrasts(fit)


def test_streamed_fits_are_drawn(tmp_path):
    TITANIC.write_csv(tmp_path / "a.csv")
    data = bh.read(tmp_path / "a.csv", stream=True)
    (ax,) = bh.plot.means(bh.emmeans(bh.glm("survived ~ sex", data, "binomial"), "sex")).axes
    assert ax.get_xlabel() == "P(survived = yes) and 95% interval"
    (ax,) = bh.plot.slopes(bh.multinom("passengerClass ~ age", data)).axes
    assert points(ax).sum() == pytest.approx(0, abs=1e-9)
