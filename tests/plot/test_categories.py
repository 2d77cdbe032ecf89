"""Figures and partial dependence for a response of categories."""

import numpy as np
import pytest
from scipy import stats

import betahat as bh
from betahat.plot import categories

COUNTS = {"g": list("aaabbb"), "y": [1, 2, 3] * 2, "n": [10, 30, 60, 50, 30, 20]}


@pytest.fixture(scope="module", params=[bh.multinom, bh.polr])
def fit(request):
    rng = np.random.default_rng(1)
    x, g = rng.normal(size=600), rng.choice(["a", "b"], 600)
    y = np.digitize(x + (g == "b") + rng.logistic(size=600), [-0.5, 1])
    return request.param("y ~ x + g", {"x": x, "g": g, "y": y})


def test_each_curve_is_the_probability_of_its_level(fit):
    coloured = bh.plot.effect(fit, "x", at={"g": "b"}, data=None).axes[0].lines
    panels = [ax.lines[1] for ax in bh.plot.effect(fit, "x", by="g", data=None).axes]
    for lines in (coloured, panels):
        assert len(lines) == 3
        for k, line in enumerate(lines):
            assert line.get_ydata() == pytest.approx(fit.predict({"x": line.get_xdata(), "g": "b"})[:, k])


def test_observed_shares_count_the_weights():
    lines = bh.plot.effect(bh.polr("y ~ g", COUNTS, weights="n"), "g").axes[0].lines
    shares = np.array([line.get_ydata() for line in lines[:3]])
    assert shares == pytest.approx(np.array([[0.1, 0.5], [0.3, 0.3], [0.6, 0.2]]))


def test_rows_with_counts_give_the_shares_of_their_cases():
    rng = np.random.default_rng(2)
    x, y, counts = rng.normal(size=300).round(1), rng.integers(3, size=300), rng.integers(1, 5, size=300)
    weighted = categories.shares(x, y, 1.0 * counts, [2, 0], is_level=False)
    cases = categories.shares(x.repeat(counts), y.repeat(counts), np.ones(counts.sum()), [2, 0], False)
    assert np.array(weighted) == pytest.approx(np.array(cases))
    assert len(weighted[0].x) == 10


def test_calibration_sets_the_outcomes_side_by_side_at_each_level():
    data = {"g": list("aaaabbbb"), "y": [1, 1, 2, 3, 1, 2, 3, 3]}
    ax = bh.plot.calibration(bh.polr("ordered(y) ~ g", data), data, "g").axes[0]
    places = np.array([line.get_xdata() for line in ax.lines[1::2]])
    assert places.round().tolist() == [[0, 1]] * 3
    assert (np.diff(places, axis=0) > 0).all()
    assert ax.get_ylabel() == "share of y"


def test_partial_dependence_is_the_mean_prediction(fit):
    table, x = bh.partial_dependence(fit, "g"), fit.rows.frame.table.column("x")
    assert list(table["outcome"]) == list(fit.levels) * 2
    means = np.concatenate([fit.predict({"x": x, "g": g}).mean(axis=0) for g in "ab"])
    assert list(table["estimate"]) == pytest.approx(means)
    both, band = bh.partial_dependence(fit, ["x", "g"], [[1], ["a"]]), fit.interval({"x": [1], "g": "a"})
    assert list(both["conf_low"]) == pytest.approx([band[f"lower_{level}"][0] for level in fit.levels])


def test_quantile_residuals_of_a_true_model_are_normal(fit):
    assert stats.kstest(categories.quantile_residuals(fit)[1], "norm").pvalue > 0.05


def test_what_needs_one_residual_is_refused(fit):
    for draw in (bh.plot.residuals, bh.plot.qq, bh.plot.histogram, bh.plot.simulated_residuals):
        with pytest.raises(bh.BetahatError, match="one residual for each row"):
            draw(fit)
    for ask in (bh.dependence, bh.partial_residuals, bh.plot.partial_residuals, bh.plot.added_variable):
        with pytest.raises(bh.BetahatError, match="one residual for each row"):
            ask(fit, "x")


def test_binary_rows_beyond_ylim_stay_in_view():
    fit = bh.glm("y ~ x", {"x": range(8), "y": [0, 0, 1, 0, 0, 0, 1, 0]}, family="binomial")
    ax = bh.plot.effect(fit, "x", ylim=(0, 0.2)).axes[0]
    heights = ax.collections[0].get_offsets()[:, 1]
    assert ((heights > 0.19) & (heights < 0.2)).sum() == 2
    assert "edge" in ax.get_title()
