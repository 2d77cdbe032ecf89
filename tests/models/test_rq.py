"""Quantile regression, against a linear program and quantreg's answers."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog

import betahat as bh
from betahat.solvers.quantile import preprocessing

FORMULA = "Life.Exp ~ Murder + HS.Grad"
STATES = bh.datasets.load("states")


@pytest.fixture(scope="module")
def fit():
    return bh.rq(FORMULA, STATES, tau=0.7)


def program(fit, weights):
    """The cost, equations and bounds for the coefficients and the residuals' two parts."""
    x = fit.model_matrix().to_numpy()[:, ~np.isnan(fit.coef)]
    rows, width = x.shape
    cost = np.concatenate([np.zeros(width), fit.tau * weights, (1 - fit.tau) * weights])
    equations = sparse.hstack([x, sparse.eye(rows), -sparse.eye(rows)])
    bounds = [(None, None)] * width + [(0, None)] * (2 * rows)
    return cost, {"A_eq": equations, "b_eq": fit.model.response_less_offset(), "bounds": bounds}


def tied_problem(seed, rows):
    rng = np.random.default_rng(seed)
    x = rng.integers(4, size=rows) / 10 if seed % 2 else rng.normal(size=rows)
    data = {
        "x": x,
        "z": rng.integers(3, size=rows) + 2000,
        "g": rng.permutation(np.minimum(np.arange(rows) % 41, 2 + seed % 13)).astype(str),
        "w": rng.integers(1, 4, size=rows) if seed % 3 else np.ones(rows, int),
        "y": rng.poisson(2, rows) / 10 + (seed % 5 == 0) * rng.standard_cauchy(rows) + 1000 * (seed % 7 == 0),
    }
    formulas = ["1", "x", "g", "x + z + g", "x * g", "0 + x + offset(z / 10)", "x + I(2 * x) + ns(z + x, 3)"]
    return f"y ~ {rng.choice(formulas)}", data, float(rng.choice([0.02, 0.25, 0.5, 0.5, 0.9]))


