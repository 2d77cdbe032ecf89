"""The bootstrap, against brute force and R's boot."""

import threading

import numpy as np
import polars as pl
import pytest
from test_contract import CASES, DATA

import betahat as bh
from betahat.inference.bootstrap import intervals, weighted

quietly = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
ROWS = DATA.with_columns(firm=np.arange(150) ** 2 % 37, w=1 + np.arange(150) % 3, far=pl.col("x") + 1e6)


def coefficients(fit):
    return fit.coef


@quietly
@pytest.mark.parametrize("case", CASES)
def test_every_kind_is_fitted_to_the_rows_drawn(case):
    formula, options = CASES[case]
    fit, seen = getattr(bh, case.split()[0])(formula, DATA, **options), []

    def statistic(one):
        seen.append(one)
        return bh.slopes(one, "x")

    result = bh.bootstrap(fit, statistic, reps=3, seed=1)
    assert not result.failed
    assert (result.tidy()["std_error"] > 0).all()
    assert result.tidy()["estimate"].equals(bh.slopes(fit, "x")["estimate"])
    if case != "gam":  # Its basis would be learned afresh.
        last, is_simulated = seen[-1], case in ("lmer", "glmer")
        drawn = DATA.with_columns(y=last.rows.y, count=last.rows.y) if is_simulated else None
        again = fit.update(data=drawn if is_simulated else DATA[last.model.frame.rows])
        np.testing.assert_allclose(result.draws[-1], bh.slopes(again, "x")["estimate"], rtol=1e-4)
    if fit.estimates is None:
        with pytest.raises(bh.BetahatError, match="no coefficients"):
            bh.bootstrap(fit)
    else:
        assert np.isfinite(bh.bootstrap(fit, reps=2, seed=1).draws).all()


@pytest.mark.parametrize("kept", [0, 10**6])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "subset": "z > -1"}, {"cluster": "firm"}])
@pytest.mark.parametrize("formula", ["y ~ far + I(2 * far) + label + offset(z)", "y ~ 0 + ns(x, 3) + z"])
def test_the_products_give_the_draws_of_fitting_again(formula, options, kept, monkeypatch):
    monkeypatch.setattr(weighted, "_KEPT_PRODUCTS", kept)
    monkeypatch.setattr(weighted, "_RUN_PRODUCTS", 1000)
    fit = bh.lm(formula, ROWS, **options)
    quick, general = (bh.bootstrap(fit, how, reps=70, seed=2).draws for how in (None, coefficients))
    np.testing.assert_allclose(quick, general, rtol=1e-7, atol=1e-10)


@quietly
@pytest.mark.parametrize("columns", [0, 40])
@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ ns(x, 3) + far + label", "gaussian", {"weights": "w"}),
        ("I(y > median(y)) ~ ns(x, 3) + label + I(2 * z) + z", "binomial", {"cluster": "firm"}),
        ("cbind(count, w) ~ far + offset(z)", "quasibinomial(cloglog)", {"weights": "w"}),
        ("I(count + 0.1) ~ x + z", "gamma", {}),
        ("count ~ x + z", "poisson(identity)", {}),
        ("I(count + 1) ~ x + z", "poisson(sqrt)", {"weights": "w / 1e9"}),
        ("count ~ x + z", "tweedie", {"power": 1.5}),
        ("count ~ x + z", "negative_binomial", {"theta": 2}),
        ("count ~ x + z", "negative_binomial", {}),
        ("I(count > 1) ~ x + z", "binomial", {"firth": True}),
    ],
)
def test_weights_give_the_draws_of_fitting_again(formula, family, options, columns, monkeypatch):
    monkeypatch.setattr(weighted, "_MOST_PRODUCT_COLUMNS", columns)
    fit = bh.glm(formula, ROWS, family, **options)
    quick, general = (bh.bootstrap(fit, how, reps=20, seed=2).draws for how in (None, coefficients))
    np.testing.assert_allclose(quick, general, rtol=1e-7, atol=1e-9)


