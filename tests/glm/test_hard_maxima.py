"""Maxima on the edge of the valid region, far away, or absent."""

import warnings

import numpy as np
import pytest
from scipy import optimize, special, stats

import betahat as bh


@pytest.mark.parametrize(
    ("family", "link", "y"),
    [
        ("binomial", "log", [0, 0, 1, 0, 1, 1, 1, 1]),
        ("binomial", "identity", [0, 0, 0, 1, 0, 1, 1, 1]),
        ("poisson", "identity", [0, 0, 0, 1, 2, 5, 9, 14]),
        ("poisson", "sqrt", [0, 0, 0, 0, 0, 1, 9, 30]),
        ("gaussian", "sqrt", [1, 1, 1, 1, 1, 1, 1, 30]),
    ],
)
def test_a_maximum_on_the_edge(family, link, y):
    x, y = np.arange(8) / 7, np.array(y)
    mean = {"log": np.exp, "identity": np.positive, "sqrt": np.square}[link]

    def deviance(ends):
        """A line is valid if its two ends are, so the constraints are bounds."""
        mu = mean(ends[0] + (ends[1] - ends[0]) * x)
        if family == "gaussian":
            return np.sum((y - mu) ** 2)
        return 2 * np.sum(
            special.kl_div(y, mu) + (special.kl_div(1 - y, 1 - mu) if family == "binomial" else 0)
        )

    bounds = (-9, -1e-12) if link == "log" else (1e-12, 1 - 1e-12 if family == "binomial" else 20)
    # From one start alone the search can stop where every mean is zero, which is no minimum.
    searches = (
        optimize.minimize(deviance, [share * np.mean(bounds)] * 2, bounds=[bounds] * 2, tol=1e-14)
        for share in (1, 0.2)
    )
    best = min(searches, key=lambda search: search.fun)
    with pytest.warns(bh.BetahatWarning, match="on the edge"):
        fit = bh.glm("y ~ x", {"y": y, "x": x}, family, link=link)
    assert fit.deviance == pytest.approx(best.fun, rel=1e-7)
    assert np.cumsum(np.asarray(fit.coef)) == pytest.approx(best.x, abs=1e-5)
    assert "on the edge" in str(fit.summary())


def test_a_mean_that_the_link_cannot_reach_is_an_error():
    with pytest.raises(bh.ConvergenceError, match="gb would grow without limit"):
        bh.glm("y ~ g", {"y": [1, 3, -4, -6], "g": list("aabb")}, link="log")


def test_a_gamma_response_close_to_zero():
    """`simulate` draws such values when the shape is small."""
    fit = bh.glm("y ~ g", {"y": [1, 1e-200, 2, 1, 3], "g": list("aaabb")}, "gamma", link="log")
    assert fit.fitted == pytest.approx([1, 1, 1, 2, 2])


def test_a_maximum_with_huge_coefficients():
    """The spline's left part is all but free: only the row at 0.53, just left of a knot, holds it."""
    z = np.array([-1.82, -1.73, -1.42, -1.16, -0.78, -0.73, -0.38, -0.17, 0.53, 0.54, 0.6, 0.93, 0.99, 1.58])
    data = {"y": np.array([0] * 8 + [1, 7, 3, 5, 0, 18]), "z": z, "h": np.array(list("uvuuuvvvvuvuvu"))}
    right = bh.glm("y ~ z + I((1.58 - z)^3) + h", {name: data[name][9:] for name in data}, "poisson")
    with warnings.catch_warnings(action="ignore", category=bh.SeparationWarning):
        assert bh.glm("y ~ ns(z, 3) + h", data, "poisson").deviance == pytest.approx(right.deviance, rel=1e-6)


def test_a_profile_limit_is_infinite_where_the_deviance_levels_off():
    """Even a mean of zero for level a raises the deviance by only 8, which is 4 times the dispersion."""
    fit = bh.glm("y ~ g", {"y": [1, 3, 4, 6], "g": list("aabb")}, link="log")
    upper = np.log(2 + stats.t.ppf(0.975, 2))
    assert fit.confint(method="profile").row(0)[1:] == pytest.approx((-np.inf, upper))


def test_anova_without_an_intercept_where_the_empty_model_has_no_valid_mean():
    data = {"y": [1, 3, 4, 6, 2, 9], "g": list("aaabbb"), "x": [1, 2, 3, 1, 2, 3]}
    fit = bh.glm("y ~ 0 + g + x", data, "gamma")
    expected = [fit.update(". ~ . - x").deviance, fit.deviance]
    assert bh.anova(fit)["residual_deviance"][1:].to_list() == pytest.approx(expected)
