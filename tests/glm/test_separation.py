"""Infinite coefficients, against a linear programme and against closed forms."""

import warnings

import numpy as np
import polars as pl
import pytest
from scipy import linalg, optimize, special, stats
from support import assert_close

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.SeparationWarning")

SIDES = ["x + z", "x + g", "g * h", "x * g", "ns(z, 3) + h", "0 + g + z"]
# Level c has no events.
CELL = pl.DataFrame(
    {"y": [0, 1, 1, 0, 1, 0, 0, 1, 0, 0, 0], "x": [1, 2, 3, 4, 1, 2, 3, 5, 1, 2, 3], "g": list("aaaabbbbccc")}
)


def separated_rows(matrix, y, family):
    """The most rows that a direction can move toward their responses, while it moves none away."""
    ways = 2 * y - 1 if family == "binomial" else -1.0 * (y == 0)
    rows, width = matrix.shape
    found = optimize.linprog(
        np.append(np.zeros(width), -np.ones(rows)),
        A_ub=np.hstack([-ways[:, None] * matrix, np.eye(rows)]),
        b_ub=np.zeros(rows),
        A_eq=np.hstack([(ways == 0)[:, None] * matrix, np.zeros((rows, rows))]),
        b_eq=np.zeros(rows),
        bounds=[(None, None)] * width + [(0, 1)] * rows,
    )
    return found.x[width:] > 0.5


def assert_verdict(fit, y):
    coef = np.asarray(fit.coef)
    matrix = fit.model_matrix().to_numpy()[:, ~np.isnan(coef)]
    distinct, place = np.unique(np.column_stack([matrix, y]), axis=0, return_inverse=True)
    matrix = distinct[:, :-1]
    rows = separated_rows(matrix, distinct[:, -1], fit.family)
    assert np.array_equal(np.isinf(fit.predict(scale="link")), rows[place.ravel()])
    # A coefficient is infinite if the other rows do not determine it.
    infinite = (np.abs(linalg.null_space(matrix * ~rows[:, None], 1e-11)) > 1e-8).any(axis=1)
    assert np.array_equal(np.isinf(coef[~np.isnan(coef)]), infinite)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(
    ("family", "link"),
    [("binomial", "logit"), ("binomial", "probit"), ("binomial", "cloglog"), ("poisson", "log")],
)
def test_the_verdict_is_the_linear_programme_s(family, link, side):
    rng = np.random.default_rng(0)
    for rows in (10, 16, 30):
        x, z, place = rng.integers(-2, 3, rows), rng.normal(size=rows), np.arange(rows)
        mean = special.expit(1.5 * (x + z + place % 3 - 1.5))
        y, other = rng.binomial(1, mean, (2, rows)) if family == "binomial" else rng.poisson(mean, (2, rows))
        data = {"y": y, "x": x, "z": z, "g": (place % 3).astype(str), "h": place % 2}
        fit = bh.glm(f"y ~ {side}", data, family, link=link)
        assert_verdict(fit, y)
        assert_verdict(fit.refit(other), other)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(("size", "events"), [(1, 0), (60_000, 0), (60_000, 1)])