@quietly
@pytest.mark.parametrize("far", [0, 30])
@pytest.mark.parametrize("family", ["binomial", "binomial(probit)", "poisson"])
def test_separated_resamples_have_infinite_draws(family, far):
    """Far out, the rare level's rows are fitted so well that their likelihood is all but flat."""
    data = {
        "y": [0, 1] * 20,
        "g": ["a"] * 38 + ["b"] * 2,
        "o": [0] * 38 + [-far, far * (family != "poisson")],
    }
    fit = bh.glm("y ~ g + offset(o)", data, family)
    quick, general = (bh.bootstrap(fit, how, reps=40, seed=2).draws for how in (None, coefficients))
    assert np.isinf(general[:, 1]).sum() > 5
    np.testing.assert_array_equal(np.isinf(quick), np.isinf(general))
    np.testing.assert_allclose(quick[:, 0], general[:, 0], atol=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_threads_do_not_change_the_draws(family):
    fit, draws, callers = bh.glm("count ~ x + z", pl.concat([DATA] * 120), family), [], set()
    for count in (1, 3):
        with bh.threads(count):
            draws.append(bh.bootstrap(fit, reps=70, seed=3).draws)
            bh.bootstrap(fit, lambda _: callers.add(threading.get_ident()) or 1, reps=3)
    np.testing.assert_array_equal(*draws)
    assert callers == {threading.get_ident()}


def test_clusters_are_drawn_whole_and_copies_are_distinct():
    fit, seen = bh.lm("y ~ x", ROWS, cluster="firm"), []
    bh.bootstrap(fit, lambda one: seen.append(one.model.frame) or 0, reps=3, seed=1)
    firms = ROWS["firm"].to_numpy()
    for frame in seen[1:]:
        assert frame.counts.clusters == len(set(firms))
        for copy in range(frame.counts.clusters):
            rows = frame.rows[frame.clusters[1] == copy]
            np.testing.assert_array_equal(rows, np.flatnonzero(firms == firms[rows[0]]))


def test_a_frequency_table_is_resampled_by_its_cases():
    fit = bh.multinom("y ~ 1", {"y": ["a", "b", "c"], "n": [300, 200, 100]}, weights="n")
    table = bh.bootstrap(fit, reps=200, seed=1).tidy("bca", 0.8)
    np.testing.assert_allclose(table["std_error"], fit.tidy()["std_error"], rtol=0.15)


def test_a_lost_first_level_takes_the_contrasts_with_it():
    fit = bh.lm("y ~ x + g", ROWS.with_columns(g=np.array(["a"] + ["b", "c"] * 74 + ["b"])))
    with pytest.warns(bh.BetahatWarning, match=r"could not be estimated.*gb in \d+"):
        lost = np.isnan(bh.bootstrap(fit, reps=40, seed=1).draws)
    assert not lost[:, 1].any()
    assert (lost[:, [0, 2]] == lost[:, [3]]).all()
    with pytest.warns(bh.BetahatWarning, match="changed the meaning"):
        assert bh.bootstrap(fit, coefficients, reps=40, seed=1).failed == lost[:, 0].sum()


def test_failures_are_counted():
    fit, calls = bh.lm("y ~ x", DATA), iter(range(1, 99))
    with pytest.warns(bh.BetahatWarning, match="5 of 20 replicates failed.*ZeroDivisionError"):
        result = bh.bootstrap(fit, lambda _: 1 / (next(calls) % 4), reps=20)
    assert result.failed == np.isnan(result.draws).sum() == 5
    assert "5 of 20" in repr(result)
    with pytest.raises(bh.BetahatError, match=r"All 5 replicates failed.*cannot be updated"):
        bh.bootstrap(fit, lambda one: one.update(". ~ 1").deviance, reps=5)


def test_intervals_are_those_of_boot_ci():
    """R was given the same draws, and the jackknife's influence values."""
    result = bh.bootstrap(bh.lm("Area ~ Murder", bh.datasets.load("states")), seed=1)
    answers = {"percentile": [-151.6847423757, 13792.691996375], "bca": [434.0396582265, 17299.1563298051]}
    for method, limits in answers.items():
        np.testing.assert_allclose(result.tidy(method).row(1)[-2:], limits, rtol=1e-8)


def test_infinite_draws_keep_their_rank():
    draws = np.array([*range(1, 37), np.inf, np.inf, np.inf])
    assert intervals.limits(draws, np.array([0.05, 0.95])).tolist() == [2, np.inf]


def test_tuning_is_held():
    fit = bh.ksmooth("y ~ x", DATA)
    assert (bh.bootstrap(fit, lambda one: one.bandwidth, reps=3).draws == fit.bandwidth).all()


@quietly
@pytest.mark.parametrize(
    ("statistic", "terms"),
    [
        (lambda fit: fit.sigma, ["statistic"]),
        (lambda fit: fit.predict({"x": [0, 1]}), ["0", "1"]),
        (lambda fit: {"r": fit.r_squared}, ["r"]),
        (lambda fit: fit.tidy(), ["(Intercept)", "x"]),
    ],
)
@pytest.mark.parametrize("data", [DATA, DATA.to_pandas(), DATA.to_arrow()], ids=["polars", "pandas", "arrow"])
def test_forms_of_a_statistic(statistic, terms, data):
    result = bh.bootstrap(bh.lm("y ~ x", data), statistic, reps=3)
    assert np.asarray(result.tidy()["term"]).tolist() == terms
    assert np.isfinite(result.draws).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"statistic": "coef"}, "function of a fit"),
        ({"statistic": lambda fit: None}, "must return numbers"),
        ({"statistic": lambda fit: fit.glance()}, "column estimate"),
        ({"reps": 1}, "at least 2"),
        ({"reps": 10**9}, "at most"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.bootstrap(bh.lm("y ~ x", DATA), **arguments)