@pytest.mark.parametrize("is_preprocessed", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_the_loss_is_the_optimum_of_the_linear_program(seed, is_preprocessed, monkeypatch):
    formula, data, tau = tied_problem(seed, 600 if is_preprocessed else 40 + seed)
    if seed % 4 == 3:  # By the interior point method.
        monkeypatch.setattr(preprocessing, "_FEW_COLUMNS", 0)
    if is_preprocessed:
        monkeypatch.setattr(preprocessing, "rows_held", lambda rows, width: 16 * width)
    fit = bh.rq(formula, data, tau=tau, weights="w")
    cost, constraints = program(fit, data["w"])
    best, residuals = linprog(cost, **constraints).fun, fit.residuals()
    assert_allclose([fit.deviance, data["w"] @ (residuals * (tau - (residuals < 0)))], best, 1e-9, 1e-9)
    assert np.sum(np.abs(residuals) < 1e-9) >= fit.rank


@pytest.mark.parametrize("seed", range(60))
def test_the_minimum_is_unique_if_the_optimal_set_has_no_width(seed):
    formula, data, tau = tied_problem(seed, 40 + 4 * (seed % 3))
    fit = bh.rq(formula, data, tau=tau, weights="w")
    cost, constraints = program(fit, data["w"])
    direction = np.pad(np.random.default_rng(seed).normal(size=fit.rank), (0, 2 * fit.nobs))
    ends = [
        linprog(way, [cost], [fit.deviance + 1e-11], **constraints).fun for way in (direction, -direction)
    ]
    assert fit.is_unique == (-sum(ends) < 1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_weights_equal_repeated_rows(seed):
    formula, data, tau = tied_problem(seed, 80)
    formula = formula.replace("ns(", "poly(")  # Knots would move with the repeats.
    weighted = bh.rq(formula, data, tau=tau, weights="w")
    repeated = bh.rq(formula, {name: np.repeat(x, data["w"]) for name, x in data.items()}, tau=tau)
    assert_allclose([weighted.deviance, weighted.null_deviance], [repeated.deviance, repeated.null_deviance])
    assert weighted.is_unique == repeated.is_unique
    if weighted.is_unique:
        assert_allclose(weighted.fitted, repeated.predict(data), atol=1e-9)


def test_many_rows_give_each_level_its_quantile_however_rare_or_wide():
    rng = np.random.default_rng(0)
    level = np.minimum(rng.geometric(0.5, 40_001), 15)
    y = rng.normal(size=len(level)) * 2.0**level
    fit = bh.rq("y ~ factor(g)", {"y": y, "g": level}, tau=0.3137)
    expected = [np.quantile(y[level == g], 0.3137, method="inverted_cdf") for g in np.unique(level)]
    assert_allclose(fit.predict({"g": np.unique(level)}), expected, rtol=1e-9)


def test_the_table_and_aic_are_quantregs(fit):
    assert_allclose(fit.coef, [69.9209007700131, -0.2105041406364, 0.0558767979079])
    assert_allclose(fit.tidy()["std_error"], [1.1620604839570, 0.0391444958116, 0.0195726937637], 1e-6)
    assert_allclose([fit.deviance, fit.aic], [12.2468519541, 121.3893663462])
    band = fit.interval({"Murder": 5, "HS.Grad": 50})
    assert_allclose([band["lower"][0], band["upper"][0]], [71.3572367163, 71.9672032081])


def test_weighted_errors_are_quantregs(fit):
    weighted = fit.update(weights="Illiteracy")
    assert_allclose(weighted.tidy()["std_error"], [1.6704571251066, 0.0569121492928, 0.0289537010522], 1e-6)
    assert_allclose(weighted.deviance, 15.8697427524)
    assert_allclose(fit.update(weights="3 * Illiteracy").aic, weighted.aic)


def test_wald_tests_are_those_of_anova_rq(fit):
    tables = (
        bh.anova(fit.update(". ~ Murder"), fit),
        bh.anova(fit),
        bh.drop1(fit),
        bh.wald(fit, "HS.Grad = 0"),
    )
    for table in tables:
        assert_allclose([table["statistic"][-1], table["p_value"][-1]], [8.150078999, 0.006388437216], 1e-5)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_units_of_the_response_do_not_matter(fit, scale):
    assert_allclose(fit.refit(fit.rows.y * scale).tidy()["statistic"], fit.tidy()["statistic"])


def test_the_summary_says_when_the_minimum_is_not_unique(fit):
    assert "not unique" in bh.rq("y ~ 1", {"y": np.arange(20)}).summary()
    assert "not unique" not in fit.summary()


def test_ties_that_hide_the_density_leave_no_standard_errors():
    fit = bh.rq("y ~ 1", {"y": [0, 2] + [1] * 50})
    with pytest.warns(bh.BetahatWarning, match="no standard errors"):
        assert np.isnan(fit.tidy()["std_error"][0])
    assert fit.coef["(Intercept)"] == 1


def test_a_saved_fit_is_whole(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    assert repr(loaded.summary()) == repr(fit.summary())
    assert_allclose(loaded.interval(STATES).to_numpy(), fit.interval(STATES).to_numpy())
    assert_allclose(loaded.update(data=STATES).coef, fit.coef)


def test_compare_scores_held_out_rows_by_the_check_loss(fit):
    folds, y = np.arange(50) % 2, fit.rows.y
    others = [fit.update(subset=folds != k).predict(STATES) for k in (0, 1)]
    errors = y - np.choose(folds, others)
    assert_allclose(bh.compare({"rq": fit}, folds)["cv_error"], np.mean(errors * (0.7 - (errors < 0))))


def test_scikit_learn_and_the_report_take_it(fit, tmp_path):
    estimator = bh.sklearn.FormulaRegressor(FORMULA, "rq", tau=0.7).fit(STATES)
    assert_allclose(estimator.predict(STATES), fit.fitted)
    bh.report.write(fit, tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "confidence interval for the 0.7 quantile" in page
    assert "Wald tests" in page


def test_the_trend_of_the_residuals_follows_their_quantile_and_not_their_mean():
    rng = np.random.default_rng(0)
    x = rng.random(20_000)
    fit = bh.rq("y ~ x", {"x": x, "y": x + rng.exponential(size=len(x))}, tau=0.9)
    trend = max(bh.plot.residuals(fit).axes[0].lines, key=lambda line: len(line.get_ydata())).get_ydata()
    assert fit.residuals().mean() < -1
    assert np.abs(trend).max() < 0.4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.update(tau=1), "between 0 and 1"),
        (lambda fit: fit.update(tau=np.nan), "between 0 and 1"),
        (lambda fit: fit.update(tau=[0.1, 0.9]), "a fit for each quantile"),
        (lambda fit: fit.update(data=pl.DataFrame(STATES).lazy()), "all the rows in memory"),
        (lambda fit: fit.interval(kind="prediction"), "tau=0.025 and tau=0.975"),
        (lambda fit: fit.simulate(), "cannot be simulated"),
        (lambda fit: bh.anova(fit.update(". ~ Murder", tau=0.5), fit), "not nested"),
        (lambda fit: bh.dependence(fit, "Murder"), "is of the 0.7 quantile"),
        (bh.step, "anova and drop1 test its terms"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_reason(fit, call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call(fit)
