"""What is drawn agrees with the fit's tables."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.collections import PathCollection, QuadMesh
from numpy.testing import assert_allclose
from scipy import stats

import betahat as bh
from betahat import plot
from betahat.plot import summaries


def make(rows):
    random = np.random.default_rng(1)
    x, z, g = random.uniform(1, 9, rows), random.normal(size=rows), random.choice(["a", "b", "c"], rows)
    y = np.exp(np.log(x) + 0.2 * z + 0.3 * (g == "b") + random.normal(0, 0.2, rows))
    return {"x": x, "z": z, "g": g, "y": y, "hit": random.random(rows) < x / 10, "k": np.arange(rows) % 3}


DATA = make(150)
FIT = bh.lm("y ~ x + z + g", DATA)
KINDS = {
    "lm": lambda: FIT,
    "glm": lambda: bh.glm("hit ~ x + g", pd.DataFrame(DATA), "binomial"),
    "penalized": lambda: bh.penalized("y ~ ns(x, 5) + z", DATA, penalty={"ns(x, 5)": 1}, lam="gcv"),
    "nls": lambda: bh.nls("y ~ a * x^b", DATA, start={"a": 1, "b": 1}),
    "nnet": lambda: bh.nnet("y ~ x + z", DATA, hidden=2, seed=1),
    "ksmooth": lambda: bh.ksmooth("y ~ x", DATA),
}


def points(ax):
    return next(part for part in ax.collections if isinstance(part, PathCollection)).get_offsets().data.T


def band_range(ax):
    heights = ax.collections[-1].get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_fit(kind):
    fit = KINDS[kind]()
    assert_allclose(points(plot.residuals(fit).axes[0]), [fit.fitted, fit.residuals("pearson")])
    assert all(ax.get_xlabel() and ax.get_ylabel() for ax in plot.diagnostics(fit).axes)
    assert all(ax.lines for ax in plot.effects(fit).axes)
    assert plot.partial_dependence(fit, "x").axes[0].lines
    for draw, kinds in [
        (plot.tuning, "penalized nnet ksmooth"),
        (plot.coefficients, "lm glm penalized nls"),
        (lambda fit: plot.simulated_residuals(fit, nsim=2, seed=1), "lm glm penalized nls"),
    ]:
        if kind in kinds.split():
            assert draw(fit).axes[0].lines
        else:
            with pytest.raises(bh.BetahatError):
                draw(fit)


def test_effect_is_the_interval_in_the_responses_own_units():
    fit = bh.lm("log(y) ~ log(x) + z + g", DATA)
    (ax,) = plot.effect(fit, "x", at={"z": 1, "g": "b"}).axes
    x, y = ax.lines[0].get_data()
    band = fit.interval({"x": x, "z": 1, "g": "b"}, back_transform=True)
    assert_allclose(y, band["fit"])
    assert_allclose(band_range(ax), [band["lower"].min(), band["upper"].max()])
    assert_allclose(points(ax), [DATA["x"], DATA["y"]])
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_ylabel()) == ("log", "log", "y")


def test_each_facet_and_colour_has_its_own_rows_and_curve():
    fit = bh.lm("y ~ x * g + hit", DATA)
    for ax, level in zip(plot.effect(fit, "x", by="hit", facet="g").axes, "abc", strict=True):
        assert ax.get_title() == f"g = {level}"
        assert_allclose(points(ax)[0], DATA["x"][(DATA["g"] == level) & ~DATA["hit"]])
        for line, hit in zip(ax.lines, (False, True), strict=True):
            assert_allclose(line.get_ydata(), fit.predict({"x": line.get_xdata(), "g": level, "hit": hit}))


def test_numbers_used_as_levels_are_drawn_as_levels():
    fit = bh.lm("y ~ factor(k)", DATA)
    (ax,) = plot.effect(fit, "k", data="boxes").axes
    assert_allclose(ax.lines[-1].get_ydata(), fit.predict({"k": [0, 1, 2]}))
    assert len(ax.patches) == 3


def test_diagnostics_name_rows_by_their_place_in_the_data():
    y = DATA["y"].copy()
    y[[0, 20]] = np.nan, 100
    fit = FIT.update(data=DATA | {"y": y})
    axes, table = plot.diagnostics(fit).axes, fit.augment()
    assert all("21" in [text.get_text() for text in ax.texts] for ax in axes)
    assert_allclose(
        points(axes[1]), [stats.norm.ppf((np.arange(149) + 0.5) / 149), np.sort(table["std_resid"])]
    )
    assert_allclose(points(axes[3]), [table["hat"], table["std_resid"]])


def test_many_rows_become_bins_that_count_them_all():
    (ax,) = plot.residuals(bh.lm("y ~ log(x)", make(20_000)), "x").axes
    assert isinstance(ax.collections[0], QuadMesh)
    assert ax.collections[0].get_array().sum() == 20_000


def test_trend_reproduces_a_line():
    smooth = summaries.trend(DATA["y"], 2 - 3 * DATA["y"])
    assert_allclose(smooth.y, 2 - 3 * smooth.x, atol=1e-8)


def test_coefficients():
    (ax,), table = plot.coefficients(FIT, level=0.9).axes, FIT.tidy(0.9)[1:]
    assert [text.get_text() for text in ax.get_yticklabels()] == table["term"].to_list()
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], table["conf_low", "conf_high"])


def test_binned_means():
    x, y = plot.binned("hit ~ x", DATA, width=2).axes[0].lines[0].get_data()
    bins = [np.abs(DATA["x"] - centre) < 1 for centre in (1, 3, 5, 7, 9)]
    assert_allclose([x, y], [[DATA[name][rows].mean() for rows in bins] for name in ("x", "hit")])
    assert_allclose(plot.binned("y ~ k", DATA, width=1).axes[0].lines[0].get_xdata(), [0, 1, 2])


def test_basis():
    lines = plot.basis("ns(x, knots = c(3, 5))", DATA).axes[0].lines
    assert_allclose(
        np.transpose([line.get_ydata() for line in lines]), bh.ns(lines[0].get_xdata(), knots=[3, 5])
    )


def test_dependence():
    table = bh.partial_residuals(FIT, "x")
    assert_allclose(points(plot.partial_residuals(FIT, "x").axes[0]), [table["x"], table["residual"]])
    x, y = plot.added_variable(FIT, "x").axes[0].lines[1].get_data()
    assert_allclose(y / x, FIT.coef["x"])
    for name in ("x", "g"):
        drawn = plot.partial_dependence(FIT, name).axes[0].lines[0].get_ydata()
        assert_allclose(drawn, bh.partial_dependence(FIT, name)["estimate"])
    assert len(plot.partial_dependence(FIT, ["g", "x"]).axes[0].lines) == 3
    assert plot.partial_dependence(FIT, ["x", "z"]).axes[0].get_ylabel() == "z"
    assert len(plot.partial_residuals(FIT, "g").axes[0].patches) == 3


def test_selection():
    cv = bh.cv_glmnet("y ~ x + z", DATA, seed=1)
    assert_allclose(plot.path(cv).axes[0].lines[0].get_data(), [cv.path.lambdas, cv.estimate])
    assert_allclose(plot.path(cv.path).axes[0].lines[0].get_ydata(), cv.path.coefs[:, 1])
    found = bh.regsubsets("y ~ x + z + g", DATA)
    assert_allclose(plot.subsets(found, "cp").axes[0].lines[0].get_ydata(), found.tidy()["cp"])


def test_dollars_stay_text_and_nothing_global_changes():
    before, name = dict(matplotlib.rcParams.copy()), "$x^^$"
    fit = bh.lm(f"y ~ `{name}` + g", DATA | {name: DATA["x"], "g": np.char.add(DATA["g"], "$_^$")})
    for figure in (plot.effect(fit, name, by="g"), plot.effect(fit, "g", facet=name), plot.coefficients(fit)):
        assert figure._repr_png_().startswith(b"\x89PNG")
    assert dict(matplotlib.rcParams.copy()) == before
    assert not pyplot.get_fignums()


def test_draws_in_the_callers_axes():
    figure = matplotlib.figure.Figure()
    ax = figure.subfigures(2)[0].add_subplot()
    assert plot.effect(FIT, "x", by="g", ax=ax) is figure
    assert len(ax.lines) == 3


def test_show_lends_the_figure_to_pyplot(monkeypatch):
    shown, figure = [], plot.qq(FIT)
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gcf()))
    with matplotlib.rc_context({"backend": "agg"}):
        figure.show()
    assert shown == [figure]
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.qq("fit"), "needs a fit"),
        (lambda: plot.effect(FIT, "X"), "Did you mean 'x'"),
        (lambda: plot.effect(FIT, "x", at={"g": "d"}), "its levels are"),
        (lambda: plot.effect(FIT, "x", at={"z": [0, 1]}), "several values"),
        (lambda: plot.effect(FIT, "x", by="g", facet="g"), "must all differ"),
        (lambda: plot.effect({1: FIT, 2: FIT.update("z ~ x")}, "x"), "different responses"),
        (lambda: plot.binned("y ~ g", DATA), "is a factor"),
        (lambda: plot.binned("y ~ x", DATA, width=0), "above zero"),
        (lambda: plot.basis("x", DATA), "ns, bs or poly"),
        (lambda: plot.added_variable(FIT, "g"), "several columns"),
        (lambda: plot.path(FIT), "glmnet"),
    ],
)
def test_errors(draw, message):
    with pytest.raises(bh.BetahatError, match=message):
        draw()