def test_a_level_without_events_among_many_rows(family, size, events):
    """The sample that the fit starts from misses the rare level, or the one event."""
    rng = np.random.default_rng(0)
    x, g = rng.integers(-2, 3, 200_000), rng.integers(2, size=200_000)
    y, level = rng.binomial(1, special.expit(x)), rng.permutation(200_000)[:size]
    g[level], y[level] = 2, np.arange(size) < events
    fit = bh.glm("y ~ x + factor(g)", {"y": y, "x": x, "g": g}, family)
    assert np.isinf(fit.coef).tolist() == [False, False, False, not events]
    assert np.array_equal(fit.fitted == 0, (g == 2) & (not events))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_rest_is_the_fit_to_the_overlapping_rows(family):
    with pytest.warns(bh.SeparationWarning, match=r"Quasi-complete.*3 of the 11 rows.*infinite: gc\."):
        fit = bh.glm("y ~ x + g", CELL, family)
    rest = bh.glm("y ~ x + g", CELL[:8], family)
    assert_close(fit.tidy().drop("term")[:3], rest.tidy().drop("term"), 1e-7)
    np.testing.assert_equal(fit.tidy().row(3), ("gc", -np.inf, *[np.nan] * 5))
    assert_close([fit.deviance, fit.loglik], [rest.deviance, rest.loglik])
    assert_close(fit.predict(CELL), np.append(rest.fitted, [0, 0, 0]), 1e-7)
    assert "separation" in str(fit.summary())
    without = [bh.glm(formula, CELL, family).deviance for formula in ("y ~ g", "y ~ x")]
    assert_close(bh.drop1(fit)["deviance"][1:], without, 1e-7)
    assert_close(bh.anova(fit)["residual_deviance"][1:], [without[1], rest.deviance], 1e-7)
    with pytest.raises(bh.BetahatError, match="no finite estimate"):
        bh.wald(fit, "gc = 0")


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
@pytest.mark.parametrize("offset", ["", " + offset(x/10)"])
def test_complete_separation(link, offset):
    with pytest.warns(bh.SeparationWarning, match="Complete"):
        fit = bh.glm(f"y ~ x{offset}", {"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]}, "binomial", link=link)
    assert (list(fit.coef.values()), fit.deviance) == ([-np.inf, np.inf], 0)
    assert fit.predict({"x": [0, 9]}).tolist() == [0, 1]


def test_a_steep_curve_is_not_separation():
    x = np.append(np.linspace(-1, 1, 200), [-1e-5, 1e-5])
    with warnings.catch_warnings(action="error"):
        fit = bh.glm("y ~ x", {"x": x, "y": np.append(x[:200] > 0, [True, False])}, "binomial")
    assert 500 < fit.coef["x"] < 5000


def test_separation_under_the_log_link_with_a_maximum_on_the_edge():
    data = {"y": [0, 1, 0, 1], "z": [1, 0, 1, 0], "x": [2, 2, 3, 3]}
    with warnings.catch_warnings(action="ignore", category=bh.BetahatWarning):
        fit = bh.glm("y ~ x + z", data, "binomial", link="log")
    assert fit.coef["z"] == -np.inf
    assert fit.fitted == pytest.approx(data["y"], abs=1e-6)


def test_separation_under_the_cauchit_link():
    data = {"y": [0, 0, 0, 1, 1, 0, 1], "x": [0, 1, 1, 2, 3, 3, 4], "z": [1, 1, 0, 0, 1, 0, 0]}
    assert_verdict(bh.glm("y ~ x + z", data, "binomial", link="cauchit"), data["y"])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_drop1_where_the_smaller_model_is_separated_too(link):
    data = {"y": [0, 1, 1, 1], "x": [0, 2, 3, 4], "z": [0, 0, 1, 0]}
    table = bh.drop1(bh.glm("y ~ x + z", data, "binomial", link=link))
    assert table["deviance"].to_list() == pytest.approx([0, 2 * np.log(27 / 4), 0], abs=1e-6)


def test_drop1_of_a_quasi_fit_without_any_residual():
    fit = bh.glm("y ~ x + z", {"y": [0, 1, 1, 1], "x": [0, 2, 3, 4], "z": [0, 0, 1, 0]}, "quasibinomial")
    with pytest.warns(bh.BetahatWarning, match="perfect"):
        table = bh.drop1(fit)
    assert table["deviance"].to_list() == pytest.approx([0, 2 * np.log(27 / 4), 0], abs=1e-6)


def test_the_profile_interval_of_an_empty_cell():
    table = bh.glm("y ~ 0 + g", CELL, "poisson").confint(method="profile")
    assert table.row(2)[1:] == pytest.approx((-np.inf, np.log(stats.chi2.ppf(0.95, 1) / 6)))


@pytest.mark.parametrize(
    ("family", "data"),
    [
        ("binomial", {"y": CELL["y"], "x": CELL["x"], "z": (CELL["g"] == "c").cast(int)}),
        ("binomial", {"y": [1, 0, 0, 0], "x": [0, 4, 4, 4], "z": [0, 1, 1, 0]}),
        ("binomial", {"y": [1, 1, 0, 0], "x": [1, 1, 4, 5], "z": [1, 1, 1, 0]}),
        ("poisson", {"y": [1, 0, 2, 0], "x": [1, 1, 1, 3], "z": [1, 0, 1, 1]}),
    ],
)
def test_profile_limits_are_where_the_deviance_has_risen_enough(family, data):
    fit, critical = bh.glm("y ~ x + z", data, family), stats.chi2.ppf(0.95, 1)
    for term, *limits in fit.confint(method="profile").rows()[1:]:
        assert limits[0] <= fit.coef[term] <= limits[1]
        for limit in limits:
            held = fit.update(f". ~ . - {term} + offset({np.clip(limit, -20, 20)} * {term})")
            rise = held.deviance - fit.deviance
            assert rise == pytest.approx(critical, abs=1e-5) if np.isfinite(limit) else rise < critical


@pytest.mark.parametrize("vcov", ["classical", "HC0"])
def test_profiles_are_advised_only_where_they_apply(vcov):
    with pytest.warns(bh.SeparationWarning) as caught:
        bh.glm("y ~ x + g", CELL, "binomial", vcov=vcov)
    assert ("still apply" in str(caught[0].message)) == (vcov == "classical")
